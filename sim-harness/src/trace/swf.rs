//! Logs in the Standard Workload Format of the Parallel Workloads Archive.

use std::collections::BTreeMap;
use std::path::Path;

use ebb_core::{CacheScore, Class, Job};

use super::PREAMBLE_LINES_MAX;
use crate::input::{InputError, quoted};

const FIELDS: usize = 18;
/// A class and a cache score may follow the standard's fields.
const FIELDS_MAX: usize = FIELDS + 2;
/// Over 300 years, in seconds.
const VALUE_MAX: f64 = 1e10;

/// One job. Times are in seconds, and what the log does not know is `None`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    pub number: i64,
    pub submit: f64,
    pub wait: Option<f32>,
    pub run: f64,
    pub processors: u32,
    pub cpu_time: Option<f32>,
    pub memory_kib: Option<f32>,
    pub user: Option<u32>,
    pub group: Option<u32>,
    pub executable: Option<u32>,
    pub class: Option<Class>,
    pub score: Option<CacheScore>,
}

/// How many records were left out, for each reason.
pub type Skipped = BTreeMap<&'static str, usize>;

/// The archive separates by blanks. A spreadsheet saves tabs, semicolons or commas.
fn split<'a>(line: &'a str, cells: &mut Vec<&'a str>) {
    cells.clear();
    cells.extend(line.split_ascii_whitespace());
    for separator in [';', ','] {
        if (cells.len() < FIELDS && line.contains(separator)) || cells[0].ends_with(separator) {
            *cells = line.split(separator).map(str::trim).collect();
        }
    }
    cells.iter_mut().for_each(|cell| *cell = cell.trim_matches('"'));
    while cells.pop_if(|cell| cell.is_empty()).is_some() {}
}

fn number(cell: &str) -> Option<f64> {
    fast_float2::parse(cell).or_else(|_| fast_float2::parse(cell.replacen(',', ".", 1))).ok()
}

/// Numbered lines, without comments, blanks, and any title or headings above the first record.
fn records(text: &str) -> impl Iterator<Item = (u64, &str)> {
    let lines = (1..)
        .zip(text.split(if text.contains('\n') { '\n' } else { '\r' }))
        .map(|(number, line)| (number, line.trim()));
    let first = |line: &str| line.trim_start_matches('"').chars().next();
    let mut worded = 0;
    lines
        .filter(move |(_, line)| {
            !matches!(first(line), None | Some(';' | '#')) && !line.chars().all(|c| c == ',')
        })
        .skip_while(move |(_, line)| {
            worded += 1;
            let mut words = line
                .split(|c: char| c.is_whitespace() || ";,\"".contains(c))
                .filter(|word| !word.is_empty());
            worded <= PREAMBLE_LINES_MAX
                && !words.by_ref().take(2).all(|word| number(word).is_some())
        })
}

pub(super) fn is_log(text: &str) -> bool {
    let mut cells = Vec::new();
    records(text).take(2).any(|(_, line)| {
        split(line, &mut cells);
        (FIELDS..=FIELDS_MAX).contains(&cells.len())
            && cells[..FIELDS].iter().all(|cell| number(cell).is_some())
    })
}

/// The valid jobs, in order of submission.
pub(super) fn parse(path: &Path, text: &str) -> Result<(Vec<Record>, Skipped), InputError> {
    let (mut jobs, mut skipped, mut cells) = (Vec::new(), Skipped::new(), Vec::new());
    for (line, text) in records(text) {
        split(text, &mut cells);
        match read(&cells).map_err(|cause| InputError::at(path, line, cause))? {
            Ok(job) => jobs.push(job),
            Err(reason) => *skipped.entry(reason).or_default() += 1,
        }
    }
    jobs.sort_by(|a, b| a.submit.total_cmp(&b.submit).then(a.number.cmp(&b.number)));
    Ok((jobs, skipped))
}

/// The inner error is why a sound record is no job.
fn read(cells: &[&str]) -> Result<Result<Record, &'static str>, String> {
    if !(FIELDS..=FIELDS_MAX).contains(&cells.len()) {
        return Err(format!(
            "a record of the Standard Workload Format has {FIELDS} fields, but this has {}",
            cells.len()
        ));
    }
    let mut fields = [None; FIELDS];
    for (index, (field, cell)) in fields.iter_mut().zip(cells).enumerate() {
        let value = if cell.is_empty() { Some(-1.0) } else { number(cell) };
        let value = value.filter(|value| value.abs() < VALUE_MAX).ok_or_else(|| {
            format!("field {}: {} is not a number in any usable range", index + 1, quoted(cell))
        })?;
        *field = (value >= 0.0).then_some(value);
    }
    let extra = |index: usize| cells.get(index).filter(|cell| !["", "-1"].contains(cell));
    let class = extra(FIELDS)
        .map(|cell| cell.parse())
        .transpose()
        .map_err(|error| format!("field 19: {error}"))?;
    let score = extra(FIELDS + 1)
        .map(|cell| cell.parse())
        .transpose()
        .map_err(|error| format!("field 20: {error}"))?;
    let [
        id,
        submit,
        wait,
        run,
        allocated,
        cpu_time,
        used,
        requested,
        _,
        requested_memory,
        status,
        user,
        group,
        executable,
        ..,
    ] = fields;
    let positive = |field: Option<f64>| field.filter(|&value| value > 0.0);
    let processors = positive(allocated).or(positive(requested).filter(|_| allocated.is_none()));
    if processors.is_some_and(|count| count.fract() != 0.0 || count > Job::SIZE_MAX.into()) {
        return Err(format!(
            "the number of processors must be a whole number, up to {}",
            Job::SIZE_MAX
        ));
    }
    let job = || {
        // These repeat a part of a job that has a record of its own.
        if status.is_some_and(|status| (2.0..=4.0).contains(&status)) {
            return Err("partial_execution");
        }
        Ok(Record {
            number: id.map_or(-1, |id| id as i64),
            submit: submit.ok_or("no_submit_time")?,
            wait: wait.map(|wait| wait as f32),
            run: positive(run).ok_or("no_run_time")?,
            processors: processors.ok_or("no_processors")? as u32,
            cpu_time: cpu_time.map(|time| time as f32),
            memory_kib: positive(used).or(positive(requested_memory)).map(|kib| kib as f32),
            user: user.map(|id| id as u32),
            group: group.map(|id| id as u32),
            executable: executable.map(|id| id as u32),
            class,
            score,
        })
    };
    Ok(job())
}
