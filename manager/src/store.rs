//! What must outlive the manager, in one SQLite file.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ebb_core::manager::{Stored, StoredHost, StoredVm};
use ebb_core::tenancy::{Books, Progress};
use ebb_core::{Epoch, HostSpec, NameId, Time, Vm, VmId};
use ebb_proto::{Wire, v1};
use prost::Message;
use rusqlite::{Connection, OpenFlags, params};

/// Entry n brings a store from version n to n + 1. Never edit one that has been released.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE settings (key TEXT PRIMARY KEY, value INTEGER NOT NULL) STRICT;
    CREATE TABLE hosts (name TEXT PRIMARY KEY, spec BLOB NOT NULL, marks TEXT NOT NULL, told_to_sleep INTEGER NOT NULL) STRICT;
    CREATE TABLE vms (name TEXT PRIMARY KEY, spec BLOB NOT NULL, definition TEXT, host TEXT, running INTEGER NOT NULL, stopping INTEGER NOT NULL, recalled INTEGER NOT NULL) STRICT;
    CREATE TABLE tickets (job INTEGER PRIMARY KEY, progress TEXT NOT NULL) STRICT;
    CREATE TABLE documents (key TEXT PRIMARY KEY, json TEXT NOT NULL) STRICT;
    CREATE TABLE pins (vm INTEGER PRIMARY KEY) STRICT;
    CREATE TABLE migrations (time_ms INTEGER NOT NULL) STRICT;
    CREATE INDEX migrations_by_time ON migrations (time_ms);
    CREATE TABLE decisions (id INTEGER PRIMARY KEY, time_ms INTEGER NOT NULL, vm TEXT, host TEXT, other_host TEXT, text TEXT NOT NULL) STRICT;
"];
/// "Ebb1". It tells our file from another program's.
const APPLICATION_ID: i32 = 0x4562_6231;
pub(crate) const DECISIONS_KEPT: i64 = 100_000;
const DAY_MS: i64 = 86_400_000;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "the store has format {found}, from a newer Ebb; this one knows up to {known}, and has left it untouched"
    )]
    Newer { found: usize, known: usize },
    #[error("the store is another program's database")]
    Foreign,
    #[error("another manager is using the store")]
    InUse,
    #[error("the store holds a damaged record: {0}")]
    Damaged(String),
    #[error("the store: {0}")]
    Io(#[from] std::io::Error),
    #[error("the store: {0}")]
    Sqlite(#[from] rusqlite::Error),
}

/// A line of the decision log.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Decision {
    pub time: Time,
    pub vm: Option<Arc<str>>,
    pub hosts: [Option<Arc<str>>; 2],
    pub text: String,
}

#[derive(Debug)]
pub(crate) enum Change {
    Host(StoredHost),
    Vm(StoredVm),
    VmGone(Arc<str>),
    Pin(VmId, bool),
    Paused(bool),
    Migration(Time),
    Ticket(NameId, Option<Progress>),
    Books(Books),
    Decision(Decision),
}

pub(crate) struct Store {
    connection: Connection,
    /// Held for as long as the store is open.
    _lock: Option<File>,
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Domain definitions can hold secrets, so only the owner may read these files.
fn create_private(path: &Path) -> std::io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}

fn decode<T: Wire<Form: Message + Default>>(bytes: &[u8]) -> Result<Arc<T>, StoreError> {
    let form = T::Form::decode(bytes).map_err(|error| StoreError::Damaged(error.to_string()))?;
    T::decode(form).map(Arc::new).map_err(|error| StoreError::Damaged(error.to_string()))
}

impl Store {
    /// Keeps the decision log for `ebb explain`, and nothing past the process.
    pub fn in_memory() -> Result<Self, StoreError> {
        let connection = Connection::open_in_memory()?;
        connection.execute_batch(&MIGRATIONS.concat())?;
        Ok(Self { connection, _lock: None })
    }

    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Self::open_with(path, MIGRATIONS)
    }

    fn open_with(path: &Path, migrations: &[&str]) -> Result<Self, StoreError> {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let lock = create_private(&beside(path, ".lock"))?;
        lock.try_lock().map_err(|_| StoreError::InUse)?;
        drop(create_private(path)?);
        let version = Self::version(path)?;
        if version > migrations.len() {
            return Err(StoreError::Newer { found: version, known: migrations.len() });
        }
        let mut connection = Connection::open(path)?;
        if (1..migrations.len()).contains(&version) {
            let backup = beside(path, &format!(".v{version}.backup"));
            create_private(&backup)?.set_len(0)?;
            connection.execute("VACUUM INTO ?1", [backup.to_string_lossy()])?;
        }
        // In WAL mode only FULL syncs at every commit.
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
        let upgrade = connection.transaction()?;
        upgrade.execute_batch(&migrations[version..].concat())?;
        upgrade.pragma_update(None, "application_id", APPLICATION_ID)?;
        upgrade.pragma_update(None, "user_version", migrations.len() as i64)?;
        upgrade.commit()?;
        Ok(Self { connection, _lock: Some(lock) })
    }

    /// Looks without writing.
    fn version(path: &Path) -> Result<usize, StoreError> {
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let number = |query| connection.query_row(query, [], |row| row.get::<_, i32>(0));
        if number("PRAGMA application_id")? != APPLICATION_ID
            && number("SELECT count(*) FROM sqlite_schema")? > 0
        {
            return Err(StoreError::Foreign);
        }
        Ok(number("PRAGMA user_version")?.unsigned_abs() as usize)
    }

    /// Greater than any before it, even if the wall clock has gone back or the store was lost.
    pub fn next_epoch(&self, wall_clock_ms: u64) -> Result<Epoch, StoreError> {
        let advance = "INSERT INTO settings VALUES ('epoch', ?1) ON CONFLICT DO UPDATE SET value = max(value + 1, ?1) RETURNING value";
        let epochs: Vec<i64> = self
            .connection
            .prepare(advance)?
            .query_map([wall_clock_ms as i64], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        Ok(Epoch(epochs.into_iter().max().unwrap_or_default() as u64))
    }

    fn rows<T>(
        &self,
        query: &str,
        read: impl FnMut(&rusqlite::Row) -> Result<T, StoreError>,
    ) -> Result<Vec<T>, StoreError> {
        self.connection.prepare(query)?.query_and_then([], read)?.collect()
    }

    pub fn load(&self) -> Result<Stored, StoreError> {
        let host = |row: &rusqlite::Row| {
            let marks = serde_json::from_str(&row.get::<_, String>(1)?)
                .map_err(|error| StoreError::Damaged(error.to_string()))?;
            Ok(StoredHost {
                spec: decode::<HostSpec>(&row.get::<_, Vec<u8>>(0)?)?,
                marks,
                told_to_sleep: row.get(2)?,
            })
        };
        let vm = |row: &rusqlite::Row| {
            Ok(StoredVm {
                vm: decode::<Vm>(&row.get::<_, Vec<u8>>(0)?)?,
                definition: row.get(1)?,
                host: row.get(2)?,
                running: row.get(3)?,
                stopping: row.get(4)?,
                recalled: row.get(5)?,
            })
        };
        let number = |row: &rusqlite::Row| Ok(row.get::<_, i64>(0)? as u64);
        fn json<T: serde::de::DeserializeOwned>(row: &rusqlite::Row) -> Result<T, StoreError> {
            serde_json::from_str(&row.get::<_, String>(1)?)
                .map_err(|error| StoreError::Damaged(error.to_string()))
        }
        Ok(Stored { books: self.rows("SELECT key, json FROM documents WHERE key = 'books'", json)?.pop(),
tickets: self.rows("SELECT job, progress FROM tickets", |row| Ok((NameId(number(row)?), json(row)?)))?.into_iter().collect(), paused: self.rows("SELECT value FROM settings WHERE key = 'paused'", number)? == [1],
            pins: self.rows("SELECT vm FROM pins", number)?.into_iter().map(VmId).collect(),
            hosts: self
                .rows("SELECT spec, marks, told_to_sleep FROM hosts ORDER BY rowid", host)?,
            vms: self.rows(
                "SELECT spec, definition, host, running, stopping, recalled FROM vms ORDER BY rowid",
                vm,
            )?,
            migrations: self
                .rows("SELECT time_ms FROM migrations ORDER BY time_ms", number)?
                .into_iter()
                .map(Time)
                .collect(),
        })
    }

    /// All of them or none, and on disk when this returns.
    pub fn apply(&mut self, changes: impl Iterator<Item = Change>) -> Result<(), StoreError> {
        let transaction = self.connection.transaction()?;
        let run = |statement, values: &[&dyn rusqlite::ToSql]| {
            transaction.prepare_cached(statement)?.execute(values)
        };
        for change in changes {
            match change {
                Change::Host(StoredHost { spec, marks, told_to_sleep }) => {
                    let (encoded, marks): (v1::HostSpec, _) =
                        (spec.encode(), serde_json::json!(marks).to_string());
                    let upsert = "INSERT INTO hosts VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET spec = ?2, marks = ?3, told_to_sleep = ?4";
                    run(upsert, params![spec.name, encoded.encode_to_vec(), marks, told_to_sleep])?
                }
                Change::Vm(StoredVm { vm, definition, host, running, stopping, recalled }) => {
                    let upsert = "INSERT INTO vms VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
                        ON CONFLICT DO UPDATE SET spec = ?2, definition = ?3, host = ?4, running = ?5, stopping = ?6, recalled = ?7";
                    run(
                        upsert,
                        params![
                            vm.name,
                            Wire::encode(&*vm).encode_to_vec(),
                            definition,
                            host,
                            running,
                            stopping,
                            recalled
                        ],
                    )?
                }
                Change::VmGone(name) => run("DELETE FROM vms WHERE name = ?1", params![name])?,
                Change::Pin(vm, true) => {
                    run("INSERT OR IGNORE INTO pins VALUES (?1)", params![vm.0 as i64])?
                }
                Change::Pin(vm, false) => {
                    run("DELETE FROM pins WHERE vm = ?1", params![vm.0 as i64])?
                }
                Change::Ticket(job, Some(progress)) => run(
                    "REPLACE INTO tickets VALUES (?1, ?2)",
                    params![job.0 as i64, serde_json::json!(progress).to_string()],
                )?,
                Change::Ticket(job, None) => {
                    run("DELETE FROM tickets WHERE job = ?1", params![job.0 as i64])?
                }
                Change::Books(books) => run(
                    "REPLACE INTO documents VALUES ('books', ?1)",
                    params![serde_json::json!(books).to_string()],
                )?,
                Change::Paused(paused) => {
                    run("REPLACE INTO settings VALUES ('paused', ?1)", params![paused])?
                }
                Change::Migration(time) => {
                    run(
                        "DELETE FROM migrations WHERE time_ms < ?1",
                        params![time.0 as i64 - DAY_MS],
                    )?;
                    run("INSERT INTO migrations VALUES (?1)", params![time.0 as i64])?
                }
                Change::Decision(Decision { time, vm, hosts: [host, other], text }) => {
                    run(
                        "INSERT INTO decisions VALUES (NULL, ?1, ?2, ?3, ?4, ?5)",
                        params![time.0 as i64, vm, host, other, text],
                    )?;
                    run(
                        "DELETE FROM decisions WHERE id <= ?1",
                        params![transaction.last_insert_rowid() - DECISIONS_KEPT],
                    )?
                }
            };
        }
        Ok(transaction.commit()?)
    }

    /// The latest decisions about a VM or a host, oldest first.
    pub fn history(&self, name: &str, count: u32) -> Result<Vec<(Time, String)>, StoreError> {
        let mut query = self.connection.prepare_cached("SELECT time_ms, text FROM decisions WHERE ?1 IN (vm, host, other_host) ORDER BY id DESC LIMIT ?2")?;
        let rows = query.query_map(params![name, count], |row| {
            Ok((Time(row.get::<_, i64>(0)? as u64), row.get(1)?))
        })?;
        Ok(rows.collect::<Result<Vec<_>, _>>()?.into_iter().rev().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paused_store(path: &Path) {
        Store::open(path).unwrap().apply([Change::Paused(true)].into_iter()).unwrap();
    }

    #[test]
    fn a_store_is_backed_up_before_it_is_migrated_and_a_newer_one_is_left_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("ebb.db");
        paused_store(&path);
        let next_release = [MIGRATIONS, &["CREATE TABLE later (x);"]].concat();
        assert!(Store::open_with(&path, &next_release).unwrap().load().unwrap().paused);
        assert!(
            Store::open(&beside(&path, &format!(".v{}.backup", MIGRATIONS.len())))
                .unwrap()
                .load()
                .unwrap()
                .paused
        );

        let before = std::fs::read(&path).unwrap();
        assert!(matches!(Store::open(&path), Err(StoreError::Newer { .. })));
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }

    #[test]
    fn another_programs_database_and_a_store_in_use_are_refused() {
        let folder = tempfile::tempdir().unwrap();
        let [ours, theirs] = ["ours.db", "theirs.db"].map(|name| folder.path().join(name));
        Connection::open(&theirs).unwrap().execute_batch("CREATE TABLE t (x)").unwrap();
        assert!(matches!(Store::open(&theirs), Err(StoreError::Foreign)));
        let _open = Store::open(&ours).unwrap();
        assert!(matches!(Store::open(&ours), Err(StoreError::InUse)));
    }

    #[test]
    fn the_epoch_rises_even_if_the_clock_goes_back() {
        let store = Store::in_memory().unwrap();
        assert_eq!(
            [5000, 10, 9000].map(|clock| store.next_epoch(clock).unwrap().0),
            [5000, 5001, 9000]
        );
    }

    #[test]
    fn the_decision_log_is_bounded() {
        let mut store = Store::in_memory().unwrap();
        let decision = |number| Decision {
            time: Time(number as u64),
            vm: Some("web".into()),
            hosts: [None, None],
            text: String::new(),
        };
        store.apply((0..DECISIONS_KEPT + 7).map(decision).map(Change::Decision)).unwrap();
        let history = store.history("web", u32::MAX).unwrap();
        assert_eq!((history.len() as i64, history[0].0), (DECISIONS_KEPT, Time(7)));
    }
}
