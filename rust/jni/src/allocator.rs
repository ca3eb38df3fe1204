//! The library's own allocator. The JVM and other libraries keep theirs.
//!
//! Builds pass through many buffers of megabytes. With glibc's allocator each is mapped anew, which
//! takes up to half of a build's time, and what is freed in one thread is of no use to the next.

use std::ffi::{CStr, c_char};
use std::ptr::null_mut;
use std::time::Duration;

use tikv_jemalloc_sys::mallctl;
use tikv_jemallocator::Jemalloc;
use tokio::sync::oneshot;

#[global_allocator]
static ALLOCATOR: Jemalloc = Jemalloc;

/// Freed memory is reused by all threads and for any size, and goes back to the system within a few
/// seconds. The environment variable `_RJEM_MALLOC_CONF` overrides these.
const SETTINGS: &CStr = c"narenas:1,oversize_threshold:0,thp:always,dirty_decay_ms:4000,\
    lg_extent_max_active_fit:64,background_thread:true,max_background_threads:1";

#[unsafe(export_name = "_rjem_malloc_conf")]
static SETTINGS_FOR_JEMALLOC: &c_char = unsafe { &*SETTINGS.as_ptr() };

/// Has large buffers reused like any others. jemalloc makes its first arena before it applies the
/// setting `oversize_threshold`, and that arena would return each free stretch of 8 MiB at once.
pub(crate) fn reuse_large_buffers() {
    const THRESHOLD: &CStr = c"arena.0.oversize_threshold";
    let mut bytes = usize::MAX;
    let (value, size) = ((&raw mut bytes).cast(), size_of::<usize>());
    // SAFETY: this control reads a `size_t` from `value`.
    unsafe { mallctl(THRESHOLD.as_ptr(), null_mut(), null_mut(), value, size) };
}

/// Returns freed memory to the system in a moment, unless the result is dropped first.
///
/// A merge that writes much can then cache its file where the sorted rows were. A merge that only
/// links files ends sooner than the memory could be returned, and would be slowed by that.
pub(crate) fn give_back_soon() -> impl Send {
    const WAIT: Duration = Duration::from_millis(30);
    let (guard, dropped) = oneshot::channel::<()>();
    tokio::spawn(async move {
        if tokio::time::timeout(WAIT, dropped).await.is_err() {
            tokio::task::spawn_blocking(give_back);
        }
    });
    guard
}

fn give_back() {
    const ALL_ARENAS: &CStr = c"arena.4096.purge";
    // SAFETY: this control reads and writes no value.
    unsafe { mallctl(ALL_ARENAS.as_ptr(), null_mut(), null_mut(), null_mut(), 0) };
}
