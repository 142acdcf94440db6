//! Checks a host, and its paths to others. It changes nothing.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use virt::sys;

use super::connection::Connection;
use super::migration::check_peer;
use super::{LibvirtError, machine};
use crate::domain::Domain;
use crate::settings::{Settings, VM_OVERHEAD, uri_for};

/// What was checked, and what was found or is wrong.
pub type Finding = (String, Result<String, String>);

pub fn examine(name: &str, settings: &Settings, peers: &[String]) -> Vec<Finding> {
    let mut findings = vec![("power_off".into(), power_off(settings))];
    let folder = |folder: &Path| {
        folder.read_dir().map(|_| "readable".into()).map_err(|error| error.to_string())
    };
    findings.extend(
        settings
            .shared_storage
            .iter()
            .map(|path| (format!("storage {}", path.display()), folder(path))),
    );
    if let Err(error) = examine_libvirt(name, settings, peers, &mut findings) {
        findings.push(("libvirt".into(), Err(error.to_string())));
    }
    findings
}

fn power_off(settings: &Settings) -> Result<String, String> {
    let Some(program) = settings.power_off.first() else {
        return Ok("none, so this host never sleeps".into());
    };
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let is_program = |path: &std::path::PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let found = std::env::split_paths(&folders).map(|folder| folder.join(program)).find(is_program);
    found
        .map(|path| format!("{} exists; it was not run", path.display()))
        .ok_or_else(|| format!("there is no program {program}"))
}

fn examine_libvirt(
    name: &str,
    settings: &Settings,
    peers: &[String],
    findings: &mut Vec<Finding>,
) -> Result<(), LibvirtError> {
    let libvirt = Connection::open(&settings.libvirt)?;
    let (spec, offers) =
        (machine::spec(name, settings, &libvirt)?, machine::offers(settings, &libvirt));
    findings.push((
        "libvirt".into(),
        Ok(format!(
            "{} cores of {}, {} for guests, {}",
            spec.cores, spec.core_mhz, spec.memory, spec.network
        )),
    ));
    let basis = if spec.real.as_ref().is_some_and(|real| real.default_curve) {
        "a default guess; set `idle_watts` and `peak_watts`"
    } else {
        "from the file"
    };
    findings.push((
        "power curve".into(),
        Ok(format!("{} to {}, {basis}", spec.power.at(0.0), spec.power.peak())),
    ));

    let mut movable = Vec::new();
    for handle in libvirt.list_all_domains(sys::VIR_CONNECT_LIST_DOMAINS_ACTIVE)? {
        let domain = Domain::parse(&handle.get_xml_desc(sys::VIR_DOMAIN_XML_UPDATE_CPU)?)?;
        let vm =
            domain.on_host(spec.core_mhz, VM_OVERHEAD, &settings.shared_storage, &offers, false);
        findings.push((
            format!("VM {}", vm.name),
            Ok(vm.anchor().map_or("can move".into(), |anchor| format!("will not move: {anchor}"))),
        ));
        movable.extend(vm.anchor().is_none().then_some(domain));
    }
    for peer in peers.iter().filter(|peer| *peer != name) {
        let reach = || {
            let uri = uri_for(&settings.migration.peer_uri, peer)?;
            let connection = Connection::open(&uri)?;
            if connection.get_hostname()? == libvirt.get_hostname()? {
                return Err("it has this host's name, and libvirt would refuse to migrate"
                    .to_owned()
                    .into());
            }
            if let Some(template) = &settings.migration.network_uri {
                let address = uri_for(template, peer)?
                    .parse::<tonic::transport::Uri>()
                    .map_err(|error| error.to_string())?;
                std::net::ToSocketAddrs::to_socket_addrs(&(address.host().unwrap_or_default(), 0))
                    .map_err(|error| format!("{address}: {error}"))?;
            }
            movable.iter().try_for_each(|domain| {
                check_peer(&connection, domain)
                    .map_err(|error| format!("VM {}: {error}", domain.name))
            })?;
            Ok::<_, LibvirtError>(format!(
                "{uri} answers, and suits the CPU of each VM that can move"
            ))
        };
        findings.push((format!("path to {peer}"), reach().map_err(|error| error.to_string())));
    }
    Ok(())
}
