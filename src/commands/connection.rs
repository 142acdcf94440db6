//! How a command reaches a running manager.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use ebb_agent::root_cause;
use ebb_pki::Credentials;
use ebb_proto::v1;
use ebb_proto::v1::cluster_client::ClusterClient;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use crate::exit::BadInput;

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const ELECTION_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Address {
    /// Where the manager listens. Separate several, of which one leads, with commas
    #[arg(long, env = "EBB_MANAGER", default_value = ebb_proto::DEFAULT_ADDRESS, value_name = "ADDRESS")]
    pub manager: String,
    /// Your folder from `ebb certs`, if the manager uses TLS
    #[arg(long, env = "EBB_TLS", value_name = "FOLDER")]
    pub tls: Option<PathBuf>,
}

impl Address {
    pub fn endpoints(&self) -> anyhow::Result<Vec<Endpoint>> {
        let credentials = self.tls.as_deref().map(Credentials::load).transpose()?;
        let unusable = |error| {
            BadInput(format!("cannot use the address `{}`: {}", self.manager, root_cause(&error)))
        };
        Ok(ebb_agent::endpoints(&self.manager, credentials.as_ref()).map_err(unusable)?)
    }

    /// To the one that leads. Of several, none may for a moment.
    pub async fn connect(&self) -> anyhow::Result<Channel> {
        let (managers, started) = (self.endpoints()?, Instant::now());
        loop {
            let dial = |manager: &Endpoint| {
                let manager = manager.clone().timeout(CALL_TIMEOUT);
                Box::pin(async move { manager.connect().await })
            };
            match futures_util::future::select_ok(managers.iter().map(dial)).await {
                Ok((channel, _)) => return Ok(channel),
                Err(error) if managers.len() == 1 || started.elapsed() > ELECTION_TIMEOUT => {
                    return Err(self.unreachable(&error));
                }
                Err(_) => tokio::time::sleep(ELECTION_TIMEOUT / 100).await,
            }
        }
    }

    #[tokio::main(flavor = "current_thread")]
    pub async fn call<T>(
        &self,
        call: impl AsyncFnOnce(ClusterClient<Channel>) -> Result<T, Status>,
    ) -> anyhow::Result<T> {
        call(ClusterClient::new(self.connect().await?)).await.map_err(|status| {
            match status.code() {
                Code::InvalidArgument | Code::AlreadyExists | Code::NotFound => {
                    BadInput(status.message().into()).into()
                }
                // A status with a source came from the transport, and not from the manager.
                _ if std::error::Error::source(&status).is_some() => self.unreachable(&status),
                _ => anyhow!("{}", status.message()),
            }
        })
    }

    fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> anyhow::Error {
        let hint = match self.tls {
            Some(_) => "is it running, and is this certificate current and from its authority?",
            None => "is it running, and as this user? If it uses TLS, pass --tls",
        };
        anyhow!("no manager answers at {} ({}); {hint}", self.manager, root_cause(error))
    }
}

#[derive(clap::Args)]
pub struct Connection {
    #[command(flatten)]
    address: Address,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

impl Connection {
    pub fn call<T>(
        &self,
        call: impl AsyncFnOnce(ClusterClient<Channel>) -> Result<T, Status>,
    ) -> anyhow::Result<T> {
        self.address.call(call)
    }

    pub fn hosts(&self) -> anyhow::Result<Vec<v1::HostInfo>> {
        self.call(async |mut client| {
            ebb_proto::rows(client.list_hosts(v1::ListHostsRequest {}).await?, |page| page.hosts)
                .await
        })
    }

    pub fn explain(&self, name: &str) -> anyhow::Result<v1::Explanation> {
        Ok(self
            .call(async |mut client| {
                client.explain(v1::ExplainRequest { name: name.into() }).await
            })?
            .into_inner())
    }
}
