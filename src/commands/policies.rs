use ebb_core::policy::{Definition, Parameter, Registry};
use serde_json::json;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, registry: &Registry) -> anyhow::Result<()> {
    if args.json {
        return output::print_json(
            &json!({ "default": Registry::DEFAULT_POLICY, "policies": registry.definitions() }),
        );
    }
    for family in registry
        .definitions()
        .chunk_by(|one, next| !one.parameters.is_empty() && one.parameters == next.parameters)
    {
        for Definition { name, about, .. } in family {
            output::print(format_args!(
                "{name:<17} {about}{}",
                if *name == Registry::DEFAULT_POLICY { " (the default)" } else { "" }
            ))?;
        }
        for Parameter { key, default, about } in family[0].parameters {
            output::print(format_args!("    {:<17} {about}", format!("{key}={default}")))?;
        }
        output::print("")?;
    }
    output::print(
        "Choose one with --policy NAME[:key=value,...], such as pabfd:detector=thr,threshold=0.7,selector=mc\n\
         Every policy takes admission=on or off: whether classes and cache scores are hard rules",
    )
}
