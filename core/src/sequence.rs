//! Numbers what travels one way on one connection. The state machines need each message once and in
//! order, and make good any loss with a new connection.

use std::cmp::Ordering;

use crate::guard::Guard;

#[derive(Clone, Copy, Debug, Default)]
pub struct Sequence(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a message was lost, or came out of order")]
pub struct Gap;

impl Sequence {
    /// For the sender.
    pub fn number(&mut self) -> u64 {
        self.0 += 1;
        self.0
    }

    /// For the receiver: whether this one is new. After a gap, close the connection.
    pub fn accept(&mut self, number: u64) -> Result<bool, Gap> {
        match number.cmp(&(self.0 + 1)) {
            _ if !Guard::Sequence.stands() => Ok(true),
            Ordering::Less => Ok(false),
            Ordering::Equal => Ok(self.number() == number),
            Ordering::Greater => Err(Gap),
        }
    }
}
