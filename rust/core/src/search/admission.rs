//! Bounds the scans that a process's searches run at once, and so their threads and memory.

use std::sync::LazyLock;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::base::cores::Cores;
use crate::base::error::{Error, Result};

/// A large scan takes a whole core's slots. Small ones mostly wait for the store, so they take fewer.
const SLOTS_PER_CORE: u64 = 16;
const ROWS_PER_SLOT: u64 = 4096;

static SLOTS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(Cores::up_to(usize::MAX).count * SLOTS_PER_CORE as usize));

/// Waits, in order of arrival, until a scan of so many rows may run.
pub(super) async fn admit_scan(rows: u64) -> Result<SemaphorePermit<'static>> {
    let slots = rows.div_ceil(ROWS_PER_SLOT).clamp(1, SLOTS_PER_CORE);
    let permit = SLOTS.acquire_many(slots as u32).await;
    permit.map_err(|closed| Error::internal(closed.to_string()))
}
