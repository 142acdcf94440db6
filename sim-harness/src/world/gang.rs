//! The progress of one job that has started.

use ebb_core::{Class, HostId, Time, slowdown};

use super::ledger::Whereabouts;
use crate::trace::TraceJob;

/// In seconds: less than this is lost in the clock's rounding.
const INSTANT: f64 = 0.000_6;

#[derive(Clone, Copy)]
pub(super) struct Member {
    pub whereabouts: Whereabouts,
    /// Where it runs, or ran last.
    pub seat: Option<HostId>,
    /// Its speed as its host sets it, from 0 to 1.
    pub pace: f64,
    /// Seconds of work.
    pub left: f64,
    pub done: bool,
    /// If it is stopped early, its work is kept.
    pub paused: bool,
}

pub(super) struct Gang {
    class: Class,
    pub members: Vec<Member>,
    /// Members with work left, and members on a host.
    pub unfinished: usize,
    pub placed: usize,
    pub first_start: Time,
    /// It is remembered, since a start that was on its way may yet land.
    pub is_abandoned: bool,
    since: Time,
    /// `None` after a member has moved.
    pub network: Option<f64>,
    slowest: f64,
    /// `None` after any change, until it is planned again.
    pub next_end: Option<Time>,
    /// Its cache score on the host that is being worked out.
    pub score_here: u32,
}

impl Gang {
    pub fn new(job: &TraceJob, now: Time) -> Self {
        let member = Member {
            whereabouts: Whereabouts::default(),
            seat: None,
            pace: 0.0,
            left: job.work.as_secs_f64(),
            done: false,
            paused: false,
        };
        let size = job.size as usize;
        let (class, members) = (job.class, vec![member; size]);
        Self {
            class,
            members,
            unfinished: size,
            placed: 0,
            first_start: now,
            is_abandoned: false,
            since: now,
            network: None,
            slowest: 0.0,
            next_end: Some(now),
            score_here: 0,
        }
    }

    /// Some of its VMs run, while others that have work to do have no host.
    pub fn is_partial(&self) -> bool {
        let mut working = self
            .members
            .iter()
            .filter(|member| !member.done)
            .map(|member| member.whereabouts.host.is_some());
        working.next().is_some_and(|first| working.any(|placed| placed != first))
    }

    fn speed(&self, member: &Member) -> f64 {
        let in_lockstep = matches!(self.class, Class::Intense | Class::Discrete);
        (if in_lockstep { self.slowest } else { member.pace }) / self.network.unwrap_or(1.0)
    }

    /// Credits the work done so far. Call it before any change; it says whether that is the first.
    pub fn catch_up(&mut self, now: Time) -> bool {
        let was_planned = self.next_end.take().is_some();
        let seconds = now.since(std::mem::replace(&mut self.since, now)).as_secs_f64();
        if was_planned && seconds > 0.0 {
            for index in 0..self.members.len() {
                self.members[index].left -= self.speed(&self.members[index]) * seconds;
            }
        }
        was_planned
    }

    /// When the next member will be done, if nothing changes. `racks` has one for each host.
    pub fn plan(&mut self, racks: &[usize]) -> Time {
        if self.network.is_none() && self.class.is_hpc() {
            let count = |mut places: Vec<usize>| {
                places.sort_unstable();
                places.dedup();
                places.len().max(1)
            };
            let hosts: Vec<usize> =
                self.members.iter().filter_map(|member| Some(member.seat?.index())).collect();
            let racks = count(hosts.iter().map(|&host| racks[host]).collect());
            self.network = Some(slowdown::network(self.class, count(hosts), racks));
        }
        let working = || self.members.iter().filter(|member| !member.done);
        self.slowest = working().map(|member| member.pace).fold(1.0, f64::min);
        let seconds = working()
            .map(|member| member.left.max(0.0) / self.speed(member))
            .fold(f64::INFINITY, f64::min);
        *self.next_end.insert(Time(self.since.0.saturating_add((seconds * 1000.0).round() as u64)))
    }

    /// Marks the members whose work is done, and gives their positions.
    pub fn finish_due(&mut self) -> Vec<usize> {
        let is_due = |member: &Member| !member.done && member.left < self.speed(member) * INSTANT;
        let due: Vec<usize> =
            (0..self.members.len()).filter(|&index| is_due(&self.members[index])).collect();
        due.iter().for_each(|&index| self.members[index].done = true);
        self.unfinished -= due.len();
        due
    }
}
