//! The simulated world, which is the same for every policy.

mod ledger;
mod meter;
mod transfers;

pub use ledger::{Ledger, Power, Violation};
pub use transfers::{Transfer, Transfers};
