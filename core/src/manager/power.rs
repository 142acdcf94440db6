//! Who sleeps and who wakes. The manager only asks a host to sleep: its own agent shuts it down.

use std::time::Duration;

use super::{Effect, Host, HostState, Manager, Record};
use crate::message::ToAgent;
use crate::{HostId, Time};

/// A host gets twice its boot time, and this much more, to come up or go down.
const POWER_SLACK: Duration = Duration::from_secs(5 * 60);

impl Manager {
    /// A power driver has seen that this host is off.
    pub fn handle_powered_off(&mut self, now: Time, id: HostId) {
        self.cluster.now = now;
        let host = self.cluster.host(id);
        // A host that died with VMs on it is not asleep, and one that is booting is still off.
        if host.roster.running().next().is_none() && host.state != HostState::Booting {
            self.lose(id, HostState::Asleep);
            self.room_appeared(id);
            self.advance();
        }
    }

    /// A power driver could not switch this host on.
    pub fn handle_wake_failed(&mut self, now: Time, host: HostId) {
        self.cluster.now = now;
        if self.cluster.host(host).state == HostState::Booting {
            self.give_up_on(host);
            self.advance();
        }
    }

    pub(super) fn wake(&mut self, host: HostId) {
        if self.cluster.host(host).state == HostState::Asleep {
            self.cluster.set_state(host, HostState::Booting);
            self.record(Record::Waking(host));
            self.effects.push_back(Effect::PowerOn(host));
        }
    }

    /// The gate that every sleep passes.
    pub(super) fn consider_sleep(&mut self, id: HostId) {
        let host = self.cluster.host(id);
        let on_long_enough =
            |woken_at: Time| woken_at + self.config.limits.min_awake <= self.cluster.now;
        if host.state == HostState::Awake
            && host.roster.is_empty()
            && host.migrations == 0
            && !host.silent
            && host.woken_at.is_none_or(on_long_enough)
            && self.policy.wants_asleep(&self.cluster, host)
            && self.cluster.keeps_spare(Some(id))
        {
            self.record(Record::Sleeping(id));
            self.send(id, ToAgent::Sleep);
            self.cluster.set_state(id, HostState::PoweringOff);
        }
    }

    pub(super) fn stayed_awake(&mut self, host: HostId) {
        if self.cluster.host(host).state == HostState::PoweringOff {
            self.cluster.set_state(host, HostState::Awake);
        }
    }

    /// Restores the spare capacity, then lets the least wanted empty hosts go.
    pub(super) fn balance_power(&mut self) {
        while !self.cluster.keeps_spare(None) {
            let Some(host) = self.cluster.sleeping().next().map(|host| host.id) else { break };
            self.wake(host);
        }
        let empty: Vec<HostId> = self.cluster.empty().rev().map(|host| host.id).collect();
        empty.into_iter().for_each(|host| self.consider_sleep(host));
    }

    pub(super) fn give_up_on_overdue_hosts(&mut self) {
        let overdue = |host: &&Host| {
            matches!(host.state, HostState::Booting | HostState::PoweringOff)
                && host.since + host.spec.boot + host.spec.boot + POWER_SLACK <= self.cluster.now
        };
        let hosts: Vec<HostId> =
            self.cluster.hosts().iter().filter(overdue).map(|host| host.id).collect();
        hosts.into_iter().for_each(|host| self.give_up_on(host));
    }

    fn give_up_on(&mut self, host: HostId) {
        if self.cluster.host(host).state == HostState::Booting {
            self.record(Record::WakeFailed(host));
        }
        self.lose(host, HostState::Unreachable);
        self.retry_waiting();
    }
}
