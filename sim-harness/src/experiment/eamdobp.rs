//! The EAMDOBP paper's comparison, over its job counts, with the default policy beside it.

use std::cmp::Ordering::{self, Greater, Less};

use ebb_core::policy::Registry;
use itertools::{Itertools, iproduct};
use rayon::prelude::*;
use serde_json::json;

use super::{Experiment, Report, Table, finding};
use crate::{Case, CaseError, Contender, Fleet, Model, Results, Settings, Trace};

const JOB_COUNTS: [usize; 4] = [250, 500, 1000, 1500];
const POLICIES: [&str; 4] = ["eamdobp", "pabfd", "mwfd", "ebb"];
const HOSTS: usize = 800;

/// A heading, its decimals, and its figure.
type Measure = (&'static str, usize, fn(&Results) -> f64);

const MEASURES: [Measure; 11] = [
    ("Makespan, h", 1, |run| run.jobs.makespan_s / 3600.0),
    ("Jobs/h", 3, |run| run.jobs.throughput_per_h),
    ("Migrations", 0, |run| run.migrations as f64),
    ("PUE", 4, |run| run.pue),
    ("ESV", 4, |run| run.esv),
    ("CPU %", 1, |run| run.cpu_util_pct),
    ("RAM %", 1, |run| run.memory_util_pct),
    ("Net %", 2, |run| run.network_util_pct),
    ("kWh", 0, |run| run.energy_kwh),
    ("Slowdown", 4, |run| run.jobs.hpc_slowdown.unwrap_or(1.0)),
    ("Wait, s", 0, |run| run.jobs.mean_wait_s),
];

/// Positions in `MEASURES` and `POLICIES`: that policy stands so to the other two of the paper.
const CLAIMS: [(usize, usize, Ordering, &str); 10] = [
    (0, 0, Less, "eamdobp is shortest"),
    (1, 0, Greater, "eamdobp is highest"),
    (2, 0, Less, "eamdobp has fewest"),
    (2, 2, Greater, "mwfd has most"),
    (3, 0, Less, "eamdobp is lowest"),
    (3, 1, Greater, "pabfd is highest"),
    (4, 0, Less, "eamdobp is lowest"),
    (5, 0, Greater, "eamdobp is highest, by 77%"),
    (6, 0, Greater, "eamdobp is highest, by 84%"),
    (7, 0, Greater, "eamdobp is highest, by 70%"),
];

pub(super) fn report(log: &Trace, seed: u64) -> Result<Report, CaseError> {
    let fleet = Fleet::of_small_servers(HOSTS);
    let counts =
        JOB_COUNTS.map(|count| count.min(log.jobs().len())).into_iter().dedup().collect_vec();
    let cells = iproduct!(counts.iter().copied(), POLICIES).collect_vec();
    let run = |&(count, policy): &(usize, &str)| {
        let trace = Trace::of_jobs(&log.name, log.step(), log.jobs()[..count].to_vec());
        let contender = Contender::choose(&Registry::default(), Model::Ebb, policy)?;
        let case = Case {
            trace: &trace,
            fleet: &fleet,
            contender: &contender,
            settings: Settings { seed, ..Settings::default() },
        };
        Ok(case.run(|| {})?.results)
    };
    let runs: Vec<Results> = cells.par_iter().map(run).collect::<Result<_, CaseError>>()?;

    let check = |(measure, policy, ordering, published): (usize, usize, Ordering, &str)| {
        let (heading, _, figure) = MEASURES[measure];
        let holds = |runs: &&[Results]| {
            (0..3)
                .filter(|&other| other != policy)
                .all(|other| figure(&runs[policy]).total_cmp(&figure(&runs[other])) == ordering)
        };
        let held = runs.chunks(POLICIES.len()).filter(holds).count();
        finding(
            heading,
            published,
            format!("so at {held} of {} job counts", counts.len()),
            held == counts.len(),
        )
    };
    let row = |((count, policy), run): (&(usize, &str), &Results)| {
        let figures = MEASURES.map(|(_, decimals, figure)| format!("{:.decimals$}", figure(run)));
        [policy.to_string(), count.to_string()].into_iter().chain(figures).collect()
    };
    let table = Table {
        headings: ["Policy", "Jobs"]
            .into_iter()
            .chain(MEASURES.map(|(heading, ..)| heading))
            .collect(),
        rows: cells.iter().zip(&runs).map(row).collect(),
    };
    let named = |((_, policy), run): (&(usize, &str), &Results)| {
        let mut cell = json!(run);
        cell["policy"] = json!(policy);
        cell
    };
    let report = Experiment::Eamdobp.report(
        "Kamran, El-Moursy and Abdelsamea, \"Efficient HPC and Energy-Aware Proactive Dynamic VM Consolidation in Cloud Computing\" (2022)",
        format!("{HOSTS} hosts in racks of 20, and the first {} jobs of {}", counts.iter().join(", "), log.name),
        json!({ "runs": cells.iter().zip(&runs).map(named).collect_vec() }),
        CLAIMS.map(check).into(),
        &[
            "The paper gives its values only as plots, so we compare orderings. A tie counts as differing.",
            "Admission limits a host by cache score, so eamdobp uses more hosts than its baselines, and each less fully.",
            "Where one long job sets the makespan, it differs only by that job's slowdown.",
            "Energy, cooling and slowdown are modelled; the last two with constants of ours.",
        ],
    );
    Ok(Report { table: Some(table), ..report })
}
