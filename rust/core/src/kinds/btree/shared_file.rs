//! The local file to which one process's builds of a segment all append their pages.
//!
//! A merge that is given exactly those builds claims the file, and need not copy a page. Only this
//! process knows how to append to it, and the claim forgets that, so no late attempt can touch an
//! index. Any other merge copies each partition out.

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::SystemTime;

use async_trait::async_trait;
use lance_io::object_writer::WriteResult;
use lance_io::traits::Writer;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWrite;
use uuid::Uuid;
use xxhash_rust::xxh3::Xxh3;

use super::files::local;
use super::pieces::Pieces;
use crate::base::document::document;
use crate::family::Task;
use crate::format::local_file::{LocalFile, link};
use crate::shuffle::page_cache::{self, HUGE_PAGE_BYTES, UNWRITTEN_BYTES};

/// In the folder of the attempt that began it.
pub(super) const SHARED: &str = "pages.bin";
/// A partition's [`Deposit`].
pub(super) const DEPOSIT: &str = "pages.json";
/// An abandoned build leaves its entry behind, and so does one that another process merges.
const MOST_UNCLAIMED: usize = 256;
/// What a large write allocates past its end: a page of each column, since both fill at once.
const AHEAD_BYTES: u64 = 16 << 20;

/// Newest first.
static UNCLAIMED: Mutex<VecDeque<Arc<SharedFile>>> = Mutex::new(VecDeque::new());

/// Where a partition's Lance file is.
#[derive(Serialize, Deserialize)]
pub(super) struct Deposit {
    pub folder: Uuid,
    pub pieces: Pieces,
    /// A receipt cannot vouch for a file that others go on writing.
    pub checksum: u64,
}

document!(Deposit, "list of a partition's pages");

struct SharedFile {
    segment_id: Uuid,
    folder: Uuid,
    path: PathBuf,
    state: Mutex<State>,
    /// Whole huge pages that are allocated, and that the page cache lacks.
    ahead: Mutex<Range<u64>>,
}

#[derive(Default)]
struct State {
    end: u64,
    attempts: HashSet<Uuid>,
    writers: usize,
    /// The file's [`stamp`], as the last writer left it.
    left: Option<(u64, SystemTime)>,
}

fn stamp(file: &File) -> Option<(u64, SystemTime)> {
    let found = file.metadata().ok()?;
    Some((found.len(), found.modified().ok()?))
}

/// Frees what was allocated past the end. It never extends a file that something else cut short.
fn trim(file: &File, end: u64) -> io::Result<()> {
    match file.metadata()?.len() > end {
        true => file.set_len(end),
        false => Ok(()),
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl SharedFile {
    /// A copy of a table has the same segments in the making.
    fn is_for(&self, task: Task<'_>) -> bool {
        self.segment_id == task.segment_id && self.path == local(task.target, self.folder, SHARED)
    }

    /// `None` if anything but a build has changed or removed it.
    fn open(&self, state: &State) -> Option<LocalFile> {
        let file = File::options().read(true).write(true).open(&self.path);
        let file = file.ok()?;
        let is_as_left = || state.left.is_some() && stamp(&file) == state.left;
        (state.writers > 0 || is_as_left()).then(|| LocalFile {
            file: Arc::new(file),
            end: state.end,
        })
    }

    /// A file takes one write at a time, and most of a write can be the wait for new memory. So
    /// whoever must wait for a turn gets the memory for the next bytes meanwhile.
    fn await_turn(&self, file: &File) -> MutexGuard<'_, State> {
        loop {
            if let Ok(state) = self.state.try_lock() {
                return state;
            }
            let mut ahead = lock(&self.ahead);
            if ahead.is_empty() {
                break;
            }
            let start = ahead.start;
            ahead.start += HUGE_PAGE_BYTES;
            drop(ahead);
            page_cache::populate(file, start);
        }
        lock(&self.state)
    }

    fn allocate_past(&self, file: &File, write: Range<u64>) {
        let next = write.end.next_multiple_of(HUGE_PAGE_BYTES);
        page_cache::reserve(file, write.start..next + AHEAD_BYTES);
        let mut ahead = lock(&self.ahead);
        *ahead = ahead.start.max(next)..next + AHEAD_BYTES;
    }
}

/// Gives the segment's shared file the name `to`, if it has the pages of these attempts and no other.
pub(super) fn claim(task: Task<'_>, attempts: &HashSet<Uuid>, to: &Path) -> Option<LocalFile> {
    let shared = {
        let mut unclaimed = lock(&UNCLAIMED);
        let nth = unclaimed.iter().position(|file| file.is_for(task))?;
        unclaimed.remove(nth)?
    };
    let state = lock(&shared.state);
    if state.writers > 0 || state.attempts != *attempts {
        return None;
    }
    let file = shared.open(&state)?;
    trim(&file.file, file.end).ok()?;
    link(&shared.path, to).ok().map(|()| file)
}

/// Looks to Lance like a file of its own. Shutting it down writes the attempt's [`Deposit`].
pub(super) struct Appender {
    shared: Arc<SharedFile>,
    file: LocalFile,
    pieces: Pieces,
    checksum: Xxh3,
    deposit: PathBuf,
    partitions: u64,
}

impl Appender {
    /// `expected_bytes` is about the size that the shared file will reach, or 0.
    pub fn new(task: Task<'_>, attempt: Uuid, expected_bytes: u64) -> io::Result<Self> {
        let mut unclaimed = lock(&UNCLAIMED);
        let begun = unclaimed.iter().find(|file| file.is_for(task));
        let begun = begun.and_then(|it| Some((it.clone(), it.open(&lock(&it.state))?)));
        let (shared, file) = match begun {
            Some(begun) => begun,
            None => {
                let shared = Arc::new(SharedFile {
                    segment_id: task.segment_id,
                    folder: attempt,
                    path: local(task.target, attempt, SHARED),
                    state: Mutex::default(),
                    ahead: Mutex::default(),
                });
                let file = LocalFile::create(&shared.path)?;
                unclaimed.retain(|file| !file.is_for(task));
                unclaimed.truncate(MOST_UNCLAIMED - 1);
                unclaimed.push_front(shared.clone());
                (shared, file)
            }
        };
        let mut state = lock(&shared.state);
        state.attempts.insert(attempt);
        state.writers += 1;
        drop(unclaimed);
        if shared.folder == attempt {
            page_cache::reserve_whole(&file.file, expected_bytes, 1);
        }
        drop(state);
        Ok(Self {
            shared,
            file,
            pieces: Pieces::default(),
            checksum: Xxh3::new(),
            deposit: local(task.target, attempt, DEPOSIT),
            partitions: task.layout.partitions.len() as u64,
        })
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.checksum.update(bytes);
        let mut state = self.shared.await_turn(&self.file.file);
        self.file.end = self.pieces.push(bytes.len() as u64, state.end);
        state.end = self.file.end + bytes.len() as u64;
        let reserve = |file: &File, write| self.shared.allocate_past(file, write);
        self.file.append_reserving(bytes, reserve)
    }
}

impl Drop for Appender {
    fn drop(&mut self) {
        let mut state = lock(&self.shared.state);
        state.writers -= 1;
        if state.writers == 0 {
            // Other segments may need the spare room before this one is merged.
            if state.attempts.len() as u64 == self.partitions {
                let _ = trim(&self.file.file, state.end);
            }
            state.left = stamp(&self.file.file);
        }
    }
}

impl AsyncWrite for Appender {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(self.get_mut().append(bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}

#[async_trait]
impl Writer for Appender {
    async fn tell(&mut self) -> lance::Result<usize> {
        Ok(self.pieces.size as usize)
    }

    async fn shutdown(&mut self) -> lance::Result<WriteResult> {
        let deposit = Deposit {
            folder: self.shared.folder,
            pieces: self.pieces.clone(),
            checksum: self.checksum.digest(),
        };
        let encoded = deposit.encode().map_err(io::Error::other)?;
        LocalFile::create(&self.deposit)?.append(&encoded)?;
        if self.pieces.size * self.partitions >= 2 * UNWRITTEN_BYTES {
            // This descriptor must close with the task: on NFS, that shows the pages to other hosts.
            page_cache::write_behind(self.file.file.try_clone()?, self.pieces.span());
        }
        let size = self.pieces.size as usize;
        Ok(WriteResult { size, e_tag: None })
    }
}
