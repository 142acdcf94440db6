//! The agent's connection to the manager.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use ebb_core::message::{Terms, ToAgent, ToManager};
use ebb_core::{CacheLimits, Epoch, HostSpec, Sequence};
use ebb_pki::Credentials;
use ebb_proto::v1::agent_link_client::AgentLinkClient;
use ebb_proto::v1::{self, AgentBatch, ManagerBatch};
use ebb_proto::{KEEP_ALIVE, PROTOCOL_VERSIONS, Wire, batches};
use futures_util::FutureExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tonic::transport::{self, Channel, Endpoint};
use tonic::{Code, Status, Streaming};

/// A manager that is this far behind is treated as gone.
const QUEUE_MAX: usize = 4096;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const BACKOFF_MIN: Duration = Duration::from_millis(50);
/// With jitter, up to twice this.
const BACKOFF_MAX: Duration = Duration::from_millis(500);
/// A manager that is too busy to answer would never catch up if thousands came straight back.
const BUSY_BACKOFF_MAX: Duration = Duration::from_secs(60);

/// The managers at `HOST:PORT[,HOST:PORT...]`, over mutual TLS if there are credentials.
pub fn endpoints(
    addresses: &str,
    credentials: Option<&Credentials>,
) -> Result<Vec<Endpoint>, transport::Error> {
    addresses.split(',').map(|address| endpoint(address.trim(), credentials)).collect()
}

fn endpoint(
    address: &str,
    credentials: Option<&Credentials>,
) -> Result<Endpoint, transport::Error> {
    let address = address.split_once("://").map_or(address, |(_, address)| address);
    let endpoint = match credentials {
        Some(credentials) => {
            Endpoint::from_shared(format!("https://{address}"))?.tls_config(credentials.client())?
        }
        None => Endpoint::from_shared(format!("http://{address}"))?,
    };
    Ok(endpoint
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(KEEP_ALIVE)
        .keep_alive_timeout(KEEP_ALIVE))
}

/// An error's deepest cause, which for TLS is the only one that says anything.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let deepest =
        std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    deepest
        .downcast_ref::<Status>()
        .map_or_else(|| deepest.to_string(), |status| status.message().into())
}

/// Calls all the managers at once until one answers, as only the leader does. Gives its position too.
pub async fn retry<T, F>(managers: &[Endpoint], call: impl Fn(Channel) -> F) -> (usize, T)
where
    F: Future<Output = Result<T, Status>>,
{
    retry_except(managers, None, call).await
}

async fn retry_except<T, F>(
    managers: &[Endpoint],
    joined: Option<usize>,
    call: impl Fn(Channel) -> F,
) -> (usize, T)
where
    F: Future<Output = Result<T, Status>>,
{
    let others = managers.iter().enumerate().filter(|&(index, _)| Some(index) != joined);
    let mut calls: FuturesUnordered<_> = others
        .map(|(index, manager)| {
            retry_one(manager, joined.is_some(), &call).map(move |answer| (index, answer))
        })
        .collect();
    match calls.next().await {
        Some(answer) => answer,
        None => std::future::pending().await,
    }
}

/// On a new connection each time, with growing pauses.
async fn retry_one<T, F>(manager: &Endpoint, is_standby: bool, call: impl Fn(Channel) -> F) -> T
where
    F: Future<Output = Result<T, Status>>,
{
    let backoff = |min, max| {
        ExponentialBuilder::new()
            .with_min_delay(min)
            .with_max_delay(max)
            .with_jitter()
            .without_max_times()
            .build()
    };
    let (mut short, mut long) =
        (backoff(BACKOFF_MIN, BACKOFF_MAX), backoff(KEEP_ALIVE, BUSY_BACKOFF_MAX));
    let mut last_error = String::new();
    loop {
        let status = match call(manager.connect_lazy()).await {
            Ok(answer) => return answer,
            Err(status) => status,
        };
        if !is_standby && root_cause(&status) != last_error {
            last_error = root_cause(&status);
            tracing::warn!(manager = %manager.uri(), "cannot join the manager, and will keep trying: {last_error}");
        }
        let is_busy = !is_standby && status.code() == Code::DeadlineExceeded;
        let pause = if is_busy { long.next() } else { short.next() };
        tokio::time::sleep(pause.unwrap_or(BACKOFF_MAX)).await;
    }
}

/// A stream on which the manager has answered the handshake.
pub(crate) struct Link {
    pub epoch: Epoch,
    pub terms: Terms,
    pub policy: String,
    outbound: mpsc::Sender<v1::ToManager>,
    inbound: Streaming<ManagerBatch>,
    received: Sequence,
}

impl Link {
    /// While `joined` to one manager it watches the others, since a leader can die without a word.
    /// It pauses first if it follows a link, so that a manager that hangs up is not hammered.
    pub async fn dial(
        managers: &[Endpoint],
        joined: Option<usize>,
        host: &HostSpec,
        period: Duration,
        again: bool,
    ) -> (usize, Self) {
        if again {
            tokio::time::sleep(BACKOFF_MIN * 4).await;
        }
        retry_except(managers, joined, |channel| Self::open(channel, host, period)).await
    }

    async fn open(channel: Channel, host: &HostSpec, period: Duration) -> Result<Self, Status> {
        let (outbound, queue) = mpsc::channel(QUEUE_MAX);
        let join = tokio_stream::once(AgentBatch {
            join: Some(host.encode()),
            messages: Vec::new(),
            protocol_version: *PROTOCOL_VERSIONS.end(),
            sample_period_ms: period.as_millis() as u64,
            number: 0,
        });
        let mut sent = Sequence::default();
        let stream = join.chain(batches(queue).map(move |messages| AgentBatch {
            messages,
            number: sent.number(),
            ..AgentBatch::default()
        }));
        let handshake = async {
            // A batch can hold many domains' XML.
            let mut client = AgentLinkClient::new(channel).max_decoding_message_size(usize::MAX);
            let mut inbound = client.attach(stream).await?.into_inner();
            Ok::<_, Status>((inbound.message().await?, inbound))
        };
        let timed_out = |_| Status::deadline_exceeded("no answer to the handshake");
        let (first, inbound) =
            tokio::time::timeout(KEEP_ALIVE, handshake).await.map_err(timed_out)??;
        let Some(ManagerBatch { epoch, welcome: Some(welcome), .. }) = first else {
            return Err(Status::unavailable("the stream did not open with a welcome"));
        };
        if !PROTOCOL_VERSIONS.contains(&welcome.protocol_version) {
            return Err(Status::failed_precondition(format!(
                "it speaks protocol version {}; upgrade it",
                welcome.protocol_version
            )));
        }
        let vm_rest = Duration::from_millis(welcome.vm_rest_ms);
        let terms = Terms {
            seed: welcome.seed,
            memory_overcommit: welcome.memory_overcommit,
            vm_rest,
            explain: welcome.explain,
            admission: welcome
                .admission
                .map(|v1::CacheLimits { alpha, beta }| CacheLimits { alpha, beta }),
        };
        Ok(Self {
            epoch: Epoch(epoch),
            terms,
            policy: welcome.policy,
            outbound,
            inbound,
            received: Sequence::default(),
        })
    }

    /// An error means that the link is finished.
    pub fn send(&self, message: &ToManager) -> Result<(), Status> {
        self.outbound
            .try_send(message.encode())
            .map_err(|_| Status::unavailable("the manager is not reading"))
    }

    /// Safe to cancel. An error means that the link is finished.
    pub async fn receive(&mut self) -> Result<(Epoch, Vec<ToAgent>), Status> {
        let batch = self
            .inbound
            .message()
            .await?
            .ok_or_else(|| Status::unavailable("the manager closed the stream"))?;
        let is_new =
            self.received.accept(batch.number).map_err(|gap| Status::data_loss(gap.to_string()))?;
        Ok((Epoch(batch.epoch), if is_new { Wire::decode(batch.messages)? } else { Vec::new() }))
    }
}
