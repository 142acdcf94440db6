//! Operators' commands to a running manager.

use std::time::Duration;

use anyhow::{anyhow, bail};
use ebb_proto::v1;
use serde_json::json;

use super::connection::Connection;
use crate::output;

const DRILL_POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Subject {
    /// The host, VM or recommendation
    name: String,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
pub enum Order {
    /// Carry out one recommendation
    Approve(Subject),
    /// Begin no migration and put no host to sleep, until `resume`
    Pause(Connection),
    /// End a pause
    Resume(Connection),
    /// Give a host no more VMs, and keep it awake
    Cordon(Subject),
    /// Cordon a host, and move every VM off it
    Drain(Subject),
    /// End a cordon or a drain
    Uncordon(Subject),
    /// Wake a host, and hold it awake until `release`
    Wake(Subject),
    /// Let a host that was held awake sleep again
    Release(Subject),
    /// Put an empty host to sleep and wake it. It may not sleep until it has passed this
    Drill(Subject),
    /// Drop an unreachable host that is gone for good, and its VMs
    Forget(Subject),
    /// Keep a VM on its host
    Pin(Subject),
    /// Let a pinned VM move again
    Unpin(Subject),
}

pub fn run(order: &Order) -> anyhow::Result<()> {
    fn parts<'a>(
        verb: &'a str,
        subject: &'a Subject,
        done: &'a str,
    ) -> (&'a str, &'a str, &'a Connection, &'a str) {
        (verb, &subject.name, &subject.connection, done)
    }
    let (verb, name, connection, done) = match order {
        Order::Pause(connection) => {
            ("pause", "", connection, "Paused. Migrations under way will finish.")
        }
        Order::Resume(connection) => ("resume", "", connection, "Resumed."),
        Order::Approve(subject) => parts("approve", subject, "is approved, and under way"),
        Order::Cordon(subject) => parts("cordon", subject, "is cordoned"),
        Order::Drain(subject) => parts(
            "drain",
            subject,
            "is draining; `ebb hosts` shows what is left, and `ebb explain VM` why",
        ),
        Order::Uncordon(subject) => parts("uncordon", subject, "takes VMs again"),
        Order::Wake(subject) => parts("wake", subject, "is being held awake"),
        Order::Forget(subject) => parts("forget", subject, "is forgotten"),
        Order::Release(subject) => parts("release", subject, "may sleep again"),
        Order::Drill(subject) => parts("drill", subject, "has passed its drill"),
        Order::Pin(subject) => parts("pin", subject, "is pinned"),
        Order::Unpin(subject) => parts("unpin", subject, "may move again"),
    };
    connection.call(async |mut client| {
        client.order(v1::OrderRequest { verb: verb.into(), subject: name.into() }).await
    })?;
    if let Order::Drill(_) = order {
        await_drill(connection, name)?;
    }
    match connection.json {
        true => output::print_json(&json!({ "order": verb, "subject": name })),
        false => output::print(format!("{name} {done}").trim_start()),
    }
}

fn await_drill(connection: &Connection, name: &str) -> anyhow::Result<()> {
    let mut last_state = String::new();
    loop {
        let host = connection
            .hosts()?
            .into_iter()
            .find(|host| host.name == name)
            .ok_or_else(|| anyhow!("the manager no longer knows {name}"))?;
        let is = |mark: &str| host.marks.iter().any(|known| known == mark);
        match (is("drilling"), is("drilled")) {
            (false, true) => return Ok(()),
            (false, false) => {
                bail!("{name} has failed its drill. {}", connection.explain(name)?.now.join(" "))
            }
            (true, _) if host.state != last_state => {
                output::note(format_args!("{name} is {}", host.state))
            }
            (true, _) => {}
        }
        last_state = host.state;
        std::thread::sleep(DRILL_POLL);
    }
}
