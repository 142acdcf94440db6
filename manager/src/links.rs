//! The service that agents call.

use std::num::NonZeroU32;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use ebb_core::manager::HostState;
use ebb_core::message::ToManager;
use ebb_core::{CacheLimits, HostId, HostSpec, Sequence, Time};
use ebb_pki::{Holder, Role};
use ebb_proto::v1::agent_link_server::AgentLink;
use ebb_proto::v1::{self, AgentBatch, ManagerBatch};
use ebb_proto::{KEEP_ALIVE, Malformed, PROTOCOL_VERSIONS, Wire, batches};
use governor::{Quota, RateLimiter};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::{Stream, StreamExt};
use tonic::{Request, Response, Status, Streaming};

use crate::access::Gate;
use crate::driver::{Connection, Driver, Handle};

/// An agent that is this far behind is dropped, and catches up by reconnecting.
const QUEUE_MAX: usize = 4096;
const HOSTS_MAX: usize = 100_000;

/// An agent that sends more is read more slowly.
const MESSAGES_PER_SECOND: NonZeroU32 = NonZeroU32::new(10_000).unwrap();
/// A few of the longest batches that an agent sends, so that a flood cannot begin with a stall.
const MESSAGES_AT_ONCE: NonZeroU32 = NonZeroU32::new(1000).unwrap();
/// How often a quiet stream's certificate is checked again.
const RECHECK: Duration = Duration::from_secs(5);

pub(crate) struct Links(pub Handle, pub Arc<Gate>);

impl Links {
    /// An agent speaks only for the host that its certificate names.
    fn host(holder: Option<&Holder>, form: v1::HostSpec) -> Result<HostSpec, Status> {
        let spec = HostSpec::decode(form)?;
        match holder {
            Some(holder) if holder.subject.name != *spec.name => Err(Status::permission_denied(
                format!("{} may not speak for `{}`", holder.subject, spec.name),
            )),
            None if spec.real.is_some() => {
                Err(Status::unauthenticated("a real host needs TLS; see `ebb certs`"))
            }
            _ => Ok(spec),
        }
    }
}

/// One stream of one host.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Session {
    host: HostId,
    serial: u64,
}

impl Driver {
    fn register(&mut self, now: Time, spec: HostSpec) -> Result<HostId, Status> {
        match self.manager.find(&spec.name) {
            Some(host)
                if self.manager.cluster().host(host).spec.real.is_some() && spec.real.is_none() =>
            {
                Err(Status::failed_precondition(format!(
                    "`{}` is a real host, and this agent is simulated",
                    spec.name
                )))
            }
            Some(host) if self.connections.contains_key(&host) => Err(Status::already_exists(
                format!("an agent for `{}` is already connected", spec.name),
            )),
            None if self.manager.cluster().hosts().len() >= HOSTS_MAX => Err(
                Status::resource_exhausted(format!("a manager takes at most {HOSTS_MAX} hosts")),
            ),
            _ => Ok(self.manager.register(now, Arc::new(spec))),
        }
    }

    pub fn attach(
        &mut self,
        now: Time,
        spec: HostSpec,
        holder: Option<Holder>,
        outbound: mpsc::Sender<v1::ToAgent>,
    ) -> Result<(Session, ManagerBatch), Status> {
        let host = self.register(now, spec)?;

        self.last_serial += 1;
        self.connections.insert(host, Connection { serial: self.last_serial, outbound, holder });
        let terms = self.manager.terms();
        let welcome = v1::Welcome {
            policy: self.policy.clone(),
            seed: terms.seed,
            memory_overcommit: terms.memory_overcommit,
            vm_rest_ms: terms.vm_rest.as_millis() as u64,
            explain: terms.explain,
            admission: terms
                .admission
                .map(|CacheLimits { alpha, beta }| v1::CacheLimits { alpha, beta }),
            protocol_version: *PROTOCOL_VERSIONS.end(),
        };
        let first = ManagerBatch {
            epoch: self.manager.config().epoch.0,
            welcome: Some(welcome),
            messages: Vec::new(),
            number: 0,
        };
        Ok((Session { host, serial: self.last_serial }, first))
    }

    fn is_current(&self, session: Session) -> bool {
        self.connections.get(&session.host).is_some_and(|link| link.serial == session.serial)
    }

    pub fn receive(&mut self, now: Time, session: Session, messages: Vec<ToManager>) {
        for message in messages {
            match message {
                _ if !self.is_current(session) => return,
                ToManager::Trial(trial) => {
                    self.trials.remember(&self.manager, now, session.host, *trial)
                }
                message => self.manager.handle_message(now, session.host, message),
            }
        }
    }

    fn powered_off(
        &mut self,
        now: Time,
        spec: HostSpec,
        button: oneshot::Sender<()>,
    ) -> Result<(), Status> {
        if spec.real.is_some()
            || self
                .manager
                .find(&spec.name)
                .is_some_and(|host| self.manager.cluster().host(host).spec.real.is_some())
        {
            return Err(Status::permission_denied(
                "only a power driver can say that a real host is off",
            ));
        }
        let known = self.manager.find(&spec.name);
        let host = match known.map(|host| (host, self.manager.cluster().host(host).state)) {
            // The host's last stream may not have been seen to close yet.
            Some((host, HostState::PoweringOff)) => host,
            // The answer to its last call was lost on the way, so the button is pressed again.
            Some((host, HostState::Booting)) if !self.buttons.contains_key(&host) => {
                _ = button.send(());
                return Ok(());
            }
            _ => self.register(now, spec)?,
        };
        self.disconnect(now, host);
        self.buttons.insert(host, button);
        self.manager.handle_powered_off(now, host);
        Ok(())
    }
}

async fn read(
    links: Links,
    session: Session,
    holder: Option<Holder>,
    mut inbound: Streaming<AgentBatch>,
) -> Result<(), Status> {
    let (Links(handle, gate), rate) = (
        links,
        RateLimiter::direct(Quota::per_second(MESSAGES_PER_SECOND).allow_burst(MESSAGES_AT_ONCE)),
    );
    let ended = async {
        let mut received = Sequence::default();
        loop {
            holder.iter().try_for_each(|holder| gate.check_current(holder))?;
            let Ok(batch) = tokio::time::timeout(RECHECK, inbound.message()).await else {
                continue;
            };
            let Some(batch) = batch? else { return Ok::<_, Status>(()) };
            let count = NonZeroU32::MIN.saturating_add(batch.messages.len() as u32);
            while rate
                .check_n(count)
                .map_err(|_| Status::resource_exhausted("the batch is too long"))?
                .is_err()
            {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            if !received.accept(batch.number).map_err(|gap| Status::data_loss(gap.to_string()))? {
                continue;
            }
            let messages = Wire::decode(batch.messages)?;
            handle.tell(move |driver, now| driver.receive(now, session, messages)).await?;
        }
    };
    let cause = ended
        .await
        .err()
        .map_or("it closed the stream".into(), |status| status.message().to_owned());
    let leave = move |driver: &mut Driver, now| {
        if driver.is_current(session) {
            tracing::info!(
                "the agent of {} has disconnected: {cause}",
                driver.manager.cluster().host(session.host).spec.name
            );
            driver.disconnect(now, session.host);
        }
    };
    handle.tell(leave).await
}

#[tonic::async_trait]
impl AgentLink for Links {
    type AttachStream = Pin<Box<dyn Stream<Item = Result<ManagerBatch, Status>> + Send>>;

    async fn attach(
        &self,
        request: Request<Streaming<AgentBatch>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let holder = self.1.admit(&request, &[Role::Agent])?;
        let mut inbound = request.into_inner();
        let timed_out = |_| Status::deadline_exceeded("the stream did not open with a handshake");
        let first =
            tokio::time::timeout(KEEP_ALIVE, inbound.message()).await.map_err(timed_out)??;
        let first = first.ok_or(Malformed::Missing)?;
        if !PROTOCOL_VERSIONS.contains(&first.protocol_version) {
            let (version, known) = (first.protocol_version, PROTOCOL_VERSIONS);
            return Err(Status::failed_precondition(format!(
                "the agent speaks protocol version {version}, and the manager {} to {}; upgrade the older",
                known.start(),
                known.end()
            )));
        }
        let spec = Self::host(holder.as_ref(), first.join.ok_or(Malformed::Missing)?)?;

        let (outbound, queue) = mpsc::channel(QUEUE_MAX);
        let links = Self(self.0.clone(), self.1.clone());
        // The reader is spawned by the driver, so that a caller who hangs up now is still noticed.
        let attach = move |driver: &mut Driver, now| {
            let period = driver.manager.config().review_period;
            if spec.real.is_some() && driver.clock.speed() != 1.0 {
                return Err(Status::failed_precondition(
                    "this manager has a `speed`, so it takes only simulated hosts",
                ));
            }
            if spec.real.is_some() && Duration::from_millis(first.sample_period_ms) != period {
                return Err(Status::failed_precondition(format!(
                    "the agent's `period` must be the manager's, {} s",
                    period.as_secs_f64()
                )));
            }
            let (session, welcome) = driver.attach(now, spec, holder.clone(), outbound)?;
            tokio::spawn(read(links, session, holder, inbound));
            Ok::<_, Status>(welcome)
        };
        let welcome = self.0.ask(attach).await??;
        let epoch = welcome.epoch;
        let mut sent = Sequence::default();
        let rest = batches(queue).map(move |messages| ManagerBatch {
            epoch,
            welcome: None,
            messages,
            number: sent.number(),
        });
        Ok(Response::new(Box::pin(tokio_stream::once(welcome).chain(rest).map(Ok))))
    }

    async fn read_clock(
        &self,
        request: Request<v1::Empty>,
    ) -> Result<Response<v1::ClockReading>, Status> {
        self.1.admit(&request, &[Role::Agent])?;
        Ok(Response::new(
            self.0
                .ask(|driver, now| v1::ClockReading { now_ms: now.0, speed: driver.clock.speed() })
                .await?,
        ))
    }

    async fn await_power_on(
        &self,
        request: Request<v1::HostSpec>,
    ) -> Result<Response<v1::Empty>, Status> {
        let spec =
            Self::host(self.1.admit(&request, &[Role::Agent])?.as_ref(), request.into_inner())?;
        let (button, pressed) = oneshot::channel();
        self.0.ask(|driver, now| driver.powered_off(now, spec, button)).await??;
        pressed.await.map_err(|_| Status::unavailable("the manager is shutting down"))?;
        Ok(Response::new(v1::Empty {}))
    }
}
