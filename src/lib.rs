//! The `ebb` command: argument parsing and printing. The work is done in the other crates.

mod args;
mod commands;
mod exit;
mod output;
mod summary;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use commands::connection::Connection;
use commands::{
    advise, agent, certs, chaos, classify, client, compare, dashboard, demo, doctor, experiment,
    manager, manual, opennebula, orders, place, policies, savings, sim, store, tenants, wake_all,
};
use ebb_core::policy::Registry;

#[derive(Parser)]
#[command(name = "ebb", version, about, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Replay a day on a manager and 200 agents that talk gRPC over loopback
    Demo(demo::Args),
    /// Say what Ebb would have saved on your own history. It changes nothing
    Advise(Box<advise::Args>),
    /// Replay a trace in virtual time, and report the energy saved
    Sim(sim::Args),
    /// Replay many policies, traces and seeds, and compare them
    Compare(compare::Args),
    /// Run a published experiment, and show our result beside the paper's
    Experiment(experiment::Args),
    /// Sort a job log into HPC classes, and show the clusters and cache scores
    Classify(classify::Args),
    /// Run the manager and agents under seeded faults, and check every invariant
    Chaos(chaos::Args),
    /// List the policies and their settings
    Policies(policies::Args),
    /// Run the manager
    Manager(manager::Args),
    /// Run the agent of one host
    Agent(agent::Args),
    /// Show a running cluster in a few lines
    Status(Connection),
    /// List a running cluster's hosts
    Hosts(Connection),
    /// List a running cluster's VMs
    Vms(Connection),
    /// Start a new VM, or a job of several, on a running cluster
    Place(place::Args),
    /// Stop a VM or a job on a running cluster
    Stop(client::Named),
    /// Show the energy saved against keeping every host awake
    Savings(Connection),
    /// Serve a manager's dashboard on this machine, with your certificate
    Dashboard(dashboard::Args),
    /// Show each tenant's use, loans, spending and waits
    Tenants(Connection),
    /// Say why a VM or a host is as it is
    Explain(client::Named),
    /// List what the manager would do in a bolder mode
    Recommendations(Connection),
    #[command(flatten)]
    Order(orders::Order),
    /// Switch on every host in the manager's file, with no manager running
    WakeAll(wake_all::Args),
    /// Check a host and its paths to others, or the manager's file and its BMCs
    #[command(subcommand)]
    Doctor(doctor::Patient),
    /// Act as OpenNebula's scheduler driver
    Opennebula(opennebula::Args),
    /// Copy a manager's store: a backup, or a move between SQLite and etcd
    Store(store::Args),
    /// Set up mutual TLS, and add, remove or renew certificates
    Certs(certs::Args),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages to a folder
    Man { folder: std::path::PathBuf },
}

/// Runs the command line, with these policies.
pub fn main(registry: Registry) -> ExitCode {
    exit::report(match Cli::parse().command {
        Command::Demo(args) => demo::run(&args, &registry),
        Command::Advise(args) => advise::run(&args),
        Command::Savings(connection) => savings::run(&connection),
        Command::Dashboard(args) => dashboard::run(args),
        Command::Completions { shell } => manual::completions(Cli::command(), shell),
        Command::Man { folder } => manual::man_pages(Cli::command(), &folder),
        Command::Sim(args) => sim::run(&args, &registry),
        Command::Compare(args) => compare::run(&args, &registry),
        Command::Experiment(args) => experiment::run(&args),
        Command::Classify(args) => classify::run(&args),
        Command::Chaos(args) => chaos::run(&args, &registry),
        Command::Store(args) => store::run(&args),
        Command::Policies(args) => policies::run(&args, &registry),
        Command::Manager(args) => manager::run(&args, &registry),
        Command::Agent(args) => agent::run(&args, registry),
        Command::Status(connection) => client::status(&connection),
        Command::Hosts(connection) => client::hosts(&connection),
        Command::Vms(connection) => client::vms(&connection),
        Command::Place(args) => place::run(&args),
        Command::Stop(args) => client::stop(&args),
        Command::Tenants(connection) => tenants::run(&connection),
        Command::Opennebula(args) => opennebula::run(&args),
        Command::Explain(args) => client::explain(&args),
        Command::Recommendations(connection) => client::recommendations(&connection),
        Command::Order(order) => orders::run(&order),
        Command::WakeAll(args) => wake_all::run(&args),
        Command::Doctor(patient) => doctor::run(&patient, &registry),
        Command::Certs(args) => certs::run(&args),
    })
}
