//! The messages on an agent's stream.

use ebb_core::message::{Peer, Request, Snapshot, ToAgent, ToManager};
use ebb_core::{Guest, Mbps, VmId};

use crate::controls::printable;
use crate::v1::{self, Empty, to_agent, to_manager};
use crate::values::{Malformed, Wire, finite, required};

impl Wire for ToAgent {
    type Form = v1::ToAgent;

    fn encode(&self) -> v1::ToAgent {
        use to_agent::{Answer, Inspect, Invite, Kind, Migrate, Reserve, Settle, Start};
        let kind = match self {
            Self::Woken => Kind::Woken(Empty {}),
            Self::Advice(advice) => Kind::Advice(advice.encode()),
            Self::Invite { op, offer } => {
                Kind::Invite(Invite { op: Some(op.encode()), offer: Some(offer.encode()) })
            }
            Self::Reserve { op, offer, forced } => Kind::Reserve(Reserve {
                op: Some(op.encode()),
                offer: Some(offer.encode()),
                forced: *forced,
            }),
            Self::Release { op } => Kind::Release(op.encode()),
            Self::Restrain(restraints) => Kind::Restrain(restraints.encode()),
            Self::Start { op, guest, definition } => Kind::Start(Start {
                op: Some(op.encode()),
                guest: Some(guest.encode()),
                definition: definition.as_deref().map(String::from),
            }),
            Self::Prepare(expected) => Kind::Prepare(expected.encode()),
            Self::Migrate { op, vm, target } => Kind::Migrate(Migrate {
                op: Some(op.encode()),
                vm: vm.0,
                target: target.name.to_string(),
                target_network_mbps: target.network.0,
            }),
            Self::Inspect { op, vm } => Kind::Inspect(Inspect { op: Some(op.encode()), vm: vm.0 }),
            Self::Settle { op, guest } => {
                Kind::Settle(Settle { op: Some(op.encode()), guest: Some(guest.encode()) })
            }
            Self::Answer { granted } => Kind::Answer(Answer { granted: granted.encode() }),
            Self::Keep { vm } => Kind::Keep(vm.0),
            Self::Stop { vm } => Kind::Stop(vm.0),
            Self::Sleep => Kind::Sleep(Empty {}),
        };
        v1::ToAgent { kind: Some(kind) }
    }

    fn decode(form: v1::ToAgent) -> Result<Self, Malformed> {
        use to_agent::Kind;
        Ok(match form.kind.ok_or(Malformed::Missing)? {
            Kind::Woken(_) => Self::Woken,
            Kind::Advice(advice) => Self::Advice(std::sync::Arc::new(Wire::decode(advice)?)),
            Kind::Invite(m) => Self::Invite { op: required(m.op)?, offer: required(m.offer)? },
            Kind::Reserve(m) => {
                Self::Reserve { op: required(m.op)?, offer: required(m.offer)?, forced: m.forced }
            }
            Kind::Release(op) => Self::Release { op: Wire::decode(op)? },
            Kind::Restrain(restraints) => Self::Restrain(Wire::decode(restraints)?),
            Kind::Start(m) => Self::Start {
                op: required(m.op)?,
                guest: required(m.guest)?,
                definition: m.definition.map(Into::into),
            },
            Kind::Prepare(expected) => Self::Prepare(Wire::decode(expected)?),
            Kind::Migrate(m) => {
                let network = Some(Mbps(m.target_network_mbps))
                    .filter(|link| link.0 > 0.0)
                    .ok_or(Malformed::Number)?;
                Self::Migrate {
                    op: required(m.op)?,
                    vm: VmId(m.vm),
                    target: Peer { name: m.target.into(), network },
                }
            }
            Kind::Inspect(m) => Self::Inspect { op: required(m.op)?, vm: VmId(m.vm) },
            Kind::Settle(m) => Self::Settle { op: required(m.op)?, guest: required(m.guest)? },
            Kind::Answer(m) => Self::Answer { granted: Wire::decode(m.granted)? },
            Kind::Keep(vm) => Self::Keep { vm: VmId(vm) },
            Kind::Stop(vm) => Self::Stop { vm: VmId(vm) },
            Kind::Sleep(_) => Self::Sleep,
        })
    }
}

impl Wire for ToManager {
    type Form = v1::ToManager;

    fn encode(&self) -> v1::ToManager {
        use to_manager::{Ack, Hello, Kind, Migrated, Reply, Report, Trouble};
        let kind = match self {
            Self::Hello(snapshot) => Kind::Hello(Hello {
                guests: snapshot.guests.encode(),
                expected: snapshot.expected.encode(),
                condition: Some(snapshot.condition.encode()),
            }),
            Self::Report(samples) => Kind::Report(Report { samples: samples.encode() }),
            Self::Request(request) => Kind::Request(request.encode()),
            Self::Bid { op, bid } => Kind::Bid(Reply { op: Some(op.encode()), bid: bid.encode() }),
            Self::Ack { op, step, ok } => {
                Kind::Ack(Ack { op: Some(op.encode()), step: step.encode(), ok: *ok })
            }
            Self::Migrated { op, vm, outcome, guest } => Kind::Migrated(Migrated {
                op: Some(op.encode()),
                vm: vm.0,
                outcome: outcome.encode(),
                guest: guest.as_deref().map(Guest::encode),
            }),
            Self::Stopped { vm } => Kind::Stopped(vm.0),
            Self::Found(guest) => Kind::Found(guest.encode()),
            Self::Trouble { vm, cause } => {
                Kind::Trouble(Trouble { vm: vm.0, cause: cause.to_string() })
            }
            Self::Condition(condition) => Kind::Condition(condition.encode()),
            Self::Trial(trial) => Kind::Trial(trial.encode()),
            Self::StayingAwake => Kind::StayingAwake(Empty {}),
        };
        v1::ToManager { kind: Some(kind) }
    }

    fn decode(form: v1::ToManager) -> Result<Self, Malformed> {
        use to_manager::Kind;
        Ok(match form.kind.ok_or(Malformed::Missing)? {
            Kind::Hello(m) => Self::Hello(Box::new(Snapshot {
                guests: Wire::decode(m.guests)?,
                expected: Wire::decode(m.expected)?,
                condition: required(m.condition)?,
            })),
            Kind::Report(m) => Self::Report(Wire::decode(m.samples)?),
            Kind::Request(m) => Self::Request(Box::new(Wire::decode(m)?)),
            Kind::Bid(m) => Self::Bid { op: required(m.op)?, bid: Wire::decode(m.bid)? },
            Kind::Ack(m) => {
                Self::Ack { op: required(m.op)?, step: Wire::decode(m.step)?, ok: m.ok }
            }
            Kind::Migrated(m) => {
                let guest = Option::<Guest>::decode(m.guest)?.map(Box::new);
                Self::Migrated {
                    op: required(m.op)?,
                    vm: VmId(m.vm),
                    outcome: Wire::decode(m.outcome)?,
                    guest,
                }
            }
            Kind::Stopped(vm) => Self::Stopped { vm: VmId(vm) },
            Kind::Found(guest) => Self::Found(Box::new(Wire::decode(guest)?)),
            Kind::Trouble(m) => Self::Trouble { vm: VmId(m.vm), cause: printable(&m.cause).into() },
            Kind::Condition(condition) => Self::Condition(Box::new(Wire::decode(condition)?)),
            Kind::Trial(trial) => Self::Trial(Box::new(Wire::decode(trial)?)),
            Kind::StayingAwake(_) => Self::StayingAwake,
        })
    }
}

impl Wire for Request {
    type Form = to_manager::Request;

    fn encode(&self) -> Self::Form {
        Self::Form {
            vms: self.vms.encode(),
            purpose: self.purpose.encode(),
            ceiling: self.ceiling.encode(),
            budget_watts: self.budget.encode(),
            priority: self.priority,
        }
    }

    fn decode(form: Self::Form) -> Result<Self, Malformed> {
        Ok(Self {
            vms: Wire::decode(form.vms)?,
            purpose: Wire::decode(form.purpose)?,
            ceiling: Wire::decode(form.ceiling)?,
            budget: Wire::decode(form.budget_watts)?,
            priority: form.priority.map(finite).transpose()?,
        })
    }
}
