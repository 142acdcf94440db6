//! What must outlive the manager: keys and values, in a SQLite file or in etcd.

mod entries;
#[cfg(feature = "etcd")]
mod etcd;
mod location;
mod sqlite;

use std::collections::{BTreeMap, VecDeque};

use ebb_clock::Clock;
use ebb_core::manager::{Change, Stored};
use ebb_core::{DAY, Epoch, Time, VmId};
use prost::Message;
use rustc_hash::FxHashMap;

pub(crate) use entries::Decision;
use entries::{Decisions, key};
pub use location::Location;

type Entries = BTreeMap<String, Vec<u8>>;
/// `None` deletes.
type Batch = BTreeMap<String, Option<Vec<u8>>>;

/// Entry n brings a store from format n + 1 to n + 2. Never edit one that has been released.
const UPGRADES: &[fn(&Entries) -> Batch] = &[];
const DECISIONS_KEPT: usize = 100_000;
/// Keeps a value well under etcd's limit of 1.5 MiB.
const DECISIONS_PER_KEY: usize = 200;
/// When the store was made, and the speed of its clock.
const CLOCK: &str = "clock";

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "the store has format {found}, from a newer Ebb; this one knows up to {known}, and has left it untouched"
    )]
    Newer { found: usize, known: usize },
    #[error("the store's times are those of `speed = {0}`; for another speed, name a new store")]
    OtherSpeed(f64),
    #[error("that is not a store of Ebb's")]
    Foreign,
    #[error("another manager is using the store")]
    InUse,
    #[error("another manager has been elected, or etcd has been out of reach for too long")]
    Deposed,
    #[error("the destination holds a store already; copy to a new file or prefix")]
    NotEmpty,
    #[error("there is no store to copy there")]
    Missing,
    #[error(
        "this build has no etcd; install protobuf-compiler and libprotobuf-dev, and build with `--features etcd`"
    )]
    WithoutEtcd,
    #[error("the store's entry `{0}` is damaged")]
    Damaged(String),
    #[error("cannot use the store")]
    Io(#[from] std::io::Error),
    #[error("the store: {0}")]
    Sqlite(String),
    #[error("etcd: {0}")]
    Etcd(String),
}

enum Backend {
    /// Nothing outlives the process.
    None,
    Sqlite(sqlite::Sqlite),
    #[cfg(feature = "etcd")]
    Etcd(Box<etcd::Etcd>),
}

impl Backend {
    /// For this process alone. In etcd, that waits until it is elected.
    async fn claim(location: &Location) -> Result<(Self, Entries), StoreError> {
        match location {
            Location::File(path) => {
                sqlite::Sqlite::open(path).map(|(sqlite, entries)| (Self::Sqlite(sqlite), entries))
            }
            #[cfg(feature = "etcd")]
            Location::Etcd(address) => etcd::Etcd::lead(address)
                .await
                .map(|(etcd, entries)| (Self::Etcd(Box::new(etcd)), entries)),
            #[cfg(not(feature = "etcd"))]
            Location::Etcd(_) => Err(StoreError::WithoutEtcd),
        }
    }

    /// All of it or none, and durable when this returns.
    async fn write(&mut self, batch: Batch) -> Result<(), StoreError> {
        match self {
            Self::None => Ok(()),
            Self::Sqlite(sqlite) => sqlite.write(&batch),
            #[cfg(feature = "etcd")]
            Self::Etcd(etcd) => etcd.write(batch).await,
        }
    }
}

/// As of one moment, while a manager may be using it.
async fn read(location: &Location) -> Result<Entries, StoreError> {
    match location {
        Location::File(path) => sqlite::read(path),
        #[cfg(feature = "etcd")]
        Location::Etcd(address) => etcd::read(address).await,
        #[cfg(not(feature = "etcd"))]
        Location::Etcd(_) => Err(StoreError::WithoutEtcd),
    }
}

/// Copies a store to a place that has none, and gives how many hosts and VMs it holds.
pub async fn copy_store(from: &Location, to: &Location) -> Result<(usize, usize), StoreError> {
    let entries =
        Some(read(from).await?).filter(|entries| !entries.is_empty()).ok_or(StoreError::Missing)?;
    let count = |prefix| entries.keys().filter(|key| key.starts_with(prefix)).count();
    let counts = (count(key::HOST), count(key::VM));
    // Looked at first, since claiming it would wait for its manager to die.
    if !read(to).await?.is_empty() {
        return Err(StoreError::NotEmpty);
    }
    let (mut backend, existing) = Backend::claim(to).await?;
    existing.is_empty().then_some(()).ok_or(StoreError::NotEmpty)?;
    backend.write(entries.into_iter().map(|(key, value)| (key, Some(value))).collect()).await?;
    Ok(counts)
}

pub(crate) struct Store {
    backend: Backend,
    unwritten: Batch,
    /// Keep the VMs in the order in which they were accepted, and give new keys their names.
    ranks: FxHashMap<VmId, u64>,
    last_number: u64,
    migrations: VecDeque<(Time, String)>,
    /// Each with the number of its key, oldest first.
    log: VecDeque<(u64, Vec<Decision>)>,
    logged: usize,
    fresh: Vec<Decision>,
    documents: Entries,
}

impl Store {
    /// With no location, it keeps the decision log for `ebb explain`, and nothing past the process.
    pub async fn open(location: Option<&Location>) -> Result<(Self, Stored), StoreError> {
        Self::open_with(location, UPGRADES).await
    }

    async fn open_with(
        location: Option<&Location>,
        upgrades: &[fn(&Entries) -> Batch],
    ) -> Result<(Self, Stored), StoreError> {
        let (mut backend, mut entries) = match location {
            Some(location) => Backend::claim(location).await?,
            None => (Backend::None, Entries::new()),
        };
        let known = upgrades.len() + 1;
        let found = entries
            .get(key::FORMAT)
            .map_or(Ok(known), |value| entries::from_json(key::FORMAT, value))?;
        if found > known {
            return Err(StoreError::Newer { found, known });
        }
        if let Some(location) = location.filter(|_| found < known) {
            match copy_store(location, &location.beside(&format!(".v{found}.backup"))).await {
                Ok(_) | Err(StoreError::NotEmpty) => {}
                Err(error) => return Err(error),
            }
        }
        let mut upgraded = Batch::from([(key::FORMAT.into(), Some(entries::to_json(&known)))]);
        for upgrade in &upgrades[found.max(1) - 1..] {
            let batch = upgrade(&entries);
            apply(&mut entries, batch.clone());
            upgraded.extend(batch);
        }
        backend.write(upgraded).await?;
        let (unwritten, ranks, migrations, log, fresh, documents) = Default::default();
        let mut store = Self {
            backend,
            unwritten,
            ranks,
            last_number: 0,
            migrations,
            log,
            logged: 0,
            fresh,
            documents,
        };
        let stored = store.load(entries)?;
        Ok((store, stored))
    }

    fn load(&mut self, entries: Entries) -> Result<Stored, StoreError> {
        let (mut stored, mut changes) = (Stored::default(), Vec::new());
        for (name, value) in entries {
            if let Some(number) = name.strip_prefix(key::LOG) {
                let damaged = || StoreError::Damaged(name.clone());
                let (number, Decisions { lines }) = (
                    number.parse().map_err(|_| damaged())?,
                    Decisions::decode(&*value).map_err(|_| damaged())?,
                );
                (self.logged, self.last_number) =
                    (self.logged + lines.len(), self.last_number.max(number));
                self.log.push_back((number, lines));
            } else if let Some((rank, change)) = entries::decode(&name, &value)? {
                match &change {
                    Change::Vm(stored) => _ = self.ranks.insert(stored.vm.id, rank),
                    Change::Migration(time) => self.migrations.push_back((*time, name)),
                    _ => {}
                }
                self.last_number = self.last_number.max(rank);
                changes.push((rank, change));
            } else {
                self.documents.insert(name, value);
            }
        }
        changes.sort_by_key(|&(rank, _)| rank);
        changes.into_iter().for_each(|(_, change)| stored.apply(change));
        Ok(stored)
    }

    /// What [`Store::keep`] held under this name when the store was opened.
    /// Every manager of a store then reads the same time, even on a fast clock.
    pub fn resume(&mut self, clock: Clock) -> Result<Clock, StoreError> {
        if !clock.is_unix() {
            return Ok(clock);
        }
        let now = Clock::unix().now().0;
        let (began, speed) = self.document(CLOCK)?.unwrap_or((now, clock.speed()));
        if speed != clock.speed() {
            return Err(StoreError::OtherSpeed(speed));
        }
        self.keep(CLOCK, &(began, speed));
        Ok(Clock::running(Time((began as f64 + (now as f64 - began as f64) * speed) as u64), speed))
    }

    pub fn document<T: serde::de::DeserializeOwned>(
        &self,
        name: &str,
    ) -> Result<Option<T>, StoreError> {
        self.documents.get(name).map(|value| entries::from_json(name, value)).transpose()
    }

    pub fn keep(&mut self, name: &str, document: &impl serde::Serialize) {
        self.unwritten.insert(name.into(), Some(entries::to_json(document)));
    }

    /// Greater than any before it, even if the wall clock has gone back or the store was lost.
    pub async fn next_epoch(&mut self, wall_clock_ms: u64) -> Result<Epoch, StoreError> {
        let epoch = self.document::<u64>(key::EPOCH)?.map_or(0, |last| last + 1).max(wall_clock_ms);
        self.keep(key::EPOCH, &epoch);
        self.flush().await.map(|()| Epoch(epoch))
    }

    pub fn stage(&mut self, change: Change) {
        if matches!(self.backend, Backend::None) {
            return;
        }
        self.last_number += 1;
        let number = match &change {
            Change::Vm(stored) => *self.ranks.entry(stored.vm.id).or_insert(self.last_number),
            Change::VmGone(vm) => self.ranks.remove(vm).unwrap_or(0),
            _ => self.last_number,
        };
        let (name, value) = entries::encode(&change, number);
        if let Change::Migration(now) = change {
            while let Some((_, old)) = self.migrations.pop_front_if(|(time, _)| *time + DAY < now) {
                self.unwritten.insert(old, None);
            }
            self.migrations.push_back((now, name.clone()));
        }
        self.unwritten.insert(name, value);
    }

    pub fn log(&mut self, decision: Decision) {
        self.fresh.push(decision);
    }

    /// Writes all that has been staged, kept and logged.
    pub async fn flush(&mut self) -> Result<(), StoreError> {
        let name = |number: u64| format!("{}{number:020}", key::LOG);
        while !self.fresh.is_empty() {
            let chunk = Decisions {
                lines: self.fresh.drain(..self.fresh.len().min(DECISIONS_PER_KEY)).collect(),
            };
            (self.last_number, self.logged) =
                (self.last_number + 1, self.logged + chunk.lines.len());
            self.unwritten.insert(name(self.last_number), Some(chunk.encode_to_vec()));
            self.log.push_back((self.last_number, chunk.lines));
        }
        while let Some((number, lines)) =
            self.log.pop_front_if(|(_, lines)| self.logged - lines.len() >= DECISIONS_KEPT)
        {
            self.logged -= lines.len();
            self.unwritten.insert(name(number), None);
        }
        if self.unwritten.is_empty() {
            Ok(())
        } else {
            self.backend.write(std::mem::take(&mut self.unwritten)).await
        }
    }

    /// Returns once this manager may no longer lead. Safe to cancel.
    pub async fn deposed(&mut self) {
        match &mut self.backend {
            #[cfg(feature = "etcd")]
            Backend::Etcd(etcd) => etcd.deposed().await,
            _ => std::future::pending().await,
        }
    }

    /// Newest first.
    pub fn decisions(&self) -> impl Iterator<Item = &Decision> {
        self.log.iter().flat_map(|(_, lines)| lines).chain(&self.fresh).rev()
    }
}

fn apply(entries: &mut Entries, batch: Batch) {
    for (key, value) in batch {
        _ = match value {
            Some(value) => entries.insert(key, value),
            None => entries.remove(&key),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(folder: &tempfile::TempDir, name: &str) -> Location {
        Location::File(folder.path().join(name))
    }

    #[tokio::test]
    async fn a_store_is_backed_up_before_it_is_upgraded_and_a_newer_one_is_left_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let location = file(&folder, "ebb.db");
        drop(Store::open(Some(&location)).await.unwrap());
        let pause: fn(&Entries) -> Batch = |_| [entries::encode(&Change::Paused(true), 0)].into();
        assert!(Store::open_with(Some(&location), &[pause]).await.unwrap().1.paused);
        assert!(!Store::open(Some(&location.beside(".v1.backup"))).await.unwrap().1.paused);

        let before = read(&location).await.unwrap();
        assert!(matches!(Store::open(Some(&location)).await, Err(StoreError::Newer { .. })));
        assert_eq!(read(&location).await.unwrap(), before);
    }

    #[tokio::test]
    async fn another_programs_database_and_a_store_in_use_are_refused() {
        let folder = tempfile::tempdir().unwrap();
        rusqlite::Connection::open(folder.path().join("theirs.db"))
            .unwrap()
            .execute_batch("CREATE TABLE t (x)")
            .unwrap();
        assert!(matches!(
            Store::open(Some(&file(&folder, "theirs.db"))).await,
            Err(StoreError::Foreign)
        ));
        let _open = Store::open(Some(&file(&folder, "ours.db"))).await.unwrap();
        assert!(matches!(
            Store::open(Some(&file(&folder, "ours.db"))).await,
            Err(StoreError::InUse)
        ));
    }

    #[tokio::test]
    async fn the_epoch_rises_even_if_the_clock_goes_back() {
        let folder = tempfile::tempdir().unwrap();
        for (clock, epoch) in [(5000, 5000), (10, 5001), (9000, 9000)] {
            let (mut store, _) = Store::open(Some(&file(&folder, "ebb.db"))).await.unwrap();
            assert_eq!(store.next_epoch(clock).await.unwrap(), Epoch(epoch));
        }
    }

    #[tokio::test]
    async fn the_decision_log_is_bounded_and_outlives_the_manager() {
        let folder = tempfile::tempdir().unwrap();
        let (mut store, _) = Store::open(Some(&file(&folder, "ebb.db"))).await.unwrap();
        (0..DECISIONS_KEPT + 400).for_each(|number| {
            store.log(Decision { time_ms: number as u64, ..Decision::default() })
        });
        store.flush().await.unwrap();
        drop(store);
        let (store, _) = Store::open(Some(&file(&folder, "ebb.db"))).await.unwrap();
        assert_eq!(
            (store.decisions().count(), store.decisions().last().unwrap().time_ms),
            (DECISIONS_KEPT, 400)
        );
    }
}
