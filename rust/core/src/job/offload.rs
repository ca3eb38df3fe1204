//! Keeps heavy work off the caller's Tokio workers.
//!
//! Tasks sort and encode for seconds between two awaits. So each gets a thread of its own, and only
//! its I/O and timers use the caller's runtime.

use futures::channel::{mpsc, oneshot};
use futures::future::{self, BoxFuture};
use futures::stream::BoxStream;
use futures::{FutureExt, SinkExt, StreamExt, TryFutureExt, stream};
use tokio::runtime::Handle;

use super::Context;
use crate::base::error::{Error, Result};

/// Lance's futures and DataFusion's planner need far more than a thread has by default.
const STACK_BYTES: usize = 16 << 20;
/// How far a stream's thread may run ahead of its reader.
const WAITING_ITEMS: usize = 4;

impl Context {
    /// Runs work on a thread that starts at the first poll. A drop stops it at its next await.
    pub(crate) fn offload<T, F>(
        &self,
        work: impl FnOnce(Self) -> F,
    ) -> BoxFuture<'static, Result<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let work = work(self.clone()).boxed();
        match self.inline {
            true => work,
            false => on_own_thread(work).boxed(),
        }
    }

    /// Likewise for a stream that computes as it is polled.
    pub(crate) fn offload_stream<T: Send + 'static>(
        &self,
        items: BoxStream<'static, Result<T>>,
    ) -> BoxStream<'static, Result<T>> {
        if self.inline {
            return items;
        }
        let (sender, received) = mpsc::channel(WAITING_ITEMS);
        let forward = items.map(Ok).forward(sender).map(|_reader_left| Ok(()));
        let failure = on_own_thread(forward.boxed()).into_stream();
        let failure = failure.filter_map(|ended| future::ready(ended.err().map(Err)));
        stream::select(received, failure).boxed()
    }
}

/// Not in Tokio's blocking pool: tasks that filled it would wait for ever for their own file I/O.
async fn on_own_thread<T: Send + 'static>(work: BoxFuture<'static, Result<T>>) -> Result<T> {
    let (mut sender, outcome) = oneshot::channel();
    let runtime = Handle::current();
    let run = move || {
        let finished = runtime.block_on(async {
            tokio::select! {
                biased;
                () = sender.cancellation() => None,
                result = work => Some(result),
            }
        });
        finished.map(|result| sender.send(result));
    };
    let thread = std::thread::Builder::new().name("lance-indexer-task".into());
    thread.stack_size(STACK_BYTES).spawn(run)?;
    let panicked =
        |_| Error::internal("a task panicked; its message is in the panic hook's output");
    outcome.map_err(panicked).await?
}

/// Lets another thread read a borrowed stream. The future serves that reader, an item for each of
/// its polls, and ends when the reader is dropped.
pub(crate) fn lend<'a, T: Send + 'static>(
    mut items: BoxStream<'a, Result<T>>,
) -> (BoxStream<'static, Result<T>>, impl Future<Output = ()> + 'a) {
    let (asks, mut asked) = mpsc::channel::<oneshot::Sender<Option<Result<T>>>>(0);
    let serve = async move {
        while let Some(reply) = asked.next().await {
            let _reader_left = reply.send(items.next().await);
        }
    };
    // A lender that is gone must not pass for the end of the stream.
    let gone = || Error::invalid("the sorted stream broke off");
    let reader = stream::try_unfold(asks, move |mut asks| async move {
        let (reply, item) = oneshot::channel();
        asks.send(reply).await.map_err(|_| gone())?;
        let item = item.await.map_err(|_| gone())?.transpose()?;
        Ok(item.map(|item| (item, asks)))
    });
    (reader.boxed(), serve)
}
