//! The fleet that a history ran on, as far as the history and the operator say.

use std::collections::BTreeMap;

use ebb_core::{HostSpec, Limits, Mhz, Mib, PowerCurve};
use ebb_sim::{Fleet, Trace};
use itertools::Itertools;

/// The built-in server's 64 cores have two threads each.
const BUILT_IN_CPUS: f64 = 128.0;
const SCALE_MIN: f64 = 0.4;

/// What the operator says of every host.
#[derive(Clone, Copy, Debug)]
pub struct Hardware {
    pub cores: Option<u32>,
    pub memory: Option<Mib>,
    pub core: Mhz,
    /// Idle, and at full load.
    pub watts: Option<[f64; 2]>,
}

/// What had to be assumed is added to `notes`.
pub fn fleet_for(trace: &Trace, given: Hardware, notes: &mut Vec<String>) -> Result<Fleet, String> {
    let sized = Fleet::sized_for(trace);
    let built_in = HostSpec::clone(&sized.hosts()[0]);
    let mut specs: Vec<HostSpec> = Vec::new();
    for (name, seen) in &trace.hosts.0 {
        let (cores, memory) = given.cores.or(seen.cores).zip(given.memory.or(seen.memory)).ok_or_else(|| {
            format!("the history names the host `{name}`, but not its CPUs and memory; give it the columns host_cores and host_memory_gib, or pass --host-cores and --host-memory, or --fleet")
        })?;
        notes.extend(seen.has_changed.then(|| format!("The history gives `{name}` more than one size. It is taken to have {cores} CPUs and {memory}.")));
        let scale = (f64::from(cores) / BUILT_IN_CPUS).max(SCALE_MIN);
        let watts = Fleet::of_default_servers(1).hosts()[0]
            .power
            .points()
            .iter()
            .map(|watts| watts.0 * scale)
            .collect_vec();
        // As a live agent would, it keeps some memory for the host itself.
        let memory = memory - HostSpec::memory_reserve(memory);
        specs.push(HostSpec {
            name: name.as_str().into(),
            cores,
            core_mhz: given.core,
            memory,
            power: PowerCurve::new(&watts).map_err(|error| error.to_string())?,
            location: Default::default(),
            ..built_in.clone()
        });
    }
    if specs.is_empty() {
        if given.cores.is_some() || given.memory.is_some() {
            return Err(
                "--host-cores and --host-memory need a history that names its hosts; pass --fleet"
                    .into(),
            );
        }
        notes.push(format!("The history names no hosts, so these figures are for a made-up fleet of {}, which is 70% full at the peak. Pass --fleet for your own.", sized.hosts().len()));
        specs = sized.hosts().iter().map(|spec| HostSpec::clone(spec)).collect();
    }
    match given.watts {
        Some(watts) if watts[0] > watts[1] => return Err("--idle-watts must not be more than --peak-watts".into()),
        Some(watts) => {
            let line = PowerCurve::new(&watts).map_err(|error| error.to_string())?;
            specs.iter_mut().for_each(|spec| spec.power = line.clone());
            notes.push(format!("Each host's power is estimated as a straight line from {} W idle to {} W at full load.", watts[0], watts[1]));
        }
        None => notes.push(format!("No power figures were given, so they are estimated from a built-in server: {} draws {} idle and {} at full load. Pass --idle-watts and --peak-watts.", specs[0].name, specs[0].power.at(0.0), specs[0].power.peak())),
    }
    notes.push(format!(
        "A sleeping host is taken to draw {}, and to boot in {} s.",
        built_in.sleep_power,
        built_in.boot.as_secs()
    ));
    Fleet::of_hosts(&specs, Limits::default())
}

/// Has the VMs begin where the history first has them.
pub fn match_names(
    trace: &Trace,
    fleet: &mut Fleet,
    notes: &mut Vec<String>,
) -> Result<(), String> {
    if trace.hosts.0.is_empty() {
        notes.push("The history gives no placement, so the VMs begin evenly spread.".into());
        return Ok(());
    }
    if let Some(name) = trace.hosts.0.keys().duplicates_by(|name| name.to_lowercase()).next() {
        return Err(format!("the history spells the host `{name}` in two ways; write them alike"));
    }
    let unplaced = trace.vms().iter().filter(|entry| entry.first_host.is_none()).count();
    notes.extend((unplaced > 0).then(|| format!("VMs for which the history names no host, and which are put on those that it does name: {unplaced}.")));
    let mut unmatched: BTreeMap<String, _> =
        fleet.ids().map(|id| (fleet.host(id).name.to_string(), id)).collect();
    let mut strangers = Vec::new();
    for name in trace.hosts.0.keys() {
        let short = name.split('.').next().unwrap_or(name);
        match [name.clone(), short.into(), format!("{name}-1"), format!("{short}-1")]
            .iter()
            .find_map(|spelling| unmatched.remove(spelling))
        {
            Some(id) => _ = fleet.history_names.insert(name.clone(), id),
            None => strangers.push(name),
        }
    }
    if strangers.len() > unmatched.len() {
        return Err(format!(
            "the history has {} hosts, and the fleet only {}",
            trace.hosts.0.len(),
            fleet.hosts().len()
        ));
    }
    notes.extend(strangers.first().map(|name| format!("Hosts that the fleet does not name, such as `{name}`, are paired with its others in order of name.")));
    fleet
        .history_names
        .extend(strangers.into_iter().cloned().zip(unmatched.into_values().sorted()));

    let at_start = trace.vms().iter().filter(|entry| entry.runs_in(0)).filter_map(|entry| {
        Some((*fleet.history_names.get(entry.first_host.as_deref()?)?, entry.vm.memory))
    });
    let fullest = at_start
        .into_grouping_map()
        .sum()
        .into_iter()
        .map(|(host, held)| held / fleet.host(host).memory)
        .fold(0.0, f64::max);
    if fullest > fleet.limits.memory_overcommit {
        fleet.limits.memory_overcommit = (fullest * 100.0).ceil() / 100.0;
        notes.push(format!("A host's memory is already overcommitted, so the replay allows the same on all: set memory_overcommit = {} to match it.", fleet.limits.memory_overcommit));
    }
    Ok(())
}
