//! Many policies on many traces and seeds, on all cores.

pub(crate) mod charts;
mod heat_map;
mod report;
mod summary;
mod sweep;

use std::io;

use itertools::{Itertools, iproduct};
use rayon::prelude::*;
use serde::Serialize;
use serde_json::Value;

use crate::{
    Case, CaseError, Contender, Fleet, Record, Results, Run, Settings, Timeline, Trace,
    spreadsheet_text,
};
use heat_map::HeatMap;
pub use summary::{Estimate, Summary};
pub use sweep::{SweepError, expand};

/// A report draws at most this many policies over time.
const DETAILED_MAX: usize = 10;

/// What to compare. Every policy runs on every trace with every seed.
pub struct Matrix<'a> {
    pub traces: &'a [(Trace, Fleet)],
    pub contenders: &'a [Contender],
    /// Counted up from the seed in `settings`.
    pub seeds: u64,
    /// `host_loads` keeps what the HTML report needs.
    pub settings: Settings,
}

#[derive(Serialize)]
pub struct Comparison<'a> {
    /// One for each policy.
    pub summary: Vec<Summary>,
    /// By policy, then trace, then seed.
    pub runs: Vec<Record>,
    /// One for each trace.
    fleets: Vec<&'a Fleet>,
    #[serde(skip)]
    matrix: &'a Matrix<'a>,
    #[serde(skip)]
    details: Vec<Detail>,
}

/// One policy over time, on the first trace with the first seed.
struct Detail {
    /// Its position among the contenders.
    policy: usize,
    timeline: Timeline,
    heat_map: HeatMap,
}

impl<'a> Matrix<'a> {
    pub fn steps(&self) -> usize {
        self.traces.iter().map(|(trace, _)| trace.steps()).sum::<usize>()
            * self.contenders.len()
            * self.seeds as usize
    }

    fn case(&self, policy: usize, trace: usize, seed: u64) -> Case<'a> {
        let settings = Settings {
            seed: self.settings.seed.wrapping_add(seed),
            host_loads: false,
            ..self.settings
        };
        Case {
            trace: &self.traces[trace].0,
            fleet: &self.traces[trace].1,
            contender: &self.contenders[policy],
            settings,
        }
    }

    /// Finds what would stop any run from starting.
    pub fn check(&self) -> Result<(), CaseError> {
        iproduct!(0..self.contenders.len(), 0..self.traces.len())
            .try_for_each(|(policy, trace)| self.case(policy, trace, 0).check())
    }

    /// `on_run` is shown each finished run, with its position in [`Comparison::runs`].
    pub fn run<E: From<CaseError> + Send>(
        &'a self,
        on_step: impl Fn() + Sync,
        on_run: impl Fn(usize, &Case, &Run) -> Result<(), E> + Sync,
    ) -> Result<Comparison<'a>, E> {
        let traces = (0..self.traces.len()).filter(|_| !self.contenders.is_empty()).collect_vec();
        let baselines: Vec<Results> = traces
            .par_iter()
            .map(|&trace| self.case(0, trace, 0).baseline())
            .collect::<Result<_, _>>()?;
        let cells = iproduct!(0..self.contenders.len(), traces, 0..self.seeds).collect_vec();
        let run_cell = |(position, (policy, trace, seed)): (usize, (usize, usize, u64))| {
            let mut case = self.case(policy, trace, seed);
            case.settings.host_loads =
                self.settings.host_loads && (trace, seed) == (0, 0) && policy < DETAILED_MAX;
            let mut run = case.run(&on_step)?;
            on_run(position, &case, &run)?;
            let detail = case.settings.host_loads.then(|| {
                let heat_map = HeatMap::new(&std::mem::take(&mut run.timeline.host_loads));
                // Jobs end at another time under each policy, and the charts share one axis.
                let (mut timeline, steps) = (run.timeline, case.trace.steps());
                timeline.awake_hosts.truncate(steps);
                timeline.watts.truncate(steps);
                timeline.migrations.truncate(steps);
                Detail { policy, timeline, heat_map }
            });
            Ok((case.record(run.results, &baselines[trace]), detail))
        };
        let (runs, details): (Vec<Record>, Vec<_>) = cells
            .into_par_iter()
            .enumerate()
            .with_max_len(1)
            .map(run_cell)
            .collect::<Result<_, E>>()?;
        let per_policy = runs.chunks((self.traces.len() * self.seeds as usize).max(1));
        Ok(Comparison {
            summary: per_policy.map(|own| Summary::new(own, self.seeds as usize, &runs)).collect(),
            runs,
            fleets: self.traces.iter().map(|(_, fleet)| fleet).collect(),
            matrix: self,
            details: details.into_iter().flatten().collect(),
        })
    }
}

impl Comparison<'_> {
    /// How the means and intervals came about, in a sentence or two.
    pub fn method(&self) -> String {
        let (traces, seeds) = (self.matrix.traces.len(), self.matrix.seeds);
        match (traces, seeds) {
            (1, 1) => {
                "One run of each policy; more traces or seeds would give confidence intervals."
                    .into()
            }
            (1, _) => format!("Means over {seeds} seeds, ± their 95% confidence interval."),
            (_, 1) => format!("Means over {traces} traces, ± their 95% confidence interval."),
            _ => format!(
                "Means over {traces} traces, ± their 95% confidence interval. Each trace is a mean of {seeds} seeds."
            ),
        }
    }

    /// A row for each run, with the keys of the JSON as columns.
    pub fn write_csv(&self, out: impl io::Write) -> io::Result<()> {
        let mut writer = csv::Writer::from_writer(out);
        for (index, run) in self.runs.iter().enumerate() {
            let Value::Object(cells) = serde_json::to_value(run)? else { continue };
            if index == 0 {
                writer.write_record(cells.keys())?;
            }
            writer.write_record(cells.values().map(|cell| match cell {
                Value::String(text) => spreadsheet_text(text).into(),
                Value::Null => String::new(),
                number => number.to_string(),
            }))?;
        }
        writer.flush()
    }

    /// Energy against overload, as an SVG file.
    pub fn chart(&self) -> io::Result<String> {
        report::Page::new(self).energy_against_overload()
    }

    /// One page that needs no network and runs no script.
    pub fn html(&self) -> io::Result<String> {
        report::page(self)
    }
}
