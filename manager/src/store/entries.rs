//! The store's format: each change as a key and a value. Field numbers never change.

use ebb_core::manager::{Change, StoredHost, StoredVm};
use ebb_core::{NameId, Time, VmId};
use ebb_proto::{Wire, v1};
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::StoreError;

pub(super) mod key {
    pub const FORMAT: &str = "format";
    pub const EPOCH: &str = "epoch";
    pub const HOST: &str = "host/";
    pub const VM: &str = "vm/";
    pub const LOG: &str = "log/";
}

/// A line of the decision log.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Decision {
    #[prost(uint64, tag = 1)]
    pub time_ms: u64,
    /// The VM and the hosts that it is about, by the ids that their names give.
    #[prost(fixed64, repeated, tag = 2)]
    pub subjects: Vec<u64>,
    #[prost(string, tag = 3)]
    pub text: String,
}

#[derive(Message)]
pub(super) struct Decisions {
    #[prost(message, repeated, tag = 1)]
    pub lines: Vec<Decision>,
}

#[derive(Message)]
struct HostEntry {
    #[prost(message, required, tag = 1)]
    spec: v1::HostSpec,
    #[prost(bytes, tag = 2)]
    marks: Vec<u8>,
    #[prost(bool, tag = 3)]
    told_to_sleep: bool,
}

#[derive(Message)]
struct VmEntry {
    #[prost(message, required, tag = 1)]
    vm: v1::PlaceRequest,
    #[prost(string, optional, tag = 2)]
    host: Option<String>,
    #[prost(bool, tag = 3)]
    running: bool,
    #[prost(bool, tag = 4)]
    stopping: bool,
    #[prost(bool, tag = 5)]
    recalled: bool,
    #[prost(string, optional, tag = 6)]
    bound_for: Option<String>,
    #[prost(message, optional, tag = 7)]
    migration: Option<v1::Op>,
    #[prost(bool, tag = 8)]
    has_run: bool,
}

pub(super) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::json!(value).to_string().into_bytes()
}

pub(super) fn from_json<T: DeserializeOwned>(key: &str, value: &[u8]) -> Result<T, StoreError> {
    serde_json::from_slice(value).map_err(|_| StoreError::Damaged(key.into()))
}

/// `number` puts VMs and migrations in order.
pub(super) fn encode(change: &Change, number: u64) -> (String, Option<Vec<u8>>) {
    let vm_key = || format!("{}{number:020}", key::VM);
    match change {
        Change::Host(StoredHost { spec, marks, told_to_sleep }) => {
            let entry = HostEntry {
                spec: spec.encode(),
                marks: to_json(marks),
                told_to_sleep: *told_to_sleep,
            };
            (format!("{}{}", key::HOST, spec.name), Some(entry.encode_to_vec()))
        }
        Change::Vm(StoredVm {
            vm,
            definition,
            host,
            running,
            migration,
            stopping,
            recalled,
            has_run,
        }) => {
            let entry = VmEntry {
                vm: v1::PlaceRequest {
                    definition: definition.as_deref().map(String::from),
                    ..Wire::encode(vm)
                },
                host: host.as_deref().map(String::from),
                running: *running,
                stopping: *stopping,
                recalled: *recalled,
                has_run: *has_run,
                bound_for: migration.as_ref().map(|(target, _)| target.to_string()),
                migration: migration.as_ref().map(|(_, op)| op.encode()),
            };
            (vm_key(), Some(entry.encode_to_vec()))
        }
        Change::HostGone(name) => (format!("{}{name}", key::HOST), None),
        Change::VmGone(_) => (vm_key(), None),
        Change::Pin(vm, pinned) => (format!("pin/{vm}"), pinned.then(Vec::new)),
        Change::Paused(paused) => ("paused".into(), Some(to_json(paused))),
        Change::Migration(time) => (format!("migration/{number:020}"), Some(to_json(&time.0))),
        Change::Ticket(job, progress) => {
            (format!("ticket/{}", job.0), progress.as_ref().map(to_json))
        }
        Change::Books(books) => ("books".into(), Some(to_json(books))),
    }
}

/// The change that wrote an entry, and its number. `None` for an entry that no change writes.
pub(super) fn decode(key: &str, value: &[u8]) -> Result<Option<(u64, Change)>, StoreError> {
    let (kind, name) = key.split_once('/').unwrap_or((key, ""));
    let damaged = || StoreError::Damaged(key.into());
    let number = || name.parse::<u64>().map_err(|_| damaged());
    Ok(Some(match kind {
        "host" => {
            let HostEntry { spec, marks, told_to_sleep } =
                Message::decode(value).map_err(|_| damaged())?;
            (
                0,
                Change::Host(StoredHost {
                    spec: Wire::decode(spec).map_err(|_| damaged())?,
                    marks: from_json(key, &marks)?,
                    told_to_sleep,
                }),
            )
        }
        "vm" => {
            let VmEntry {
                mut vm,
                host,
                running,
                stopping,
                recalled,
                has_run,
                bound_for,
                migration,
            } = Message::decode(value).map_err(|_| damaged())?;
            let (definition, op) = (
                vm.definition.take().map(Into::into),
                Wire::decode(migration).map_err(|_| damaged())?,
            );
            let (vm, migration) =
                (Wire::decode(vm).map_err(|_| damaged())?, bound_for.map(Into::into).zip(op));
            (
                number()?,
                Change::Vm(StoredVm {
                    vm,
                    definition,
                    host: host.map(Into::into),
                    running,
                    migration,
                    stopping,
                    recalled,
                    has_run,
                }),
            )
        }
        "pin" => (0, Change::Pin(VmId(number()?), true)),
        "paused" => (0, Change::Paused(from_json(key, value)?)),
        "migration" => (number()?, Change::Migration(Time(from_json(key, value)?))),
        "ticket" => (0, Change::Ticket(NameId(number()?), Some(from_json(key, value)?))),
        "books" => (0, Change::Books(from_json(key, value)?)),
        _ => return Ok(None),
    }))
}
