use std::ops::{Div, Index, Mul};

use derive_more::{Add, AddAssign, Display, Sub, SubAssign, Sum};
use serde::Serialize;

macro_rules! unit {
    ($(#[$doc:meta])* $name:ident, $format:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize)]
        #[derive(Add, AddAssign, Sub, SubAssign, Sum, Display)]
        #[display($format, _0)]
        pub struct $name(pub f64);

        impl $name {
            pub fn min(self, other: Self) -> Self {
                Self(self.0.min(other.0))
            }

            pub fn max(self, other: Self) -> Self {
                Self(self.0.max(other.0))
            }
        }

        impl Mul<f64> for $name {
            type Output = Self;

            fn mul(self, factor: f64) -> Self {
                Self(self.0 * factor)
            }
        }

        impl Div for $name {
            type Output = f64;

            fn div(self, whole: Self) -> f64 {
                self.0 / whole.0
            }
        }
    };
}

unit!(
    /// CPU, summed over cores.
    Mhz, "{:.0} MHz"
);
unit!(
    /// RAM, in units of 2^20 bytes.
    Mib, "{:.0} MiB"
);
unit!(
    /// Bandwidth, in units of 10^6 bits a second.
    Mbps, "{:.0} Mbit/s"
);
unit!(Watts, "{:.0} W");

impl Mib {
    pub fn megabits(self) -> f64 {
        self.0 * 1_048_576.0 * 8.0 / 1e6
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Resource {
    Cpu,
    Memory,
    Network,
}

impl Resource {
    /// In the order that breaks ties.
    pub const ALL: [Resource; 3] = [Resource::Cpu, Resource::Memory, Resource::Network];
}

/// An amount of each resource: a demand, a size or a capacity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Add, AddAssign, Sub, SubAssign, Sum)]
pub struct Resources {
    pub cpu: Mhz,
    pub memory: Mib,
    pub network: Mbps,
}

impl Resources {
    pub fn new(cpu_mhz: f64, memory_mib: f64, network_mbps: f64) -> Self {
        Self { cpu: Mhz(cpu_mhz), memory: Mib(memory_mib), network: Mbps(network_mbps) }
    }

    /// The bare amount, for code that treats every resource alike.
    pub fn amount(&self, resource: Resource) -> f64 {
        match resource {
            Resource::Cpu => self.cpu.0,
            Resource::Memory => self.memory.0,
            Resource::Network => self.network.0,
        }
    }
}

/// Demand over capacity, for each resource. It can exceed 1.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Utilisation(pub [f64; 3]);

impl Utilisation {
    /// The most utilised resource.
    pub fn dominant(&self) -> Resource {
        let busier = |best, next| if self[next] > self[best] { next } else { best };
        Resource::ALL.into_iter().fold(Resource::Cpu, busier)
    }

    /// The utilisation of the dominant resource.
    pub fn peak(&self) -> f64 {
        self.0[0].max(self.0[1]).max(self.0[2])
    }
}

impl Index<Resource> for Utilisation {
    type Output = f64;

    fn index(&self, resource: Resource) -> &f64 {
        &self.0[resource as usize]
    }
}
