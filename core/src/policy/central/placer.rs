//! Where a VM goes: the bin-packing heuristics.

use nalgebra::Vector3;
use ordered_float::OrderedFloat;

use crate::{HostId, Mbps, Mhz, Mib, Watts};

const COSINE_TIE: f64 = 1e-9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placer {
    Pabfd,
    Mwfd,
    Upcbfd,
    PercentageUtil,
    AbsoluteCapacity,
    Ff,
    Ffd,
    Bfd,
    Wfd,
    /// Multi-dimensional online bin packing, as in EAMDOBP.
    Mdobp,
}

/// CPU and RAM together. Only MDOBP looks at bandwidth.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Volume {
    pub cpu: Mhz,
    pub memory: Mib,
    pub network: Mbps,
}

impl Volume {
    /// MDOBP's cost for a VM of this volume: how its shape differs from that of the room left on a
    /// host and, for a tie, how large that room is.
    pub(crate) fn misalignment(self, load: Volume, capacity: Volume) -> (f64, f64) {
        let shares = |part: Volume| {
            Vector3::new(
                part.cpu / capacity.cpu,
                part.memory / capacity.memory,
                part.network / capacity.network,
            )
        };
        let (demand, room) =
            (shares(self), (shares(capacity) - shares(load)).sup(&Vector3::zeros()));
        let cosine = demand.dot(&room) / (demand.norm() * room.norm()).max(f64::MIN_POSITIVE);
        (-(cosine / COSINE_TIE).round(), room.norm())
    }

    /// Each part counts as a share of `scale`, or the units would decide the result.
    fn norm(self, scale: Volume) -> f64 {
        let (cpu, memory) = (self.cpu / scale.cpu, self.memory / scale.memory);
        (cpu * cpu + memory * memory).sqrt()
    }
}

/// What a placer sees of a host, as it stands in the plan so far.
pub trait Bin {
    fn id(&self) -> HostId;
    fn is_on(&self) -> bool;
    fn capacity(&self) -> Volume;
    fn load(&self) -> Volume;
    fn peak_power(&self) -> Watts;
    fn added_power(&self, cpu: Mhz) -> Watts;
}

impl Placer {
    /// Puts VMs in the order in which they are placed. `scale` is the largest host.
    pub fn sort<T>(self, vms: &mut [T], scale: Volume, volume: impl Fn(&T) -> Volume) {
        match self {
            Self::Ff => {}
            Self::Pabfd | Self::Mwfd | Self::Mdobp => {
                vms.sort_by_key(|vm| OrderedFloat(-volume(vm).cpu.0))
            }
            _ => vms.sort_by_key(|vm| OrderedFloat(-volume(vm).norm(scale))),
        }
    }

    /// The best of the hosts that `feasible` passes; the lowest id wins a tie. `feasible` is asked
    /// only about a host that beats the best so far, so put the costly tests there.
    #[inline]
    pub fn choose<B: Bin>(
        self,
        vm: Volume,
        scale: Volume,
        hosts: impl Iterator<Item = B>,
        feasible: impl FnMut(&B) -> bool,
    ) -> Option<B> {
        match self {
            // The usual placer's cost is one figure, which is much quicker to compare.
            Self::Pabfd => least(hosts, |host| Self::Pabfd.cost(vm, scale, host).1, feasible),
            _ => least(hosts, |host| self.cost(vm, scale, host), feasible),
        }
    }

    /// Compared in order. Hosts that are on come first, except under PABFD, which counts the watts.
    #[inline(always)]
    pub(super) fn cost(self, vm: Volume, scale: Volume, host: &impl Bin) -> (bool, f64, f64, f64) {
        let size = || host.capacity().norm(scale);
        let remaining = || {
            let (capacity, load) = (host.capacity(), host.load());
            Volume {
                cpu: capacity.cpu - load.cpu - vm.cpu,
                memory: capacity.memory - load.memory - vm.memory,
                ..Volume::default()
            }
            .norm(scale)
        };
        let first = match self {
            Self::Pabfd => return (false, host.added_power(vm.cpu).0, 0.0, 0.0),
            Self::Upcbfd => {
                return (
                    !host.is_on(),
                    -host.load().norm(scale),
                    -size() / host.peak_power().0,
                    -size(),
                );
            }
            Self::Mdobp if host.is_on() => {
                let (angle, room) = vm.misalignment(host.load(), host.capacity());
                return (false, angle, room, 0.0);
            }
            Self::Mdobp => -host.capacity().cpu.0 / host.peak_power().0,
            Self::Mwfd => -host.added_power(vm.cpu).0,
            Self::PercentageUtil => -host.load().norm(scale) / size(),
            Self::AbsoluteCapacity => -size(),
            Self::Ff | Self::Ffd => 0.0,
            Self::Bfd => remaining(),
            Self::Wfd => -remaining(),
        };
        (!host.is_on(), first, 0.0, 0.0)
    }
}

#[inline(always)]
fn least<B: Bin, K: PartialOrd>(
    hosts: impl Iterator<Item = B>,
    cost: impl Fn(&B) -> K,
    mut feasible: impl FnMut(&B) -> bool,
) -> Option<B> {
    let mut best: Option<(K, B)> = None;
    for host in hosts {
        let cost = cost(&host);
        let beats = |(least, other): &(K, B)| {
            (cost < *least) | ((cost == *least) & (host.id() < other.id()))
        };
        if best.as_ref().is_none_or(beats) && feasible(&host) {
            best = Some((cost, host));
        }
    }
    best.map(|(_, host)| host)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Id, capacity, load, and watts for each MHz. It is off if it has no load.
    #[derive(Clone, Copy)]
    struct Host(u32, f64, f64, f64);

    fn square(side: f64) -> Volume {
        Volume { cpu: Mhz(side), memory: Mib(side), network: Mbps(side) }
    }

    impl Bin for Host {
        fn id(&self) -> HostId {
            HostId(self.0)
        }
        fn is_on(&self) -> bool {
            self.2 > 0.0
        }
        fn capacity(&self) -> Volume {
            square(self.1)
        }
        fn load(&self) -> Volume {
            square(self.2)
        }
        fn peak_power(&self) -> Watts {
            Watts(100.0 + self.1 * self.3)
        }
        fn added_power(&self, cpu: Mhz) -> Watts {
            Watts(cpu.0 * self.3 + if self.is_on() { 0.0 } else { 100.0 })
        }
    }

    #[test]
    fn each_placer_prefers_its_own_kind_of_host() {
        let hosts = [
            Host(0, 900.0, 0.0, 0.1),
            Host(1, 100.0, 10.0, 1.0),
            Host(2, 100.0, 10.0, 0.5),
            Host(3, 100.0, 10.0, 2.0),
            Host(4, 500.0, 300.0, 1.0),
            Host(5, 200.0, 170.0, 1.0),
            Host(6, 40.0, 20.0, 1.0),
            Host(7, 400.0, 10.0, 1.0),
            Host(8, 550.0, 250.0, 1.0),
            Host(9, 600.0, 599.0, 0.1),
        ];
        let choose = |placer: Placer| {
            placer
                .choose(square(10.0), square(900.0), hosts.into_iter(), |host| host.0 != 9)
                .unwrap()
                .0
        };
        use Placer::*;
        assert_eq!(
            [Ff, Ffd, Pabfd, Mwfd, Upcbfd, PercentageUtil, Bfd, Wfd, AbsoluteCapacity].map(choose),
            [1, 1, 2, 3, 4, 5, 6, 7, 8]
        );
    }

    #[test]
    fn mdobp_takes_the_room_most_like_the_vm_and_then_the_smaller() {
        let volume = |cpu, memory, network| Volume {
            cpu: Mhz(cpu),
            memory: Mib(memory),
            network: Mbps(network),
        };
        let cost = |load| volume(20.0, 10.0, 0.0).misalignment(load, square(100.0));
        let (alike, alike_and_smaller) =
            (cost(volume(20.0, 60.0, 100.0)), cost(volume(60.0, 80.0, 100.0)));
        assert_eq!((alike.0, alike_and_smaller.0), (-1e9, -1e9));
        assert!(alike_and_smaller < alike);
        // (0.2, 0.1, 0) against (0.4, 0.8, 0) has a cosine of 0.8.
        assert_eq!(cost(volume(60.0, 20.0, 100.0)).0, -0.8e9);
    }

    #[test]
    fn vms_are_ordered_by_arrival_by_cpu_or_by_both_resources() {
        let order = |placer: Placer| {
            let mut vms = [(1, 1), (5, 1), (4, 9)];
            placer.sort(&mut vms, square(10.0), |&(cpu, memory)| Volume {
                cpu: Mhz(cpu.into()),
                memory: Mib(memory.into()),
                ..Volume::default()
            });
            vms.map(|(cpu, _)| cpu)
        };
        assert_eq!(
            [Placer::Ff, Placer::Pabfd, Placer::Ffd].map(order),
            [[1, 5, 4], [5, 4, 1], [4, 5, 1]]
        );
    }
}
