//! Exit codes: 2 for bad input, 1 for any other failure.

use std::process::ExitCode;
use std::{fmt, io};

use ebb_advise::PrometheusError;
use ebb_core::policy::PolicyError;
use ebb_manager::ServerError;
use ebb_sim::compare::SweepError;
use ebb_sim::experiment::ExperimentError;
use ebb_sim::{CaseError, InputError, ScenarioError};

/// Something that the user typed, and can put right.
#[derive(Debug)]
pub struct BadInput(pub String);

impl fmt::Display for BadInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadInput {}

pub fn report(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {error:#}");
    let bad_input = error.is::<BadInput>()
        || error.is::<InputError>()
        || error.is::<ebb_pki::PkiError>()
        || error.is::<PolicyError>()
        || error.is::<ScenarioError>()
        || error.is::<SweepError>()
        || matches!(
            error.downcast_ref(),
            Some(PrometheusError::Refused { .. } | PrometheusError::NoHistory(_))
        )
        || error.downcast_ref().is_some_and(|error| !matches!(error, CaseError::Violation(_)))
        || error
            .downcast_ref()
            .is_some_and(|error| !matches!(error, ExperimentError::Case(CaseError::Violation(_))))
        || matches!(
            error.downcast_ref(),
            Some(ServerError::NotLoopback(_) | ServerError::Policy(_) | ServerError::Input(_))
        );
    ExitCode::from(if bad_input { 2 } else { 1 })
}
