//! The faults that strike at a time, and not at a step of the protocol.

use std::time::Duration;

use ebb_core::message::{Outcome, ToAgent};
use ebb_core::random::RngExt;
use ebb_core::{Epoch, HostId};
use strum::{EnumCount, VariantArray};

use super::mayhem::{Fault, Happening, OUTAGE, RESTART};
use super::{Cluster, Errand};
use crate::EventKind;
use crate::trace::Seat;
use crate::world::{Power, Violation};

impl Cluster<'_> {
    pub(super) fn strike(&mut self) -> Result<(), Violation> {
        let (now, hosts, mayhem) = (self.now, self.nodes.len() as u32, self.mayhem());
        if mayhem.rates.iter().all(|&rate| rate == 0.0) {
            return Ok(());
        }
        // Just after a step is when hosts act, and so when a fault does most harm.
        let next = if mayhem.stream.random() {
            now.next_beat(Duration::from_secs(300), Duration::ZERO)
        } else {
            now
        };
        mayhem.schedule_within(next, RESTART, Happening::Strike);
        let fault =
            Fault::VARIANTS[mayhem.stream.random_range(Fault::Partition as usize..Fault::COUNT)];
        let (host, outage) = (HostId(mayhem.stream.random_range(0..hosts)), mayhem.span(OUTAGE));
        if !mayhem.strikes(fault) {
            return Ok(());
        }
        match fault {
            Fault::Partition | Fault::OneWayPartition => {
                let (spared, cut) = (
                    (fault == Fault::OneWayPartition).then(|| mayhem.stream.random_range(0..2)),
                    mayhem.stream.random_range(1..=hosts / 3),
                );
                for host in (0..cut).map(|offset| HostId((host.0 + offset) % hosts)) {
                    let ports = mayhem.wires[host.index()].ports.iter_mut().enumerate();
                    ports
                        .filter(|(end, _)| Some(*end) != spared)
                        .for_each(|(_, port)| port.cut_until = port.cut_until.max(now + outage));
                    mayhem.doom(now, host);
                }
            }
            Fault::AgentCrashed => {
                mayhem.schedule_within(now, RESTART, Happening::AgentStarts(host));
                self.kill_agent(host);
            }
            Fault::ManagerCrashed => self.crash_manager(),
            Fault::StaleLeader => return self.haunt(host),
            Fault::ClockJumped if mayhem.stream.random_ratio(1, 4) => {
                self.manager_skew += outage * 4
            }
            Fault::ClockJumped => self.nodes[host.index()].skew += outage * 4,
            Fault::SamplerFrozen => {
                mayhem.schedule(now + outage * 4, Happening::SamplerThaws(host));
                self.freeze_sampler(host);
            }
            Fault::StartsFail => self.nodes[host.index()].starts_fail ^= true,
            Fault::HostNeverWakes => self.break_boot(host),
            Fault::HostDied => {
                mayhem.schedule(now + outage, Happening::PowerReturns(host));
                return self.kill_host(host);
            }
            _ => {}
        }
        Ok(())
    }

    fn kill_agent(&mut self, host: HostId) {
        let now = self.now;
        self.nodes[host.index()].agent = None;
        self.mayhem().hang_up(now, host);
    }

    /// Its VMs die with it, and their owner gives up on them and their jobs.
    fn kill_host(&mut self, host: HostId) -> Result<(), Violation> {
        if self.ledger.power(host) != Power::Awake {
            return Ok(());
        }
        self.nodes[host.index()].is_dead = true;
        self.kill_agent(host);
        let victims = self.ledger.residents(host).to_vec();
        [&victims, self.ledger.inbound(host)]
            .concat()
            .into_iter()
            .try_for_each(|vm| self.end_transfer(vm, Outcome::Failed))?;
        let mut given_up = Vec::new();
        for vm in victims {
            match Seat::of(vm) {
                Some(seat) => given_up.extend(self.ledger.abandon(seat.job)),
                None => {
                    self.wanted[vm.0 as usize] = false;
                    given_up.push(vm);
                }
            }
            self.happen(host, EventKind::Stop { vm })?;
        }
        self.happen(host, EventKind::Sleep)?;
        self.request(Errand::Remove(given_up))
    }

    /// A deposed leader repeats its last commands, and tells this host to stop a VM and to sleep.
    fn haunt(&mut self, host: HostId) -> Result<(), Violation> {
        let (deposed, vm) = (
            Epoch(self.manager.config().epoch.0 - 1),
            self.ledger.residents(host).first().copied(),
        );
        let mayhem = self.mayhem();
        let forged = vm
            .map(|vm| ToAgent::Stop { vm })
            .into_iter()
            .chain([ToAgent::Sleep])
            .map(|message| (host, deposed, message));
        let stale: Vec<_> = mayhem
            .ghosts
            .iter()
            .cloned()
            .chain(forged)
            .filter(|(host, epoch, _)| *epoch < mayhem.wires[host.index()].epoch)
            .collect();
        for (host, epoch, message) in stale {
            self.with_agent(host, |agent, now, out| {
                agent.handle_message(now, epoch, &message, out)
            });
            if !self.pending.is_empty() {
                return Err(self.ledger.violation(host, "a stale epoch was obeyed"));
            }
        }
        Ok(())
    }
}
