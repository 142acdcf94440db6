use std::borrow::Cow;
use std::io;

use ebb_core::{HostId, Time, VmId};

use crate::{Fleet, Trace};

/// Something that happened in the world. Energy and overload follow from these and the trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub time: Time,
    pub kind: EventKind,
    /// Of a migration, the destination.
    pub host: HostId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum EventKind {
    Start {
        vm: VmId,
    },
    Stop {
        vm: VmId,
    },
    MigrateBegin {
        vm: VmId,
        from: HostId,
    },
    MigrateEnd {
        vm: VmId,
        from: HostId,
    },
    MigrateAbort {
        vm: VmId,
        from: HostId,
    },
    /// A boot begins.
    Wake,
    Ready,
    /// The power is off.
    Sleep,
}

/// Keeps a spreadsheet from running a name as a formula, with the quote that marks text.
pub fn spreadsheet_text(text: &str) -> Cow<'_, str> {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) {
        format!("'{text}").into()
    } else {
        text.into()
    }
}

/// Writes `time_s,event,vm,host,from`.
pub fn write_events(
    events: &[Event],
    trace: &Trace,
    fleet: &Fleet,
    out: impl io::Write,
) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(["time_s", "event", "vm", "host", "from"])?;
    for event in events {
        let (vm, from) = match event.kind {
            EventKind::Start { vm } | EventKind::Stop { vm } => (Some(vm), None),
            EventKind::MigrateBegin { vm, from }
            | EventKind::MigrateEnd { vm, from }
            | EventKind::MigrateAbort { vm, from } => (Some(vm), Some(from)),
            EventKind::Wake | EventKind::Ready | EventKind::Sleep => (None, None),
        };
        let vm = vm.map(|vm| trace.vm_name(vm)).unwrap_or_default();
        let vm = spreadsheet_text(&vm);
        let [host, from] = [Some(event.host), from]
            .map(|host| spreadsheet_text(host.map_or("", |host| &fleet.host(host).name)));
        writer.write_record([&*event.time.to_string(), event.kind.into(), &vm, &host, &from])?;
    }
    writer.flush()
}
