//! Three experiments share their farms, with and without a cap on each day's cost.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use ebb_core::random::{self, RngExt};
use ebb_core::tenancy::{Cap, Claim, Decision, Farms, Statement, Tenancy, Tenant};
use ebb_core::{Name, NameId, Time};
use itertools::Itertools;
use rayon::prelude::*;
use serde_json::json;

use super::{Experiment, Report, Table, finding};

/// The name, slots, mean minutes of a job, and offered load for each slot.
const FARMS: [(&str, u32, f64, f64); 3] =
    [("CDF", 100, 30.0, 0.4), ("HCP", 200, 45.0, 0.5), ("STAR", 300, 60.0, 1.3)];
const DAYS: u32 = 31;
const PRICE: f64 = 0.023;
const CAP: f64 = 321.1;

/// A job of one slot.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub time: Time,
    pub tenant: usize,
    pub work: Duration,
}

/// The case's farms and price.
pub fn terms(lending: bool, cap: Option<Cap>) -> Tenancy {
    let tenants = FARMS
        .iter()
        .filter_map(|&(name, slots, ..)| Some(Tenant { name: Name::new(name).ok()?, slots }))
        .collect();
    Tenancy { tenants, lending, price: PRICE, cap, ..Tenancy::default() }
}

/// Poisson arrivals and exponential lengths, at a load that is drawn afresh each day.
fn arrivals(seed: u64) -> Vec<Arrival> {
    let mut all = Vec::new();
    for (tenant, (name, slots, minutes, load)) in FARMS.into_iter().enumerate() {
        let mut stream = random::stream(seed, name);
        for day in (0..DAYS).map(f64::from) {
            let gap = minutes * 60.0 / (f64::from(slots) * load * stream.random_range(0.7..1.3));
            let (mut draw, mut second) =
                (|mean: f64| -mean * (1.0 - stream.random::<f64>()).ln(), 0.0);
            while {
                second += draw(gap);
                second < 86_400.0
            } {
                let work = Duration::from_millis((draw(minutes * 60_000.0) as u64).max(1));
                all.push(Arrival {
                    time: Time(((day * 86_400.0 + second) * 1000.0) as u64),
                    tenant,
                    work,
                });
            }
        }
    }
    all.into_iter().sorted_by_key(|arrival| arrival.time).collect()
}

/// Runs pre-emptible jobs on the manager's own farms, with a host for every slot.
pub fn replay(terms: &Tenancy, jobs: &[Arrival]) -> Statement {
    let (mut farms, mut now) = (Farms::new(Time::ZERO, terms.clone()), Time::ZERO);
    let (mut left, mut end_of) =
        (jobs.iter().map(|job| job.work).collect_vec(), vec![None; jobs.len()]);
    let (mut ends, mut coming) =
        (BinaryHeap::<Reverse<(Time, usize)>>::new(), jobs.iter().enumerate().peekable());
    while let Some(next) = [
        ends.peek().map(|end| end.0.0),
        coming.peek().map(|(_, job)| job.time),
        farms.next_deadline(),
    ]
    .into_iter()
    .flatten()
    .min()
    {
        now = next;
        while let Some(&Reverse((end, job))) = ends.peek().filter(|end| end.0.0 == now) {
            ends.pop();
            if end_of[job].take_if(|current| *current == end).is_some() {
                farms.finish(now, NameId(job as u64));
            }
        }
        while let Some((index, job)) = coming.next_if(|(_, job)| job.time == now) {
            let claim = Claim {
                tenant: &terms.tenants[job.tenant].name,
                slots: 1,
                preemptible: true,
                duration: Some(job.work),
            };
            _ = farms.submit(now, NameId(index as u64), &claim);
        }
        for (NameId(job), decision) in farms.allot(now) {
            let job = job as usize;
            match (decision, end_of[job].take()) {
                (Decision::Start, _) => {
                    ends.push(Reverse((*end_of[job].insert(now + left[job]), job)))
                }
                (Decision::Pause, Some(end)) => left[job] = end.since(now),
                _ => left[job] = jobs[job].work,
            }
        }
    }
    farms.bill(now);
    farms.statement()
}

fn cost(run: &Statement) -> f64 {
    run.tenants.iter().map(|tenant| tenant.account.cost).sum()
}

fn days(run: &Statement) -> f64 {
    run.tenants.iter().map(|tenant| tenant.account.last_finish_s).fold(0.0, f64::max) / 86_400.0
}

pub(super) fn report(seed: u64) -> Report {
    let (jobs, names) = (arrivals(seed), ["static", "shared", "capped"]);
    let runs: Vec<Statement> =
        [terms(false, None), terms(true, None), terms(true, Some(Cap::Cost(CAP)))]
            .par_iter()
            .map(|terms| replay(terms, &jobs))
            .collect();
    let (fixed, shared, capped) = (&runs[0], &runs[1], &runs[2]);
    let owned = f64::from(terms(false, None).slots()) * 24.0 * PRICE;
    let star_wait = |run: &Statement| run.tenants[2].mean_wait_s / 3600.0;
    let findings = vec![
        finding(
            "Static farms, $ a day, idle or not",
            "331.2",
            format!("{owned:.1}"),
            (owned - 331.2).abs() < 0.05,
        ),
        finding(
            "Capped, $ on the dearest day",
            "at most 321.1",
            format!("{:.2}", capped.period_spent_max),
            capped.overrun == 0.0,
        ),
        finding(
            "STAR's mean wait in hours, shared against static",
            "shorter",
            format!("{:.2} against {:.2}", star_wait(shared), star_wait(fixed)),
            star_wait(shared) < star_wait(fixed),
        ),
        finding(
            "Days to the last job's end, capped against static",
            "later",
            format!("{:.2} against {:.2}", days(capped), days(fixed)),
            days(capped) > days(fixed),
        ),
    ];
    let rows = names.iter().zip(&runs).flat_map(|(name, run)| {
        run.tenants.iter().map(move |tenant| {
            let account = &tenant.account;
            let figures = [
                account.cost,
                tenant.mean_wait_s / 60.0,
                tenant.p95_wait_s / 60.0,
                account.last_finish_s / 3600.0,
                account.lent_slot_hours,
                account.borrowed_slot_hours,
                account.evictions as f64,
                account.lost_slot_hours,
            ];
            [format!("{name} {}", account.name)]
                .into_iter()
                .chain(figures.map(|figure| format!("{figure:.0}")))
                .collect()
        })
    });
    let table = Table {
        headings: vec![
            "",
            "Busy $",
            "Mean wait, min",
            "95th, min",
            "Done at, h",
            "Lent, slot-h",
            "Borrowed",
            "Evictions",
            "Lost, slot-h",
        ],
        rows: rows.collect(),
    };
    let mut figures = json!({ "jobs": jobs.len(), "daily_cost_max": capped.period_spent_max, "cost_cap": CAP, "static_daily_cost": owned });
    for (name, run) in names.iter().zip(&runs) {
        figures[name] = json!({ "cost": cost(run), "daily_cost_max": run.period_spent_max, "completion_days": days(run), "tenants": run.tenants });
    }
    let report = Experiment::CostCap.report(
        "Noh, Shah and Kim, \"A Cost Cap-based Dynamic Resource Allocation Approach in Heterogeneously Multi-Experimental Data Computing Environments\" (2020)",
        format!("farms of 100, 200 and 300 slots at ${PRICE} an hour, and {} jobs in {DAYS} days", jobs.len()),
        figures,
        findings,
        &[
            "The paper tabulates no loads. Ours offer 0.4, 0.5 and 1.3 times each farm, so static STAR falls ever further behind, and the capped run ends first.",
            "Billing only busy slots is itself a saving, so the table bills the static farms that way too.",
        ],
    );
    Report { table: Some(table), ..report }
}
