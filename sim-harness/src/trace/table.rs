//! Files with a header row: Bitbrains, Materna and the plain CSV.

use std::path::Path;

use csv::StringRecord;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::PREAMBLE_LINES_MAX;
use super::columns::{Columns, Field};
use super::grid::{Row, Samples, Series};
use super::history::{SeenHost, SeenHosts};
use super::numbers::{Numbers, without_percent_sign};
use super::read::{Format, Parsed, vm_name};
use super::timestamps::{DateOrder, Timestamps, either_order};
use crate::input::{InputError, quoted};
use ebb_core::Mib;

const HEADER_BYTES_MAX: usize = 64 * 1024;
/// Above this, a column called only `cpu` or `memory` is more likely MHz or MiB than percent.
const BARE_PERCENT_MAX: f64 = 250.0;

struct Header {
    columns: Columns,
    separator: u8,
    line: u64,
    /// Where the rows begin.
    end: usize,
}

pub(super) fn reader(text: &str, separator: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
}

fn find_header(text: &str) -> Option<Header> {
    let mut end = 0;
    let lines = text.split_inclusive(['\n', '\r']).map(|line| {
        end += line.len();
        (line, end)
    });
    let lines = lines.filter(|(line, _)| !line.trim().is_empty()).take(PREAMBLE_LINES_MAX);
    let mut worded = lines.filter(|(line, _)| {
        line.len() < HEADER_BYTES_MAX && line.bytes().any(|byte| byte.is_ascii_alphabetic())
    });
    worded.find_map(|(line, end)| {
        b";,\t|".iter().find_map(|&separator| {
            let columns = Columns::new(reader(line, separator).records().next()?.ok()?.iter());
            let line = crate::input::line_at(text, end - 1);
            columns.is_header().then_some(Header { columns, separator, line, end })
        })
    })
}

pub(super) fn has_header(text: &str) -> bool {
    find_header(text).is_some()
}

pub(super) fn parse(path: &Path, text: &str, format: Option<Format>) -> Result<Parsed, InputError> {
    let header = find_header(text).ok_or_else(|| {
        InputError::new(path, "no header row with `time` and `cpu` columns was found")
    })?;
    header.columns.check().map_err(|cause| InputError::at(path, header.line, cause))?;
    let mut day_first = Rows::new(path, &header, DateOrder::DayFirst);
    let mut series = day_first.read_all(text);
    if day_first.timestamps.relied_on_order {
        let mut month_first = Rows::new(path, &header, DateOrder::MonthFirst);
        let other = month_first.read_all(text);
        day_first.hosts.merge(month_first.hosts);
        series = either_order(path, Some(header.line + 1), [series, other], |one, other| {
            same_spacing(one, other)
        });
    }
    let format = format.unwrap_or(header.columns.format());
    let (series, hosts) = (series?, day_first.hosts);
    if format == Format::Csv && !header.columns.has(Field::Vm) && mixes_vms(&series[0]) {
        let cause = "many rows share a time, so they seem to be of several VMs, but the header has no `vm` column";
        return Err(InputError::at(path, header.line, cause));
    }
    let unknown = header.columns.unknown().map(quoted).join(", ");
    let note = (format == Format::Csv && !unknown.is_empty())
        .then(|| format!("Columns that were not read: {unknown}."));
    Ok(Parsed {
        format,
        hosts,
        jobs: Default::default(),
        series,
        notes: note.into_iter().collect(),
    })
}

/// A VM's own file repeats a time now and then, but not in one row of three.
fn mixes_vms(series: &Series) -> bool {
    let distinct =
        series.rows().iter().map(|row| (row.time_ms, row.cpu.to_bits())).unique().collect_vec();
    distinct.iter().map(|(time, _)| time).unique().count() * 3 < distinct.len() * 2
}

/// Whether two readings of a file's dates differ only in their origin, which a file that names
/// its own VMs may lose, because time 0 is its earliest row.
fn same_spacing(one: &[Series], other: &[Series]) -> bool {
    let times = |series: &[Series]| {
        series.iter().flat_map(Series::rows).map(|row| row.time_ms).collect_vec()
    };
    let shifts = times(one).into_iter().zip(times(other)).map(|(one, other)| one - other);
    shifts
        .dedup()
        .exactly_one()
        .is_ok_and(|shift| shift == 0 || one.iter().all(|series| series.named_in_rows))
}

struct Rows<'a> {
    path: &'a Path,
    header: &'a Header,
    numbers: Numbers,
    timestamps: Timestamps,
    /// The fields whose heading leaves the unit unsaid.
    bare: Vec<Field>,
    series: Vec<Series>,
    by_name: FxHashMap<String, usize>,
    hosts: SeenHosts,
}

impl<'a> Rows<'a> {
    fn new(path: &'a Path, header: &'a Header, order: DateOrder) -> Self {
        let bare = [Field::CpuPercent, Field::MemoryPercent]
            .into_iter()
            .filter(|&field| header.columns.is_bare(field))
            .collect();
        let (numbers, series, by_name) = Default::default();
        Self {
            path,
            header,
            numbers,
            timestamps: Timestamps::new(order),
            bare,
            series,
            by_name,
            hosts: SeenHosts::default(),
        }
    }

    fn read_all(&mut self, text: &str) -> Result<Vec<Series>, InputError> {
        let body = &text[self.header.end..];
        let mut reader = reader(body, self.header.separator);
        let mut record = StringRecord::new();
        // Lines are counted only when there is an error to report.
        let error_at = |offset: u64, cause: String| {
            let start = body[offset as usize..].trim_start_matches(['\r', '\n']);
            InputError::at(self.path, crate::input::line_at(text, text.len() - start.len()), cause)
        };
        while reader.read_record(&mut record).map_err(|error| InputError::new(self.path, error))? {
            let offset = record.position().map_or(0, csv::Position::byte);
            if let Err(cause) = self.read_row(&record, offset) {
                let blank = record.iter().all(|cell| cell.trim().is_empty());
                let header_again =
                    || Columns::new(record.iter()).headings == self.header.columns.headings;
                if !blank && !header_again() && !record[0].starts_with('#') {
                    return Err(error_at(offset, cause));
                }
            }
        }
        if let Some((offset, cause)) = self.numbers.doubt() {
            return Err(error_at(offset, cause));
        }
        if self.series.is_empty() {
            return Err(InputError::new(self.path, "the file has a header but no samples"));
        }
        Ok(std::mem::take(&mut self.series))
    }

    fn read_row(&mut self, record: &StringRecord, offset: u64) -> Result<(), String> {
        let columns = &self.header.columns;
        let width = columns.headings.len();
        if record.len() < width || record.iter().skip(width).any(|cell| !cell.trim().is_empty()) {
            return Err(format!("the row has {} cells, but the header has {width}", record.len()));
        }
        let text = |field| columns.find(field).map(|(position, _)| record[position].trim());
        let time = text(Field::Time).unwrap_or_default();
        let time_ms = self.timestamps.read(time).ok_or_else(|| {
            format!(
                "{} is not a time: write seconds, or a date such as 2024-01-31 14:05",
                quoted(time)
            )
        })?;

        let mut number = |field: Field| -> Result<Option<f64>, String> {
            let Some((position, factor)) = columns.find(field) else { return Ok(None) };
            let is_percent = matches!(field, Field::CpuPercent | Field::MemoryPercent);
            let cell = record[position].trim_ascii();
            let cell = if is_percent { without_percent_sign(cell) } else { cell };
            if cell.is_empty() {
                return Ok(None);
            }
            let heading = || quoted(&columns.headings[position]);
            let value = self
                .numbers
                .read(cell, offset)
                .map_err(|cause| format!("column {}: {cause}", heading()))?;
            if value > BARE_PERCENT_MAX && self.bare.contains(&field) {
                let names = if field == Field::CpuPercent {
                    "`cpu_mhz` or `cpu_pct`"
                } else {
                    "`memory_mib` or `memory_pct`"
                };
                return Err(format!(
                    "column {} is read as percent, but holds {value}; name it {names}",
                    heading()
                ));
            }
            Ok(Some(value * factor))
        };
        let (cpu_mhz, cpu_percent) = (number(Field::CpuMhz)?, number(Field::CpuPercent)?);
        let (memory_mib, memory_percent) = (number(Field::Memory)?, number(Field::MemoryPercent)?);
        let network =
            number(Field::Received)?.into_iter().chain(number(Field::Sent)?).reduce(f64::max);
        let (cores, core_mhz) = (number(Field::Cores)?, number(Field::CoreMhz)?);
        let (cpu_size, memory_size) = (number(Field::CpuSize)?, number(Field::MemorySize)?);
        if cores.is_some_and(|cores| cores.fract() != 0.0 || cores > 1e6) {
            return Err("the number of cores must be a whole number, up to a million".into());
        }

        let given = |field| text(field).filter(|cell| !cell.is_empty());
        let class = given(Field::Class)
            .map(|cell| cell.parse().map_err(|error| format!("{}: {error}", quoted(cell))))
            .transpose()?;
        let score = number(Field::CacheScore)?
            .map(|score| score.to_string().parse().map_err(|error| format!("{score}: {error}")))
            .transpose()?;
        let is_movable = match given(Field::Movable).map(str::to_lowercase).as_deref() {
            None | Some("yes" | "y" | "true" | "1") => true,
            Some("no" | "n" | "false" | "0") => false,
            Some(other) => {
                return Err(format!("column `movable`: {} is neither yes nor no", quoted(other)));
            }
        };
        let host = given(Field::Host)
            .map(|name| {
                Ok::<_, String>((
                    name,
                    SeenHost {
                        cores: number(Field::HostCores)?.map(|cores| cores as u32),
                        memory: number(Field::HostMemory)?.map(Mib),
                        ..SeenHost::default()
                    },
                ))
            })
            .transpose()?;
        host.iter().for_each(|(name, seen)| self.hosts.see(name, *seen));
        let series = self.series_named(text(Field::Vm))?;
        series.is_movable &= is_movable;
        host.iter().for_each(|(name, _)| series.saw_on(time_ms, name));
        series.label(class, score)?;
        series.size.update(cores, core_mhz, cpu_size, memory_size);
        if let (Some(mhz), Some(percent)) = (cpu_mhz, cpu_percent) {
            series.size.note_both_units(mhz, percent);
        }
        // A percentage is of the size at the time, where the file gives one.
        let absolute = |percent: Option<f64>, size: Option<f64>| Some(percent? * size? / 100.0);
        let cpu = if series.cpu_in_percent {
            cpu_percent
        } else {
            cpu_mhz.or(absolute(cpu_percent, series.size.cpu_now()))
        };
        let memory = if series.memory_in_percent {
            memory_percent
        } else {
            memory_mib.or(absolute(memory_percent, series.size.memory_now()))
        };
        let runs = series.size.has_cores_now();
        if runs
            && (cpu.is_none() && cpu_percent.is_some()
                || memory.is_none() && memory_percent.is_some())
        {
            return Err("the row gives a percentage, but this VM has no size yet".into());
        }
        let cell = |value: Option<f64>| value.map_or(f32::NAN, |value| value as f32);
        series.push(Row {
            time_ms,
            cpu: cell(cpu),
            memory: cell(memory),
            network: cell(network),
            runs,
        });
        Ok(())
    }

    /// The series of the VM that a row names or, with no `vm` column, of the file.
    fn series_named(&mut self, name: Option<&str>) -> Result<&mut Series, String> {
        if name == Some("") {
            return Err("the row names no VM".into());
        }
        let known = match name {
            Some(name) => self.by_name.get(name).copied(),
            None => (!self.series.is_empty()).then_some(0),
        };
        let index = known.unwrap_or_else(|| {
            let has = |field| self.header.columns.has(field);
            let mut series = Series::new(
                name.map_or_else(|| vm_name(self.path), String::from),
                name.is_some(),
                Samples::Rows(Vec::new()),
            );
            series.cpu_in_percent =
                !has(Field::CpuMhz) && !has(Field::CpuSize) && !has(Field::CoreMhz);
            series.memory_in_percent = !has(Field::Memory) && !has(Field::MemorySize);
            self.by_name.insert(series.name.clone(), self.series.len());
            self.series.push(series);
            self.series.len() - 1
        });
        Ok(&mut self.series[index])
    }
}
