use std::ops::Range;

use anyhow::ensure;
use ebb_core::policy::Registry;

use crate::output::{self, Progress};

const FAILURES_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// A..B, which leaves out B, or one seed
    #[arg(long, default_value = "0..1000", value_parser = seeds, value_name = "A..B")]
    seeds: Range<u64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn seeds(text: &str) -> Result<Range<u64>, &'static str> {
    let number = |text: &str| text.trim().parse::<u64>().ok();
    let range = || match text.split_once("..") {
        Some((first, last)) if last.starts_with('=') => {
            Some(number(first)?..number(&last[1..])?.checked_add(1)?)
        }
        Some((first, end)) => Some(number(first)?..number(end)?),
        None => Some(number(text)?..number(text)?.checked_add(1)?),
    };
    range().filter(|range| !range.is_empty()).ok_or("expected a seed, or a range such as 0..1000")
}

pub fn run(args: &Args, registry: &Registry) -> anyhow::Result<()> {
    let progress = Progress::new((args.seeds.end - args.seeds.start) as usize);
    let report = ebb_sim::chaos::run(registry, args.seeds.clone(), move || progress.advance());
    if args.json {
        output::print_json(&report)?;
    } else {
        let rows = report
            .faults
            .iter()
            .map(|(fault, count)| vec![fault.replace('_', " "), count.to_string()]);
        output::print(output::table(&["Fault", "Injected"], rows, 1))?;
        output::print(format_args!(
            "\nSeeds: {}. Policies: {}. Migrations amid the faults: {}. Violations: {}.",
            report.seeds,
            report.policies.len(),
            report.migrations,
            report.violations
        ))?;
    }
    for failure in report.failures.iter().take(FAILURES_SHOWN) {
        output::note(format_args!(
            "`ebb chaos --seeds {}` replays this, under {}: {}",
            failure.seed, failure.policy, failure.cause
        ));
    }
    ensure!(report.violations == 0, "{} of {} seeds failed", report.violations, report.seeds);
    Ok(())
}
