//! Tenants that own farms of slots, lend the idle ones, and share a cap on cost or time
//! (Noh, Shah and Kim, 2020). It decides which jobs may run, and knows nothing of hosts.

mod books;
mod caps;
mod lending;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::{Name, NameId, Time};

pub use books::{Account, Books, Statement, TenantStatement};

#[derive(Clone, Debug, PartialEq)]
pub struct Tenant {
    pub name: Name,
    /// A slot is a core.
    pub slots: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cap {
    /// The most to spend in each period.
    Cost(f64),
    /// Use as few slots as will finish the known work by then.
    Time(Time),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tenancy {
    pub tenants: Vec<Tenant>,
    pub lending: bool,
    /// Of one busy slot for an hour.
    pub price: f64,
    /// Periods begin at its multiples on the clock.
    pub period: Duration,
    pub cap: Option<Cap>,
}

impl Default for Tenancy {
    fn default() -> Self {
        Self {
            tenants: Vec::new(),
            lending: true,
            price: 0.0,
            period: Duration::from_secs(86_400),
            cap: None,
        }
    }
}

/// What a job asks for.
#[derive(Clone, Copy, Debug)]
pub struct Claim<'a> {
    pub tenant: &'a Name,
    pub slots: u32,
    pub preemptible: bool,
    pub duration: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClaimError {
    #[error("there is no tenant named `{0}`")]
    NoSuchTenant(Name),
    #[error(
        "it needs {needed} slots, and could never have more than {most}: its own farm's or, if it may borrow, all farms'"
    )]
    TooLarge { needed: u32, most: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Start,
    /// It loses its progress, and queues again.
    Evict,
    /// It keeps its progress, and queues again.
    Pause,
}

/// What a store must keep of a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// While it runs: the farms that it runs on, by name, and its slots in each.
    pub held: Vec<(String, u32)>,
    /// When it last started, or last began to wait.
    pub since_ms: u64,
    pub waited_ms: u64,
    /// Work that a pause has kept.
    pub done_ms: u64,
    pub evictions: u32,
}

struct Ticket {
    tenant: usize,
    slots: u32,
    preemptible: bool,
    duration: Option<Duration>,
    /// Its place in the order of submission.
    rank: u64,
    /// While it runs: each farm and its slots there, and its place in the order of starting.
    held: Vec<(usize, u32)>,
    started: u64,
    since: Time,
    waited: Duration,
    done: Duration,
    evictions: u32,
}

impl Ticket {
    fn is_borrower(&self) -> bool {
        self.held.iter().any(|&(farm, _)| farm != self.tenant)
    }
}

/// Jobs by rank, or by the order in which they started.
type Line = BTreeMap<u64, NameId>;

#[derive(Default)]
struct Farm {
    free: u32,
    /// Its slots that others hold, and others' that it holds.
    lent: u32,
    borrowed: u32,
    /// All that its own jobs hold, and the part that may be paused.
    busy: u32,
    preemptible: u32,
    ordinary_queue: Line,
    preemptible_queue: Line,
    /// Those of that queue that may still borrow.
    hopeful: Line,
    borrowers: Line,
}

/// After each call, take what [`Farms::allot`] decides, and read [`Farms::next_deadline`] again.
pub struct Farms {
    terms: Tenancy,
    farms: Vec<Farm>,
    tickets: FxHashMap<NameId, Ticket>,
    /// Jobs that run and may be paused: those on their own farms, and the borrowers.
    pausable: [Line; 2],
    /// Jobs that run, by when they are expected to end.
    running: BTreeSet<(Option<Time>, NameId, u32)>,
    backlog: caps::Backlog,
    books: Books,
    /// How many slots may be busy.
    limit: u32,
    sequence: u64,
    due: Option<Time>,
}

impl Farms {
    pub fn new(now: Time, terms: Tenancy) -> Self {
        let farms = terms
            .tenants
            .iter()
            .map(|tenant| Farm { free: tenant.slots, ..Farm::default() })
            .collect();
        let (tickets, pausable, running, backlog) = Default::default();
        let (books, limit) = (Books::new(now, &terms), terms.slots());
        Self {
            terms,
            farms,
            tickets,
            pausable,
            running,
            backlog,
            books,
            limit,
            sequence: 0,
            due: None,
        }
    }

    pub(crate) fn has_tenants(&self) -> bool {
        !self.farms.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.due
    }

    /// Whether this job is known, and has no slots.
    pub(crate) fn holds_back(&self, job: NameId) -> bool {
        self.tickets.get(&job).is_some_and(|ticket| ticket.held.is_empty())
    }

    pub fn submit(&mut self, now: Time, job: NameId, claim: &Claim) -> Result<(), ClaimError> {
        self.restore(now, job, claim, &Progress { since_ms: now.0, ..Progress::default() })
    }

    /// Takes a job back as it was. If the farms have changed under it, it holds what it still can.
    pub fn restore(
        &mut self,
        now: Time,
        job: NameId,
        claim: &Claim,
        progress: &Progress,
    ) -> Result<(), ClaimError> {
        let (tenant, &Claim { slots, preemptible, duration, .. }) =
            (self.terms.check(claim)?, claim);
        self.sequence += 1;
        let [waited, done] = [progress.waited_ms, progress.done_ms].map(Duration::from_millis);
        let (rank, since, evictions) =
            (self.sequence, Time(progress.since_ms).min(now), progress.evictions);
        self.tickets.insert(
            job,
            Ticket {
                tenant,
                slots,
                preemptible,
                duration,
                rank,
                held: Vec::new(),
                started: 0,
                since,
                waited,
                done,
                evictions,
            },
        );
        let still = |(farm, slots): &(String, u32)| {
            self.terms.find(farm).map(|farm| (farm, self.farms[farm].free.min(*slots)))
        };
        let held: Vec<_> = progress.held.iter().filter_map(still).collect();
        match progress.held.is_empty() {
            true => self.enqueue(job),
            false => self.occupy(job, if held.is_empty() { vec![(tenant, 0)] } else { held }),
        }
        self.due = Some(now);
        Ok(())
    }

    pub fn progress(&self, job: NameId) -> Option<Progress> {
        let Ticket { held, since, waited, done, evictions, .. } = self.tickets.get(&job)?;
        let held = held
            .iter()
            .map(|&(farm, slots)| (self.terms.tenants[farm].name.to_string(), slots))
            .collect();
        Some(Progress {
            held,
            since_ms: since.0,
            waited_ms: waited.as_millis() as u64,
            done_ms: done.as_millis() as u64,
            evictions: *evictions,
        })
    }

    /// A job has ended, or its owner has withdrawn it. Returns false if it was not known.
    pub fn finish(&mut self, now: Time, job: NameId) -> bool {
        let Some(ticket) = self.tickets.get(&job) else { return false };
        let (tenant, waited, ran) = (ticket.tenant, ticket.waited, !ticket.held.is_empty());
        self.bill(now);
        if ran {
            self.vacate(job);
            self.books.accounts[tenant].count_finished(now, waited);
        } else {
            self.dequeue(job);
        }
        self.tickets.remove(&job);
        self.due = Some(now);
        true
    }

    /// Starts, evicts and pauses jobs, if anything is due.
    pub fn allot(&mut self, now: Time) -> Vec<(NameId, Decision)> {
        let mut decisions = Vec::new();
        if self.due.is_some_and(|due| due <= now) {
            self.bill(now);
            self.limit = self.slots_allowed(now);
            self.share_out(now, &mut decisions);
            self.due = self.next_review(now);
        }
        decisions
    }

    fn busy(&self) -> u32 {
        self.farms.iter().map(|farm| farm.busy).sum()
    }
}

impl Tenancy {
    pub fn slots(&self) -> u32 {
        self.tenants.iter().map(|tenant| tenant.slots).sum()
    }

    /// Finds its tenant.
    pub fn check(&self, claim: &Claim) -> Result<usize, ClaimError> {
        let tenant = self
            .find(claim.tenant.as_str())
            .ok_or_else(|| ClaimError::NoSuchTenant(claim.tenant.clone()))?;
        let most = if claim.preemptible && self.lending {
            self.slots()
        } else {
            self.tenants[tenant].slots
        };
        if claim.slots > most {
            Err(ClaimError::TooLarge { needed: claim.slots, most })
        } else {
            Ok(tenant)
        }
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.tenants.iter().position(|tenant| tenant.name.as_str() == name)
    }
}
