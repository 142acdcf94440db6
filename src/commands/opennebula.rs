use ebb_core::policy::emls::Goal;
use ebb_opennebula::Task;

use crate::exit::BadInput;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// What to minimise, by each host's EBB_ attributes
    #[arg(long, global = true, default_value = "energy", value_parser = ["energy", "cost", "carbon"])]
    objective: String,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Read a SCHEDULER_DRIVER_ACTION on standard input, and print a PLAN for its pending VMs
    Place,
    /// The same, with a PLAN that gathers a cluster's VMs on fewer hosts
    Optimize {
        /// [default: the document's]
        cluster: Option<i64>,
    },
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let task = match args.action {
        Action::Place => Task::Place,
        Action::Optimize { cluster } => Task::Optimize { cluster },
    };
    let plan =
        ebb_opennebula::schedule(task, args.objective.parse::<Goal>()?, std::io::stdin().lock());
    let plan = plan.map_err(|error| BadInput(format!("standard input: {error}")))?;
    // oned takes the first number of such a line as a VM's id.
    plan.refusals.iter().for_each(|(vm, why)| output::note(format_args!("ERROR: {vm} {why}")));
    output::print(plan.to_xml()?)
}
