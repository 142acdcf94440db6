//! What oned says of its hosts, VMs, datastores and networks, in its own units: 100 is a core,
//! RAM is in KB, and disks are in MB.

use std::collections::{BTreeMap, BTreeSet};

use ebb_core::policy::emls::Goal;
use roxmltree::Node;

use crate::groups::Groups;
use crate::xml::{DriverError, Element};

pub(crate) type Id = i64;

const HOST_MONITORED: u32 = 2;
const VM_PENDING: u32 = 1;
const VM_ACTIVE: u32 = 3;
const LCM_RUNNING: u32 = 3;
/// For a host whose template gives no `EBB_PEAK_WATTS`.
const WATTS_PER_CORE: f64 = 6.0;

/// The vendor, device, class and address. A request leaves out what it does not care about.
pub(crate) type Pci<'a> = [Option<&'a str>; 4];

#[derive(Clone)]
pub(crate) struct Host<'a> {
    pub id: Id,
    pub cluster: Id,
    pub is_up: bool,
    /// What may be allocated, and what is.
    pub cpu: (f64, f64),
    pub memory: (f64, f64),
    /// What it has, and what is in use.
    pub real_cpu: (f64, f64),
    /// Free on each local datastore, and on any other.
    pub disks: (BTreeMap<Id, f64>, f64),
    pub free_pci: Vec<Pci<'a>>,
    pub vms: Vec<Id>,
    /// What a unit of CPU counts for, by the objective.
    pub rate: f64,
}

pub(crate) struct Vm<'a> {
    pub id: Id,
    pub is_pending: bool,
    pub is_running: bool,
    pub wants_to_move: bool,
    /// Locked, blocked, pinned, or with a passthrough device.
    pub is_fixed: bool,
    pub cpu: f64,
    pub used_cpu: f64,
    pub memory: f64,
    pub system_disk: f64,
    pub image_disks: Vec<(Id, f64)>,
    pub pci: Vec<Pci<'a>>,
    /// Its host and datastore, now or before it was stopped.
    pub history: Option<(Id, Id)>,
    pub allowed: Option<Allowed>,
}

pub(crate) struct Allowed {
    pub hosts: BTreeSet<Id>,
    pub datastores: Vec<Id>,
    pub networks: Vec<(Id, Vec<Id>)>,
}

/// A datastore's free MB, or a network's free leases.
#[derive(Clone)]
pub(crate) struct Pool {
    pub free: f64,
    pub clusters: Vec<Id>,
    pub is_shared: bool,
}

pub(crate) struct Cloud<'a> {
    pub hosts: Vec<Host<'a>>,
    pub vms: BTreeMap<Id, Vm<'a>>,
    pub datastores: BTreeMap<Id, Pool>,
    pub networks: BTreeMap<Id, Pool>,
    pub groups: Groups,
    pub cluster: Option<Id>,
    pub migrations_max: usize,
}

fn pci(device: Element<'_>) -> Pci<'_> {
    ["VENDOR", "DEVICE", "CLASS", "SHORT_ADDRESS"].map(|key| device.text(key))
}

fn host(host: Element<'_>, goal: Goal) -> Result<Host<'_>, DriverError> {
    let share =
        host.all("HOST_SHARE").pop().ok_or_else(|| host.lacks("HOST_SHARE", "its capacity"))?;
    let cpu = (share.required("MAX_CPU")?, share.amount("CPU_USAGE")?);
    let total = share.number("TOTAL_CPU")?.unwrap_or(cpu.0).max(1.0);
    let watts = host
        .number("TEMPLATE/EBB_PEAK_WATTS")?
        .map_or(WATTS_PER_CORE / 100.0, |watts| watts / total);
    let rate =
        |path| host.number(path)?.ok_or_else(|| host.lacks(path, "a number, for this objective,"));
    let factor = match goal {
        Goal::Cost => rate("TEMPLATE/EBB_PRICE_PER_KWH")?,
        Goal::Carbon => rate("TEMPLATE/EBB_CO2_G_PER_KWH")?,
        Goal::Energy | Goal::Quality => 1.0,
    };
    let disks = share
        .all("DATASTORES/DS")
        .into_iter()
        .map(|disk| Ok((disk.required("ID")?, disk.amount("FREE_MB")?)));
    let free_pci = share
        .all("PCI_DEVICES/PCI")
        .into_iter()
        .filter(|device| device.text("VMID").is_none_or(|vm| vm == "-1"));
    Ok(Host {
        id: host.required("ID")?,
        cluster: host.number("CLUSTER_ID")?.unwrap_or(0.0) as Id,
        is_up: host.number("STATE")?.is_none_or(|state| state == HOST_MONITORED.into()),
        cpu,
        memory: (share.required("MAX_MEM")?, share.amount("MEM_USAGE")?),
        real_cpu: (total, host.amount("MONITORING/CAPACITY/USED_CPU")?),
        disks: (disks.collect::<Result<_, DriverError>>()?, share.amount("DATASTORES/FREE_DISK")?),
        free_pci: free_pci.map(pci).collect(),
        vms: host.ids("VMS/ID")?,
        rate: watts * factor.max(1e-6),
    })
}

fn vm<'a>(vm: Element<'a>, allowed: &mut BTreeMap<Id, Allowed>) -> Result<Vm<'a>, DriverError> {
    let (id, state): (Id, u32) = (vm.required("ID")?, vm.required("STATE")?);
    let (mut system_disk, mut image_disks) = (0.0, Vec::new());
    for disk in vm.all("TEMPLATE/DISK") {
        let size = disk.amount("SIZE")? + disk.amount("DISK_SNAPSHOT_TOTAL_SIZE")?;
        let target = if disk.says("CLONE", "YES") { "CLONE_TARGET" } else { "LN_TARGET" };
        if disk.says("TYPE", "fs") || disk.says("TYPE", "swap") || disk.says(target, "SYSTEM") {
            system_disk += size;
        } else if disk.says(target, "SELF") {
            image_disks.push((disk.required("DATASTORE_ID")?, size));
        }
    }
    let latest = vm
        .all("HISTORY_RECORDS/HISTORY")
        .into_iter()
        .max_by_key(|record| record.required::<i64>("SEQ").unwrap_or(0));
    let history = latest
        .map(|record| {
            Ok::<_, DriverError>((
                record.required("HID")?,
                record.number("DS_ID")?.unwrap_or(-1.0) as Id,
            ))
        })
        .transpose()?;
    let is_pinned = ["CORE", "THREAD", "SHARED"]
        .iter()
        .any(|policy| vm.says("TEMPLATE/TOPOLOGY/PIN_POLICY", policy))
        || ["NODE_AFFINITY", "HUGEPAGE_SIZE"]
            .iter()
            .any(|key| vm.text(&format!("TEMPLATE/TOPOLOGY/{key}")).is_some());
    let pci: Vec<Pci> = vm.all("TEMPLATE/PCI").into_iter().map(pci).collect();
    Ok(Vm {
        id,
        is_pending: state == VM_PENDING,
        is_running: state == VM_ACTIVE && vm.required::<u32>("LCM_STATE")? == LCM_RUNNING,
        wants_to_move: vm.says("RESCHED", "1"),
        is_fixed: is_pinned
            || !pci.is_empty()
            || !vm.all("LOCK").is_empty()
            || vm.says("USER_TEMPLATE/ONEDRS_BLOCKED", "YES"),
        cpu: (vm.amount("TEMPLATE/CPU")? * 100.0).round(),
        used_cpu: vm.amount("MONITORING/CPU")?,
        memory: vm.required::<u32>("TEMPLATE/MEMORY").map(f64::from)? * 1024.0,
        system_disk,
        image_disks,
        pci,
        history,
        allowed: allowed.remove(&id),
    })
}

fn allowed(vm: Element) -> Result<(Id, Allowed), DriverError> {
    let networks =
        vm.all("NIC").into_iter().map(|nic| Ok((nic.required("ID")?, nic.ids("VNETS/ID")?)));
    let networks = networks.collect::<Result<_, DriverError>>()?;
    Ok((
        vm.required("ID")?,
        Allowed { hosts: vm.ids("HOSTS/ID")?, datastores: vm.ids("DATASTORES/ID")?, networks },
    ))
}

fn datastore(store: Element) -> Result<(Id, Pool), DriverError> {
    let free = match store.number("TEMPLATE/LIMIT_MB")? {
        Some(limit) if limit > 0.0 => limit - store.amount("USED_MB")?,
        _ => store.amount("FREE_MB")?,
    };
    Ok((
        store.required("ID")?,
        Pool {
            free,
            clusters: store.ids("CLUSTERS/ID")?,
            is_shared: !store.says("TEMPLATE/SHARED", "NO"),
        },
    ))
}

fn network(network: Element) -> Result<(Id, Pool), DriverError> {
    let leases: f64 = network
        .all("AR_POOL/AR")
        .into_iter()
        .map(|range| range.amount("SIZE"))
        .sum::<Result<_, _>>()?;
    Ok((
        network.required("ID")?,
        Pool {
            free: leases - network.amount("USED_LEASES")?,
            clusters: network.ids("CLUSTERS/ID")?,
            is_shared: true,
        },
    ))
}

impl<'a> Cloud<'a> {
    pub fn read(root: Node<'a, 'a>, goal: Goal) -> Result<Self, DriverError> {
        if !root.has_tag_name("SCHEDULER_DRIVER_ACTION") {
            return Err(DriverError::Root(root.tag_name().name().chars().take(40).collect()));
        }
        let root = Element(root);
        let mut allowed =
            root.all("REQUIREMENTS/VM").into_iter().map(allowed).collect::<Result<_, _>>()?;
        let vms = root
            .all("VM_POOL/VM")
            .into_iter()
            .map(|element| vm(element, &mut allowed).map(|vm| (vm.id, vm)));
        let cluster = root.all("CLUSTER_POOL/CLUSTER").pop();
        let cap = |path| {
            Ok::<_, DriverError>(
                cluster
                    .map(|cluster| cluster.number(path))
                    .transpose()?
                    .flatten()
                    .filter(|&cap| cap >= 0.0)
                    .map_or(usize::MAX, |cap| cap as usize),
            )
        };
        Ok(Self {
            vms: vms.collect::<Result<_, _>>()?,
            hosts: root
                .all("HOST_POOL/HOST")
                .into_iter()
                .map(|element| host(element, goal))
                .collect::<Result<_, _>>()?,
            datastores: root
                .all("DATASTORE_POOL/DATASTORE")
                .into_iter()
                .map(datastore)
                .collect::<Result<_, _>>()?,
            networks: root
                .all("VNET_POOL/VNET")
                .into_iter()
                .map(network)
                .collect::<Result<_, _>>()?,
            groups: Groups::read(root)?,
            cluster: cluster.map(|cluster| cluster.required("ID")).transpose()?,
            migrations_max: cap("TEMPLATE/ONE_DRS/MIGRATION_THRESHOLD")?
                .min(cap("TEMPLATE/ONE_DRS/HOST_MIGRATION_THRESHOLD")?),
        })
    }
}
