//! The threads on which a builder's tasks compute: as many as it has workers, at most one a core.

use std::num::NonZero;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use lance_indexer_kernels::Stop;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio_util::sync::CancellationToken;

use crate::base::error::{Error, Result};

/// All tasks of a builder share its threads, which end when none needs them.
#[derive(Clone)]
pub(crate) struct Cores {
    pub count: usize,
    running: Arc<Mutex<Weak<ThreadPool>>>,
}

impl Cores {
    pub fn up_to(workers: usize) -> Self {
        static CORES: LazyLock<usize> = LazyLock::new(|| {
            // An engine may have given this process only some of the machine's.
            let given = std::env::var("LANCE_CPU_THREADS").ok();
            let given = given.and_then(|count| count.trim().parse().ok());
            let all = || std::thread::available_parallelism().ok();
            given.or_else(all).map_or(1, NonZero::get)
        });
        Self {
            count: workers.min(*CORES),
            running: Arc::default(),
        }
    }

    pub fn start(&self) -> Result<Threads> {
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(pool) = running.upgrade() {
            return Ok(Threads(pool));
        }
        let pool = ThreadPoolBuilder::new().num_threads(self.count);
        let pool = pool.thread_name(|_| "lance-indexer-cpu".into()).build();
        let pool =
            Arc::new(pool.map_err(|e| Error::internal(format!("cannot start a thread: {e}")))?);
        *running = Arc::downgrade(&pool);
        Ok(Threads(pool))
    }
}

#[derive(Clone)]
pub(crate) struct Threads(Arc<ThreadPool>);

impl Threads {
    /// Runs work that may use Rayon. It is told to stop when the future is dropped.
    pub async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(Stop<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let dropped = CancellationToken::new();
        let _guard = dropped.clone().drop_guard();
        let run = move || self.0.install(|| work(&|| dropped.is_cancelled()));
        tokio::task::spawn_blocking(run).await?
    }
}

/// Has the processor fetch a value's first bytes into its cache, without waiting for them.
#[inline]
pub(crate) fn expect_reading<T>(_value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has this instruction, and it is only a hint.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(std::ptr::from_ref(_value).cast());
    }
}

/// As [`expect_reading`], but into the nearest cache. The place need not be valid.
#[inline]
pub(crate) fn expect_writing<T>(_place: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has this instruction, which never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(_place.cast());
    }
}

/// The error for work that was stopped. Nobody waits for it any more.
pub(crate) fn stopped() -> Error {
    Error::internal("the work was stopped")
}
