//! The service that agents call.

use std::pin::Pin;
use std::sync::Arc;

use ebb_core::message::ToManager;
use ebb_core::{HostId, HostSpec, Time};
use ebb_proto::v1::agent_link_server::AgentLink;
use ebb_proto::v1::{self, AgentBatch, ManagerBatch};
use ebb_proto::{KEEP_ALIVE, Malformed, Wire, batches};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::{Stream, StreamExt};
use tonic::{Request, Response, Status, Streaming};

use crate::driver::{Connection, Driver, Handle};

/// An agent that is this far behind is dropped, and catches up by reconnecting.
const QUEUE_MAX: usize = 4096;
const HOSTS_MAX: usize = 100_000;

pub(crate) struct Links(pub Handle);

/// One stream of one host.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Session {
    host: HostId,
    serial: u64,
}

impl Driver {
    fn register(&mut self, now: Time, spec: HostSpec) -> Result<HostId, Status> {
        match self.manager.find(&spec.name) {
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
        outbound: mpsc::Sender<v1::ToAgent>,
    ) -> Result<(Session, ManagerBatch), Status> {
        let name = spec.name.clone();
        let host = self.register(now, spec)?;
        tracing::info!(host = %name, "agent connected");
        self.last_serial += 1;
        self.connections.insert(host, Connection { serial: self.last_serial, outbound });
        let terms = self.manager.terms();
        let welcome = v1::Welcome {
            policy: self.policy.clone(),
            seed: terms.seed,
            memory_overcommit: terms.memory_overcommit,
            vm_rest_ms: terms.vm_rest.as_millis() as u64,
        };
        let first = ManagerBatch {
            epoch: self.manager.config().epoch.0,
            welcome: Some(welcome),
            messages: Vec::new(),
        };
        Ok((Session { host, serial: self.last_serial }, first))
    }

    fn is_current(&self, session: Session) -> bool {
        self.connections.get(&session.host).is_some_and(|link| link.serial == session.serial)
    }

    pub fn receive(&mut self, now: Time, session: Session, messages: Vec<ToManager>) {
        if self.is_current(session) {
            messages
                .into_iter()
                .for_each(|message| self.manager.handle_message(now, session.host, message));
        }
    }

    fn powered_off(
        &mut self,
        now: Time,
        spec: HostSpec,
        switch: oneshot::Sender<()>,
    ) -> Result<(), Status> {
        // The host's last stream may not have been seen to close yet.
        let host = match self.manager.find(&spec.name) {
            Some(host)
                if self.manager.cluster().host(host).state
                    == ebb_core::manager::HostState::PoweringOff =>
            {
                host
            }
            _ => self.register(now, spec)?,
        };
        self.disconnect(now, host);
        self.switches.insert(host, switch);
        self.manager.handle_powered_off(now, host);
        Ok(())
    }
}

async fn read(
    handle: Handle,
    session: Session,
    mut inbound: Streaming<AgentBatch>,
) -> Result<(), Status> {
    let ended = async {
        while let Some(batch) = inbound.message().await? {
            let messages = Wire::decode(batch.messages)?;
            handle.tell(move |driver, now| driver.receive(now, session, messages)).await?;
        }
        Ok::<_, Status>(())
    };
    let cause = ended
        .await
        .err()
        .map_or("it closed the stream".into(), |status| status.message().to_owned());
    let leave = move |driver: &mut Driver, now| {
        if driver.is_current(session) {
            tracing::info!(host = %driver.manager.cluster().host(session.host).spec.name, "agent disconnected: {cause}");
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
        let mut inbound = request.into_inner();
        let timed_out = |_| Status::deadline_exceeded("the stream did not open with a handshake");
        let first =
            tokio::time::timeout(KEEP_ALIVE, inbound.message()).await.map_err(timed_out)??;
        let spec = HostSpec::decode(first.and_then(|batch| batch.join).ok_or(Malformed::Missing)?)?;

        let (outbound, queue) = mpsc::channel(QUEUE_MAX);
        let handle = self.0.clone();
        // The reader is spawned by the driver, so that a caller who hangs up now is still noticed.
        let attach = move |driver: &mut Driver, now| {
            let (session, welcome) = driver.attach(now, spec, outbound)?;
            tokio::spawn(read(handle, session, inbound));
            Ok::<_, Status>(welcome)
        };
        let welcome = self.0.ask(attach).await??;
        let epoch = welcome.epoch;
        let rest =
            batches(queue).map(move |messages| ManagerBatch { epoch, welcome: None, messages });
        Ok(Response::new(Box::pin(tokio_stream::once(welcome).chain(rest).map(Ok))))
    }

    async fn await_power_on(
        &self,
        request: Request<v1::HostSpec>,
    ) -> Result<Response<v1::Empty>, Status> {
        let spec = HostSpec::decode(request.into_inner())?;
        let (switch, pressed) = oneshot::channel();
        self.0.ask(|driver, now| driver.powered_off(now, spec, switch)).await??;
        pressed.await.map_err(|_| Status::unavailable("the manager is shutting down"))?;
        Ok(Response::new(v1::Empty {}))
    }
}
