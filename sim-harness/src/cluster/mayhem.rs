//! Faults at times and rates that a seed chooses: of processes, the store, clocks and hosts.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ebb_core::agent::HostEvent;
use ebb_core::manager::{Effect, HostState, Record, Stored};
use ebb_core::message::{Outcome, ToAgent};
use ebb_core::random::{RngExt, Stream};
use ebb_core::{Condition, Epoch, HostId, Time, VmId};
use strum::{EnumCount, VariantArray};

use super::network::{End, Load, Wire};
use super::{Cluster, new_manager};
use crate::world::{Power, Violation};

pub(super) const OUTAGE: Duration = Duration::from_secs(900);
pub(super) const RESTART: Duration = Duration::from_secs(60);
const BMC_POLL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, VariantArray, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Fault {
    MessageLost,
    MessageLate,
    MessageRepeated,
    MessageReordered,
    StoreWriteFailed,
    ManagerCrashedMidway,
    MigrationFailed,
    MigrationHung,
    MigrationUnknown,
    // The rest strike at a time, and not at a step.
    Partition,
    OneWayPartition,
    AgentCrashed,
    ManagerCrashed,
    StaleLeader,
    ClockJumped,
    SamplerFrozen,
    StartsFail,
    HostNeverWakes,
    HostDied,
}

impl Fault {
    /// The most that a seed may choose as its chance at each step, or its weight among the others.
    fn rate_max(self) -> f64 {
        match self {
            Self::MessageLost | Self::MessageReordered => 0.004,
            Self::MessageLate | Self::MessageRepeated => 0.03,
            Self::StoreWriteFailed | Self::ManagerCrashedMidway => 0.01,
            Self::MigrationFailed | Self::MigrationHung | Self::MigrationUnknown => 0.2,
            Self::HostDied | Self::ManagerCrashed => 0.4,
            _ => 1.0,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Happening {
    Packet {
        host: HostId,
        serial: u64,
        number: u64,
        load: Load,
    },
    Break {
        host: HostId,
        serial: u64,
        end: End,
    },
    Dial(HostId),
    Strike,
    ManagerStarts,
    AgentStarts(HostId),
    PowerReturns(HostId),
    /// A power driver looks whether a host that was told to sleep is off.
    BmcPoll(HostId),
    SamplerThaws(HostId),
    MigrationDeadline(VmId),
}

pub(crate) struct Mayhem {
    pub(super) stream: Stream,
    pub(super) rates: [f64; Fault::COUNT],
    pub counts: [u64; Fault::COUNT],
    agenda: BTreeMap<(Time, u64), Happening>,
    scheduled: u64,
    pub(super) wires: Vec<Wire>,
    pub(super) manager_runs: bool,
    /// Only what the manager's records have put there.
    store: Stored,
    /// Recent commands, for a deposed leader to send again.
    pub(super) ghosts: VecDeque<(HostId, Epoch, ToAgent)>,
}

impl Mayhem {
    pub(super) fn strikes(&mut self, fault: Fault) -> bool {
        let rate = self.rates[fault as usize];
        let strikes = rate > 0.0 && self.stream.random_bool(rate);
        self.counts[fault as usize] += u64::from(strikes);
        strikes
    }

    /// Short spans are the likelier.
    pub(super) fn span(&mut self, most: Duration) -> Duration {
        most.mul_f64(self.stream.random::<f64>().powi(2))
    }

    pub(super) fn schedule(&mut self, at: Time, happening: Happening) {
        self.scheduled += 1;
        self.agenda.insert((at, self.scheduled), happening);
    }

    pub(super) fn schedule_within(&mut self, from: Time, most: Duration, happening: Happening) {
        let at = from + self.span(most);
        self.schedule(at, happening);
    }

    pub(super) fn next_at(&self) -> Option<Time> {
        self.agenda.first_key_value().map(|(&(at, _), _)| at)
    }
}

impl Cluster<'_> {
    /// From now until [`Cluster::heal`], faults strike.
    pub(crate) fn unleash(&mut self, mut stream: Stream) {
        let rates = std::array::from_fn(|index| {
            Fault::VARIANTS[index].rate_max() * stream.random_range(-0.5..1.0_f64).max(0.0)
        });
        let (wires, store) = (
            vec![Wire::open(self.manager.config().epoch); self.nodes.len()],
            self.manager.stored(),
        );
        let (counts, agenda, ghosts) = Default::default();
        let mut mayhem = Mayhem {
            stream,
            rates,
            counts,
            agenda,
            scheduled: 0,
            wires,
            manager_runs: true,
            store,
            ghosts,
        };
        mayhem.schedule(self.now, Happening::Strike);
        self.mayhem = Some(Box::new(mayhem));
    }

    /// No new fault strikes, and every host is mended. Outages under way run their course.
    pub(crate) fn heal(&mut self) {
        self.mayhem().rates.fill(0.0);
        for host in self.scenario.fleet.ids() {
            let now = self.now;
            // As `ebb wake-all` would, for a host that was given up on and then went off.
            if self.manager.cluster().host(host).state == HostState::Unreachable
                && self.manager.cluster().host(host).marks.quarantined
            {
                self.mayhem().schedule(now, Happening::PowerReturns(host));
            }
            let node = &mut self.nodes[host.index()];
            node.starts_fail = false;
            if std::mem::take(&mut node.boot_hangs) {
                self.wakeups.push(std::cmp::Reverse((now, super::Wakeup::Booted, host)));
            }
        }
    }

    /// Panics before [`Cluster::unleash`].
    pub(crate) fn mayhem(&mut self) -> &mut Mayhem {
        self.mayhem.as_mut().expect("faults have been unleashed")
    }

    /// As the manager's shell does: records go to the store, and only then are effects carried out.
    /// Returns false if the write failed.
    pub(super) fn commit(&mut self) -> Result<bool, Violation> {
        let mut effects: Vec<Effect> = std::iter::from_fn(|| self.manager.poll_effect()).collect();
        let records = || {
            effects.iter().filter_map(|effect| {
                if let Effect::Record(record) = effect { Some(record) } else { None }
            })
        };
        let (changes, now): (Vec<_>, _) =
            (records().flat_map(|record| self.manager.changes(record)).collect(), self.now);
        let mayhem = self.mayhem();
        let fails = !changes.is_empty() && mayhem.strikes(Fault::StoreWriteFailed);
        // A write that reports failure may have been made all the same.
        let is_written = !fails || mayhem.stream.random();
        let crashes = fails || (!changes.is_empty() && mayhem.strikes(Fault::ManagerCrashedMidway));
        changes.into_iter().filter(|_| is_written).for_each(|change| mayhem.store.apply(change));
        for record in records() {
            if let Record::Sleeping(host) = record {
                mayhem.schedule(now + BMC_POLL, Happening::BmcPoll(*host));
            }
        }
        if crashes {
            effects.truncate(if fails { 0 } else { mayhem.stream.random_range(0..=effects.len()) });
        }
        effects.into_iter().try_for_each(|effect| self.perform_for_manager(effect))?;
        if crashes {
            self.crash_manager();
        }
        Ok(!fails)
    }

    pub(super) fn crash_manager(&mut self) {
        let (now, hosts, mayhem) = (self.now, self.scenario.fleet.ids(), self.mayhem());
        if std::mem::take(&mut mayhem.manager_runs) {
            mayhem
                .wires
                .iter_mut()
                .for_each(|wire| wire.ports[End::Manager as usize].is_open = false);
            hosts.for_each(|host| mayhem.doom(now, host));
            mayhem.schedule_within(now, RESTART, Happening::ManagerStarts);
        }
    }

    fn start_manager(&mut self) -> Result<(), Violation> {
        let (now, epoch, store) = (
            self.manager_now(),
            Epoch(self.manager.config().epoch.0 + 1),
            self.mayhem().store.clone(),
        );
        (self.manager, self.agent_policy) =
            new_manager(&self.scenario, self.rules.clone(), now, epoch);
        self.manager.restore(now, store);
        self.recalled.extend(
            self.manager
                .stored()
                .vms
                .values()
                .filter(|stored| stored.recalled)
                .map(|stored| stored.vm.id),
        );
        let (now, hosts, mayhem) = (self.now, self.scenario.fleet.ids(), self.mayhem());
        mayhem.manager_runs = true;
        hosts.for_each(|host| mayhem.schedule(now, Happening::BmcPoll(host)));
        self.run_errands()
    }

    pub(super) fn suffer_next(&mut self) -> Result<(), Violation> {
        let now = self.now;
        match self.mayhem().agenda.pop_first().map(|(_, happening)| happening) {
            Some(Happening::Packet { host, serial, number, load }) => {
                self.receive(host, serial, number, load)
            }
            Some(Happening::Break { host, serial, end }) => self.close(host, Some(serial), end),
            Some(Happening::Dial(host)) => self.dialled(host),
            Some(Happening::Strike) => self.strike()?,
            Some(Happening::ManagerStarts) => self.start_manager()?,
            Some(Happening::AgentStarts(host))
                if self.ledger.power(host) == Power::Awake && self.agent(host).is_none() =>
            {
                // libvirt's agent waits for its predecessor's migrations to end.
                self.ledger
                    .residents(host)
                    .to_vec()
                    .into_iter()
                    .try_for_each(|vm| self.end_transfer(vm, Outcome::Failed))?;
                self.start_agent(host);
                self.take_inventory(host);
            }
            Some(Happening::PowerReturns(host)) => {
                self.perform_for_manager(Effect::PowerOn(host))?
            }
            Some(Happening::BmcPoll(host))
                if self.has_manager()
                    && self.manager.cluster().host(host).state == HostState::PoweringOff =>
            {
                if self.ledger.power(host) == Power::Asleep {
                    self.close(host, None, End::Manager);
                    self.manager.handle_powered_off(self.manager_now(), host);
                } else {
                    self.mayhem().schedule(now + BMC_POLL, Happening::BmcPoll(host));
                }
            }
            Some(Happening::SamplerThaws(host)) => self.nodes[host.index()].sampler_frozen = false,
            Some(Happening::MigrationDeadline(vm)) if self.transfers.is_stalled(vm) => {
                self.end_transfer(vm, Outcome::Failed)?
            }
            _ => {}
        }
        Ok(())
    }

    /// Tells an agent what libvirt would list, which an agent that has restarted must rely on.
    pub(super) fn take_inventory(&mut self, host: HostId) {
        let blockers =
            self.ledger.inbound(host).iter().map(|_| "a domain is arriving".into()).collect();
        self.tell_agent(host, HostEvent::Inventory(self.residents(host)));
        self.tell_agent(host, HostEvent::Condition(Condition { blockers, ..Condition::default() }));
    }

    /// A migration has sent all its RAM.
    pub(super) fn finish_transfer(&mut self, vm: VmId) -> Result<(), Violation> {
        let Some(mayhem) = &mut self.mayhem else { return self.end_transfer(vm, Outcome::Moved) };
        if mayhem.strikes(Fault::MigrationHung) {
            mayhem.schedule(self.now + OUTAGE, Happening::MigrationDeadline(vm));
            self.transfers.stall(self.now, vm);
            return Ok(());
        }
        let outcome = match () {
            () if mayhem.strikes(Fault::MigrationFailed) => Outcome::Failed,
            () if mayhem.strikes(Fault::MigrationUnknown) => Outcome::Unknown,
            () => Outcome::Moved,
        };
        self.end_transfer(vm, outcome)
    }
}
