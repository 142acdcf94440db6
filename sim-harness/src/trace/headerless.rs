//! PlanetLab (`cpu%`) and Google (`cpu% memory%`): a file per VM, a line per step.

use std::path::Path;

use super::grid::{Samples, Series};
use super::numbers::{Numbers, without_percent_sign};
use super::read::{Format, Parsed, vm_name};
use crate::input::{InputError, quoted};

const HEADER_HINT: &str = "; a CSV file needs a header row with at least `time` and `cpu`";

pub(super) fn parse(path: &Path, text: &str, format: Option<Format>) -> Result<Parsed, InputError> {
    let text = text.replace("\r\n", "\n");
    let lines = (1..).zip(text.split(['\n', '\r']).map(str::trim_ascii));
    let mut lines =
        lines.filter(|(_, line)| !line.bytes().all(|byte| b",; \t".contains(&byte))).peekable();
    let &(first_number, first) = lines
        .peek()
        .ok_or_else(|| InputError::new(path, "the file is empty: it holds no samples"))?;
    let format = format
        .map_or_else(|| recognise(first), Ok)
        .map_err(|cause| InputError::at(path, first_number, cause))?;

    let (mut cpu, mut memory) = (Vec::with_capacity(288), Vec::new());
    let mut numbers = Numbers::default();
    for (number, line) in lines {
        if format == Format::PlanetLab
            && let Ok(whole) = line.parse::<u8>()
        {
            cpu.push(whole.into());
            continue;
        }
        let error = |cause: String| {
            InputError::at(path, number, cause + if cpu.is_empty() { HEADER_HINT } else { "" })
        };
        let mut read = |cell: &str| {
            numbers.read(without_percent_sign(cell.trim_matches('"')), number).map_err(error)
        };
        let cpu_percent = if format == Format::Google {
            let cells = cells(line).filter(|cells| cells.len() == 2);
            let cells = cells.ok_or_else(|| {
                error(format!("{} is not two numbers, CPU and memory", quoted(line)))
            })?;
            let cpu_percent = read(cells[0])?;
            memory.push(read(cells[1])? as f32);
            cpu_percent
        } else {
            read(line)?
        };
        cpu.push(cpu_percent as f32);
    }
    if let Some((line, cause)) = numbers.doubt() {
        return Err(InputError::at(path, line, cause));
    }
    let series = Series {
        cpu_in_percent: true,
        memory_in_percent: true,
        ..Series::new(vm_name(path), false, Samples::Steps { cpu, memory })
    };
    Ok(Parsed {
        hosts: Default::default(),
        jobs: Default::default(),
        format,
        series: vec![series],
        notes: Vec::new(),
    })
}

/// A comma separates cells only in a line that has no other separator.
fn cells(line: &str) -> Option<Vec<&str>> {
    let split = |separators: &[char]| {
        line.split(separators)
            .map(|cell| cell.trim_end_matches(','))
            .filter(|cell| !cell.is_empty())
            .collect::<Vec<_>>()
    };
    [&[' ', '\t', ';'][..], &[',']].into_iter().map(split).find(|cells| cells.len() > 1)
}

fn recognise(first_line: &str) -> Result<Format, String> {
    match cells(first_line).map(|cells| cells.len()) {
        None => Ok(Format::PlanetLab),
        Some(2) if first_line.bytes().all(|byte| byte.is_ascii_digit() || byte == b',') => {
            Err(format!(
                "{} is ambiguous: pass `--format planetlab` if it is one number, or `--format google` if it is two",
                quoted(first_line)
            ))
        }
        Some(2) => Ok(Format::Google),
        Some(_) => Err(format!("{} is in no known format{HEADER_HINT}", quoted(first_line))),
    }
}
