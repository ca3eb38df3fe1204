//! Runs stages off the JVM's threads, while the calling thread watches for a cancellation.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use jni::{Env, jni_sig, jni_str};
use lance_indexer::Error;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::entry::{Failure, Result, panicked};
use crate::handles::{Closed, lock};
use crate::logging;

/// Lance's futures and DataFusion's planner overflow the 1 MiB that a JVM thread has.
const STACK_BYTES: usize = 16 << 20;
/// Each running stage holds a blocking thread, and its file I/O needs more of them.
const BLOCKING_THREADS: usize = 16_384;
const WATCH_INTERVAL: Duration = Duration::from_millis(50);
/// How long a cancelled call waits for its stage to reach an await.
const STOP_WAIT: Duration = Duration::from_millis(1500);

/// The cores that this process was given.
pub(crate) static THREADS: AtomicUsize = AtomicUsize::new(1);
static RUNTIME: Mutex<Option<Runtime>> = Mutex::new(None);

pub(crate) fn handle() -> lance_indexer::Result<Handle> {
    let mut slot = lock(&RUNTIME);
    let runtime = match &mut *slot {
        Some(runtime) => runtime,
        empty => empty.insert(
            Builder::new_multi_thread()
                .worker_threads(THREADS.load(Ordering::Relaxed))
                .thread_name("lance-indexer")
                .thread_stack_size(STACK_BYTES)
                .max_blocking_threads(BLOCKING_THREADS)
                .enable_all()
                .build()?,
        ),
    };
    Ok(runtime.handle().clone())
}

/// Ends the runtime's threads. The next call starts new ones.
pub(crate) fn shut_down() {
    if let Some(runtime) = lock(&RUNTIME).take() {
        runtime.shutdown_background();
    }
}

/// Runs a stage. An interrupt, or a close of one of `owners`, cancels it.
pub(crate) fn run<T: Send + 'static>(
    env: &mut Env,
    owners: &[Closed],
    stage: impl AsyncFnOnce() -> lance_indexer::Result<T> + Send + 'static,
) -> Result<T> {
    check_cancelled(env, owners)?;
    Task::spawn(stage).join(env, owners)
}

/// Runs a stage that must not stop half way. It can be cancelled only before it starts.
pub(crate) fn run_to_end<T: Send + 'static>(
    env: &mut Env,
    stage: impl AsyncFnOnce() -> lance_indexer::Result<T> + Send + 'static,
) -> Result<T> {
    check_cancelled(env, &[])?;
    let mut task = Task::spawn(stage);
    let outcome = park_on(&mut task.outcome, || {
        logging::flush(env);
        Ok(())
    });
    Task::result(outcome?)
}

/// A running stage. Dropping it cancels the stage, and waits for it to stop.
pub(crate) struct Task<T> {
    outcome: JoinHandle<Option<lance_indexer::Result<T>>>,
    stop: Option<oneshot::Sender<()>>,
}

impl<T: Send + 'static> Task<T> {
    /// Each stage has a thread of its own, so that its sorting never holds up another's I/O.
    pub fn spawn(stage: impl AsyncFnOnce() -> lance_indexer::Result<T> + Send + 'static) -> Self {
        let (stop, stopped) = oneshot::channel();
        let outcome = tokio::task::spawn_blocking(move || {
            let stage = Box::pin(stage());
            Handle::current().block_on(async {
                tokio::select! {
                    biased;
                    _ = stopped => None,
                    result = stage => Some(result),
                }
            })
        });
        Self {
            outcome,
            stop: Some(stop),
        }
    }

    pub fn join(mut self, env: &mut Env, owners: &[Closed]) -> Result<T> {
        Self::result(wait(env, owners, &mut self.outcome)?)
    }

    fn result(
        outcome: <JoinHandle<Option<lance_indexer::Result<T>>> as Future>::Output,
    ) -> Result<T> {
        match outcome {
            Ok(Some(result)) => Ok(result?),
            Ok(None) => Err(Failure::Cancelled("the stage was stopped")),
            Err(error) => Err(error
                .try_into_panic()
                .map_or_else(Error::from, |payload| panicked(&*payload))
                .into()),
        }
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.stop = None;
        if self.outcome.is_finished() {
            return;
        }
        // The stage holds nothing of Java's, so it can be left to stop by itself.
        let deadline = Instant::now() + STOP_WAIT;
        let stopped = park_on(&mut self.outcome, || {
            if Instant::now() < deadline {
                Ok(())
            } else {
                Err(Failure::Cancelled("the stage is still running"))
            }
        });
        if stopped.is_err() {
            log::warn!("a cancelled stage is in a long computation, and will stop after it");
        }
    }
}

/// Waits for a shallow future, such as a channel's, on the calling thread.
pub(crate) fn wait<F: Future>(env: &mut Env, owners: &[Closed], future: F) -> Result<F::Output> {
    park_on(future, || {
        logging::flush(env);
        check_cancelled(env, owners)
    })
}

pub(crate) fn check_cancelled(env: &mut Env, owners: &[Closed]) -> Result<()> {
    if owners.iter().any(Closed::is_set) {
        return Err(Failure::Cancelled("the object was closed during the call"));
    }
    let cancelled = env.with_local_frame(4, |env| {
        env.call_static_method(
            jni_str!("io/lanceindexer/internal/jni/CallWatch"),
            jni_str!("cancelled"),
            jni_sig!("()Z"),
            &[],
        )?
        .z()
    })?;
    if cancelled {
        return Err(Failure::Cancelled("the call was interrupted"));
    }
    Ok(())
}

/// Polls a future, and calls `watch` at intervals. The runtime's timers would be late when its
/// threads are busy, which is when a cancellation matters.
fn park_on<F: Future>(future: F, mut watch: impl FnMut() -> Result<()>) -> Result<F::Output> {
    struct Unpark(Thread);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Ok(output);
        }
        let parked = Instant::now();
        thread::park_timeout(WATCH_INTERVAL);
        if parked.elapsed() >= WATCH_INTERVAL {
            watch()?;
        }
    }
}
