//! One host's agent, with the faults that it suffers.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Duration;

use ebb_core::agent::{Agent, Effect, HostEvent};
use ebb_core::prefetch::prefetch;
use ebb_core::{HostId, Sample, Time};
use rayon::prelude::*;

use super::{Cluster, Link, Wakeup, behind};
use crate::world::HOSTS_PER_TASK;

#[derive(Default)]
#[repr(C)] // Every message reads these fields, and then the head of the agent.
pub(super) struct Node {
    pub link: Link,
    pub sampler_frozen: bool,
    pub boot_hangs: bool,
    pub starts_fail: bool,
    /// It lost power unasked, and has not come back.
    pub is_dead: bool,
    pub timer: Option<Time>,
    /// How far its clock has jumped ahead.
    pub skew: Duration,
    /// `None` while the host is off.
    pub agent: Option<Agent>,
}

impl Node {
    /// Calls the agent, if there is one. Gives the time to wake it, if that is new.
    #[inline]
    pub fn call(
        &mut self,
        now: Time,
        out: &mut Vec<Effect>,
        call: impl FnOnce(&mut Agent, Time, &mut Vec<Effect>),
    ) -> Option<Time> {
        let agent = self.agent.as_mut()?;
        call(agent, if self.skew.is_zero() { now } else { now + self.skew }, out);
        let due = agent.next_deadline().filter(|&due| self.timer.replace(due) != Some(due))?;
        Some(behind(due, self.skew).max(now))
    }
}

impl Cluster<'_> {
    /// Gives every agent its samples. Agents share nothing, so a large cluster uses every core,
    /// and their effects are still queued in fleet order.
    pub(super) fn sample_hosts(&mut self) {
        let (now, is_large) = (self.now, self.is_large());
        let tasks = self.nodes.par_chunks_mut(HOSTS_PER_TASK).zip(self.ledger.ended_samples());
        let outputs: Vec<Output> = tasks
            .enumerate()
            .map(|(task, (nodes, samples))| {
                sample(now, task * HOSTS_PER_TASK, nodes, samples, is_large)
            })
            .collect();
        for Output { mut effects, timers } in outputs {
            match self.pending.is_empty() {
                true => self.pending = effects,
                false => self.pending.append(&mut effects),
            }
            self.wakeups.extend(
                timers.into_iter().map(|(due, host)| Reverse((due, Wakeup::AgentTimer, host))),
            );
        }
    }
}

struct Output {
    effects: VecDeque<(HostId, Effect)>,
    timers: Vec<(Time, HostId)>,
}

/// `first` is the position of the first of these nodes in the fleet.
fn sample(
    now: Time,
    first: usize,
    nodes: &mut [Node],
    samples: &mut [Vec<Sample>],
    fetches_ahead: bool,
) -> Output {
    let mut output =
        Output { effects: VecDeque::with_capacity(nodes.len() * 2), timers: Vec::new() };
    let mut out = Vec::new();
    for index in 0..nodes.len() {
        if nodes[index].agent.is_none() || nodes[index].sampler_frozen {
            continue;
        }
        if fetches_ahead && let Some(Node { agent: Some(next), .. }) = nodes.get(index + 1) {
            prefetch(next.roster().entries());
            prefetch(&samples[index + 1][..]);
        }
        let host = HostId((first + index) as u32);
        let event = HostEvent::Sampled(std::mem::take(&mut samples[index]));
        let due = nodes[index]
            .call(now, &mut out, |agent, now, out| agent.handle_host_event(now, event, out));
        output.timers.extend(due.map(|due| (due, host)));
        out.drain(..).for_each(|effect| output.effects.push_back((host, effect)));
    }
    output
}
