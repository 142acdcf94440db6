//! Seeded random streams: one for each host and one for the manager, so that a change to one
//! host leaves the draws of the others alone.

pub use rand::RngExt;
use rand::SeedableRng;
use twox_hash::XxHash64;

/// Gives the same numbers on every platform.
pub type Stream = rand_xoshiro::Xoshiro256PlusPlus;

/// The stream that belongs to `owner` in the run with this seed.
pub fn stream(seed: u64, owner: &str) -> Stream {
    Stream::seed_from_u64(XxHash64::oneshot(seed, owner.as_bytes()))
}

pub(crate) fn hash(text: &str) -> u64 {
    XxHash64::oneshot(0, text.as_bytes())
}
