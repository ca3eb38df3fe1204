//! Hints about local files. Each is only for speed, so a system may refuse it.

use std::cmp::Reverse;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use tokio::sync::{Semaphore, SemaphorePermit};

/// Files of fewer bytes in all are likely to be finished before the system writes any of them out.
pub(crate) const LARGE_BYTES: u64 = 1 << 30;
/// Linux lets a tenth of its memory wait for the disk, which is about this much on a small server.
/// Writing out sooner takes the cores' time, and keeps the disk busy when the commit needs it.
pub(crate) const UNWRITTEN_BYTES: u64 = 2 << 30;
pub(crate) const HUGE_PAGE_BYTES: u64 = 2 << 20;
/// Linux cuts a larger request to read ahead short on some disks.
const PREFETCH_BYTES: u64 = 256 << 10;
const WRITE_OUT_BYTES: u64 = 8 << 20;

/// Limits the files that are open only to be freed later.
static FREEING: Semaphore = Semaphore::const_new(64);
/// One growing file at a time has the disk.
static WRITING: Semaphore = Semaphore::const_new(1);

/// Not on the runtime, which would wait for the work when it shuts down.
fn in_background(work: impl FnOnce() + Send + 'static) {
    let thread = std::thread::Builder::new().name("lance-indexer-disk".into());
    let _ = thread.spawn(work);
}

/// Allocates a range of a file ahead, which makes writing it a third faster.
pub(crate) fn reserve(file: &File, range: Range<u64>) {
    if !range.is_empty() {
        let length = range.end - range.start;
        let _ = fallocate(file, FallocateFlags::empty(), range.start, length);
    }
}

/// Allocates one of several files that will grow to about that size, if they are large in all and
/// the disk has room to spare. Allocating reads from the disk, so a writer that did it in steps
/// would wait behind every burst of writes. Nothing may write to the file meanwhile.
pub(crate) fn reserve_whole(file: &File, size: u64, files: u64) {
    const SHARE_OF_ROOM: u64 = 4;
    let room = fstatvfs(file).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
    let in_all = size.saturating_mul(files);
    if (LARGE_BYTES..room / SHARE_OF_ROOM).contains(&in_all)
        && is_on_ext4_or_xfs(file)
        && let Ok(before) = file.metadata()
        && fallocate(file, FallocateFlags::empty(), 0, size).is_err()
    {
        // What it did get may be all that a quota had left.
        let _ = file.set_len(before.len());
    }
}

/// Both are local, allocate without writing, and know that they need read nothing of such a range.
#[cfg(target_os = "linux")]
fn is_on_ext4_or_xfs(file: &File) -> bool {
    let kind = rustix::fs::fstatfs(file).map(|system| system.f_type);
    matches!(kind, Ok(libc::EXT4_SUPER_MAGIC | libc::XFS_SUPER_MAGIC))
}

#[cfg(not(target_os = "linux"))]
fn is_on_ext4_or_xfs(_: &File) -> bool {
    false
}

/// Gives the page cache its memory for one huge page of a reserved range. Unlike a write, this
/// does not lock the file.
#[cfg(target_os = "linux")]
pub(crate) fn populate(file: &File, start: u64) {
    use std::os::fd::AsRawFd;

    use libc::{MADV_HUGEPAGE, MADV_POPULATE_READ, MADV_RANDOM, MAP_SHARED, PROT_READ};
    if !is_on_ext4_or_xfs(file) {
        return;
    }
    let (anywhere, size) = (std::ptr::null_mut(), HUGE_PAGE_BYTES as usize);
    let (descriptor, start) = (file.as_raw_fd(), start as i64);
    // SAFETY: the mapping is new and never dereferenced. Past the file's end the advice only fails.
    unsafe {
        let mapped = libc::mmap(anywhere, size, PROT_READ, MAP_SHARED, descriptor, start);
        if mapped != libc::MAP_FAILED {
            for advice in [MADV_HUGEPAGE, MADV_RANDOM, MADV_POPULATE_READ] {
                if libc::madvise(mapped, size, advice) != 0 {
                    break;
                }
            }
            libc::munmap(mapped, size);
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn populate(_: &File, _: u64) {}

/// Has the disk take a finished range now, while the cores have other work. Once a share of its
/// memory waits for the disk, Linux writes it out in a burst, and every read queues behind that.
pub(crate) fn write_behind(file: File, range: Range<u64>) {
    in_background(move || drop(write_out(file, range)));
}

/// As [`write_behind`], for the start of a range in a file that may be deleted soon. Takes nothing
/// while the disk is busy with an earlier offer, so a slow disk slows no writer. Gives where to go on.
pub(crate) fn offer(file: &Arc<File>, range: Range<u64>) -> u64 {
    const MOST_STEPS: u64 = 8;
    let steps = (range.end.saturating_sub(range.start) / WRITE_OUT_BYTES).min(MOST_STEPS);
    let Some(permit) = (steps > 0).then(|| WRITING.try_acquire().ok()).flatten() else {
        return range.start;
    };
    let (file, end) = (file.clone(), range.start + steps * WRITE_OUT_BYTES);
    in_background(move || drop((write_out(file, range.start..end), permit)));
    end
}

/// In steps, so that no read queues behind the whole range. A sync would also have the disk empty
/// its own cache, which stops it for longer.
#[cfg(target_os = "linux")]
fn write_out(file: impl AsFd, range: Range<u64>) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    let (descriptor, step) = (file.as_fd().as_raw_fd(), WRITE_OUT_BYTES);
    let flags = libc::SYNC_FILE_RANGE_WRITE | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    for start in range.step_by(step as usize) {
        // SAFETY: the file is open, and the call touches none of this process's memory.
        if unsafe { libc::sync_file_range(descriptor, start as i64, step as i64, flags) } != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn write_out(_: impl AsFd, _: Range<u64>) -> io::Result<()> {
    Ok(())
}

/// Has the disk read some ranges of files that will soon be needed, where they are not cached.
pub(crate) fn prefetch(ranges: Vec<(impl AsFd + Send + 'static, Range<u64>)>) {
    if cfg!(not(target_os = "linux")) || ranges.is_empty() {
        return;
    }
    in_background(|| {
        for (file, range) in ranges {
            for start in range.clone().step_by(PREFETCH_BYTES as usize) {
                advise(&file, start..range.end.min(start + PREFETCH_BYTES), true);
            }
        }
    });
}

/// Closes a file that has no name, without waiting. The last close frees its blocks, and waits for
/// the disk where the file system discards them.
pub(crate) fn close_behind(file: impl Send + 'static) {
    if let Ok(permit) = FREEING.try_acquire() {
        in_background(move || drop((file, permit)));
    }
}

/// Open files, whose removal only takes their names. They are freed in the background when this
/// is dropped, and no sooner: removals would wait for the disk behind them.
pub(crate) struct Held(Vec<(File, SemaphorePermit<'static>)>);

impl Held {
    /// Opens the folders and their files, the largest first, as far as the limit allows. Freeing
    /// even one block waits for a busy disk.
    pub fn of(folders: &[PathBuf]) -> Self {
        // NFS keeps an open file under a hidden name, and its folder could then not be removed.
        let first = folders.first().and_then(|folder| File::open(folder).ok());
        if !first.is_some_and(|folder| is_on_ext4_or_xfs(&folder)) {
            return Self(Vec::new());
        }
        let entries = folders.iter().flat_map(|it| it.read_dir()).flatten();
        let files = entries.flatten().map(|entry| entry.path());
        let mut paths: Vec<_> = files.chain(folders.to_vec()).collect();
        paths.sort_by_cached_key(|path| Reverse(path.metadata().map_or(0, |it| it.len())));
        let open = paths.iter().flat_map(File::open);
        let held = open.map_while(|file| Some((file, FREEING.try_acquire().ok()?)));
        Self(held.collect())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let files = std::mem::take(&mut self.0);
        if !files.is_empty() {
            in_background(|| drop(files));
        }
    }
}

/// Frees the memory that caches a range which is on disk, for the next write to use.
pub(crate) fn forget(file: &File, range: Range<u64>) {
    advise(file, range, false);
}

#[cfg(target_os = "linux")]
fn advise(file: impl AsFd, range: Range<u64>, is_needed: bool) {
    use rustix::fs::{Advice, fadvise};
    let advice = match is_needed {
        true => Advice::WillNeed,
        false => Advice::DontNeed,
    };
    if let length @ Some(_) = std::num::NonZero::new(range.end - range.start) {
        let _ = fadvise(file, range.start, length, advice);
    }
}

#[cfg(not(target_os = "linux"))]
fn advise(_: impl AsFd, _: Range<u64>, _: bool) {}
