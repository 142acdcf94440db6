//! Every decision Ebb makes, with no I/O or clock.
//!
//! [`agent::Agent`] and [`manager::Manager`] are state machines: input and time go in, effects
//! come out. tokio drives them in production and a virtual-time loop drives them in the harness.
//! What they decide is up to a [`policy`].

mod admission;
pub mod agent;
mod controls;
mod forecast;
#[doc(hidden)]
pub mod guard;
mod host;
mod ids;
mod label;
mod limits;
pub mod manager;
pub mod message;
pub mod policy;
pub mod prefetch;
pub mod random;
mod room;
mod roster;
mod rules;
mod sequence;
mod site;
pub mod slowdown;
pub mod tenancy;
mod time;
mod units;
mod vm;

pub use admission::{Admission, CacheLimits, Mix};
pub use controls::{Affinity, Condition, Duty, Group, Marks, Mode, Restraints, Rules};
pub use forecast::{Forecast, Outlook};
pub use host::{HostSpec, Location, PowerCurve, RealHost, SpecError};
pub use ids::{Epoch, HostId, OpId, RackId, SiteId, VmId};
pub use label::{CacheScore, Class, Job, Label, Name, NameId, Tenure};
pub use limits::{Limits, MIGRATION_LOAD};
pub use roster::{Entry, Held, Load, Role, Roster};
pub use rules::{Capacity, Refusal};
pub use sequence::{Gap, Sequence};
pub use site::{Objective, Rate, Site};
pub use time::{DAY, Time};
pub use units::{Mbps, Mhz, Mib, Resource, Resources, Utilisation, Watts};
pub use vm::{Guest, RealVm, Sample, Vm};
