//! Finds the hosts that may have room for a VM, without a look at each of the others.
//!
//! It only narrows a search. A host that it gives must still pass the rules, and one that it leaves
//! out would have failed them, so no result depends on it.

use crate::{Class, Mhz, Mib, Vm};

/// A debug build checks each search of so few hosts against a look at them all.
pub(crate) const CHECKED_MAX: usize = 64;
const FAN: usize = 16;
const LEVELS: usize = 4;
/// In MiB or MHz, and far more than rounding can make two sums differ by.
const SLACK: f64 = 1e-3;

/// What a host has left, or a VM needs: RAM, CPU, cache score, and cache score for DiscreteHPC.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(align(16))]
pub(crate) struct Room([f32; 4]);

impl Room {
    /// Too little for any VM.
    pub const NONE: Self = Self([f32::NEG_INFINITY; 4]);

    pub fn left(memory: Mib, cpu: Mhz, [score, discrete_score]: [f64; 2]) -> Self {
        Self([memory.0 + SLACK, cpu.0 + SLACK, score, discrete_score].map(|left| left as f32))
    }

    /// `cpu` is `None` where any load will do.
    pub fn needed(vm: &Vm, cpu: Option<Mhz>) -> Self {
        let (score, any) = (f64::from(vm.score().get()), f64::NEG_INFINITY);
        let [score, discrete_score] = match vm.class() {
            Class::Intense => [any, any],
            Class::Discrete => [any, score],
            Class::Concurrent | Class::Ordinary => [score, any],
        };
        let cpu = cpu.map_or(any, |cpu| cpu.0);
        Self([vm.memory.0, cpu, score, discrete_score].map(|needed| needed as f32))
    }

    /// Its RAM alone.
    pub fn memory(vm: &Vm) -> Self {
        let mut needed = Self::NONE;
        needed.0[0] = vm.memory.0 as f32;
        needed
    }

    #[inline]
    fn covers(&self, needed: &Self) -> bool {
        (0..4).fold(true, |all, part| all & (self.0[part] >= needed.0[part]))
    }

    /// A bit for each room of the group that covers this need.
    fn met_in(&self, group: &[Room; FAN]) -> u32 {
        group.iter().rev().fold(0, |bits, room| bits << 1 | u32::from(room.covers(self)))
    }

    #[inline]
    fn greater(self, other: &Self) -> Self {
        let pick = |own: f32, others: f32| if own > others { own } else { others };
        Self(std::array::from_fn(|part| pick(self.0[part], other.0[part])))
    }
}

/// The room at each position. Each level above holds the greatest of each part of a group below.
#[derive(Debug, Default)]
pub(crate) struct Rooms {
    levels: [Vec<[Room; FAN]>; LEVELS],
}

impl Rooms {
    pub fn set(&mut self, mut position: usize, mut room: Room) {
        for level in &mut self.levels {
            if level.len() <= position / FAN {
                level.resize(position / FAN + 1, [Room::NONE; FAN]);
            }
            let group = &mut level[position / FAN];
            if std::mem::replace(&mut group[position % FAN], room) == room {
                return;
            }
            (position, room) = (position / FAN, group.iter().fold(Room::NONE, Room::greater));
        }
    }

    /// In rising order.
    #[inline]
    pub fn covering(&self, needed: Room) -> impl Iterator<Item = usize> {
        // For each level, the group at hand and a bit for each of its rooms that is still to visit.
        // A branch for each room would mostly be guessed wrong.
        let (mut groups, mut bits, mut level) = ([0; LEVELS], [0u32; LEVELS], LEVELS);
        let mut tops = 0..self.levels[LEVELS - 1].len();
        std::iter::from_fn(move || {
            loop {
                let position = if level == LEVELS {
                    tops.next()?
                } else if bits[level] == 0 {
                    level += 1;
                    continue;
                } else {
                    let first = bits[level].trailing_zeros() as usize;
                    bits[level] &= bits[level] - 1;
                    groups[level] * FAN + first
                };
                if level == 0 {
                    return Some(position);
                }
                level -= 1;
                (groups[level], bits[level]) =
                    (position, needed.met_in(&self.levels[level][position]));
            }
        })
    }
}

impl FromIterator<Room> for Rooms {
    fn from_iter<I: IntoIterator<Item = Room>>(rooms: I) -> Self {
        let mut all = Self::default();
        rooms.into_iter().enumerate().for_each(|(position, room)| all.set(position, room));
        all
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::random::{self, RngExt, Stream};

    #[test]
    fn it_finds_what_a_look_at_every_position_would() {
        let stream = &mut random::stream(1, "");
        let draw = |stream: &mut Stream| Room([0; 4].map(|_| stream.random_range(0..6u8).into()));
        let (mut rooms, mut plain) = (Rooms::default(), BTreeMap::new());
        for _ in 0..2000 {
            let span = [40, 100_000][stream.random_range(0..2)];
            let position = stream.random_range(0..span);
            let room = if stream.random_bool(0.2) { Room::NONE } else { draw(stream) };
            rooms.set(position, room);
            plain.insert(position, room);
            let needed = draw(stream);
            let covering = plain.iter().filter(|(_, room)| room.covers(&needed));
            assert!(covering.map(|(&position, _)| position).eq(rooms.covering(needed)));
        }
    }
}
