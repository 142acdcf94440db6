//! Checks that change nothing.

use std::path::PathBuf;

use anyhow::ensure;
use ebb_agent::root_cause;
use ebb_agent::settings::Settings;
use ebb_core::policy::Registry;
use ebb_manager::{Access, Config};
use ebb_pki::Holder;
use ebb_proto::v1::Empty;
use ebb_proto::v1::agent_link_client::AgentLinkClient;

use crate::output;

/// Agents report on multiples of the period, by their own clocks.
const CLOCK_SKEW_MAX_MS: u64 = 1000;

type Finding = (String, Result<String, String>);

#[derive(clap::Subcommand)]
pub enum Patient {
    /// On a host: its certificate, the manager, libvirt, its VMs, and the path to each peer
    Agent {
        /// The agent's file
        config: PathBuf,
        /// Hosts that VMs may move to
        #[arg(long, num_args = 1.., value_name = "NAME")]
        peers: Vec<String>,
    },
    /// On the manager's machine: its file, its certificate, and each host's power drivers
    Manager {
        /// The manager's file
        config: PathBuf,
    },
}

#[tokio::main]
pub async fn run(patient: &Patient, registry: &Registry) -> anyhow::Result<()> {
    let findings = match patient {
        Patient::Agent { config, peers } => agent(&Settings::read(config)?, peers).await?,
        Patient::Manager { config } => manager(Config::read(config, None, registry)?).await,
    };
    let faults = findings.iter().filter(|(_, finding)| finding.is_err()).count();
    let rows = findings.into_iter().map(|(check, finding)| match finding {
        Ok(found) => vec!["ok".into(), check, found],
        Err(fault) => vec!["FAULT".into(), check, fault],
    });
    output::print(output::table(&["", "CHECK", "FINDING"], rows, usize::MAX))?;
    ensure!(faults == 0, "{faults} of the checks failed");
    Ok(())
}

fn certificate(holder: &Holder) -> Finding {
    let days = holder.time_left().unwrap_or_default().as_secs() / 86_400;
    (
        "certificate".into(),
        holder
            .warning()
            .map_or_else(|| Ok(format!("{}, for {days} more days", holder.subject)), Err),
    )
}

async fn agent(settings: &Settings, peers: &[String]) -> anyhow::Result<Vec<Finding>> {
    let credentials = super::agent::credentials(settings)?;
    let ask = |manager: tonic::transport::Endpoint| {
        Box::pin(async {
            AgentLinkClient::new(manager.timeout(ebb_proto::KEEP_ALIVE).connect_lazy())
                .read_clock(Empty {})
                .await
        })
    };
    let skew = futures_util::future::select_ok(
        ebb_agent::endpoints(&settings.manager, Some(&credentials))?.into_iter().map(ask),
    )
    .await
    .map(|(time, _)| time.into_inner().now_ms.abs_diff(ebb_clock::Clock::unix().now().0));
    let manager = match skew {
        Ok(skew) if skew <= CLOCK_SKEW_MAX_MS => {
            Ok(format!("{} accepts this host", settings.manager))
        }
        Ok(skew) => Err(format!("its clock is {skew} ms from this host's")),
        Err(status) => Err(root_cause(&status)),
    };
    let host = examine(&credentials.holder.subject.name, settings, peers)?;
    Ok([certificate(&credentials.holder), ("manager".into(), manager)]
        .into_iter()
        .chain(host)
        .collect())
}

#[cfg(feature = "libvirt")]
fn examine(name: &str, settings: &Settings, peers: &[String]) -> anyhow::Result<Vec<Finding>> {
    Ok(ebb_agent::libvirt::examine(name, settings, peers))
}

#[cfg(not(feature = "libvirt"))]
fn examine(_: &str, _: &Settings, _: &[String]) -> anyhow::Result<Vec<Finding>> {
    Err(super::agent::without_libvirt().into())
}

async fn manager(config: Config) -> Vec<Finding> {
    let mut findings = vec![(
        "file".into(),
        Ok(format!("mode {}, policy {}", config.site.rules.mode, config.policy)),
    )];
    findings.push(match &config.access {
        Access::Tls(credentials) => certificate(&credentials.holder),
        _ => ("certificate".into(), Err("there is no `tls`, so real hosts cannot join".into())),
    });
    let switches = config.site.switches.into_iter().flat_map(|(name, switches)| {
        switches.into_iter().map(move |switch| (name.clone(), switch))
    });
    let checks: Vec<_> = switches
        .map(|(name, switch)| {
            (
                format!("{name} by {}", switch.name()),
                tokio::spawn(async move { switch.is_on().await }),
            )
        })
        .collect();
    for (check, state) in checks {
        let finding = match state.await {
            Ok(Ok(Some(on))) => Ok(format!("the power is {}", if on { "on" } else { "off" })),
            Ok(Ok(None)) => Ok("it cannot tell the state; only a drill will test it".into()),
            Ok(Err(error)) => Err(error.to_string()),
            Err(error) => Err(error.to_string()),
        };
        findings.push((check, finding));
    }
    findings
}
