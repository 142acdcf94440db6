//! Results go to standard output; notes, progress and logs to standard error.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use comfy_table::{CellAlignment, Table, presets};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::Serialize;
use tracing_subscriber::EnvFilter;

use crate::exit::BadInput;

pub fn print(text: impl Display) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

pub fn note(text: impl Display) {
    _ = writeln!(io::stderr(), "{text}");
}

/// The columns from `first_number` on are aligned to the right.
pub fn table(
    header: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
    first_number: usize,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.to_vec()).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index >= first_number {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// Opens an output file, unless that would overwrite one of the inputs.
pub fn create<'a>(
    path: &Path,
    inputs: impl IntoIterator<Item = &'a Path>,
) -> Result<BufWriter<File>, BadInput> {
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let resolved = [path, folder].map(|path| path.canonicalize().ok());
    if let Some(input) = inputs
        .into_iter()
        .find(|input| input.canonicalize().is_ok_and(|input| resolved.contains(&Some(input))))
    {
        return Err(BadInput(format!(
            "{} would be written over the input {}",
            path.display(),
            input.display()
        )));
    }
    File::create(path)
        .map(BufWriter::new)
        .map_err(|error| BadInput(format!("{}: cannot be written: {error}", path.display())))
}

/// Shows nothing for the first second. Without a terminal it prints a line now and then.
pub struct Progress(ProgressBar);

impl Progress {
    const QUIET_SECONDS: u64 = 1;
    const LOG_EVERY_SECONDS: u64 = 10;

    pub fn new(length: usize) -> Self {
        let style = ProgressStyle::with_template("{bar:40} {percent}%, {eta} left")
            .expect("the template is valid");
        Self(
            ProgressBar::with_draw_target(Some(length as u64), ProgressDrawTarget::hidden())
                .with_style(style),
        )
    }

    pub fn advance(&self) {
        let bar = &self.0;
        bar.inc(1);
        let seconds = bar.elapsed().as_secs();
        if seconds < Self::QUIET_SECONDS || !bar.is_hidden() {
            return;
        }
        let period = (seconds / Self::LOG_EVERY_SECONDS).to_string();
        if io::stderr().is_terminal() {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        } else if seconds >= Self::LOG_EVERY_SECONDS && bar.message() != period {
            bar.set_message(period);
            note(format_args!("{}% done", 100 * bar.position() / bar.length().unwrap_or(1)));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// `RUST_LOG` overrides the default filter, and `EBB_LOG=json` makes each line a JSON object.
pub fn start_logging(default: &str) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default));
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(io::stderr);
    match std::env::var("EBB_LOG").is_ok_and(|format| format.eq_ignore_ascii_case("json")) {
        true => logger.json().flatten_event(true).init(),
        false => logger.with_ansi(io::stderr().is_terminal()).init(),
    }
}
