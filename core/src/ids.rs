use derive_more::Display;

use crate::random;

/// A host's position in one manager's table. Agents know hosts by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub struct HostId(pub u32);

impl HostId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A rack's position in one manager's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RackId(pub u32);

/// A site's position in one manager's table. Hosts that name none share one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(pub u32);

impl SiteId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Identifies a VM on every host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub struct VmId(pub u64);

impl VmId {
    /// Stands in a sample for the host's own use.
    pub const HOST: VmId = VmId(u64::MAX);

    /// The id that every live party derives for this name, with no need to ask another.
    pub fn named(name: &str) -> Self {
        Self(random::hash(name))
    }
}

/// One life of a manager. An agent obeys only the greatest it has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub struct Epoch(pub u64);

/// One invitation or one move. It survives retries, and exposes replies to an earlier manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{epoch}.{sequence}")]
pub struct OpId {
    pub epoch: Epoch,
    pub sequence: u64,
}
