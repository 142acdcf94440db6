//! What the manager sees in observe mode, as a plain CSV for each day, for `ebb advise`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ebb_core::manager::Manager;
use ebb_core::{Time, VmId};
use ebb_sim::spreadsheet_text;
use flate2::Compression;
use flate2::write::GzEncoder;

const DAYS_KEPT: usize = 31;
const HEADER: &[u8] =
    b"time,vm,host,cpu_mhz,memory_mib,network_mbps,cores,cpu_size_mhz,memory_size_mib,movable\n";

/// A row for each VM, from its latest sample, and one with no cores for each of `running` that has
/// stopped since.
pub(crate) fn rows(
    manager: &Manager,
    now: Time,
    running: &mut BTreeMap<VmId, Arc<str>>,
) -> io::Result<Vec<u8>> {
    let (mut writer, time) = (csv::Writer::from_writer(Vec::new()), (now.0 / 1000).to_string());
    for (_, name) in running.extract_if(.., |&vm, _| manager.vm(vm).is_none()) {
        writer.write_record([
            &time,
            &*spreadsheet_text(&name),
            "",
            "0",
            "0",
            "0",
            "0",
            "",
            "",
            "",
        ])?;
    }
    for host in manager.cluster().awake() {
        for guest in host.roster.running().filter(|guest| guest.is_measured()) {
            let (vm, demand) = (&guest.vm, guest.demand);
            running.insert(vm.id, vm.name.clone());
            let figures = [
                demand.cpu.0,
                demand.memory.0,
                demand.network.0,
                vm.cores.into(),
                vm.cpu.0,
                vm.memory.0,
            ]
            .map(|figure| ((figure * 10.0).round() / 10.0).to_string());
            let names = [&vm.name, &host.spec.name].map(|name| spreadsheet_text(name));
            let movable = if manager.why_anchored(vm.id).is_none() { "yes" } else { "no" };
            writer.write_record(
                [&*time, &names[0], &names[1]]
                    .into_iter()
                    .chain(figures.iter().map(String::as_str))
                    .chain([movable]),
            )?;
        }
    }
    writer.into_inner().map_err(|error| error.into_error())
}

/// Each day that has a file, oldest first.
pub(crate) fn days(folder: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let day = |path: PathBuf| {
        Some((
            path.file_name()?
                .to_str()?
                .strip_prefix("day-")?
                .strip_suffix(".csv.gz")?
                .parse()
                .ok()?,
            path,
        ))
    };
    let mut days: Vec<_> = folder.read_dir()?.filter_map(|entry| day(entry.ok()?.path())).collect();
    days.sort();
    Ok(days)
}

/// As one whole gzip member, so that the file can be read at any time.
pub(crate) fn append(folder: &Path, now: Time, rows: &[u8]) -> io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = std::fs::File::options()
        .create(true)
        .append(true)
        .open(folder.join(format!("day-{}.csv.gz", now.day())))?;
    let (mut member, length) =
        (GzEncoder::new(Vec::new(), Compression::default()), file.metadata()?.len());
    member.write_all(&[if length == 0 { HEADER } else { &[] }, rows].concat())?;
    file.write_all(&member.finish()?).inspect_err(|_| _ = file.set_len(length))?;
    days(folder)?.iter().rev().skip(DAYS_KEPT).try_for_each(|(_, path)| std::fs::remove_file(path))
}
