//! Who sleeps and who wakes. The manager only asks a host to sleep: its own agent shuts it down.

use std::time::Duration;

use super::{Action, Effect, HostState, Manager, Record};
use crate::agent::STALE_AFTER_PERIODS;
use crate::guard::Guard;
use crate::message::ToAgent;
use crate::{HostId, Mode, Time};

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
            self.record(Record::Asleep(id));
            self.wake_if_wanted(id);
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

    pub(super) fn wake(&mut self, id: HostId) {
        let host = self.cluster.host(id);
        if host.state == HostState::Asleep && host.may_wake {
            self.cluster.set_state(id, HostState::Booting);
            self.record(Record::Waking(id));
            self.effects.push_back(Effect::PowerOn(id));
        }
    }

    /// Works out whether a sleeping host may be woken, and does so if an operator is waiting for it.
    pub(super) fn wake_if_wanted(&mut self, id: HostId) {
        let (host, acts) = (self.cluster.host(id), self.mode_for(id) > Mode::Observe);
        let (wanted, rested) = (
            host.marks.drilling || host.marks.held_awake,
            host.since + self.config.limits.min_asleep <= self.cluster.now,
        );
        self.cluster.bookkeeping(id).may_wake = acts && rested;
        if wanted {
            self.wake(id);
        }
    }

    pub(super) fn consider_sleep(&mut self, id: HostId) {
        let host = self.cluster.host(id);
        if host.state != HostState::Awake || (!host.roster.is_empty() && Guard::SleepEmpty.stands())
        {
            return;
        }
        match (self.why_awake(id), self.mode_for(id)) {
            (None, Mode::Full) => self.power_off(id),
            (None, Mode::Observe | Mode::Migrate) => self.recommend(id, Action::Sleep),
            (Some(_), _) => {}
        }
    }

    pub(super) fn power_off(&mut self, host: HostId) {
        self.record(Record::Sleeping(host));
        self.send(host, ToAgent::Sleep);
        self.cluster.set_state(host, HostState::PoweringOff);
    }

    pub(super) fn stayed_awake(&mut self, host: HostId) {
        if self.cluster.host(host).state == HostState::PoweringOff {
            self.cluster.set_state(host, HostState::Awake);
            self.mark(host, |marks| marks.drilling = false);
            self.record(Record::Joined(host));
        }
    }

    /// Restores the spare capacity, then lets the least wanted empty hosts go.
    pub(super) fn balance_power(&mut self) {
        while !self.cluster.keeps_spare(None) {
            let Some(host) =
                self.cluster.sleeping().find(|host| host.is_available()).map(|host| host.id)
            else {
                break;
            };
            self.wake(host);
        }
        let empty: Vec<HostId> = self.cluster.empty().rev().map(|host| host.id).collect();
        empty.into_iter().for_each(|host| self.consider_sleep(host));
    }

    /// Attends to every host that is waiting for time to pass.
    pub(super) fn review_hosts(&mut self) {
        let (now, silence) = (
            self.cluster.now,
            self.config.review_period * STALE_AFTER_PERIODS + self.config.reply_timeout,
        );
        for id in (0..self.cluster.hosts().len() as u32).map(HostId) {
            self.cluster.bookkeeping(id).unanswered = 0;
            let host = self.cluster.host(id);
            let timeout =
                || self.config.limits.power_timeout.unwrap_or(host.spec.boot * 2 + POWER_SLACK);
            match host.state {
                HostState::Booting | HostState::PoweringOff if host.since + timeout() <= now => {
                    self.give_up_on(id)
                }
                HostState::Asleep if !host.may_wake || host.marks.held_awake => {
                    self.wake_if_wanted(id)
                }
                HostState::Awake if !host.stale && host.reported_at + silence < now => {
                    self.cluster.bookkeeping(id).stale = true;
                    self.record(Record::Stale(id));
                }
                HostState::Awake if host.marks.draining => self.evacuate(id),
                _ => {}
            }
        }
        self.stale_hosts = self.cluster.awake().filter(|host| host.stale).count();
    }

    /// A host that would not come up, or was not seen to go down, cannot be trusted to sleep again.
    fn give_up_on(&mut self, host: HostId) {
        let booting = self.cluster.host(host).state == HostState::Booting;
        self.lose(host, HostState::Unreachable);
        self.record(if booting { Record::WakeFailed(host) } else { Record::Lost(host) });
        self.mark(host, |marks| {
            (marks.quarantined, marks.drilled, marks.drilling) = (true, false, false)
        });
        self.retry_waiting();
    }
}
