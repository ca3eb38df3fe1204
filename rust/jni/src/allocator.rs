//! The library's own allocator. The JVM and other libraries keep theirs.
//!
//! Builds pass through many buffers of megabytes. With glibc's allocator each is mapped anew, which
//! takes up to half of a build's time, and what is freed in one thread is of no use to the next.

use std::ffi::{CStr, c_char};
use std::ptr::null_mut;

use tikv_jemalloc_sys::mallctl;
use tikv_jemallocator::Jemalloc;

#[global_allocator]
static ALLOCATOR: Jemalloc = Jemalloc;

/// Freed memory is reused by all threads and for any size, and goes back to the system within a few
/// seconds. The environment variable `_RJEM_MALLOC_CONF` overrides these.
const SETTINGS: &CStr = c"narenas:1,oversize_threshold:0,thp:always,dirty_decay_ms:4000,\
    lg_extent_max_active_fit:64,background_thread:true,max_background_threads:1";

#[unsafe(export_name = "_rjem_malloc_conf")]
static SETTINGS_FOR_JEMALLOC: &c_char = unsafe { &*SETTINGS.as_ptr() };

/// Has large buffers reused like any others. jemalloc makes its first arena before it applies the
/// setting `oversize_threshold`, and that arena would return each free extent of 8 MiB at once.
pub(crate) fn reuse_large_buffers() {
    const THRESHOLD: &CStr = c"arena.0.oversize_threshold";
    let mut bytes = usize::MAX;
    let (value, size) = ((&raw mut bytes).cast(), size_of::<usize>());
    // SAFETY: this control reads a `size_t` from `value`.
    unsafe { mallctl(THRESHOLD.as_ptr(), null_mut(), null_mut(), value, size) };
}
