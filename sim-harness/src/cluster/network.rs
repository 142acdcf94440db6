//! Connections on which messages are late, lost, repeated and reordered, and whose ends learn of a
//! break at different times.

use std::time::Duration;

use ebb_core::message::{ToAgent, ToManager};
use ebb_core::random::RngExt;
use ebb_core::{Epoch, Gap, HostId, Sequence, Time};

use super::Cluster;
use super::mayhem::{Fault, Happening, Mayhem};

/// A silent connection is closed within this, as by the shells' pings.
const KEEP_ALIVE: Duration = Duration::from_secs(20);
const REDIAL: Duration = Duration::from_secs(2);
const GHOSTS_KEPT: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    Agent,
    Manager,
}

#[derive(Clone, Debug)]
pub(super) enum Load {
    Up(ToManager),
    Down(Epoch, ToAgent),
}

/// One end of a host's connection, and what travels towards it.
#[derive(Clone, Copy, Default)]
pub(super) struct Port {
    pub is_open: bool,
    pub cut_until: Time,
    sent: Sequence,
    received: Sequence,
    last_arrival: Time,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Wire {
    pub ports: [Port; 2],
    /// Tells one connection from the next.
    serial: u64,
    is_dialling: bool,
    /// The latest that its agent has seen.
    pub epoch: Epoch,
}

impl Wire {
    pub fn open(epoch: Epoch) -> Self {
        Self { ports: [Port { is_open: true, ..Port::default() }; 2], epoch, ..Self::default() }
    }
}

impl Load {
    fn ends(&self) -> [End; 2] {
        if matches!(self, Self::Up(_)) {
            [End::Agent, End::Manager]
        } else {
            [End::Manager, End::Agent]
        }
    }
}

impl Mayhem {
    pub(super) fn send(&mut self, now: Time, host: HostId, load: Load) {
        let ([from, to], wire) = (load.ends(), &mut self.wires[host.index()]);
        if !wire.ports[from as usize].is_open {
            return;
        }
        let (serial, port) = (wire.serial, &mut wire.ports[to as usize]);
        let (number, is_cut, last_arrival) =
            (port.sent.number(), now < port.cut_until, port.last_arrival);
        if let Load::Down(epoch, message) = &load
            && !matches!(message, ToAgent::Advice(_) | ToAgent::Invite { .. })
        {
            self.ghosts.truncate(GHOSTS_KEPT);
            self.ghosts.push_front((host, *epoch, message.clone()));
        }
        if is_cut || self.strikes(Fault::MessageLost) {
            return self.doom(now, host);
        }
        let delay = if self.strikes(Fault::MessageLate) {
            self.span(KEEP_ALIVE)
        } else {
            Duration::from_millis(self.stream.random_range(0..4))
        };
        let arrival = (now + delay).max(last_arrival);
        self.wires[host.index()].ports[to as usize].last_arrival = arrival;
        let packet = Happening::Packet { host, serial, number, load };
        if self.strikes(Fault::MessageRepeated) {
            self.schedule_within(arrival, Duration::from_secs(600), packet.clone());
        }
        match self.strikes(Fault::MessageReordered) {
            true => self.schedule_within(arrival, KEEP_ALIVE, packet),
            false => self.schedule(arrival, packet),
        }
    }

    /// Each end that is still open finds out in its own time.
    pub(super) fn doom(&mut self, now: Time, host: HostId) {
        for end in [End::Agent, End::Manager] {
            let Wire { ports, serial, .. } = self.wires[host.index()];
            if ports[end as usize].is_open {
                self.schedule_within(now, KEEP_ALIVE, Happening::Break { host, serial, end });
            }
        }
    }

    /// The agent's process has ended.
    pub(super) fn hang_up(&mut self, now: Time, host: HostId) {
        let wire = &mut self.wires[host.index()];
        (wire.ports[End::Agent as usize].is_open, wire.epoch) = (false, Epoch(0));
        self.doom(now, host);
    }

    pub(super) fn dial(&mut self, now: Time, host: HostId) {
        if !std::mem::replace(&mut self.wires[host.index()].is_dialling, true) {
            self.schedule_within(now + Duration::from_millis(50), REDIAL, Happening::Dial(host));
        }
    }
}

impl Cluster<'_> {
    pub(super) fn dialled(&mut self, host: HostId) {
        let (now, epoch, has_agent) =
            (self.now, self.manager.config().epoch, self.agent(host).is_some());
        let mayhem = self.mayhem();
        let wire = &mut mayhem.wires[host.index()];
        wire.is_dialling = false;
        let cut_until = wire.ports[0].cut_until.max(wire.ports[1].cut_until);
        match wire.ports.map(|port| port.is_open) {
            _ if !has_agent => {}
            [true, _] => {}
            // A manager refuses a second stream for a host while it holds the first.
            [false, false] if mayhem.manager_runs && now >= cut_until => {
                *wire = Wire { serial: wire.serial + 1, ..Wire::open(epoch) };
                self.greet(host);
            }
            _ => mayhem.dial(now.max(cut_until), host),
        }
    }

    pub(super) fn close(&mut self, host: HostId, serial: Option<u64>, end: End) {
        let (now, mayhem) = (self.now, self.mayhem());
        let wire = &mut mayhem.wires[host.index()];
        if serial.is_some_and(|serial| serial != wire.serial)
            || !std::mem::take(&mut wire.ports[end as usize].is_open)
        {
            return;
        }
        mayhem.doom(now, host);
        match end {
            End::Manager => self.manager.handle_disconnect(self.manager_now(), host),
            End::Agent => {
                mayhem.dial(now, host);
                self.with_agent(host, |agent, _, _| agent.disconnect());
            }
        }
    }

    pub(super) fn receive(&mut self, host: HostId, serial: u64, number: u64, load: Load) {
        let ([_, end], wire) = (load.ends(), &mut self.mayhem().wires[host.index()]);
        if wire.serial != serial || !wire.ports[end as usize].is_open {
            return;
        }
        match (wire.ports[end as usize].received.accept(number), load) {
            (Err(Gap), _) => self.close(host, None, end),
            (Ok(false), _) => {}
            (Ok(true), Load::Up(message)) => {
                self.manager.handle_message(self.manager_now(), host, message)
            }
            (Ok(true), Load::Down(epoch, message)) => self.with_agent(host, |agent, now, out| {
                agent.handle_message(now, epoch, &message, out)
            }),
        }
    }
}
