//! Replays a history under the default policy with the live limits, and without each of them.

use ebb_core::Limits;
use ebb_core::policy::Registry;
use ebb_sim::{Case, CaseError, Contender, Fleet, Model, Results, Run, Settings, Timeline, Trace};
use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;

const RISKS_PCT: [f64; 3] = [0.3, 1.0, 3.0];
/// The policy's own.
const DEFAULT_RISK: usize = 1;
const HOURS_PER_YEAR: f64 = 8766.0;
/// Less than this is within the error of any power curve.
const SAVING_MIN_PCT: f64 = 1.0;
/// How much more memory the replay that asks about it has.
const MORE_MEMORY: f64 = 1.5;

/// In a small fleet the draws decide a whole host now and then, so each risk gets a mean of replays.
fn draws(fleet: &Fleet) -> usize {
    if fleet.hosts().len() <= 100 { 4 } else { 1 }
}

/// Doing nothing, each risk, and up to three limits.
pub fn replays_max(fleet: &Fleet) -> usize {
    1 + RISKS_PCT.len() * draws(fleet) + 3
}

/// For a fleet whose sites do not say.
#[derive(Clone, Copy, Debug)]
pub struct Tariff {
    pub price_per_kwh: f64,
    pub co2_g_per_kwh: f64,
}

/// One risk budget, against doing nothing.
#[derive(Clone, Debug, Serialize, derive_more::Add, derive_more::Sum, derive_more::Div)]
pub struct Outcome {
    pub risk_pct: f64,
    pub energy_kwh: f64,
    pub saving_pct: f64,
    pub kwh_saved_per_year: f64,
    pub money_saved_per_year: f64,
    pub co2_kg_saved_per_year: f64,
    pub overload_pct: f64,
    pub migrations_per_day: f64,
    pub wakes_per_day: f64,
    pub mean_hosts_asleep: f64,
}

/// What more would be saved, in percent of the baseline, if one thing were otherwise.
#[derive(Clone, Debug, Serialize)]
pub struct Limit {
    pub limit: &'static str,
    pub change: String,
    pub further_saving_pct: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Advice {
    pub history: String,
    pub days: f64,
    pub vms: usize,
    pub hosts: usize,
    pub nothing_to_save: bool,
    pub baseline_kwh: f64,
    pub baseline_overload_pct: f64,
    /// At the default risk.
    #[serde(flatten)]
    pub outcome: Outcome,
    pub risks: Vec<Outcome>,
    /// The greatest first.
    pub limits: Vec<Limit>,
    /// Means of allocated memory and of CPU demand, over the whole fleet's.
    pub memory_allocated_pct: f64,
    pub cpu_used_pct: f64,
    pub immovable_vms: Vec<String>,
    pub notes: Vec<String>,
    pub energy_basis: &'static str,
    /// Of doing nothing, and of the default risk.
    #[serde(skip)]
    pub(crate) timelines: [Timeline; 2],
}

/// `notes` are what has been assumed so far.
pub fn backtest(
    trace: &Trace,
    fleet: &Fleet,
    tariff: Tariff,
    seed: u64,
    mut notes: Vec<String>,
    on_step: impl Fn() + Sync,
) -> Result<Advice, CaseError> {
    let immovable_vms: Vec<String> = trace
        .vms()
        .iter()
        .filter(|entry| !entry.is_movable)
        .map(|entry| entry.vm.name.to_string())
        .collect();
    let under = |limits: Limits| {
        let mut fleet = fleet.clone();
        fleet.limits = limits;
        fleet
    };
    let roomier = under(Limits {
        memory_overcommit: fleet.limits.memory_overcommit * MORE_MEMORY,
        ..fleet.limits
    });
    let spareless = under(Limits { spare_hosts: 0, ..fleet.limits });
    let all_movable = (!immovable_vms.is_empty()).then(|| {
        let mut trace = trace.clone();
        trace.unpin_all();
        trace
    });
    let what_ifs = [
        Some(("RAM", "with half as much memory again in each host".to_owned(), trace, &roomier)),
        (fleet.limits.spare_hosts > 0)
            .then(|| ("spare capacity", "with no spare host kept awake".into(), trace, &spareless)),
        all_movable.as_ref().map(|trace| {
            (
                "immovable VMs",
                format!("if all VMs could migrate; {} cannot", immovable_vms.len()),
                trace,
                fleet,
            )
        }),
    ];
    let draws = draws(fleet);
    let at_risks = RISKS_PCT
        .into_iter()
        .cartesian_product(0..draws as u64)
        .map(|(risk, draw)| (format!("ebb:risk={risk}%"), trace, fleet, seed.wrapping_add(draw)));
    let cases: Vec<_> = [("none".to_owned(), trace, fleet, seed)]
        .into_iter()
        .chain(at_risks)
        .chain(
            what_ifs
                .iter()
                .flatten()
                .map(|&(_, _, trace, fleet)| ("ebb".into(), trace, fleet, seed)),
        )
        .collect();
    let run = |&(ref spec, trace, fleet, seed): &(String, &Trace, &Fleet, u64)| {
        let contender = Contender::choose(&Registry::default(), Model::Ebb, spec)?;
        Case {
            trace,
            fleet,
            contender: &contender,
            settings: Settings { seed, ..Settings::default() },
        }
        .run(&on_step)
    };
    let runs: Vec<Run> = cases.par_iter().with_max_len(1).map(run).collect::<Result<_, _>>()?;

    let baseline = &runs[0].results;
    let (years, days, saving) =
        (baseline.hours / HOURS_PER_YEAR, baseline.hours / 24.0, |run: &Results| {
            100.0 * (1.0 - run.energy_kwh / baseline.energy_kwh)
        });
    let outcome = |(risk_pct, Run { results, .. }): (f64, &Run)| {
        let kwh = baseline.energy_kwh - results.energy_kwh;
        let saved = |figure: fn(&Results) -> Option<f64>, per_kwh: f64| {
            figure(baseline)
                .zip(figure(results))
                .map_or(kwh * per_kwh, |(before, after)| before - after)
                / years
        };
        Outcome {
            risk_pct,
            energy_kwh: results.energy_kwh,
            saving_pct: saving(results),
            kwh_saved_per_year: kwh / years,
            money_saved_per_year: saved(|run| run.cost, tariff.price_per_kwh),
            co2_kg_saved_per_year: saved(|run| run.co2_kg, tariff.co2_g_per_kwh / 1000.0),
            overload_pct: results.overload_pct,
            migrations_per_day: results.migrations as f64 / days,
            wakes_per_day: results.wakes as f64 / days,
            mean_hosts_asleep: (results.hosts as f64 - results.mean_awake_hosts).max(0.0),
        }
    };
    let (at_risks, otherwise) = runs[1..].split_at(RISKS_PCT.len() * draws);
    let mean = |(risk, runs): (f64, &[Run])| {
        runs.iter().map(|run| outcome((risk, run))).sum::<Outcome>() / draws as f64
    };
    let risks: Vec<Outcome> = RISKS_PCT.into_iter().zip(at_risks.chunks(draws)).map(mean).collect();
    let outcome = risks[DEFAULT_RISK].clone();
    let limit = |((limit, change, ..), run): ((&'static str, String, _, _), &Run)| Limit {
        limit,
        change,
        further_saving_pct: (saving(&run.results) - outcome.saving_pct).max(0.0),
    };
    let mut limits: Vec<Limit> = what_ifs.into_iter().flatten().zip(otherwise).map(limit).collect();
    limits.sort_by(|a, b| b.further_saving_pct.total_cmp(&a.further_saving_pct));

    notes.push(match baseline.cost {
        Some(_) => "Money is at the fleet's own prices, whatever --price says.".into(),
        None => format!("Money is at {} a kWh; see --price.", tariff.price_per_kwh),
    });
    notes.push(match baseline.co2_kg {
        Some(_) => "CO2 is at the fleet's own rates, whatever --co2 says.".into(),
        None => format!("CO2 is at {} g a kWh; see --co2.", tariff.co2_g_per_kwh),
    });
    notes.extend((days < 7.0).then(|| "Under a week of history says little about a year, and most of its migrations are those of the first gathering.".into()));
    notes.extend((baseline.waiting_vm_hours > 0.0).then(|| "Even with every host awake some VMs found no room, so this fleet may be smaller than the real one.".into()));
    let (demand, capacity): (ebb_core::Resources, ebb_core::Resources) =
        (trace.totals().into_iter().sum(), fleet.hosts().iter().map(|spec| spec.resources()).sum());
    Ok(Advice {
        history: trace.name.clone(),
        days,
        vms: baseline.vms,
        hosts: baseline.hosts,
        nothing_to_save: outcome.saving_pct < SAVING_MIN_PCT,
        baseline_kwh: baseline.energy_kwh,
        baseline_overload_pct: baseline.overload_pct,
        outcome,
        risks,
        limits,
        memory_allocated_pct: 100.0 * (demand.memory / capacity.memory) / trace.steps() as f64,
        cpu_used_pct: 100.0 * (demand.cpu / capacity.cpu) / trace.steps() as f64,
        immovable_vms,
        notes,
        energy_basis: "modelled",
        timelines: [0, 1 + DEFAULT_RISK * draws].map(|run| runs[run].timeline.clone()),
    })
}
