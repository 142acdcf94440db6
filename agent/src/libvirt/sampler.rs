//! Turns counters into mean demand over a period.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use ebb_core::{Mbps, Mhz, Mib, Resources, Sample, VmId, Watts};
use virt::sys;

use super::machine::{self, Energy};
use super::worker::Listed;

#[derive(Clone, Copy)]
struct Counters {
    /// libvirt's id, which changes when a domain restarts or migrates, as its counters start again.
    run: Option<u32>,
    cpu_seconds: f64,
    bytes: [f64; 2],
}

/// Every counter at one moment.
pub(super) struct Reading {
    at: Instant,
    vms: BTreeMap<VmId, (Counters, Mib)>,
    host: Option<Counters>,
    energy: Energy,
}

fn read_vm(listed: &Listed) -> Option<(Counters, Mib)> {
    let (handle, info) = (&listed.handle, listed.handle.get_info().ok()?);
    let interfaces =
        listed.domain.interfaces.iter().filter_map(|tap| handle.interface_stats(tap).ok());
    let bytes = interfaces.fold([0.0; 2], |[received, sent], stats| {
        [received + stats.rx_bytes as f64, sent + stats.tx_bytes as f64]
    });
    // What the host really gives it, which is what can run out.
    let resident = handle
        .memory_stats(0)
        .unwrap_or_default()
        .into_iter()
        .find(|stat| stat.tag == sys::VIR_DOMAIN_MEMORY_STAT_RSS);
    let used =
        Mib(resident.map_or(info.memory, |stat| stat.val) as f64 / 1024.0).min(listed.vm.memory);
    Some((Counters { run: handle.get_id(), cpu_seconds: info.cpu_time as f64 / 1e9, bytes }, used))
}

impl Reading {
    pub fn take<'a>(listed: impl Iterator<Item = &'a Listed>) -> Self {
        Self {
            vms: listed.filter_map(|listed| Some((listed.vm.id, read_vm(listed)?))).collect(),
            at: Instant::now(),
            host: machine::busy_seconds().map(|cpu_seconds| Counters {
                run: None,
                cpu_seconds,
                bytes: machine::traffic(),
            }),
            energy: Energy::read(Path::new("/sys/class/powercap")),
        }
    }

    fn seconds_since(&self, earlier: &Self) -> f64 {
        (self.at - earlier.at).as_secs_f64().max(1e-3)
    }

    fn demand(&self, earlier: &Self, now: &Counters, then: &Counters, core: Mhz) -> Resources {
        let seconds = self.seconds_since(earlier);
        let bytes = (now.bytes[0] - then.bytes[0]).max(now.bytes[1] - then.bytes[1]).max(0.0);
        Resources {
            cpu: core * ((now.cpu_seconds - then.cpu_seconds).max(0.0) / seconds),
            memory: Mib(0.0),
            network: Mbps(bytes * 8.0 / 1e6 / seconds),
        }
    }

    /// Of the VMs that ran here throughout.
    pub fn samples_since(&self, earlier: &Self, core: Mhz) -> Vec<Sample> {
        let sample = |(&vm, (now, memory)): (&VmId, &(Counters, Mib))| {
            let (then, _) = earlier.vms.get(&vm).filter(|(then, _)| then.run == now.run)?;
            Some(Sample {
                vm,
                demand: Resources { memory: *memory, ..self.demand(earlier, now, then, core) },
            })
        };
        self.vms.iter().filter_map(sample).collect()
    }

    /// What the host used beyond its VMs. `None` if VMs came or went, whose use it would be blamed for.
    pub fn overhead_since(
        &self,
        earlier: &Self,
        samples: &[Sample],
        core: Mhz,
    ) -> Option<Resources> {
        let total = self.demand(earlier, self.host.as_ref()?, earlier.host.as_ref()?, core);
        let own = total - samples.iter().map(|sample| sample.demand).sum();
        let steady = samples.len() == self.vms.len() && samples.len() == earlier.vms.len();
        steady.then(|| Resources::new(own.cpu.0.max(0.0), 0.0, own.network.0.max(0.0)))
    }

    pub fn package_power_since(&self, earlier: &Self) -> Option<Watts> {
        self.energy.watts_since(&earlier.energy, self.seconds_since(earlier))
    }
}
