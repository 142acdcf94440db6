//! The owner of the trace's VMs and jobs, who asks for them to start and stop.

use ebb_core::VmId;

use super::Cluster;
use crate::Scenario;
use crate::trace::Seat;
use crate::world::{Chore, Violation};

#[derive(Clone, Debug)]
pub(super) enum Errand {
    Place(VmId),
    Submit(usize),
    Remove(Vec<VmId>),
}

impl Cluster<'_> {
    pub(super) fn do_chore(&mut self) -> Result<(), Violation> {
        match self.ledger.take_chore(self.now) {
            Some(Chore::Submit(job)) => self.request(Errand::Submit(job)),
            Some(Chore::Stop(vms)) => self.request(Errand::Remove(vms)),
            None => Ok(()),
        }
    }

    pub(super) fn is_wanted(&self, vm: VmId) -> bool {
        match Seat::of(vm) {
            Some(seat) => {
                self.ledger.host_of(vm).is_some()
                    && !self.ledger.is_done(seat)
                    && !self.recalled.contains(&vm)
            }
            None => self.wanted[vm.0 as usize],
        }
    }

    pub(super) fn request(&mut self, errand: Errand) -> Result<(), Violation> {
        self.errands.push_back(errand);
        self.run_errands()
    }

    /// An errand is repeated until a manager has stored it.
    pub(super) fn run_errands(&mut self) -> Result<(), Violation> {
        while self.has_manager()
            && let Some(errand) = self.errands.pop_front()
        {
            let (now, Scenario { trace, fleet, .. }) = (self.manager_now(), self.scenario);
            match &errand {
                // It is refused only if it is still stopping, on a host that is cut off.
                Errand::Place(vm) => {
                    self.wanted[vm.0 as usize] &=
                        self.manager.place(now, trace.vm(*vm).vm.clone(), None).is_ok()
                }
                Errand::Submit(job) => {
                    _ = self
                        .manager
                        .submit(now, trace.gang(*job, fleet).map(|vm| (vm, None)).collect())
                }
                // It is unknown if it has gone by itself, or the manager has lost its memory.
                Errand::Remove(vms) => vms.iter().for_each(|&vm| _ = self.manager.remove(now, vm)),
            }
            if self.mayhem.is_some() && !self.commit()? {
                self.errands.push_front(errand);
            }
            self.pump()?;
        }
        Ok(())
    }
}
