//! The clock that the live shells read: real time, faster than real time, or set by hand.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use ebb_core::Time;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// Monotonic. Clones tell the same time.
#[derive(Clone, Debug)]
pub struct Clock(Source);

#[derive(Clone, Debug)]
enum Source {
    Running { origin: Time, started: Instant, speed: f64 },
    Manual(Arc<Hands>),
}

impl Clock {
    /// Reads `now` at this moment, and runs at `speed` times real time.
    pub fn running(now: Time, speed: f64) -> Self {
        Self(Source::Running { origin: now, started: Instant::now(), speed })
    }

    /// Milliseconds since 1970, as of now. It does not follow later changes to the wall clock.
    pub fn unix() -> Self {
        Self::running(Time::ZERO + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), 1.0)
    }

    /// Whether its times are dates.
    pub fn is_unix(&self) -> bool {
        matches!(self.0, Source::Running { origin, .. } if origin > Time::ZERO)
    }

    /// Stands at zero until its [`Hands`] are moved. Timers are rounded up to a multiple of `tick`.
    pub fn manual(tick: Duration) -> (Self, Arc<Hands>) {
        let hands =
            Arc::new(Hands { tick_ms: (tick.as_millis() as u64).max(1), ..Hands::default() });
        (Self(Source::Manual(hands.clone())), hands)
    }

    pub fn now(&self) -> Time {
        match &self.0 {
            Source::Running { origin, started, speed } => {
                *origin + started.elapsed().mul_f64(*speed)
            }
            Source::Manual(hands) => {
                hands.reads.fetch_add(1, Ordering::Relaxed);
                hands.now()
            }
        }
    }

    /// Zero for a manual clock.
    pub fn speed(&self) -> f64 {
        match self.0 {
            Source::Running { speed, .. } => speed,
            Source::Manual(_) => 0.0,
        }
    }

    /// Returns at or after the deadline; with none, never. Safe to cancel.
    pub async fn sleep_until(&self, deadline: Option<Time>) {
        let Some(deadline) = deadline else { return std::future::pending().await };
        match &self.0 {
            Source::Running { speed, .. } => {
                while let left = deadline.since(self.now())
                    && !left.is_zero()
                {
                    tokio::time::sleep(left.div_f64(*speed)).await;
                }
            }
            Source::Manual(hands) => hands.alarm(deadline).cancelled_owned().await,
        }
    }
}

/// Moves a manual clock.
#[derive(Debug, Default)]
pub struct Hands {
    tick_ms: u64,
    now_ms: AtomicU64,
    reads: AtomicU64,
    alarms: Mutex<BTreeMap<Time, CancellationToken>>,
}

impl Hands {
    pub fn now(&self) -> Time {
        Time(self.now_ms.load(Ordering::Acquire))
    }

    /// How often the clock has been read. A shell reads it for every input, so a count that has
    /// stopped rising shows a cluster with nothing left to do.
    pub fn reads(&self) -> u64 {
        self.reads.load(Ordering::Relaxed)
    }

    pub fn next_alarm(&self) -> Option<Time> {
        self.alarms().keys().next().copied()
    }

    /// Sets the time, never backwards, and wakes everything that was due by then.
    pub fn advance_to(&self, now: Time) {
        let mut alarms = self.alarms();
        self.now_ms.fetch_max(now.0, Ordering::Release);
        alarms.extract_if(..=now, |_, _| true).for_each(|(_, alarm)| alarm.cancel());
    }

    fn alarm(&self, deadline: Time) -> CancellationToken {
        let mut alarms = self.alarms();
        if deadline > self.now() {
            return alarms
                .entry(Time(deadline.0.next_multiple_of(self.tick_ms)))
                .or_default()
                .clone();
        }
        let due = CancellationToken::new();
        due.cancel();
        due
    }

    fn alarms(&self) -> MutexGuard<'_, BTreeMap<Time, CancellationToken>> {
        self.alarms.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use tokio_test::{assert_pending, assert_ready, task};

    use super::*;

    #[test]
    fn a_manual_timer_fires_at_the_next_tick_and_not_before() {
        let (clock, hands) = Clock::manual(Duration::from_secs(1));
        let mut sleep = task::spawn(clock.sleep_until(Some(Time(1500))));
        assert_pending!(sleep.poll());
        assert_eq!(hands.next_alarm(), Some(Time(2000)));
        hands.advance_to(Time(1000));
        assert!(!sleep.is_woken());
        hands.advance_to(Time(2000));
        assert!(sleep.is_woken());
        assert_ready!(sleep.poll());
        assert_ready!(task::spawn(clock.sleep_until(Some(Time(2000)))).poll());
    }

    #[tokio::test(start_paused = true)]
    async fn a_fast_clock_sleeps_for_a_fraction_of_real_time() {
        let (clock, started) = (Clock::running(Time(5000), 60.0), Instant::now());
        clock.sleep_until(Some(Time(125_000))).await;
        assert_eq!((started.elapsed(), clock.now()), (Duration::from_secs(2), Time(125_000)));
    }
}
