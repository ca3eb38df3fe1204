//! Hints about local files. Each is only for speed, so a system may refuse it.

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;

use rustix::fs::{FallocateFlags, fallocate};

/// Files of fewer bytes in all are likely to be deleted before the system writes them out.
pub(crate) const LARGE_BYTES: u64 = 1 << 30;

/// Allocates a range of a file ahead, which makes writing it a third faster.
pub(crate) fn reserve(file: &File, range: Range<u64>) {
    if !range.is_empty() {
        let length = range.end - range.start;
        let _ = fallocate(file, FallocateFlags::empty(), range.start, length);
    }
}

/// Has the disk take a finished file now, while the cores have other work. Linux slows every
/// writer down once a share of its memory waits for the disk.
pub(crate) fn write_behind(path: PathBuf) {
    // Not on the runtime, which would wait for it when it shuts down.
    let thread = std::thread::Builder::new().name("lance-indexer-flush".into());
    let _ = thread.spawn(|| File::open(path)?.sync_data());
}

/// Frees the memory that caches a range which is on disk, for the next write to use.
pub(crate) fn forget(file: &File, range: Range<u64>) {
    #[cfg(target_os = "linux")]
    if let length @ Some(_) = std::num::NonZero::new(range.end - range.start) {
        let _ = rustix::fs::fadvise(file, range.start, length, rustix::fs::Advice::DontNeed);
    }
    #[cfg(not(target_os = "linux"))]
    let _ = (file, range);
}
