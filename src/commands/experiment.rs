use std::io::Write;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ebb_sim::experiment::Experiment;
use strum::VariantNames;

use crate::args::Reading;
use crate::exit::BadInput;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    #[arg(ignore_case = true, value_parser = PossibleValuesParser::new(Experiment::VARIANTS).try_map(|name| name.parse::<Experiment>()))]
    name: Experiment,
    /// PlanetLab days, for ecocloud-48h and upcbfd; a job log, for eamdobp
    #[arg(long, num_args = 1.., value_name = "PATH")]
    trace: Vec<PathBuf>,
    /// Seeds every random draw
    #[arg(long, default_value_t = 1, value_name = "N")]
    seed: u64,
    /// For emls, draw the Pareto front in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let report = args.name.run(args.reading.read_all(&args.trace)?, args.seed)?;
    if let Some(path) = &args.chart {
        let chart = report
            .chart
            .as_ref()
            .ok_or_else(|| BadInput(format!("`{}` has no chart", args.name)))?;
        let mut file = output::create(path, args.trace.iter().map(PathBuf::as_path))?;
        file.write_all(chart.as_bytes()).and_then(|()| file.flush())?;
    }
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
    let figures = report
        .table
        .as_ref()
        .map(|table| output::table(&table.headings, table.rows.clone(), 1) + "\n\n")
        .unwrap_or_default();
    let differing = report.findings.iter().filter(|finding| !finding.agrees).count();
    output::print(format_args!(
        "{}\nOur set-up: {}.\n\n{figures}{table}\n\nOurs differs from the paper on {differing} of {} points.\n- {}",
        report.source,
        report.setup,
        report.findings.len(),
        report.notes.join("\n- ")
    ))
}
