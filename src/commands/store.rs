use std::path::{Path, PathBuf};

use ebb_manager::{Location, StoreError};

use crate::exit::BadInput;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Copy a store, which may be in use, to a place that has none
    Copy {
        /// A SQLite file, or etcd://HOST:PORT/PREFIX
        from: String,
        /// Likewise
        to: String,
        /// A folder with ca.pem, cert.pem and key.pem for etcd
        #[arg(long, value_name = "FOLDER")]
        etcd_tls: Option<PathBuf>,
    },
}

#[tokio::main]
pub async fn run(
    Args { action: Action::Copy { from, to, etcd_tls } }: &Args,
) -> anyhow::Result<()> {
    let locate =
        |text: &str| Location::parse(text, etcd_tls.as_deref(), Path::new("")).map_err(BadInput);
    match ebb_manager::copy_store(&locate(from)?, &locate(to)?).await {
        Ok((hosts, vms)) => {
            output::print(format_args!("Copied to {to}. Hosts: {hosts}. VMs: {vms}."))
        }
        Err(error @ (StoreError::Missing | StoreError::NotEmpty | StoreError::Foreign)) => {
            Err(BadInput(format!("{from} to {to}: {error}")).into())
        }
        Err(error) => Err(error.into()),
    }
}
