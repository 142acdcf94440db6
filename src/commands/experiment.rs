use std::path::PathBuf;

use ebb_sim::experiment::Experiment;

use crate::args::Reading;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// fluid, ecocloud-48h or upcbfd
    #[arg(value_parser = experiment)]
    name: Experiment,
    /// PlanetLab days, for ecocloud-48h and upcbfd
    #[arg(long, num_args = 1.., value_name = "PATH")]
    trace: Vec<PathBuf>,
    /// Seeds every random draw
    #[arg(long, default_value_t = 1, value_name = "N")]
    seed: u64,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
}

fn experiment(name: &str) -> Result<Experiment, &'static str> {
    name.parse().map_err(|_| "the experiments are fluid, ecocloud-48h and upcbfd")
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let report = args.name.run(args.reading.read_all(&args.trace)?, args.seed)?;
    if args.json {
        return output::print_json(&report);
    }
    let rows = report.findings.iter().map(|finding| {
        let verdict = if finding.agrees { "agrees" } else { "DIFFERS" };
        vec![
            finding.measure.clone(),
            finding.published.clone(),
            finding.ours.clone(),
            verdict.into(),
        ]
    });
    let table = output::table(&["", "Published", "Ours", ""], rows, usize::MAX);
    let differing = report.findings.iter().filter(|finding| !finding.agrees).count();
    output::print(format_args!(
        "{}\nOur set-up: {}.\n\n{table}\n\nOurs differs from the paper on {differing} of {} points.\n- {}",
        report.source,
        report.setup,
        report.findings.len(),
        report.notes.join("\n- ")
    ))
}
