//! Keeps the cost of a burst of new VMs down: they share a budget of invitations and, once that is
//! spent, a few hosts at a time, so that their messages leave in batches.

use rand::seq::index;

use crate::Time;
use crate::random::Stream;

const INVITATIONS_MIN: usize = 2;
const WINDOW_HOSTS: usize = 32;
/// The window then moves on, so that a burst spreads evenly over the cluster.
const VMS_PER_WINDOW: usize = 128;

#[derive(Default)]
pub(super) struct Bursts {
    second_began: Time,
    /// New VMs in the second before, in this one, and in all.
    before: usize,
    count: usize,
    total: usize,
}

impl Bursts {
    /// Counts a new VM, and gives its share of the invitations that a second may have.
    pub fn share(&mut self, now: Time, budget: usize) -> usize {
        if let seconds @ 1.. = now.since(self.second_began).as_secs() {
            (self.second_began, self.before, self.count) = (now, self.count / seconds as usize, 0);
        }
        (self.count, self.total) = (self.count + 1, self.total.wrapping_add(1));
        (budget / self.count.max(self.before)).max(INVITATIONS_MIN)
    }

    /// The positions among `awake` hosts of those to invite, if a VM's `share` is the least.
    pub fn sample(&self, share: usize, awake: usize, stream: &mut Stream) -> Option<Vec<usize>> {
        let start = self.total / VMS_PER_WINDOW * WINDOW_HOSTS;
        (share == INVITATIONS_MIN && awake > WINDOW_HOSTS).then(|| {
            let offsets = index::sample(stream, WINDOW_HOSTS, share);
            offsets.into_iter().map(|offset| (start + offset) % awake).collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn a_burst_goes_to_a_few_hosts_at_a_time_and_to_all_in_turn_and_then_is_forgotten() {
        let (mut bursts, mut stream) = (Bursts::default(), crate::random::stream(1, ""));
        let mut arrive = |now| {
            let share = bursts.share(now, 500);
            (share, bursts.sample(share, 100, &mut stream))
        };
        assert_eq!(arrive(Time::ZERO), (500, None));
        let invited = (0..2000).filter_map(|_| arrive(Time::ZERO).1).flatten().collect_vec();
        assert!(invited.chunks(100).all(|some| some.iter().unique().count() <= 2 * WINDOW_HOSTS));
        assert_eq!(invited.iter().unique().count(), 100);
        assert_eq!(arrive(Time(3_600_000)), (500, None));
    }
}
