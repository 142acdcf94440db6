//! The simulated world, which is the same for every policy.

mod alone;
mod demand;
mod floor;
mod gang;
mod invariants;
mod jobs;
mod ledger;
mod meter;
mod transfers;

pub(crate) use demand::HOSTS_PER_TASK;
pub(crate) use floor::Floor;
pub use invariants::Violation;
pub use jobs::Chore;
pub use ledger::{Ledger, Power};
pub use transfers::Transfers;
