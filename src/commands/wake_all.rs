use std::path::PathBuf;

use anyhow::ensure;
use ebb_manager::{Site, power};

use crate::exit::BadInput;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The manager's file
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

#[tokio::main]
pub async fn run(args: &Args) -> anyhow::Result<()> {
    let hosts =
        Site::read(&args.config)?.switches.into_iter().filter(|(_, switches)| !switches.is_empty());
    let wakes: Vec<_> = hosts
        .map(|(name, switches)| {
            (name, tokio::spawn(async move { power::turn_on(&switches).await }))
        })
        .collect();
    if wakes.is_empty() {
        return Err(BadInput(format!(
            "{} gives no host a power driver, so nothing was done",
            args.config.display()
        ))
        .into());
    }
    let mut failures = 0;
    for (name, wake) in wakes {
        let result = wake.await?;
        failures += usize::from(result.is_err());
        output::print(result.map_or_else(
            |error| format!("{name}: FAILED: {error}"),
            |driver| format!("{name}: switched on by {driver}"),
        ))?;
    }
    ensure!(failures == 0, "{failures} could not be switched on");
    Ok(())
}
