//! Hints about local files. Each is only for speed, so a system may refuse it.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};
use tokio::sync::Semaphore;

/// Files of fewer bytes in all are likely to be deleted before the system writes them out.
pub(crate) const LARGE_BYTES: u64 = 1 << 30;
/// A smaller file is freed in less time than a thread takes to start.
const SLOW_TO_FREE_BYTES: u64 = 1 << 20;
const HELD_FILES: usize = 4;

/// Limits the files that are held open, and their threads.
static FREEING: Semaphore = Semaphore::const_new(64);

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

/// Closes a file that has no name, without waiting. The last close frees its blocks, and waits for
/// the disk where the file system discards them.
pub(crate) fn close_behind(file: impl Send + 'static) {
    if let Ok(permit) = FREEING.try_acquire() {
        let thread = std::thread::Builder::new().name("lance-indexer-free".into());
        let _ = thread.spawn(move || drop((file, permit)));
    }
}

/// Opens some of a folder's large files. Removing the folder then only takes their names, and
/// leaves the rest to [`close_behind`].
pub(crate) fn hold_large(folder: &Path) -> Vec<File> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries
        .filter(|entry| (entry.metadata()).is_ok_and(|file| file.len() >= SLOW_TO_FREE_BYTES))
        .filter_map(|entry| File::open(entry.path()).ok())
        .take(HELD_FILES)
        .collect()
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
