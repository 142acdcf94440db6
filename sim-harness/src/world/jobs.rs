//! The jobs of a run: when they come, how fast they go, and when they are done.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use ebb_core::{HostId, Time, VmId, slowdown};
use statrs::statistics::{Data, OrderStatistics, Statistics};

use super::alone::Alone;
use super::gang::Gang;
use super::ledger::Whereabouts;
use crate::trace::Seat;
use crate::{JobResults, Scenario, Trace};

/// With jobs waiting and none running for this long, the run gives up on them.
const STALL: Duration = Duration::from_secs(3 * 86_400);

/// What the owner of the jobs has to do now.
pub enum Chore {
    /// The job at this position in the trace.
    Submit(usize),
    /// These VMs have done their work.
    Stop(Vec<VmId>),
}

pub(super) struct Jobs<'a> {
    trace: &'a Trace,
    admission: bool,
    warmup_ends: Time,
    alone: Alone<'a>,
    /// For each job, from its start until its last VM has stopped.
    gangs: Vec<Option<Box<Gang>>>,
    changed: Vec<usize>,
    ends: BinaryHeap<Reverse<(Time, usize)>>,
    submitted: usize,
    /// Submitted, and neither rejected nor finished.
    open: usize,
    vms_running: usize,
    last_news: Time,
    results: JobResults,
    first_submit: Option<Time>,
    waits: Vec<f64>,
    slowdowns: Vec<f64>,
}

impl<'a> Jobs<'a> {
    pub fn new(scenario: &Scenario<'a>) -> Self {
        let (changed, ends, results, waits, slowdowns) = Default::default();
        Self {
            trace: scenario.trace,
            admission: scenario.policy.has_admission(),
            warmup_ends: Time::ZERO + scenario.settings.warmup,
            alone: Alone::new(scenario.fleet),
            gangs: scenario.trace.jobs().iter().map(|_| None).collect(),
            changed,
            ends,
            submitted: 0,
            open: 0,
            vms_running: 0,
            last_news: Time::ZERO,
            results,
            first_submit: None,
            waits,
            slowdowns,
        }
    }

    pub fn is_over(&self, now: Time) -> bool {
        self.submitted == self.gangs.len()
            && (self.open == 0 || (self.vms_running == 0 && now > self.last_news + STALL))
    }

    pub fn whereabouts(&self, seat: Seat) -> Whereabouts {
        self.gangs[seat.job]
            .as_ref()
            .map(|gang| gang.members[seat.member].whereabouts)
            .unwrap_or_default()
    }

    pub fn are_done(&self) -> bool {
        self.submitted == self.gangs.len() && self.open == 0 && self.vms_running == 0
    }

    pub fn abandon(&mut self, now: Time, job: usize) -> Vec<VmId> {
        let gang = self.change(now, job);
        gang.members.iter_mut().for_each(|member| member.done = true);
        gang.is_abandoned = true;
        let was_open = std::mem::take(&mut gang.unfinished) > 0;
        self.open -= usize::from(was_open);
        (0..self.trace.jobs()[job].size as usize).map(|member| Seat { job, member }.id()).collect()
    }

    pub fn keep_progress(&mut self, seat: Seat, keep: bool) {
        self.gangs[seat.job].iter_mut().for_each(|gang| gang.members[seat.member].paused = keep);
    }

    /// Whether this VM has done its work.
    pub fn is_done(&self, seat: Seat) -> bool {
        self.gangs[seat.job].as_ref().is_some_and(|gang| gang.members[seat.member].done)
    }

    /// A job that has changed since this was last asked, and has only a part of its VMs on hosts.
    pub fn partial(&self) -> Option<HostId> {
        let gang = self
            .changed
            .iter()
            .filter_map(|&job| self.gangs[job].as_ref())
            .find(|gang| gang.placed < gang.unfinished && gang.is_partial())?;
        gang.members.iter().find_map(|member| member.whereabouts.host)
    }

    fn change(&mut self, now: Time, job: usize) -> &mut Gang {
        let gang = self.gangs[job]
            .get_or_insert_with(|| Box::new(Gang::new(&self.trace.jobs()[job], now)));
        if gang.catch_up(now) {
            self.changed.push(job);
        }
        gang
    }

    pub fn set_whereabouts(&mut self, now: Time, seat: Seat, new: Whereabouts) {
        let work = self.trace.jobs()[seat.job].work.as_secs_f64();
        let gang = self.change(now, seat.job);
        let member = &mut gang.members[seat.member];
        let old = std::mem::replace(&mut member.whereabouts, new);
        match new.host {
            None => {
                (member.pace, member.left) = (0.0, if member.paused { member.left } else { work })
            }
            host if host != member.seat => (member.seat, gang.network) = (host, None),
            Some(_) => {}
        }
        let change = isize::from(new.host.is_some()) - isize::from(old.host.is_some());
        gang.placed = gang.placed.strict_add_signed(change);
        if gang.placed == 0 && gang.unfinished == 0 && !gang.is_abandoned {
            self.gangs[seat.job] = None;
        }
        (self.vms_running, self.last_news) = (self.vms_running.strict_add_signed(change), now);
    }

    /// A host now grants this share of what its VMs demand, and their cache scores add up to `score`.
    pub fn set_paces(&mut self, now: Time, residents: &[VmId], granted: f64, score: u32) {
        let (seats, jobs) = (residents.iter().filter_map(|&vm| Seat::of(vm)), self.trace.jobs());
        for seat in seats.clone() {
            self.gangs[seat.job].iter_mut().for_each(|gang| gang.score_here = 0);
        }
        for seat in seats.clone() {
            self.gangs[seat.job]
                .iter_mut()
                .for_each(|gang| gang.score_here += jobs[seat.job].score.get());
        }
        for seat in seats {
            let Some(gang) = &self.gangs[seat.job] else { continue };
            let pace = granted / slowdown::cache(jobs[seat.job].score, score - gang.score_here);
            if gang.members[seat.member].pace != pace {
                self.change(now, seat.job).members[seat.member].pace = pace;
            }
        }
    }

    fn next_end(&mut self) -> Option<(Time, usize)> {
        for job in self.changed.drain(..) {
            let end = self.gangs[job].as_mut().map(|gang| gang.plan(&self.alone.racks));
            self.ends.extend(end.filter(|end| end.0 < u64::MAX).map(|end| Reverse((end, job))));
        }
        loop {
            let Reverse((end, job)) = *self.ends.peek()?;
            if self.gangs[job].as_ref().is_some_and(|gang| gang.next_end == Some(end)) {
                return Some((end, job));
            }
            self.ends.pop();
        }
    }

    /// Call this after any event, before time moves on.
    pub fn next_chore_at(&mut self) -> Option<Time> {
        let submit = self.trace.jobs().get(self.submitted).map(|job| job.submit);
        self.next_end().map(|(end, _)| end).into_iter().chain(submit).min()
    }

    pub fn take_chore(&mut self, now: Time) -> Option<Chore> {
        if let Some((_, job)) = self.next_end().filter(|&(end, _)| end <= now) {
            let gang = self.change(now, job);
            let (due, first_start) = (gang.finish_due(), gang.first_start);
            if gang.unfinished == 0 {
                self.finished(now, job, first_start);
            }
            return Some(Chore::Stop(
                due.into_iter().map(|member| Seat { job, member }.id()).collect(),
            ));
        }
        while let Some(job) = self.trace.jobs().get(self.submitted).filter(|job| job.submit <= now)
        {
            (self.submitted, self.last_news) = (self.submitted + 1, now);
            let counts = usize::from(job.submit >= self.warmup_ends);
            self.results.jobs += counts;
            if self.alone.fits(job, self.admission) {
                self.first_submit = self.first_submit.or((counts > 0).then_some(job.submit));
                self.open += 1;
                return Some(Chore::Submit(self.submitted - 1));
            }
            self.results.jobs_rejected += counts;
        }
        None
    }

    fn finished(&mut self, now: Time, job: usize, first_start: Time) {
        self.open -= 1;
        let job = &self.trace.jobs()[job];
        if job.submit < self.warmup_ends {
            return;
        }
        self.results.makespan_s = now.since(self.first_submit.unwrap_or_default()).as_secs_f64();
        self.waits.push(first_start.since(job.submit).as_secs_f64());
        if job.class.is_hpc() {
            self.slowdowns.push(now.since(first_start).as_secs_f64() / self.alone.run_time(job));
        }
    }

    pub fn results(self) -> JobResults {
        let (finished, hours) = (self.waits.len(), self.results.makespan_s / 3600.0);
        if finished == 0 {
            return self.results;
        }
        JobResults {
            jobs_finished: finished,
            throughput_per_h: finished as f64 / hours,
            hpc_slowdown: (!self.slowdowns.is_empty()).then(|| self.slowdowns.mean()),
            mean_wait_s: (&self.waits).mean(),
            max_wait_s: Statistics::max(&self.waits),
            p95_wait_s: Data::new(self.waits).percentile(95),
            ..self.results
        }
    }
}
