//! The threads on which tasks compute: one pool for the process, with a thread for each core.

use std::num::NonZero;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use lance_indexer_kernels::Stop;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio_util::sync::CancellationToken;

use crate::base::error::{Error, Result};

/// A pool of threads that start when a task needs them, and end when none does.
#[derive(Clone)]
pub(crate) struct Cores {
    pub count: usize,
    running: Arc<Mutex<Weak<ThreadPool>>>,
}

impl Cores {
    /// The process's pool, so that an executor's tasks share its cores whichever builders they use.
    /// Rayon cannot keep a job to part of a pool, so fewer workers than cores get a smaller one.
    pub fn up_to(workers: usize) -> Self {
        static PROCESS: LazyLock<Cores> = LazyLock::new(|| {
            // An engine may have given this process only some of the machine's.
            let given = std::env::var("LANCE_CPU_THREADS").ok();
            let given = given.and_then(|count| count.trim().parse().ok());
            let all = || std::thread::available_parallelism().ok();
            Cores::new(given.or_else(all).map_or(1, NonZero::get))
        });
        match workers < PROCESS.count {
            true => Self::new(workers),
            false => PROCESS.clone(),
        }
    }

    fn new(count: usize) -> Self {
        let running = Arc::default();
        Self { count, running }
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

/// Prefetches a value's first cache line.
#[inline]
pub(crate) fn prefetch<T>(_value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has this instruction, and it is only a hint.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(std::ptr::from_ref(_value).cast());
    }
}

/// As [`prefetch`], but into the L1 cache. The place need not be valid.
#[inline]
pub(crate) fn prefetch_for_write<T>(_place: *const T) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn builders_that_may_use_every_core_share_one_pool() {
        let all = Cores::up_to(usize::MAX);
        let (first, second) = (all.start(), Cores::up_to(all.count).start());
        assert!(Arc::ptr_eq(&first.unwrap().0, &second.unwrap().0));
    }

    #[test]
    fn one_worker_computes_on_one_thread() {
        assert_eq!(Cores::up_to(1).start().unwrap().0.current_num_threads(), 1);
    }

    #[test]
    fn a_pool_ends_with_its_last_task() {
        let cores = Cores::new(2);
        let (first, second) = (cores.start().unwrap(), cores.start().unwrap());
        let pool = Arc::downgrade(&first.0);
        drop(first);
        assert!(pool.upgrade().is_some());
        drop(second);
        assert!(pool.upgrade().is_none());
    }
}
