//! The checks that keep each invariant. A debug build lets a test remove one, to show that the
//! harness then notices. A release build cannot.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    /// A start that has been ordered is never tried elsewhere until its host has answered.
    OneStart,
    /// Only a VM that must stop is told to.
    StopAsked,
    SleepEmpty,
    Memory,
    Admission,
    Site,
    MigrationCaps,
    WholeGang,
    Epoch,
    Sequence,
}

#[cfg(debug_assertions)]
thread_local!(static REMOVED: std::cell::Cell<Option<Guard>> = const { std::cell::Cell::new(None) });

impl Guard {
    #[inline(always)]
    pub(crate) fn stands(self) -> bool {
        #[cfg(debug_assertions)]
        return REMOVED.get() != Some(self);
        #[cfg(not(debug_assertions))]
        true
    }

    /// Runs `test` on this thread without this guard.
    #[cfg(debug_assertions)]
    pub fn without<T>(self, test: impl FnOnce() -> T) -> T {
        REMOVED.set(Some(self));
        let result = test();
        REMOVED.set(None);
        result
    }
}
