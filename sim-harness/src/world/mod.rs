//! The simulated world, which is the same for every policy.

mod floor;
mod ledger;
mod meter;
mod transfers;

pub(crate) use floor::Floor;
pub use ledger::{Ledger, Power, Violation};
pub use transfers::Transfers;
