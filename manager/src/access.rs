//! Who may call what, and how often.

use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use ebb_pki::{Credentials, Holder, Role, Subject};
use governor::{DefaultKeyedRateLimiter, Quota};
use tokio::net::TcpStream;
use tonic::{Request, Status};

/// For each certificate.
const CALLS_PER_SECOND: NonZeroU32 = NonZeroU32::new(20_000).unwrap();
/// How soon a removed certificate stops working.
const REVOKED_REFRESH: Duration = Duration::from_secs(1);

pub enum Access {
    /// Mutual TLS, with the manager's credentials.
    Tls(Box<Credentials>),
    /// Loopback only, simulated hosts only, and only the manager's own user and root.
    SameUser,
    /// The same for any user of this machine. For the demo, which holds nothing of value.
    Anyone,
}

pub(crate) struct Gate {
    pub access: Access,
    /// `None` if the list could not be read, and then nobody is let in.
    revoked: Mutex<Option<(Instant, Vec<String>)>>,
    calls: DefaultKeyedRateLimiter<Option<Subject>>,
}

impl Gate {
    pub fn new(access: Access) -> Self {
        Self {
            access,
            revoked: Mutex::default(),
            calls: DefaultKeyedRateLimiter::keyed(Quota::per_second(CALLS_PER_SECOND)),
        }
    }

    pub fn credentials(&self) -> Option<&Credentials> {
        if let Access::Tls(credentials) = &self.access { Some(credentials) } else { None }
    }

    /// The caller, if it has one of these roles. Without TLS, callers have no names and every role.
    pub fn admit<T>(&self, request: &Request<T>, roles: &[Role]) -> Result<Option<Holder>, Status> {
        let named = || request.peer_certs().and_then(|chain| Holder::from_der(chain.first()?));
        let holder = self
            .credentials()
            .map(|_| named().ok_or_else(|| Status::unauthenticated("the certificate names nobody")))
            .transpose()?;
        if let Some(holder) = &holder {
            self.check_current(holder)?;
            if !roles.contains(&holder.subject.role) {
                return Err(Status::permission_denied(format!(
                    "{} may not do this: it takes the role {}",
                    holder.subject, roles[0]
                )));
            }
        }
        let over = |_| {
            Status::resource_exhausted(format!(
                "over the limit of {CALLS_PER_SECOND} calls a second"
            ))
        };
        self.calls
            .check_key(&holder.as_ref().map(|holder| holder.subject.clone()))
            .map_err(over)?;
        Ok(holder)
    }

    /// TLS checks a certificate only at the handshake, and a connection can outlast it.
    pub fn check_current(&self, holder: &Holder) -> Result<(), Status> {
        let mut revoked = self.revoked.lock().unwrap_or_else(PoisonError::into_inner);
        if revoked.as_ref().is_none_or(|(read_at, _)| read_at.elapsed() > REVOKED_REFRESH) {
            let serials = self
                .credentials()
                .map(Credentials::revoked)
                .and_then(|read| read.inspect_err(|error| tracing::error!("{error}")).ok());
            *revoked = serials.map(|serials| (Instant::now(), serials));
        }
        match &*revoked {
            None => {
                Err(Status::unavailable("the manager cannot read its list of removed certificates"))
            }
            Some((_, serials)) if serials.contains(&holder.serial) => Err(Status::unauthenticated(
                format!("the certificate of {} has been removed", holder.subject),
            )),
            Some(_) if holder.time_left().is_none() => Err(Status::unauthenticated(format!(
                "the certificate of {} has expired",
                holder.subject
            ))),
            Some(_) => Ok(()),
        }
    }

    pub fn accepts(&self, connection: &TcpStream) -> bool {
        let accepted =
            !matches!(self.access, Access::SameUser) || is_from_our_user(connection) == Some(true);
        if !accepted {
            tracing::warn!("refused a connection from another user; to let others in, use TLS");
        }
        accepted
    }
}

/// Looks up who owns the other end of a loopback connection.
#[cfg(target_os = "linux")]
fn is_from_our_user(connection: &TcpStream) -> Option<bool> {
    use procfs::net::{TcpState, tcp, tcp6};
    let (ours, theirs) = (connection.local_addr().ok()?, connection.peer_addr().ok()?);
    let is = |address: std::net::SocketAddr, wanted: std::net::SocketAddr| {
        (address.ip().to_canonical(), address.port()) == (wanted.ip(), wanted.port())
    };
    let mut sockets = [tcp, tcp6].into_iter().flat_map(|table| table().unwrap_or_default());
    // A socket that its owner has closed is listed as root's.
    let socket = sockets.find(|socket| {
        is(socket.local_address, theirs)
            && is(socket.remote_address, ours)
            && socket.state == TcpState::Established
    })?;
    Some([0, procfs::process::Process::myself().ok()?.uid().ok()?].contains(&socket.uid))
}

/// Elsewhere there is no telling, and no real host to protect.
#[cfg(not(target_os = "linux"))]
fn is_from_our_user(_: &TcpStream) -> Option<bool> {
    Some(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_is_refused_past_its_rate() {
        let mut gate = Gate::new(Access::SameUser);
        gate.calls = DefaultKeyedRateLimiter::keyed(Quota::per_hour(NonZeroU32::new(2).unwrap()));
        let codes = [(); 3].map(|()| {
            gate.admit(&Request::new(()), &[Role::Operator]).err().map(|status| status.code())
        });
        assert_eq!(codes, [None, None, Some(tonic::Code::ResourceExhausted)]);
    }
}
