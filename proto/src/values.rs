//! The values inside messages. Decoding checks each one, so that the core can trust it.

use std::sync::Arc;
use std::time::Duration;

use ebb_core::message::{Advice, Bid, Ceiling, Expected, Offer, Outcome, Purpose, Step};
use ebb_core::{
    Epoch, Forecast, Guest, HostSpec, Label, Location, Mbps, Mhz, Mib, OpId, PowerCurve, Resource,
    Resources, Sample, SpecError, Vm, VmId, Watts,
};

use crate::labels::{decode_name, encode_name};
use crate::v1;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Malformed {
    #[error("a required field is missing, or has an unknown value")]
    Missing,
    #[error("a number is negative or not finite")]
    Number,
    #[error("only a tenant's work can be pre-emptible")]
    NoTenant,
    #[error(transparent)]
    Spec(#[from] SpecError),
}

impl From<Malformed> for tonic::Status {
    fn from(error: Malformed) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

/// A core type that has a form on the wire.
pub trait Wire: Sized {
    type Form;

    fn encode(&self) -> Self::Form;

    fn decode(form: Self::Form) -> Result<Self, Malformed>;
}

pub(crate) fn required<T: Wire>(form: Option<T::Form>) -> Result<T, Malformed> {
    T::decode(form.ok_or(Malformed::Missing)?)
}

fn amount(value: f64) -> Result<f64, Malformed> {
    (0.0..1e18).contains(&value).then_some(value).ok_or(Malformed::Number)
}

pub(crate) fn finite(value: f64) -> Result<f64, Malformed> {
    value.is_finite().then_some(value).ok_or(Malformed::Number)
}

impl<T: Wire> Wire for Option<T> {
    type Form = Option<T::Form>;

    fn encode(&self) -> Self::Form {
        self.as_ref().map(T::encode)
    }

    fn decode(form: Self::Form) -> Result<Self, Malformed> {
        form.map(T::decode).transpose()
    }
}

impl<T: Wire> Wire for Arc<T> {
    type Form = T::Form;

    fn encode(&self) -> Self::Form {
        T::encode(self)
    }

    fn decode(form: Self::Form) -> Result<Self, Malformed> {
        T::decode(form).map(Arc::new)
    }
}

impl<T: Wire> Wire for Vec<T> {
    type Form = Vec<T::Form>;

    fn encode(&self) -> Self::Form {
        self.iter().map(T::encode).collect()
    }

    fn decode(form: Self::Form) -> Result<Self, Malformed> {
        form.into_iter().map(T::decode).collect()
    }
}

macro_rules! wire_enum {
    ($name:ident: $($variant:ident),+) => {
        impl Wire for $name {
            type Form = i32;

            fn encode(&self) -> i32 {
                match self { $(Self::$variant => v1::$name::$variant.into()),+ }
            }

            fn decode(form: i32) -> Result<Self, Malformed> {
                match v1::$name::try_from(form) {
                    $(Ok(v1::$name::$variant) => Ok(Self::$variant),)+
                    _ => Err(Malformed::Missing),
                }
            }
        }
    };
}

wire_enum!(Purpose: Arrival, Relief, Consolidation);
wire_enum!(Resource: Cpu, Memory, Network);
wire_enum!(Outcome: Moved, Failed, Unknown);
wire_enum!(Step: Reserved, Prepared, Settled);

impl Wire for VmId {
    type Form = u64;

    fn encode(&self) -> u64 {
        self.0
    }

    fn decode(form: u64) -> Result<Self, Malformed> {
        Ok(Self(form))
    }
}

impl Wire for OpId {
    type Form = v1::Op;

    fn encode(&self) -> v1::Op {
        v1::Op { epoch: self.epoch.0, sequence: self.sequence }
    }

    fn decode(form: v1::Op) -> Result<Self, Malformed> {
        Ok(Self { epoch: Epoch(form.epoch), sequence: form.sequence })
    }
}

impl Wire for HostSpec {
    type Form = v1::HostSpec;

    fn encode(&self) -> v1::HostSpec {
        v1::HostSpec {
            name: self.name.to_string(),
            cores: self.cores,
            core_mhz: self.core_mhz.0,
            memory_mib: self.memory.0,
            network_mbps: self.network.0,
            watts: self.power.points().iter().map(|watts| watts.0).collect(),
            sleep_watts: self.sleep_power.0,
            boot_ms: self.boot.as_millis().try_into().unwrap_or(u32::MAX),
            site: encode_name(&self.location.site),
            rack: encode_name(&self.location.rack),
            real: self.real.encode(),
        }
    }

    fn decode(form: v1::HostSpec) -> Result<Self, Malformed> {
        let spec = Self {
            name: form.name.into(),
            cores: form.cores,
            core_mhz: Mhz(amount(form.core_mhz)?),
            memory: Mib(form.memory_mib),
            network: Mbps(form.network_mbps),
            power: PowerCurve::new(&form.watts)?,
            sleep_power: Watts(form.sleep_watts),
            boot: Duration::from_millis(form.boot_ms.into()),
            location: Location { site: decode_name(&form.site)?, rack: decode_name(&form.rack)? },
            real: Wire::decode(form.real)?,
        };
        spec.validate()?;
        Ok(spec)
    }
}

impl Wire for Resources {
    type Form = v1::Demand;

    fn encode(&self) -> v1::Demand {
        v1::Demand { cpu_mhz: self.cpu.0, memory_mib: self.memory.0, network_mbps: self.network.0 }
    }

    fn decode(form: v1::Demand) -> Result<Self, Malformed> {
        Ok(Self::new(amount(form.cpu_mhz)?, amount(form.memory_mib)?, amount(form.network_mbps)?))
    }
}

impl Wire for Sample {
    type Form = v1::to_manager::Sample;

    fn encode(&self) -> Self::Form {
        Self::Form { vm: self.vm.0, demand: Some(self.demand.encode()) }
    }

    fn decode(form: Self::Form) -> Result<Self, Malformed> {
        Ok(Self { vm: VmId(form.vm), demand: required(form.demand)? })
    }
}

/// A request to place the VM. Its id follows from its name.
impl Wire for Vm {
    type Form = v1::PlaceRequest;

    fn encode(&self) -> v1::PlaceRequest {
        v1::PlaceRequest {
            name: self.name.to_string(),
            cores: self.cores,
            cpu_mhz: self.cpu.0,
            memory_mib: self.memory.0,
            real: self.real.encode(),
            definition: None,
            label: self.label.encode(),
        }
    }

    fn decode(form: v1::PlaceRequest) -> Result<Self, Malformed> {
        let (cpu, memory) = (Mhz(amount(form.cpu_mhz)?), Mib(amount(form.memory_mib)?));
        let vm = Self {
            id: VmId::named(&form.name),
            name: form.name.into(),
            cores: form.cores,
            cpu,
            memory,
            label: Option::<Label>::decode(form.label)?.and_then(Label::shared),
            real: Wire::decode(form.real)?,
        };
        vm.validate()?;
        Ok(vm)
    }
}

impl Wire for Guest {
    type Form = v1::Guest;

    fn encode(&self) -> v1::Guest {
        v1::Guest {
            vm: Some(self.vm.encode()),
            demand: Some(self.demand.encode()),
            samples: self.samples,
            cpu: Some(self.cpu.encode()),
            network: Some(self.network.encode()),
        }
    }

    fn decode(form: v1::Guest) -> Result<Self, Malformed> {
        let mut guest = Self::new(Arc::new(required(form.vm)?));
        (guest.demand, guest.samples) = (required(form.demand)?, form.samples);
        (guest.cpu, guest.network) = (required(form.cpu)?, required(form.network)?);
        Ok(guest)
    }
}

impl Wire for Ceiling {
    type Form = v1::Ceiling;

    fn encode(&self) -> v1::Ceiling {
        v1::Ceiling { resource: self.resource.encode(), utilisation: self.utilisation }
    }

    fn decode(form: v1::Ceiling) -> Result<Self, Malformed> {
        Ok(Self { resource: Wire::decode(form.resource)?, utilisation: amount(form.utilisation)? })
    }
}

impl Wire for Offer {
    type Form = v1::Offer;

    fn encode(&self) -> v1::Offer {
        v1::Offer {
            guest: Some(self.guest.encode()),
            purpose: self.purpose.encode(),
            ceiling: self.ceiling.encode(),
            budget_watts: self.budget.encode(),
        }
    }

    fn decode(form: v1::Offer) -> Result<Self, Malformed> {
        Ok(Self {
            guest: required(form.guest)?,
            purpose: Wire::decode(form.purpose)?,
            ceiling: Wire::decode(form.ceiling)?,
            budget: Wire::decode(form.budget_watts)?,
        })
    }
}

impl Wire for Expected {
    type Form = v1::Expected;

    fn encode(&self) -> v1::Expected {
        v1::Expected {
            op: Some(self.op.encode()),
            guest: Some(self.guest.encode()),
            source: self.source.to_string(),
        }
    }

    fn decode(form: v1::Expected) -> Result<Self, Malformed> {
        Ok(Self {
            op: required(form.op)?,
            guest: required(form.guest)?,
            source: form.source.into(),
        })
    }
}

impl Wire for Bid {
    type Form = v1::Bid;

    fn encode(&self) -> v1::Bid {
        v1::Bid { score: self.score, cost_watts: self.cost.encode() }
    }

    fn decode(form: v1::Bid) -> Result<Self, Malformed> {
        Ok(Self { score: finite(form.score)?, cost: Wire::decode(form.cost_watts)? })
    }
}

/// A cost may be negative.
impl Wire for Watts {
    type Form = f64;

    fn encode(&self) -> f64 {
        self.0
    }

    fn decode(form: f64) -> Result<Self, Malformed> {
        finite(form).map(Self)
    }
}

impl Wire for Forecast {
    type Form = v1::Forecast;

    fn encode(&self) -> v1::Forecast {
        let Self { next, variance, level, persistence, spread } = *self;
        v1::Forecast { next, variance, level, persistence, spread }
    }

    fn decode(form: v1::Forecast) -> Result<Self, Malformed> {
        let v1::Forecast { next, variance, level, persistence, spread } = form;
        [next, variance, level, persistence, spread]
            .into_iter()
            .try_for_each(|value| finite(value.into()).map(drop))?;
        Ok(Self { next, variance, level, persistence, spread })
    }
}

impl Wire for Advice {
    type Form = v1::Advice;

    fn encode(&self) -> v1::Advice {
        let Self {
            margin,
            growth,
            later_growth,
            strain,
            volatility,
            room,
            wake_rate,
            memory_per_mhz,
            unit_costs,
            replacing,
            all_awake,
            common_variance,
            weight,
        } = *self;
        let (room, [cpu_unit_cost, mix_unit_cost]) = (Some(room.encode()), unit_costs);
        v1::Advice {
            margin,
            growth,
            later_growth,
            strain,
            volatility,
            room,
            wake_rate,
            memory_per_mhz,
            cpu_unit_cost,
            mix_unit_cost,
            replacing,
            all_awake,
            common_variance,
            weight,
        }
    }

    fn decode(form: v1::Advice) -> Result<Self, Malformed> {
        Ok(Self {
            margin: finite(form.margin)?,
            growth: finite(form.growth)?,
            later_growth: finite(form.later_growth)?,
            strain: finite(form.strain)?,
            volatility: finite(form.volatility)?,
            room: required(form.room)?,
            wake_rate: finite(form.wake_rate)?,
            memory_per_mhz: finite(form.memory_per_mhz)?,
            unit_costs: [finite(form.cpu_unit_cost)?, finite(form.mix_unit_cost)?],
            replacing: form.replacing,
            all_awake: form.all_awake,
            weight: finite(form.weight)?,
            common_variance: finite(form.common_variance)?,
        })
    }
}
