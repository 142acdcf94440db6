use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ebb_clock::Clock;
use ebb_core::Limits;
use ebb_core::manager::{self, Manager, Stored};
use ebb_core::policy::Choice;
use ebb_proto::KEEP_ALIVE;
use ebb_proto::v1::agent_link_server::AgentLinkServer;
use ebb_proto::v1::cluster_server::ClusterServer;
use ebb_sim::InputError;
use tokio::net::{TcpListener, TcpSocket};
use tokio_stream::StreamExt;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;

use crate::access::Gate;
use crate::api::Api;
use crate::driver::{Driver, Handle};
use crate::links::Links;
use crate::store::Store;
use crate::{Access, Site, StoreError, savings, views, web};

/// A whole fleet may dial at once.
const BACKLOG: u32 = 4096;
/// How long calls under way get to finish at shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
/// For new VMs. In a rush of them, each is offered to fewer hosts.
const INVITATIONS_PER_SECOND: usize = 500;
const ELECTION_PAUSE: Duration = Duration::from_secs(1);

pub struct Config {
    pub listen: SocketAddr,
    pub policy: Choice,
    pub seed: u64,
    pub limits: Limits,
    /// The agents' sample period, on `clock`.
    pub review_period: Duration,
    /// On `clock`.
    pub reply_timeout: Duration,
    pub clock: Clock,
    pub access: Access,
    /// Have agents report every trial, for `ebb explain`.
    pub explain: bool,
    pub site: Site,
}
/// Further calls wait at their client. h2 closes a connection with some 2,000 small frames unread.
const CALLS_PER_CONNECTION: u32 = 1024;

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error(
        "{0} is not a loopback address; without TLS the manager listens on loopback only (see `ebb certs`)"
    )]
    NotLoopback(SocketAddr),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error(transparent)]
    Policy(#[from] ebb_core::policy::PolicyError),
    #[error(transparent)]
    Input(#[from] InputError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Reflection(#[from] tonic_reflection::server::Error),
    #[error(transparent)]
    Transport(#[from] tonic::transport::Error),
}

/// Runs a manager until `shutdown`. With a store in etcd it first waits to be elected, and stands
/// again whenever it is deposed. Only the leader listens, which is how agents find it.
pub async fn run(
    config: impl Fn() -> Result<Config, InputError>,
    shutdown: CancellationToken,
) -> Result<(), ServerError> {
    loop {
        let term = async {
            let Some(server) = shutdown.run_until_cancelled(Server::bind(config()?)).await else {
                return Ok(());
            };
            server?.serve(shutdown.clone()).await
        };
        match term.await {
            Err(ServerError::Store(error @ (StoreError::Deposed | StoreError::Etcd(_)))) => {
                tracing::warn!("not leading: {error}")
            }
            ended => return ended,
        }
        tokio::time::sleep(ELECTION_PAUSE).await;
    }
}

/// A manager that has its store and its port, and is not serving yet.
pub struct Server {
    config: Config,
    listener: TcpListener,
    store: Store,
    stored: Stored,
}

impl Server {
    pub async fn bind(mut config: Config) -> Result<Self, ServerError> {
        let (sites, address) = (&config.site.rules.sites, config.listen);
        config
            .policy
            .check_sites(sites.iter().map(Some).chain(sites.is_empty().then_some(None)))?;
        if !address.ip().is_loopback() && !matches!(config.access, Access::Tls(_)) {
            return Err(ServerError::NotLoopback(address));
        }
        let (store, stored) = Store::open(config.site.store.as_ref()).await?;
        let listener = listen(address).map_err(|error| ServerError::Listen(address, error))?;
        config.listen = listener.local_addr().unwrap_or(address);
        Ok(Self { config, listener, store, stored })
    }

    /// With the real port, if port 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.config.listen
    }

    /// Serves until `shutdown`, then closes every stream. VMs keep running.
    pub async fn serve(mut self, shutdown: CancellationToken) -> Result<(), ServerError> {
        let Config {
            policy,
            seed,
            limits,
            review_period,
            reply_timeout,
            clock,
            listen,
            access,
            explain,
            site,
        } = self.config;
        let clock = self.store.resume(clock)?;
        let (epoch, mode) = (self.store.next_epoch(Clock::unix().now().0).await?, site.rules.mode);
        let config = manager::Config {
            epoch,
            seed,
            limits,
            admission: policy.has_admission(),
            review_period,
            reply_timeout,
            explain,
            // The demo and the harness answer at once, however many hosts are asked.
            invitations_per_second: (clock.speed() > 0.0).then_some(INVITATIONS_PER_SECOND),
        };
        let mut manager = Manager::new(clock.now(), config, site.rules.clone(), policy.build());
        manager.restore(clock.now(), self.stored);
        let savings = self.store.document(savings::DOCUMENT)?.unwrap_or_default();
        let (mut driver, handle) =
            Driver::new(manager, clock, policy.to_string(), site, self.store);
        driver.savings = savings;
        // Connections outlive this call unless they are told that it has ended.
        let ended = shutdown.child_token();
        let _end = ended.clone().drop_guard();
        let gate = Arc::new(Gate::new(access));
        tokio::spawn(warn_daily(handle.clone(), gate.clone()));

        let (health, health_service) = tonic_health::server::health_reporter();
        health.set_serving::<ClusterServer<Api>>().await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(ebb_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let mut server = tonic::transport::Server::builder();
        if let Some(credentials) = gate.credentials() {
            server = server.tls_config(credentials.server().timeout(KEEP_ALIVE))?;
        }
        let incoming = TcpIncoming::from(self.listener).with_nodelay(Some(true));
        let incoming = incoming.filter(|accepted| {
            accepted.as_ref().map_or(true, |connection| gate.accepts(connection))
        });
        let services = Routes::new(health_service)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .add_service(ClusterServer::new(Api(handle.clone(), gate.clone())))
            .add_service(AgentLinkServer::new(Links(handle.clone(), gate.clone())));
        let serving = server
            .accept_http1(true)
            .max_concurrent_streams(CALLS_PER_CONNECTION)
            .http2_keepalive_interval(Some(KEEP_ALIVE))
            .http2_keepalive_timeout(Some(KEEP_ALIVE))
            .add_routes(web::serve_beside(services.into_axum_router(), handle, gate.clone()).into())
            .serve_with_incoming_shutdown(incoming, ended.cancelled());
        tracing::info!(%policy, %mode, %epoch, "listening on {listen}");
        let driving = async {
            if let Some(error) = shutdown.run_until_cancelled(driver.run()).await {
                return Err(error.into());
            }
            tokio::time::sleep(SHUTDOWN_GRACE).await;
            Ok(())
        };
        tokio::select! {
            served = serving => Ok(served?),
            driven = driving => driven,
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Puts in the log what `ebb status` warns of, for those who never run it.
async fn warn_daily(handle: Handle, gate: Arc<Gate>) -> Result<(), tonic::Status> {
    // Time for the agents to connect.
    tokio::time::sleep(Duration::from_secs(60)).await;
    loop {
        let own = gate.credentials().and_then(|own| own.holder.warning());
        handle
            .ask(|driver, _| views::warnings(driver))
            .await?
            .into_iter()
            .chain(own)
            .for_each(|warning| tracing::warn!("{warning}"));
        tokio::time::sleep(Duration::from_secs(86_400)).await;
    }
}
