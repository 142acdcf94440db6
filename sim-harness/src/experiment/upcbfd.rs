//! The orderings that the UPCBFD paper reports, in CloudSim's model as there, and in Ebb's.

use ebb_core::policy::Registry;
use itertools::Itertools;
use serde_json::{Map, json};

use super::{Experiment, Report, finding};
use crate::compare::Matrix;
use crate::{CaseError, Contender, Fleet, Model, Settings, Trace};

const POLICIES: [(&str, &str); 6] = [
    ("upcbfd", "mc"),
    ("percentageutil", "mc"),
    ("absolutecapacity", "mc"),
    ("pabfd", "mc"),
    ("upcbfd", "bmh"),
    ("pabfd", "bmh"),
];
/// Positions in `POLICIES`: the paper has the first lower than the second on both measures.
const CLAIMS: [(usize, usize); 5] = [(0, 1), (0, 2), (0, 3), (4, 5), (4, 3)];

pub(super) fn report(days: Vec<Trace>, seed: u64) -> Result<Report, CaseError> {
    let traces = days.into_iter().map(|day| (day, Fleet::planetlab())).collect_vec();
    let (mut findings, mut figures) = (Vec::new(), Map::new());
    for model in [Model::CloudSim, Model::Ebb] {
        let choose = |(placer, selector)| {
            Contender::choose(
                &Registry::default(),
                model,
                &format!("{placer}:detector=thr,threshold=0.7,selector={selector}"),
            )
        };
        let contenders: Vec<_> = POLICIES.into_iter().map(choose).try_collect()?;
        let matrix = Matrix {
            traces: &traces,
            contenders: &contenders,
            seeds: 1,
            settings: Settings { seed, ..Settings::default() },
        };
        let summary = matrix.run::<CaseError>(|| {}, |_, _, _| Ok(()))?.summary;
        for ((better, worse), (key, measure, decimals)) in CLAIMS
            .into_iter()
            .cartesian_product([("energy_kwh", "kWh", 1), ("slav_pct", "SLAV %", 5)])
        {
            let [first, second] = [better, worse].map(|policy| summary[policy].get(key).mean);
            let [one, other] = [better, worse]
                .map(|policy| format!("{}+{}", POLICIES[policy].0, POLICIES[policy].1));
            let ours = format!("{first:.decimals$} against {second:.decimals$}");
            findings.push(finding(
                format!("{model} model, {measure}: {one} against {other}"),
                "lower",
                ours,
                first < second,
            ));
        }
        figures.insert(model.to_string(), json!(summary));
    }
    Ok(Experiment::Upcbfd.report(
        "Wang, Sun, Song and Tang, \"Resource Scheduling Method Based on Bayes for Cloud Computing\" (2018)",
        format!("800 hosts, a static threshold of 0.7, and means over the traces given ({})", traces.len()),
        figures.into(),
        findings,
        &[
            "The paper gives its values only as plots, so we compare orderings.",
            "It has no pseudocode: UPCBFD's tie-break and BMH's matrix are our reconstructions, and may be why an ordering differs.",
            "Energy is modelled.",
        ],
    ))
}
