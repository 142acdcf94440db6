//! Published experiments, run again: our result beside the paper's.

pub mod cost_cap;
mod eamdobp;
mod ecocloud_48h;
pub mod emls;
pub mod fluid;
mod upcbfd;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::{CaseError, Trace};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Experiment {
    Fluid,
    #[strum(serialize = "ecocloud-48h")]
    EcoCloud48h,
    Upcbfd,
    Eamdobp,
    Emls,
    #[strum(serialize = "cost-cap")]
    CostCap,
}

#[derive(Debug, thiserror::Error)]
pub enum ExperimentError {
    #[error(
        "`{0}` needs one or more PlanetLab days: pass --trace DIR... (docs/files.md says where to get them)"
    )]
    NeedsTraces(Experiment),
    #[error("`{0}` needs one job log: pass --trace FILE.swf (docs/hpc.md says where to get one)")]
    NeedsLog(Experiment),
    #[error("`{0}` takes no trace")]
    TakesNoTrace(Experiment),
    #[error("cannot draw the chart: {0}")]
    Chart(#[from] std::io::Error),
    #[error(transparent)]
    Case(#[from] CaseError),
}

/// One published claim.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub measure: String,
    pub published: String,
    pub ours: String,
    pub agrees: bool,
}

/// The figures, for a person to read. All but the first column are numbers.
#[derive(Clone, Debug)]
pub struct Table {
    pub headings: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub experiment: String,
    pub source: &'static str,
    pub setup: String,
    /// Our results as numbers.
    #[serde(flatten)]
    pub figures: Map<String, Value>,
    #[serde(skip)]
    pub table: Option<Table>,
    /// As SVG.
    #[serde(skip)]
    pub chart: Option<String>,
    pub findings: Vec<Finding>,
    /// Where our set-up is not the paper's, and what follows from that.
    pub notes: Vec<&'static str>,
}

impl Experiment {
    pub fn run(self, traces: Vec<Trace>, seed: u64) -> Result<Report, ExperimentError> {
        let logs = traces.iter().filter(|trace| !trace.jobs().is_empty()).count();
        match (self, traces.is_empty()) {
            (Self::Eamdobp, _) if (logs, traces.len()) == (1, 1) => {
                Ok(eamdobp::report(&traces[0], seed)?)
            }
            (Self::Eamdobp, _) => Err(ExperimentError::NeedsLog(self)),
            (Self::Fluid, true) => Ok(fluid::report(seed)),
            (Self::Emls, true) => Ok(emls::report(seed)?),
            (Self::CostCap, true) => Ok(cost_cap::report(seed)),
            (Self::Fluid | Self::Emls | Self::CostCap, false) => {
                Err(ExperimentError::TakesNoTrace(self))
            }
            (_, true) => Err(ExperimentError::NeedsTraces(self)),
            _ if logs > 0 => Err(ExperimentError::NeedsTraces(self)),
            (Self::EcoCloud48h, false) => Ok(ecocloud_48h::report(&traces, seed)?),
            (Self::Upcbfd, false) => Ok(upcbfd::report(traces, seed)?),
        }
    }

    fn report(
        self,
        source: &'static str,
        setup: String,
        figures: Value,
        findings: Vec<Finding>,
        notes: &[&'static str],
    ) -> Report {
        let figures = if let Value::Object(figures) = figures { figures } else { Map::new() };
        Report {
            experiment: self.to_string(),
            source,
            setup,
            figures,
            table: None,
            chart: None,
            findings,
            notes: notes.into(),
        }
    }
}

fn finding(measure: impl Into<String>, published: &str, ours: String, agrees: bool) -> Finding {
    Finding { measure: measure.into(), published: published.into(), ours, agrees }
}

const ECOCLOUD_PAPER: &str = "Mastroianni, Meo and Papuzzo, \"Analysis of a Self-Organizing Algorithm for Energy Saving in Data Centers\" (2013)";
