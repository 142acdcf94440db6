//! What the BMH selector has learned. The paper's variables were not available, so this matrix is
//! a reconstruction.

use crate::HostId;

const HOST_LOADS: [f64; 3] = [0.8, 0.9, 1.0];
const VM_SHARES: [f64; 4] = [0.05, 0.1, 0.2, 0.4];
const ROUNDS_WATCHED: u32 = 2;

/// A class of move: by the host's CPU load, and by the VM's share of that host.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cell {
    row: usize,
    pub column: usize,
}

impl Cell {
    pub fn of(host_load: f64, vm_share: f64) -> Self {
        let class = |bounds: &[f64], value| bounds.partition_point(|&bound| bound <= value);
        Self { row: class(&HOST_LOADS, host_load), column: class(&VM_SHARES, vm_share) }
    }
}

#[derive(Clone, Debug)]
struct Watched {
    cell: Cell,
    hosts: [HostId; 2],
    rounds: u32,
    good: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Bayes {
    /// Good moves, and all moves.
    counts: [[(u32, u32); VM_SHARES.len() + 1]; HOST_LOADS.len() + 1],
    watched: Vec<Watched>,
}

impl Bayes {
    /// The chance that such a move wakes no host, and leaves both ends unflagged.
    pub fn posterior(&self, cell: Cell) -> f64 {
        let (good, all) = self.counts[cell.row][cell.column];
        f64::from(good + 1) / f64::from(all + 2)
    }

    pub fn watch(&mut self, cell: Cell, hosts: [HostId; 2], woke_target: bool) {
        self.watched.push(Watched { cell, hosts, rounds: 0, good: !woke_target });
    }

    /// `overloaded` is sorted.
    pub fn judge(&mut self, overloaded: &[HostId]) {
        self.watched.retain_mut(|watched| {
            watched.good &=
                watched.hosts.iter().all(|host| overloaded.binary_search(host).is_err());
            watched.rounds += 1;
            if watched.rounds == ROUNDS_WATCHED {
                let (good, all) = &mut self.counts[watched.cell.row][watched.cell.column];
                (*good, *all) = (*good + u32::from(watched.good), *all + 1);
            }
            watched.rounds < ROUNDS_WATCHED
        });
    }
}
