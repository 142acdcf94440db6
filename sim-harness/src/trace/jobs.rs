//! Jobs: work that queues, runs until it is done, and ends.

use std::sync::Arc;
use std::time::Duration;

use ebb_core::{CacheScore, Class, Job, Label, Mbps, Mhz, Name, Resources, Time, Vm, VmId};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::classes::{Classifier, draw_score};
use super::sizes::VmType;
use super::swf::{Record, Skipped};
use super::{ReadOptions, STEPS_MAX, Trace};

/// A log's run times are taken to be those of a processor this fast.
const LOGGED_SPEED: Mhz = Mhz(1000.0);
const VM_BANDWIDTH: Mbps = Mbps(100.0);
/// The share of that which each class uses.
const NETWORK_USE: [f64; 4] = [0.8, 0.5, 0.2, 0.05];

/// Which jobs of a log to take.
#[derive(Clone, Copy, Debug)]
pub struct Selection {
    /// By submission, from the log's time 0.
    pub from: Duration,
    pub until: Option<Duration>,
    /// The first so many in that window.
    pub count: Option<usize>,
    /// Draws the cache scores.
    pub seed: u64,
}

impl Default for Selection {
    fn default() -> Self {
        Self { from: Duration::ZERO, until: None, count: None, seed: 1 }
    }
}

/// A gang of like one-core VMs.
#[derive(Clone, Debug)]
pub struct TraceJob {
    /// Its VMs are named `job-NUMBER-1` and so on.
    pub number: i64,
    pub submit: Time,
    /// How long it waited where it was logged. Only the automatic fleet heeds this.
    pub logged_wait: Duration,
    /// How long each VM runs if nothing slows it.
    pub work: Duration,
    pub size: u32,
    pub vm_type: VmType,
    /// Of each VM, throughout.
    pub demand: Resources,
    pub class: Class,
    pub score: CacheScore,
    pub application: Option<Name>,
    /// The log's group of users.
    pub group: Option<u32>,
}

/// A job's position in its trace, and a VM's in that job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seat {
    pub job: usize,
    pub member: usize,
}

impl Seat {
    /// `None` for a VM that is part of no job.
    #[inline]
    pub fn of(vm: VmId) -> Option<Self> {
        Some(Self { job: ((vm.0 >> 32) as usize).checked_sub(1)?, member: vm.0 as u32 as usize })
    }

    pub fn id(self) -> VmId {
        VmId((self.job as u64 + 1) << 32 | self.member as u64)
    }
}

impl TraceJob {
    /// A non-HPC job that uses all the CPU it has.
    pub fn new(number: i64, submit: Time, work: Duration, size: u32, vm_type: VmType) -> Self {
        let (class, score, logged_wait, application, group) = Default::default();
        let demand = Resources { cpu: vm_type.mhz, ..Resources::default() };
        Self {
            number,
            submit,
            logged_wait,
            work,
            size,
            vm_type,
            demand,
            class,
            score,
            application,
            group,
        }
    }

    pub fn name(&self) -> String {
        format!("job-{}", self.number)
    }

    pub(super) fn vm_name(&self, member: usize) -> String {
        format!("job-{}-{}", self.number, member + 1)
    }

    /// What each of its VMs is, but for its id and name.
    pub fn template(&self) -> Vm {
        let name = self.name();
        let job = Name::new(&name).ok().map(|name| Job { name, size: self.size });
        let label = Label {
            class: self.class,
            score: self.score,
            application: self.application.clone(),
            job,
            duration: Some(self.work),
            tenure: None,
        };
        Vm { label: label.shared(), ..Vm::new(&name, 1, self.vm_type.mhz, self.vm_type.memory_mib) }
    }
}

impl Trace {
    /// Jobs alone. The run lasts until the last of them has finished.
    pub fn of_jobs(name: impl Into<String>, step: Duration, jobs: Vec<TraceJob>) -> Self {
        Self::new(name, step, Vec::new()).with_jobs(jobs)
    }

    #[must_use]
    pub fn with_jobs(mut self, mut jobs: Vec<TraceJob>) -> Self {
        jobs.sort_by_key(|job| job.submit);
        let last = jobs.iter().map(|job| job.submit + job.work).max().unwrap_or_default();
        self.steps = self.steps.max(last.0.div_ceil(self.time_of(1).0) as usize);
        Self { jobs, ..self }
    }

    /// In order of submission.
    pub fn jobs(&self) -> &[TraceJob] {
        &self.jobs
    }

    /// They are made when asked for, since a log can hold millions.
    pub fn gang(&self, job: usize, fleet: &crate::Fleet) -> impl Iterator<Item = Arc<Vm>> {
        let (entry, mut template) = (&self.jobs[job], self.jobs[job].template());
        template
            .label
            .iter_mut()
            .for_each(|label| Arc::make_mut(label).tenure = fleet.tenure(entry).cloned());
        (0..entry.size as usize).map(move |member| {
            Arc::new(Vm {
                id: Seat { job, member }.id(),
                name: entry.vm_name(member).into(),
                ..template.clone()
            })
        })
    }
}

pub(super) fn build(
    mut records: Vec<Record>,
    skipped: Skipped,
    step: Duration,
    options: &ReadOptions,
) -> Result<Trace, String> {
    let (Selection { from, until, count, seed }, valid) = (options.jobs, records.len());
    let last = records.last().map_or(0.0, |job| job.submit);
    records.retain(|job| {
        job.submit >= from.as_secs_f64()
            && until.is_none_or(|until| job.submit < until.as_secs_f64())
    });
    let Some(origin) = records.first().map(|job| job.submit) else {
        return Err(match valid {
            0 => "the log has no job with a run time and processors".into(),
            _ => format!(
                "none of the log's {valid} jobs was submitted in that window; the last came after {:.1} days",
                last / 86_400.0
            ),
        });
    };
    let classifier = Classifier::train(&records, &options.sizes.types()?);
    records.truncate(count.unwrap_or(usize::MAX));
    let mut notes = Vec::new();
    if !records.iter().map(|job| job.number).all_unique() {
        records.iter_mut().zip(1..).for_each(|(job, number)| job.number = number);
        notes.push("The log repeats job numbers, so its jobs are numbered afresh.".into());
    }
    if !skipped.is_empty() {
        let mut reasons = skipped
            .iter()
            .map(|(reason, count)| format!("{count} with {}", reason.replace('_', " ")));
        notes.push(format!("Records that were skipped: {}.", reasons.join(", ")));
    }
    let mut applications = FxHashMap::default();
    let job = |record: Record| {
        let (class, vm_type) = classifier.classify(&record);
        let draw = |name: String| (Name::new(&name).ok(), draw_score(seed, &name));
        let (application, score) =
            match record.executable.map(|id| ("app", id)).or(record.user.map(|id| ("user", id))) {
                Some(key @ (kind, id)) => {
                    applications.entry(key).or_insert_with(|| draw(format!("{kind}-{id}"))).clone()
                }
                None => (None, draw(format!("job-{}", record.number)).1),
            };
        let busy = record.cpu_time.map_or(1.0, |time| (f64::from(time) / record.run).min(1.0));
        let memory = ebb_core::Mib(f64::from(record.memory_kib.unwrap_or(0.0)) / 1024.0)
            .min(vm_type.memory_mib);
        let (submit, work) = (
            Time(((record.submit - origin) * 1000.0).round() as u64),
            record.run * (LOGGED_SPEED / vm_type.mhz),
        );
        TraceJob {
            logged_wait: Duration::from_secs_f32(record.wait.unwrap_or(0.0)),
            demand: Resources {
                cpu: vm_type.mhz * busy,
                memory,
                network: VM_BANDWIDTH * NETWORK_USE[class as usize],
            },
            class,
            score: record.score.unwrap_or(score),
            application,
            group: record.group,
            ..TraceJob::new(
                record.number,
                submit,
                Duration::from_secs_f64(work.max(1e-3)),
                record.processors,
                vm_type,
            )
        }
    };
    let trace = Trace::of_jobs("", step, records.into_iter().map(job).collect());
    if trace.steps > STEPS_MAX {
        return Err(format!(
            "it spans {} steps of {} s, and the limit is {STEPS_MAX}; look for a wrong time, or pass --until",
            trace.steps,
            step.as_secs()
        ));
    }
    Ok(Trace { notes, skipped, classification: Some(classifier.summary), ..trace })
}
