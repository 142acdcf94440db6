//! The fleet that a trace gets when the user gives none. It never depends on the policy.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use ebb_core::{Admission, Capacity, HostSpec, Limits, Mbps, Mhz, Mib, Mix, Time, Vm};

use super::{Fleet, Group, HOSTS_MAX, HOSTS_PER_RACK};
use crate::trace::VmType;
use crate::{TenantTable, Trace};

/// A fleet that Ebb sizes is this full at the trace's peak.
const PEAK_UTILISATION: f64 = 0.7;
const DAY: Time = Time(86_400_000);

/// How many VMs like this one an empty host takes.
pub(crate) fn seats(spec: &HostSpec, limits: &Limits, admission: bool, vm: &Vm) -> u32 {
    let admitted =
        || Admission::new(limits.cache).seats(Mix::default(), std::iter::empty(), vm).unwrap_or(0);
    let by_size = Capacity::new(spec, limits.memory_overcommit).seats(Mib(0.0), Mhz(0.0), vm);
    if admission { by_size.min(admitted()) } else { by_size }
}

impl Fleet {
    pub fn sized_for(trace: &Trace) -> Self {
        if trace.jobs().is_empty() {
            Self::sized_for_vms(trace)
        } else {
            Self::sized_for_jobs(trace)
        }
    }

    /// Enough default servers to be 70% full at the trace's peak, and one spare.
    fn sized_for_vms(trace: &Trace) -> Self {
        let vms = || trace.vms().iter().map(|entry| &entry.vm);
        let mut group = Group::default_server(1);
        let base = group.spec().expect("the built-in server is valid");
        let largest = vms()
            .map(|vm| (f64::from(vm.cores) / f64::from(base.cores)).max(vm.memory / base.memory));
        let scale = largest.fold(1.0, f64::max).ceil().min(1024.0);
        group.cores *= scale as u32;
        group.memory = format!("{}GiB", base.memory.0 * scale / 1024.0);
        group.watts.iter_mut().for_each(|watts| *watts *= scale);
        let peak = trace.peak();
        let (cpu, memory, network): (Mhz, Mib, Mbps) =
            (base.cpu() * scale, base.memory * scale, base.network);
        let needed = (peak.cpu / cpu).max(peak.memory / memory).max(peak.network / network)
            / PEAK_UTILISATION;
        group.count = (needed.ceil() as usize).clamp(1, HOSTS_MAX - 1) + 1;
        Self::of_groups([group])
    }

    /// Makes each group of a log a tenant. The VMs of its jobs that the fleet can hold at once are
    /// shared out as slots, by the work that each group brings.
    pub fn with_groups_as_tenants(self, trace: &Trace) -> Result<Self, String> {
        let (mut work, mut fleet_time) = (BTreeMap::<u32, f64>::new(), 0.0);
        for (job, group) in trace.jobs().iter().filter_map(|job| Some((job, job.group?))) {
            let (vm, seconds) = (job.template(), job.work.as_secs_f64() * f64::from(job.size));
            *work.entry(group).or_default() += seconds;
            fleet_time += seconds
                / self
                    .groups()
                    .map(|(spec, count)| {
                        f64::from(seats(spec, &self.limits, true, &vm)) * count as f64
                    })
                    .sum::<f64>()
                    .max(1.0);
        }
        if work.is_empty() {
            return Err("--tenants groups needs a job log that gives its jobs' groups".into());
        }
        let largest = trace.jobs().iter().map(|job| job.size).max().unwrap_or(0);
        let fleet_time = fleet_time.min(work.values().sum::<f64>() / f64::from(largest));
        let tenant = |(group, work): (u32, f64)| TenantTable {
            name: format!("group-{group}"),
            slots: (work / fleet_time).ceil() as u32,
            groups: vec![group],
            preemptible: None,
        };
        self.with_tenants(work.into_iter().map(tenant).collect())
    }

    /// The two servers of the EAMDOBP paper, with 4 GiB, ten of each in a rack.
    pub(crate) fn of_small_servers(count: usize) -> Self {
        Self::of_groups(small_servers(count, 1))
    }

    /// Under admission, whole racks of small servers hold the largest job, and are 70% full over
    /// the busiest day. A job counts from when the log says that it started.
    fn sized_for_jobs(trace: &Trace) -> Self {
        let needs =
            |VmType { mhz, memory_mib }: VmType| (mhz.0 / 3720.0).max(memory_mib.0 / 4096.0);
        let scale = trace
            .jobs()
            .iter()
            .map(|job| needs(job.vm_type))
            .fold(1.0, f64::max)
            .ceil()
            .min(1024.0) as u32;
        let pair = Self::of_groups(small_servers(2, scale));
        let day = DAY.min(trace.end()).0;
        let (mut largest, mut days) = (0.0, vec![0.0; (trace.end().0 / day) as usize + 1]);
        for job in trace.jobs() {
            let vm = job.template();
            let hosts = 2.0 * f64::from(job.size)
                / f64::from(
                    pair.hosts
                        .iter()
                        .map(|spec| seats(spec, &pair.limits, true, &vm))
                        .sum::<u32>()
                        .max(1),
                );
            largest = hosts.max(largest);
            let start = (job.submit + job.logged_wait).min(trace.end());
            let end = (start + job.work).min(trace.end());
            for index in start.0 / day..=end.0 / day {
                days[index as usize] += hosts
                    * (end.0.min((index + 1) * day) - start.0.max(index * day)) as f64
                    / day as f64;
            }
        }
        let needed =
            (days.into_iter().fold(0.0, f64::max) / PEAK_UTILISATION).max(largest).ceil() as usize;
        Self::of_groups(small_servers(
            needed.clamp(1, HOSTS_MAX).next_multiple_of(HOSTS_PER_RACK),
            scale,
        ))
    }
}

fn small_servers(count: usize, scale: u32) -> impl Iterator<Item = Group> {
    Fleet::planetlab().file.hosts.into_iter().map(toml::Spanned::into_inner).map(move |group| {
        Group {
            count: count / 2,
            cores: group.cores * scale,
            memory: format!("{}GiB", 4 * scale),
            watts: group.watts.iter().map(|watts| watts * f64::from(scale)).collect(),
            per_rack: NonZeroUsize::new(HOSTS_PER_RACK / 2),
            ..group
        }
    })
}
