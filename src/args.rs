//! Options that several commands share.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ebb_core::{Mhz, Mib};
use ebb_sim::trace::{Format, ReadOptions, Selection, Sizes};
use ebb_sim::{Fleet, InputError, Model, Settings, Trace, quantity};

use crate::exit::BadInput;
use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "Reading the trace")]
pub struct Reading {
    /// planetlab, google, bitbrains, materna, csv or swf [default: recognised from the content]
    #[arg(long, value_parser = format)]
    format: Option<Format>,
    /// Time between samples [default: 300s, or a plain CSV's own]
    #[arg(long, value_parser = quantity::duration, value_name = "DURATION")]
    pub step: Option<Duration>,
    /// Cores of VMs whose trace gives none. A list is dealt over the VMs in equal blocks [default: 1]
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..), value_name = "LIST")]
    vm_cores: Vec<u32>,
    /// MHz per core, likewise [default: 2500,2000,1000,500]
    #[arg(long, value_delimiter = ',', value_parser = positive, value_name = "LIST")]
    vm_mhz: Vec<f64>,
    /// Memory, likewise [default: 870MiB,1740MiB,1740MiB,613MiB]
    #[arg(long, value_delimiter = ',', value_parser = quantity::memory, value_name = "LIST")]
    vm_memory: Vec<Mib>,
    /// Of a job log, take the jobs submitted this long after its start, or later, such as 20d
    #[arg(long, default_value = "0s", value_parser = quantity::duration, value_name = "DURATION")]
    from: Duration,
    /// ...and before this
    #[arg(long, value_parser = quantity::duration, value_name = "DURATION")]
    until: Option<Duration>,
    /// ...and only the first so many valid ones
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
    jobs: Option<u32>,
    /// Seeds the draw of a job log's cache scores
    #[arg(long, default_value_t = 1, value_name = "N")]
    score_seed: u64,
}

impl Reading {
    /// Also shows what was assumed in reading them, once each.
    pub fn read_all(&self, paths: &[PathBuf]) -> Result<Vec<Trace>, InputError> {
        let traces: Vec<Trace> =
            paths.iter().map(|path| self.read_quietly(path)).collect::<Result<_, _>>()?;
        traces
            .iter()
            .flat_map(|trace| &trace.notes)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .for_each(output::note);
        Ok(traces)
    }

    pub fn read(&self, path: &Path) -> Result<Trace, InputError> {
        self.read_quietly(path).inspect(|trace| trace.notes.iter().for_each(output::note))
    }

    pub fn read_quietly(&self, path: &Path) -> Result<Trace, InputError> {
        let sizes = Sizes {
            cores: self.vm_cores.clone(),
            core_mhz: self.vm_mhz.iter().copied().map(Mhz).collect(),
            memory: self.vm_memory.clone(),
        };
        let jobs = Selection {
            from: self.from,
            until: self.until,
            count: self.jobs.map(|count| count as usize),
            seed: self.score_seed,
        };
        Trace::read(path, &ReadOptions { format: self.format, step: self.step, sizes, jobs })
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Switch {
    On,
    Off,
}

/// The options of every replay.
#[derive(clap::Args)]
pub struct Replay {
    /// A TOML file of hosts, or `planetlab` for the literature's 800 [default: sized to the trace's peak]
    #[arg(long, value_name = "FILE")]
    pub fleet: Option<PathBuf>,
    /// Seeds every random draw
    #[arg(long, default_value_t = 1, value_name = "N")]
    seed: u64,
    /// Leave this much of the start out of the results, such as 2h
    #[arg(long, default_value = "0s", value_parser = quantity::duration, value_name = "DURATION")]
    warmup: Duration,
    /// Whether the fleet's limits bind [default: off for published policies]
    #[arg(long, ignore_case = true)]
    limits: Option<Switch>,
    /// Make each group of a job log a tenant, in place of any in the fleet file
    #[arg(long, value_parser = ["groups"], value_name = "groups")]
    tenants: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

impl Replay {
    pub fn settings(&self) -> Settings {
        let limits = self.limits.map(|switch| matches!(switch, Switch::On));
        Settings { seed: self.seed, warmup: self.warmup, limits, ..Settings::default() }
    }

    pub fn fleet(&self, trace: &Trace, model: Model) -> Result<Fleet, InputError> {
        let fleet = self.hosts(trace, model)?;
        if self.tenants.is_none() {
            if let groups @ [_, ..] = &fleet.groups_without_jobs(trace)[..] {
                output::note(format_args!(
                    "The fleet's tenants name groups that have no job here: {groups:?}."
                ));
            }
            return Ok(fleet);
        }
        fleet
            .with_groups_as_tenants(trace)
            .map_err(|cause| InputError::new(Path::new(&trace.name), cause))
    }

    fn hosts(&self, trace: &Trace, model: Model) -> Result<Fleet, InputError> {
        if model == Model::CloudSim {
            return Ok(Fleet::planetlab());
        }
        let Some(path) = &self.fleet else {
            let fleet = Fleet::sized_for(trace);
            let basis = if trace.jobs().is_empty() {
                "the trace's peak"
            } else {
                "the log's busiest day and largest job"
            };
            let (count, host) = (fleet.hosts().len(), &fleet.hosts()[0]);
            output::note(format_args!(
                "No fleet was given, so one was sized to {basis}: {count} hosts of {} cores and {:.0} GiB (see --fleet).",
                host.cores,
                host.memory.0 / 1024.0
            ));
            return Ok(fleet);
        };
        Fleet::read(path)
    }
}

#[derive(clap::Args)]
pub struct ModelChoice {
    /// ebb, or cloudsim for CloudSim 3.0.3's accounting with its faults
    #[arg(long, default_value = "ebb", value_parser = |name: &str| name.parse::<Model>().map_err(|_| "the models are ebb and cloudsim"))]
    model: Model,
}

impl ModelChoice {
    /// The model, unless an option was given that it would ignore.
    pub fn checked(&self, replay: &Replay, events: bool) -> Result<Model, BadInput> {
        let ignored = [
            (replay.fleet.is_some(), "--fleet: it has its own 800 hosts"),
            (!replay.warmup.is_zero(), "--warmup: it counts the whole run"),
            (matches!(replay.limits, Some(Switch::On)), "--limits on: it has none"),
            (events, "--events: its figures cannot be recomputed from events"),
        ];
        match ignored.into_iter().find(|(given, _)| *given && self.model == Model::CloudSim) {
            Some((_, option)) => Err(BadInput(format!("the CloudSim model takes no {option}"))),
            None => Ok(self.model),
        }
    }
}

fn format(text: &str) -> Result<Format, &'static str> {
    text.parse().map_err(|_| "the formats are planetlab, google, bitbrains, materna, csv and swf")
}

pub fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|number| (1e-3..=1e9).contains(number))
        .ok_or("expected a number from 0.001 to a billion")
}
