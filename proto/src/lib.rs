//! Ebb's gRPC definitions, and conversions to and from the core's types.

mod batch;
mod controls;
mod labels;
mod messages;
mod values;

pub use batch::{batches, rows};
pub use values::{Malformed, Wire};

/// The generated types, clients and servers.
pub mod v1 {
    tonic::include_proto!("ebb.v1");
}

/// The versions of the agent protocol that this build speaks. A host that slept through an upgrade
/// comes back with an older one, so raise the start only a release after the end.
pub const PROTOCOL_VERSIONS: std::ops::RangeInclusive<u32> = 1..=1;

/// For gRPC reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// Where a manager listens, and where agents and commands look for one, unless told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7460";

/// How often each end of a connection pings, and how long it waits for the answer.
pub const KEEP_ALIVE: std::time::Duration = std::time::Duration::from_secs(10);
