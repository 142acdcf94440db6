//! A history from the metrics of the usual exporters, or from an operator's own queries.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ebb_core::{Mhz, Mib, Resources};
use ebb_sim::Trace;
use ebb_sim::trace::{Observation, Recording, SeenHost, SeenHosts};
use itertools::Itertools;

use crate::prometheus::{Labels, Values};
use crate::{Prometheus, PrometheusError};

/// A VM that is missing for longer, while others are seen, has been stopped. Otherwise it is a gap.
const GAP_MAX_S: i64 = 2 * 3600;
const FIRST_USE_SAMPLES: usize = 12;
const MIB: f64 = 1_048_576.0;

/// Evenly spaced times, in Unix seconds.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub start_s: i64,
    pub step_s: i64,
    pub steps: usize,
}

impl Window {
    pub(crate) fn time(&self, step: usize) -> i64 {
        self.start_s + self.step_s * step as i64
    }
}

/// PromQL, in which `$step` is the time between samples. An empty query is left out.
#[derive(Clone, Debug, Default)]
pub struct Queries {
    /// For each VM that runs: its vCPUs, labelled with its host too; busy cores; bytes; bytes a second.
    pub cores: String,
    pub cpu: String,
    pub memory: String,
    pub network: String,
    /// For each host: logical CPUs, and bytes.
    pub host_cores: String,
    pub host_memory: String,
    /// Any series for each host that can run VMs, where the two above also match other machines.
    pub hypervisors: String,
    pub vm_label: String,
    pub host_label: String,
}

/// `rate` allows for counters that reset. `irate` serves where a step holds only one sample.
fn rate(counter: &str) -> String {
    format!("(rate({counter}[$step]) or irate({counter}[15m]))")
}

impl Queries {
    fn libvirt() -> Self {
        let traffic = |way| {
            format!(
                "sum by (domain, instance) {}",
                rate(&format!("libvirt_domain_interface_stats_{way}_bytes_total"))
            )
        };
        Self {
            cores: r#"libvirt_domain_info_virtual_cpus unless on (domain, instance) {__name__=~"libvirt_domain_(info_state|info_vstate|state_code)"} == 5"#.into(),
            cpu: rate("libvirt_domain_info_cpu_time_seconds_total"),
            memory: "libvirt_domain_info_maximum_memory_bytes".into(),
            network: format!("{} > {} or {1}", traffic("receive"), traffic("transmit")),
            host_cores: r#"count by (instance) (node_cpu_seconds_total{mode="idle"})"#.into(),
            host_memory: "node_memory_MemTotal_bytes".into(),
            hypervisors: "libvirt_up".into(),
            vm_label: "domain".into(),
            host_label: "instance".into(),
        }
    }

    fn proxmox() -> Self {
        // Every node of a cluster can be scraped, and each reports every guest.
        let one = |metric: &str| format!("max by (id) ({metric})");
        let of_nodes = |metric| {
            format!(
                r#"max by (node) (label_replace({metric}{{id=~"node/.*"}}, "node", "$1", "id", "node/(.*)"))"#
            )
        };
        let traffic = |way| {
            one(&format!(
                "{} or {}",
                rate(&format!("pve_network_{way}_bytes_total")),
                rate(&format!("pve_network_{way}_bytes"))
            ))
        };
        Self {
            cores: format!(
                "max by (id, node) (pve_guest_info) * on (id) group_left {} and on (id) {} == 1",
                one("pve_cpu_usage_limit"),
                one("pve_up")
            ),
            cpu: format!(
                "{} * {}",
                one("avg_over_time(pve_cpu_usage_ratio[$step]) or pve_cpu_usage_ratio"),
                one("pve_cpu_usage_limit")
            ),
            memory: one("pve_memory_size_bytes"),
            network: format!("{} > {} or {1}", traffic("receive"), traffic("transmit")),
            host_cores: of_nodes("pve_cpu_usage_limit"),
            host_memory: of_nodes("pve_memory_size_bytes"),
            hypervisors: String::new(),
            vm_label: "id".into(),
            host_label: "node".into(),
        }
    }

    /// These, with the gaps filled from `usual`.
    fn or(&self, usual: Self) -> Self {
        let pick = |own: &String, usual: String| if own.is_empty() { usual } else { own.clone() };
        Self {
            cores: pick(&self.cores, usual.cores),
            cpu: pick(&self.cpu, usual.cpu),
            memory: pick(&self.memory, usual.memory),
            network: pick(&self.network, usual.network),
            host_cores: pick(&self.host_cores, usual.host_cores),
            host_memory: pick(&self.host_memory, usual.host_memory),
            hypervisors: usual.hypervisors,
            vm_label: pick(&self.vm_label, usual.vm_label),
            host_label: pick(&self.host_label, usual.host_label),
        }
    }
}

/// Exporters on one host differ only in their ports.
fn host_name<'a>(labels: &'a Labels, label: &str) -> Option<&'a str> {
    let name = labels.get(label)?;
    Some(
        name.rsplit_once(':')
            .filter(|(_, port)| port.parse::<u16>().is_ok())
            .map_or(name, |(host, _)| host),
    )
}

/// A VM that has moved has a series on each host. The greatest value at each time stands.
fn by_vm(series: BTreeMap<Labels, Values>, label: &str) -> BTreeMap<String, Values> {
    let mut merged = BTreeMap::<String, Values>::new();
    for (name, values) in
        series.into_iter().filter_map(|(mut labels, values)| Some((labels.remove(label)?, values)))
    {
        merged
            .entry(name)
            .and_modify(|known| {
                known.iter_mut().zip(&values).for_each(|(known, value)| *known = known.max(*value))
            })
            .or_insert(values);
    }
    merged
}

/// A name that runs on two hosts for longer than any migration is that of two VMs.
fn namesakes(placed: &BTreeMap<Labels, Values>, label: &str) -> Option<String> {
    let by_name = placed
        .iter()
        .filter_map(|(labels, values)| Some((labels.get(label)?, values)))
        .into_group_map();
    let is_shared = |series: &[&Values]| {
        let is_twice =
            |&step: &usize| series.iter().filter(|values| !values[step].is_nan()).count() > 1;
        let seen =
            (0..series[0].len()).filter(|&step| series.iter().any(|values| !values[step].is_nan()));
        seen.clone().filter(is_twice).count() * 2 > seen.count()
    };
    by_name.into_iter().filter(|(_, series)| is_shared(series)).map(|(name, _)| name.clone()).min()
}

/// Every core is taken to have the speed `core`.
pub fn read_history(
    server: &Prometheus,
    own: &Queries,
    window: Window,
    core: Mhz,
) -> Result<Trace, PrometheusError> {
    let fetch = |query: &str| {
        server.range(&query.replace("$step", &format!("{}s", window.step_s)), &window)
    };
    let mut queries = own.or(Queries::libvirt());
    let mut placed = fetch(&queries.cores)?;
    if placed.is_empty() && own.cores.is_empty() {
        queries = own.or(Queries::proxmox());
        placed = fetch(&queries.cores)?;
    }
    let (mut hosts, mut first_hosts) =
        (SeenHosts::default(), BTreeMap::<String, (usize, String)>::new());
    for (labels, values) in &placed {
        let (vm, first) =
            (labels.get(&queries.vm_label), values.iter().position(|value| !value.is_nan()));
        if let Some(((vm, host), first)) = vm.zip(host_name(labels, &queries.host_label)).zip(first)
        {
            hosts.see(host, SeenHost::default());
            let seen = (first, host.to_owned());
            first_hosts
                .entry(vm.clone())
                .and_modify(|known| *known = seen.clone().min(known.clone()))
                .or_insert(seen);
        }
    }
    let namesakes = namesakes(&placed, &queries.vm_label);
    let cores = by_vm(placed, &queries.vm_label);
    let lacks = |what: &str| {
        PrometheusError::NoHistory(format!(
            "{} has no {what} in that time; see --end, --days and the options that end in -query",
            server.name()
        ))
    };
    if cores.is_empty() {
        return Err(lacks(&format!(
            "VM of a libvirt or Proxmox exporter, or none with the label `{}`,",
            own.or(Queries::libvirt()).vm_label
        )));
    }
    if hosts.0.is_empty() && !own.host_label.is_empty() {
        return Err(lacks(&format!("VM with the label `{}`", own.host_label)));
    }
    // A hypervisor that has had no VM is the easiest saving of all.
    if !queries.hypervisors.is_empty() && !hosts.0.is_empty() {
        fetch(&queries.hypervisors)?
            .keys()
            .filter_map(|labels| host_name(labels, &queries.host_label))
            .for_each(|name| hosts.see(name, SeenHost::default()));
    }
    let mut strangers = BTreeSet::new();
    let [cpu, memory, network] = [&queries.cpu, &queries.memory, &queries.network]
        .map(|query| fetch(query).map(|series| by_vm(series, &queries.vm_label)));
    let (cpu, memory, network) = (cpu?, memory?, network?);
    if let Some((what, _)) = [("CPU use", &cpu), ("memory size", &memory)]
        .into_iter()
        .find(|(_, found)| !cores.keys().any(|vm| found.contains_key(vm)))
    {
        return Err(lacks(&format!("{what} of these VMs")));
    }
    for (query, is_cores) in [(&queries.host_cores, true), (&queries.host_memory, false)] {
        for (labels, values) in fetch(query)? {
            let most = f64::from(values.into_iter().fold(0.0, f32::max));
            // node_exporter also runs where no VM does.
            match host_name(&labels, &queries.host_label) {
                Some(name)
                    if queries.hypervisors.is_empty()
                        || !own.host_cores.is_empty()
                        || hosts.0.contains_key(name) =>
                {
                    let (cores, memory) =
                        (is_cores.then_some(most as u32), (!is_cores).then_some(Mib(most / MIB)));
                    hosts.see(name, SeenHost { cores, memory, ..SeenHost::default() })
                }
                other => strangers.extend(other.map(String::from)),
            }
        }
    }

    let is_watched: Vec<bool> =
        (0..window.steps).map(|step| cores.values().any(|values| !values[step].is_nan())).collect();
    let (mut recording, mut unmeasured) = (Recording::default(), 0);
    for (vm, own_cores) in &cores {
        let at = |series: &BTreeMap<String, Values>, step: usize| {
            series.get(vm).map_or(f64::NAN, |values| values[step].into())
        };
        let seen: Vec<usize> =
            (0..window.steps).filter(|&step| !own_cores[step].is_nan()).collect();
        // A counter gives no rate at its first sample. A copy of the second would show every VM as
        // perfectly steady, so a mean stands in. A VM that gives no rate at all counts in full.
        let uses = seen.iter().map(|&step| at(&cpu, step)).filter(|busy| !busy.is_nan());
        let (sum, count) = uses
            .take(FIRST_USE_SAMPLES)
            .fold((0.0, 0.0), |(sum, count), busy| (sum + busy, count + 1.0));
        let first_use = (count > 0.0).then(|| sum / count);
        unmeasured += usize::from(first_use.is_none());
        let observe = |(index, &step): (usize, &usize)| {
            let (cores, busy) = (own_cores[step].ceil().min(1e6), at(&cpu, step));
            let busy =
                if index == 0 && busy.is_nan() { first_use.unwrap_or(cores.into()) } else { busy };
            let memory = Mib((at(&memory, step) / MIB).max(0.0));
            let running = Observation {
                time_ms: window.time(step) * 1000,
                cores: cores as u32,
                core,
                memory,
                demand: Resources::new(busy * core.0, f64::NAN, at(&network, step) * 8.0 / 1e6),
            };
            let missed = seen.get(index + 1).map_or(0, |&next| {
                is_watched[step + 1..next].iter().filter(|&&watched| watched).count()
            });
            [
                Some(running),
                (missed as i64 * window.step_s > GAP_MAX_S).then_some(Observation {
                    time_ms: window.time(step + 1) * 1000,
                    cores: 0,
                    ..running
                }),
            ]
        };
        // A Proxmox container cannot migrate while it runs.
        recording.add(
            vm,
            first_hosts.get(vm).map(|(_, host)| &**host),
            !vm.starts_with("lxc/"),
            seen.iter().enumerate().flat_map(observe).flatten(),
        );
    }
    let mut trace = recording
        .finish(server.name(), Duration::from_secs(window.step_s as u64), hosts)
        .map_err(PrometheusError::NoHistory)?;
    let gaps = trace.steps().saturating_sub(is_watched.iter().filter(|&&watched| watched).count());
    trace.notes.extend((gaps > 0).then(|| {
        format!(
            "Prometheus has nothing for {:.1} hours of this time. The last values stand in.",
            (gaps as i64 * window.step_s) as f64 / 3600.0
        )
    }));
    trace.notes.extend(
        (unmeasured > 0)
            .then(|| format!("VMs with no CPU figures, which count as fully busy: {unmeasured}.")),
    );
    trace.notes.extend(strangers.first().map(|name| {
        format!(
            "Machines with neither a VM nor a libvirt exporter, such as {name}, are left out: {}.",
            strangers.len()
        )
    }));
    trace.notes.extend(namesakes.map(|name| format!("`{name}` is seen twice at once, and counts as one VM. If it is two, pass a --vm-label that tells them apart.")));
    Ok(trace)
}
