//! A store in one SQLite file, which only one manager can hold.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OpenFlags, params};

use super::{Batch, Entries, StoreError};

/// "Ebb1". It tells our file from another program's.
const APPLICATION_ID: i32 = 0x4562_6231;

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::NotADatabase) => Self::Foreign,
            _ => Self::Sqlite(error.to_string()),
        }
    }
}

pub(super) struct Sqlite {
    connection: Connection,
    /// Held for as long as the store is open.
    _lock: File,
}

pub(super) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Domain definitions can hold secrets, so only the owner may read these files.
fn create_private(path: &Path) -> std::io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}

/// Writes nothing. A file that is missing holds nothing.
pub(super) fn read(path: &Path) -> Result<Entries, StoreError> {
    if !path.try_exists()? {
        return Ok(Entries::new());
    }
    if path.is_dir() {
        return Err(StoreError::Foreign);
    }
    let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let number = |query| connection.query_row(query, [], |row| row.get::<_, i32>(0));
    match (number("SELECT count(*) FROM sqlite_schema")?, number("PRAGMA application_id")?) {
        (0, _) => Ok(Entries::new()),
        (_, APPLICATION_ID) => Ok(connection
            .prepare("SELECT key, value FROM entries")?
            .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
            .collect::<Result<_, _>>()?),
        _ => Err(StoreError::Foreign),
    }
}

impl Sqlite {
    pub fn open(path: &Path) -> Result<(Self, Entries), StoreError> {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let lock = create_private(&beside(path, ".lock"))?;
        lock.try_lock().map_err(|_| StoreError::InUse)?;
        drop(create_private(path)?);
        let (entries, connection) = (read(path)?, Connection::open(path)?);
        // In WAL mode only FULL syncs at every commit.
        connection.execute_batch(&format!(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA application_id = {APPLICATION_ID};
             CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB NOT NULL) STRICT, WITHOUT ROWID"
        ))?;
        Ok((Self { connection, _lock: lock }, entries))
    }

    pub fn write(&mut self, batch: &Batch) -> Result<(), StoreError> {
        let transaction = self.connection.transaction()?;
        for (key, value) in batch {
            match value {
                Some(value) => transaction
                    .prepare_cached("REPLACE INTO entries VALUES (?1, ?2)")?
                    .execute(params![key, value])?,
                None => transaction
                    .prepare_cached("DELETE FROM entries WHERE key = ?1")?
                    .execute([key])?,
            };
        }
        Ok(transaction.commit()?)
    }
}
