//! Puts rows on a regular grid: each goes to the nearest step, the last one wins, and a gap holds
//! the last value.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ebb_core::{CacheScore, Class, Label, Vm};
use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use unicode_normalization::UnicodeNormalization;

use super::sizes::{Size, Sizes, Stated};
use super::{PUBLISHED_STEP, STEPS_MAX, Trace, TraceVm, Usage};
use crate::input::quoted;

/// 12 GB with all three resources: 100,000 VMs for a month.
const SAMPLES_MAX: usize = 1_000_000_000;

/// An empty cell is NaN.
#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    pub time_ms: i64,
    pub cpu: f32,
    pub memory: f32,
    pub network: f32,
    pub runs: bool,
}

pub(super) enum Samples {
    Steps { cpu: Vec<f32>, memory: Vec<f32> },
    Rows(Vec<Row>),
}

/// One VM, as read.
pub(super) struct Series {
    pub name: String,
    /// As opposed to named after its file.
    pub named_in_rows: bool,
    pub samples: Samples,
    pub size: Stated,
    /// The earliest host that a row names, and when.
    pub first_host: Option<(i64, Arc<str>)>,
    pub is_movable: bool,
    pub class: Option<Class>,
    pub score: Option<CacheScore>,
    pub cpu_in_percent: bool,
    pub memory_in_percent: bool,
}

impl Series {
    pub fn new(name: String, named_in_rows: bool, samples: Samples) -> Self {
        Self {
            name,
            named_in_rows,
            samples,
            size: Stated::default(),
            first_host: None,
            is_movable: true,
            class: None,
            score: None,
            cpu_in_percent: false,
            memory_in_percent: false,
        }
    }

    /// A VM has one class and one score, which any of its rows may give.
    pub fn label(&mut self, class: Option<Class>, score: Option<CacheScore>) -> Result<(), String> {
        if class.is_some_and(|new| *self.class.get_or_insert(new) != new)
            || score.is_some_and(|new| *self.score.get_or_insert(new) != new)
        {
            return Err(format!(
                "another row gives {} a different class or cache score",
                quoted(&self.name)
            ));
        }
        Ok(())
    }

    pub fn saw_on(&mut self, time_ms: i64, host: &str) {
        if self.first_host.as_ref().is_none_or(|&(earliest, _)| time_ms < earliest) {
            self.first_host = Some((time_ms, host.into()));
        }
    }

    pub fn rows(&self) -> &[Row] {
        match &self.samples {
            Samples::Rows(rows) => rows,
            Samples::Steps { .. } => &[],
        }
    }

    pub fn push(&mut self, row: Row) {
        if let Samples::Rows(rows) = &mut self.samples {
            rows.push(row);
        }
    }
}

struct Grid {
    origin_ms: i64,
    step_ms: i64,
}

impl Grid {
    fn step_of(&self, row: &Row) -> usize {
        ((row.time_ms - self.origin_ms + self.step_ms / 2) / self.step_ms) as usize
    }

    fn span(&self, series: &Series) -> Range<usize> {
        match &series.samples {
            Samples::Steps { cpu, .. } => 0..cpu.len(),
            Samples::Rows(rows) => self.step_of(&rows[0])..self.step_of(&rows[rows.len() - 1]) + 1,
        }
    }

    fn fill(&self, series: Series) -> (Vec<Range<usize>>, [Vec<f32>; 3]) {
        let span = self.span(&series);
        let rows = match series.samples {
            Samples::Steps { cpu, memory } => return (vec![span], [cpu, memory, Vec::new()]),
            Samples::Rows(rows) => rows,
        };
        let column = |value: &dyn Fn(&Row) -> f32| {
            let mut filled: Vec<f32> = Vec::new();
            for row in rows.iter().filter(|row| !value(row).is_nan()) {
                let index = self.step_of(row) - span.start;
                filled.reserve_exact(span.len() - filled.len());
                filled.resize(index + 1, filled.last().copied().unwrap_or(0.0));
                filled[index] = value(row);
            }
            if let Some(&last) = filled.last() {
                filled.resize(span.len(), last);
            }
            filled
        };
        let mut lives = Vec::new();
        let mut next = span.start;
        for (runs, steps) in
            &column(&|row| f32::from(row.runs)).into_iter().chunk_by(|&runs| runs > 0.0)
        {
            let life = next..next + steps.count();
            next = life.end;
            lives.extend(runs.then_some(life));
        }
        (lives, [column(&|row| row.cpu), column(&|row| row.memory), column(&|row| row.network)])
    }
}

pub(super) fn build(
    series: Vec<Series>,
    step: Option<Duration>,
    sizes: &Sizes,
) -> Result<Trace, String> {
    let mut series = merge(series)?;
    series.par_iter_mut().for_each(|series| {
        if let Samples::Rows(rows) = &mut series.samples {
            rows.sort_by_key(|row| row.time_ms);
        }
    });
    check_names(&series)?;
    let step = step.map_or_else(|| usual_spacing(&series), Ok)?;
    let origin_ms = series
        .iter()
        .filter_map(|series| series.rows().first())
        .map(|row| row.time_ms)
        .min()
        .unwrap_or(0);
    let grid = Grid { origin_ms, step_ms: step.as_millis() as i64 };
    let steps = series.iter().map(|series| grid.span(series).end).max().unwrap_or(0);
    let samples: usize = series.iter().map(|series| grid.span(series).len()).sum();
    if steps > STEPS_MAX || samples > SAMPLES_MAX {
        return Err(format!(
            "it spans {steps} steps of {} s, with {samples} samples, and the limits are {STEPS_MAX} and {SAMPLES_MAX}; \
             look for a wrong timestamp, or pass a longer --step",
            step.as_secs()
        ));
    }
    let count = series.len();
    let sized = series
        .into_par_iter()
        .enumerate()
        .map(|(index, series)| size_vm(&grid, series, sizes, index, count));
    let (vms, sizes): (Vec<TraceVm>, Vec<Size>) = sized.unzip();
    for entry in &vms {
        entry.vm.validate().map_err(|error| format!("VM {}: {error}", quoted(&entry.vm.name)))?;
    }
    let bases: BTreeSet<_> = sizes.iter().map(|size| (size.cpu_basis, size.memory_basis)).collect();
    let notes = bases.into_iter().flat_map(|(cpu, memory)| match cpu == memory {
        true => [cpu.note("VM", "--vm-mhz and --vm-memory"), None],
        false => [cpu.note("CPU", "--vm-mhz"), memory.note("memory", "--vm-memory")],
    });
    Ok(Trace { steps, notes: notes.flatten().unique().collect(), ..Trace::new("", step, vms) })
}

fn size_vm(
    grid: &Grid,
    series: Series,
    sizes: &Sizes,
    index: usize,
    count: usize,
) -> (TraceVm, Size) {
    let (name, stated, first) = (series.name.clone(), series.size, grid.span(&series).start);
    let label = Label {
        class: series.class.unwrap_or_default(),
        score: series.score.unwrap_or_default(),
        ..Label::default()
    };
    let (first_host, is_movable) =
        (series.first_host.clone().map(|(_, host)| host), series.is_movable);
    let (cpu_in_percent, memory_in_percent) = (series.cpu_in_percent, series.memory_in_percent);
    let (lives, [mut cpu, mut memory, network]) = grid.fill(series);
    let peak = |values: &[f32], in_percent: bool| {
        values.iter().copied().reduce(f32::max).filter(|_| !in_percent).map(f64::from)
    };
    let size = sizes.resolve(
        &stated,
        (peak(&cpu, cpu_in_percent), peak(&memory, memory_in_percent)),
        index,
        count,
    );
    for (values, in_percent, whole) in
        [(&mut cpu, cpu_in_percent, size.cpu.0), (&mut memory, memory_in_percent, size.memory.0)]
    {
        if in_percent {
            values.iter_mut().for_each(|value| *value = (f64::from(*value) * whole / 100.0) as f32);
        }
    }
    let vm = Vm { label: label.shared(), ..Vm::new(&name, size.cores, size.cpu, size.memory) };
    (
        TraceVm {
            vm: Arc::new(vm),
            first_host,
            is_movable,
            lives,
            usage: Usage::Recorded { first, cpu, memory, network },
        },
        size,
    )
}

/// Joins the rows that several files hold for one VM. VMs named in rows come in name order, so
/// that the order of rows does not matter; the others keep the order of their files.
fn merge(all: Vec<Series>) -> Result<Vec<Series>, String> {
    let mut merged: Vec<Series> = Vec::with_capacity(all.len());
    let mut by_name = FxHashMap::default();
    for series in all {
        let index = *by_name.entry(series.name.clone()).or_insert(merged.len());
        let Some(known) = merged.get_mut(index) else {
            merged.push(series);
            continue;
        };
        if !(known.named_in_rows && series.named_in_rows) {
            return Err(format!("two files describe the VM {}", quoted(&series.name)));
        }
        if (known.cpu_in_percent, known.memory_in_percent)
            != (series.cpu_in_percent, series.memory_in_percent)
        {
            return Err(format!(
                "two files give the VM {} different columns",
                quoted(&series.name)
            ));
        }
        known.size.merge(&series.size);
        known.is_movable &= series.is_movable;
        series.first_host.iter().for_each(|(time, host)| known.saw_on(*time, host));
        known.label(series.class, series.score)?;
        series.rows().iter().for_each(|&row| known.push(row));
    }
    if merged.iter().any(|series| series.named_in_rows) {
        merged.sort_by(|a, b| a.name.cmp(&b.name));
    }
    Ok(merged)
}

/// Refuses two spellings that may be one VM. Rows at the same time show them to be two.
fn check_names(series: &[Series]) -> Result<(), String> {
    let mut by_spelling = FxHashMap::default();
    for one in series.iter().filter(|series| series.named_in_rows) {
        let spelling = one.name.nfkc().collect::<String>().trim_end_matches('.').to_lowercase();
        let Some(other) = by_spelling.insert(spelling, one) else { continue };
        if !one
            .rows()
            .iter()
            .any(|row| other.rows().binary_search_by_key(&row.time_ms, |row| row.time_ms).is_ok())
        {
            let (one, other) = (quoted(&one.name), quoted(&other.name));
            return Err(format!(
                "{one} and {other} may be one VM, spelled two ways; write them alike, or rename one"
            ));
        }
    }
    Ok(())
}

/// The shortest time between a VM's rows that is common, which neither jitter nor gaps sway.
fn usual_spacing(series: &[Series]) -> Result<Duration, String> {
    let mut counts: BTreeMap<i64, usize> = BTreeMap::new();
    let gaps = series
        .iter()
        .flat_map(|series| series.rows().windows(2))
        .map(|pair| pair[1].time_ms - pair[0].time_ms);
    gaps.filter(|&gap| gap > 0).for_each(|gap| *counts.entry((gap + 500) / 1000).or_default() += 1);
    let total: usize = counts.values().sum();
    let near = |seconds: i64| counts.range(seconds..=seconds + seconds / 4);
    let common =
        |&&seconds: &&i64| near(seconds).map(|(_, count)| count).sum::<usize>() * 5 >= total;
    let Some(&shortest) = counts.keys().find(common).or(counts.keys().next()) else {
        return Ok(PUBLISHED_STEP);
    };
    let (sum, count) = near(shortest).fold((0, 0), |(sum, all), (&gap, &count)| {
        (sum + gap as u64 * count as u64, all + count as u64)
    });
    match (sum + count / 2) / count {
        0 => Err("its rows are under a second apart; times must be seconds or dates, and --step sets the grid".into()),
        seconds => Ok(Duration::from_secs(seconds)),
    }
}
