use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::sync::mpsc::Receiver;
use tokio_stream::Stream;
use tonic::{Response, Status, Streaming};

/// Keeps a batch well under gRPC's limit of 4 MiB a message.
const BATCH_MAX: usize = 128;

/// Yields whatever has queued up since the last batch, and never waits to fill one.
pub fn batches<T>(queue: Receiver<T>) -> impl Stream<Item = Vec<T>> + Unpin {
    Batches(queue)
}

/// Every row of a listing that comes in pages.
pub async fn rows<P, R>(
    pages: Response<Streaming<P>>,
    rows_of: impl Fn(P) -> Vec<R>,
) -> Result<Vec<R>, Status> {
    let (mut pages, mut rows) = (pages.into_inner(), Vec::new());
    while let Some(page) = pages.message().await? {
        rows.extend(rows_of(page));
    }
    Ok(rows)
}

struct Batches<T>(Receiver<T>);

impl<T> Stream for Batches<T> {
    type Item = Vec<T>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Vec<T>>> {
        let mut batch = Vec::new();
        self.0
            .poll_recv_many(context, &mut batch, BATCH_MAX)
            .map(|count| (count > 0).then_some(batch))
    }
}

#[cfg(test)]
mod tests {
    use tokio_test::{assert_pending, assert_ready_eq, task};

    use super::*;

    #[test]
    fn queued_messages_leave_together_in_bounded_batches() {
        let (sender, queue) = tokio::sync::mpsc::channel(1000);
        let mut stream = task::spawn(batches(queue));
        assert_pending!(stream.poll_next());
        (0..=BATCH_MAX).for_each(|number| sender.try_send(number).unwrap());
        assert!(stream.is_woken());
        assert_ready_eq!(stream.poll_next(), Some((0..BATCH_MAX).collect()));
        assert_ready_eq!(stream.poll_next(), Some(vec![BATCH_MAX]));
        drop(sender);
        assert_ready_eq!(stream.poll_next(), None);
    }
}
