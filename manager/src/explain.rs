//! Why a VM or a host is as it is: the gates that hold it, its latest trials, and its history.

use std::collections::VecDeque;

use ebb_core::manager::{Host, HostState, Manager, VmState};
use ebb_core::message::{Purpose, Trial};
use ebb_core::{Class, HostId, NameId, Time, Vm, VmId};
use ebb_proto::v1;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tonic::Status;

use crate::driver::Driver;
use crate::settings::when;
use crate::{journal, views};

const TRIALS_KEPT: usize = 8;
const HISTORY_LINES: usize = 12;

#[derive(Clone, Copy)]
struct Seen {
    time: Time,
    host: HostId,
    trial: Trial,
}

/// The latest trials about each VM and on each host. They are not stored.
#[derive(Default)]
pub(crate) struct Trials {
    by_vm: FxHashMap<VmId, VecDeque<Seen>>,
    by_host: FxHashMap<HostId, VecDeque<Seen>>,
}

impl Trials {
    pub fn remember(&mut self, manager: &Manager, time: Time, host: HostId, trial: Trial) {
        let vm = trial.vm.filter(|&vm| manager.vm(vm).is_some());
        for kept in vm
            .map(|vm| self.by_vm.entry(vm).or_default())
            .into_iter()
            .chain([self.by_host.entry(host).or_default()])
        {
            if kept.len() == TRIALS_KEPT {
                // Of a large round, the bids are worth more than the refusals.
                let lost = |seen: &Seen| {
                    seen.time < time
                        || seen.trial.draw >= Some(seen.trial.probability)
                        || seen.trial.draw.is_none()
                };
                kept.remove(kept.iter().position(lost).unwrap_or(0));
            }
            kept.push_back(Seen { time, host, trial });
        }
    }

    pub fn forget(&mut self, vm: VmId) {
        self.by_vm.remove(&vm);
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn trial_line(driver: &Driver, Seen { time, host, trial }: &Seen) -> String {
    let [cpu, memory, network] = trial.utilisation.0.map(|share| share * 100.0);
    let offered = trial.vm.map(|vm| {
        driver.manager.vm(vm).map_or("a VM that has gone".into(), |(vm, _)| vm.name.clone())
    });
    let verbs = if offered.is_some() {
        ["bid", "declined"]
    } else {
        ["asked to send VMs away", "kept its VMs"]
    };
    let verdict = match trial.draw {
        Some(draw) => {
            format!("drew {draw:.3}, and {}", verbs[usize::from(draw >= trial.probability)])
        }
        None => format!("so it {}", verbs[1]),
    };
    format!(
        "{}: {} at CPU {cpu:.0}%, RAM {memory:.0}%, network {network:.0}%, {}: probability {:.3}, {verdict}",
        when(&driver.clock, *time),
        driver.manager.cluster().host(*host).spec.name,
        offered.map_or("migration trial".into(), |name| format!("offered {name}")),
        trial.probability
    )
}

fn about_gang(manager: &Manager, vm: &Vm) -> Option<String> {
    let (size, hosts) = (vm.job().filter(|_| vm.is_in_gang())?.size, manager.cluster().hosts());
    let places = |seats: &dyn Fn(&Host) -> u32| {
        hosts
            .iter()
            .filter(|host| host.fit(vm).is_ok())
            .map(|host| u64::from(seats(host)))
            .sum::<u64>()
    };
    let by_size = places(&|host| {
        host.capacity.seats(host.roster.held().memory, host.roster.load().demand.cpu, vm)
    });
    let allowed = places(&|host| host.free_seats(vm));
    let rule = if vm.class() == Class::Discrete { "beta" } else { "alpha" };
    let limit = if allowed < by_size {
        format!(", but the cache threshold {rule} allows only {allowed}")
    } else {
        String::new()
    };
    Some(format!("The job needs {size} places. Free CPU and RAM give {by_size}{limit}."))
}

fn about_vm(manager: &Manager, vm: &Vm, state: VmState) -> Vec<String> {
    let (info, cluster) = (views::vm(manager, vm, Some(state)), manager.cluster());
    let mut lines = vec![match state {
        VmState::Waiting(_) => format!("{} is waiting: {}.", vm.name, info.reason),
        VmState::Migrating { .. } => {
            format!("{} is migrating from {} to {}.", vm.name, info.host, info.target)
        }
        VmState::Starting(_) | VmState::Running(_) => {
            format!("{} is {} on {}.", vm.name, info.state, info.host)
        }
    }];
    if vm.label.is_some() {
        let job = vm.job().map(|job| {
            format!(", in the job {} of {}", job.name, counted(job.size as usize, "VM"))
        });
        lines.push(format!(
            "It is {} with a cache score of {}{}.",
            vm.class(),
            vm.score(),
            job.unwrap_or_default()
        ));
    }
    lines.extend(matches!(state, VmState::Waiting(_)).then(|| about_gang(manager, vm)).flatten());
    let own = if let VmState::Running(host) = state { Some(cluster.host(host)) } else { None };
    if let Some(entry) = own.and_then(|host| host.roster.get(vm.id)) {
        let (guest, forecast) = (&entry.guest, entry.guest.cpu);
        let deviation = forecast.variance.sqrt();
        lines.push(format!(
            "It last used {} of {}; after {} samples its forecast is {:.0} ± {deviation:.0} MHz.",
            guest.demand.cpu, vm.cpu, guest.samples, forecast.next
        ));
        let hindrance = manager
            .why_stays(vm.id)
            .map(|why| why.to_string())
            .or(manager.halt(Purpose::Consolidation, 1).map(|why| why.to_string()));
        lines.push(hindrance.map_or(
            "It will move if its host's migration trial offers it, and another host bids.".into(),
            |why| format!("It stays because {why}."),
        ));
    }
    lines.extend(
        vm.real
            .iter()
            .filter(|real| !real.needs.is_empty())
            .map(|real| format!("It needs: {}.", real.needs.join(", "))),
    );
    lines.extend(
        own.filter(|own| cluster.hosts().iter().any(|host| host.zone != own.zone))
            .map(|_| "It moves only inside its site; see `migrate_between_sites`.".into()),
    );
    let others = cluster.members();
    for (verdict, hosts) in others
        .filter(|host| host.is_in_reach_of(own))
        .into_group_map_by(|host| host.fit(vm).err())
        .into_iter()
        .sorted_by_key(|(verdict, _)| *verdict)
    {
        let (names, more) = (
            hosts.iter().take(5).map(|host| &host.spec.name).join(", "),
            if hosts.len() > 5 { format!(" and {} more", hosts.len() - 5) } else { String::new() },
        );
        lines.push(format!(
            "{names}{more}: {}.",
            verdict.map_or("allowed by every hard rule", |refusal| refusal.of_a_host())
        ));
    }
    lines
}

fn about_host(manager: &Manager, host: &Host) -> Vec<String> {
    let [cpu, memory, network] = host.utilisation().0.map(|share| share * 100.0);
    let (name, marks) = (&host.spec.name, views::marks(host).join(", "));
    let mut lines = vec![format!(
        "{name} is {}, with {}: CPU {cpu:.0}%, RAM {memory:.0}%, network {network:.0}%.",
        host.state,
        counted(host.roster.running().count(), "VM")
    )];
    let (mix, limits) = (host.roster.held().mix, manager.config().limits.cache);
    if manager.config().admission && mix != Default::default() {
        lines.push(match mix.intense {
            0 => format!(
                "Its cache scores add up to {}; alpha is {} and beta {}.",
                mix.score, limits.alpha, limits.beta
            ),
            _ => "It is dedicated to an IntenseHPC job.".into(),
        });
    }
    lines.extend((!marks.is_empty()).then(|| format!("It is marked: {marks}.")));
    if host.state == HostState::Awake {
        let mode = || {
            format!(
                "Nothing keeps it awake; in full mode it would sleep, and the mode is {}.",
                manager.mode()
            )
        };
        lines.push(
            manager
                .why_awake(host.id)
                .map_or_else(mode, |why| format!("It stays awake because {why}.")),
        );
    }
    let advice = manager.recommendations().filter(|advice| advice.host == host.id);
    lines.extend(advice.map(|advice| {
        format!("Recommendation {}: {}.", advice.id, journal::describe(manager, advice))
    }));
    lines
}

pub(crate) fn explain(driver: &Driver, name: &str) -> Result<v1::Explanation, Status> {
    let manager = &driver.manager;
    // A job's first VM stands for it.
    let member = manager
        .job_members(NameId::of(name))
        .first()
        .copied()
        .filter(|_| manager.vm(VmId::named(name)).is_none());
    let vm = member.unwrap_or(VmId::named(name));
    let host = manager.find(name).map(|host| manager.cluster().host(host));
    let now = manager
        .vm(vm)
        .map(|(vm, state)| about_vm(manager, vm, state))
        .into_iter()
        .chain(host.map(|host| about_host(manager, host)))
        .concat();
    let history = driver
        .store
        .decisions()
        .filter(|decision| decision.subjects.contains(&vm.0))
        .take(HISTORY_LINES)
        .collect_vec();
    if now.is_empty() && history.is_empty() {
        return Err(views::not_found("VM or host", name));
    }
    let trials = driver
        .trials
        .by_vm
        .get(&vm)
        .into_iter()
        .chain(host.and_then(|host| driver.trials.by_host.get(&host.id)))
        .flatten();
    Ok(v1::Explanation {
        now,
        trials: trials.map(|seen| trial_line(driver, seen)).collect(),
        history: history
            .into_iter()
            .rev()
            .map(|decision| {
                format!("{}: {}", when(&driver.clock, Time(decision.time_ms)), decision.text)
            })
            .collect(),
    })
}
