use std::io;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use ebb_clock::Clock;
use ebb_core::manager::{self, Manager};
use ebb_core::policy::Choice;
use ebb_core::{Epoch, Limits};
use ebb_proto::KEEP_ALIVE;
use ebb_proto::v1::agent_link_server::AgentLinkServer;
use ebb_proto::v1::cluster_server::ClusterServer;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;
use tonic::transport::server::TcpIncoming;

use crate::api::Api;
use crate::driver::Driver;
use crate::links::Links;

/// A whole fleet may dial at once.
const BACKLOG: u32 = 4096;
/// How long calls under way get to finish at shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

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
}

#[derive(Debug, thiserror::Error)]
pub enum ServerError {
    #[error(
        "{0} is not a loopback address; the manager has no TLS, so it listens on loopback only"
    )]
    NotLoopback(SocketAddr),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error(transparent)]
    Reflection(#[from] tonic_reflection::server::Error),
    #[error(transparent)]
    Transport(#[from] tonic::transport::Error),
}

/// A manager that has its port, and is not serving yet.
pub struct Server {
    config: Config,
    listener: TcpListener,
}

impl Server {
    /// Call this inside a tokio runtime.
    pub fn bind(mut config: Config) -> Result<Self, ServerError> {
        let address = config.listen;
        if !address.ip().is_loopback() {
            return Err(ServerError::NotLoopback(address));
        }
        let mut listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(cfg!(unix))?;
            socket.bind(address)?;
            config.listen = socket.local_addr()?;
            socket.listen(BACKLOG)
        };
        let listener = listen().map_err(|error| ServerError::Listen(address, error))?;
        Ok(Self { config, listener })
    }

    /// With the real port, if port 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.config.listen
    }

    /// Serves until `shutdown`, then closes every stream. VMs keep running.
    pub async fn serve(self, shutdown: CancellationToken) -> Result<(), ServerError> {
        let Config { policy, seed, limits, review_period, reply_timeout, clock, listen } =
            self.config;
        // With no store, the wall clock is what makes a later manager's epoch greater.
        let epoch = Epoch(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64);
        let manager = Manager::new(
            clock.now(),
            manager::Config { epoch, seed, limits, review_period, reply_timeout },
            policy.build(),
        );
        let (driver, handle) = Driver::new(manager, clock, policy.to_string());

        let (health, health_service) = tonic_health::server::health_reporter();
        health.set_serving::<ClusterServer<Api>>().await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(ebb_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let serving = tonic::transport::Server::builder()
            .http2_keepalive_interval(Some(KEEP_ALIVE))
            .http2_keepalive_timeout(Some(KEEP_ALIVE))
            .add_service(health_service)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .add_service(ClusterServer::new(Api(handle.clone())))
            .add_service(AgentLinkServer::new(Links(handle)))
            .serve_with_incoming_shutdown(
                TcpIncoming::from(self.listener).with_nodelay(Some(true)),
                shutdown.cancelled(),
            );
        tracing::info!(%policy, %epoch, "listening on {listen}");
        let driving = async {
            shutdown.run_until_cancelled(driver.run()).await;
            tokio::time::sleep(SHUTDOWN_GRACE).await;
        };
        tokio::select! {
            served = serving => Ok(served?),
            () = driving => Ok(()),
        }
    }
}
