//! A nameless file that blocks are appended to.

use std::fs::File;
use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::page_cache::reserve;

/// Linux caches an aligned write of this size in one piece, which it can use again as a whole.
pub(crate) const LARGEST_WRITE: usize = 2 << 20;

pub(crate) struct Spill {
    file: File,
    tail: Mutex<Tail>,
}

/// The bytes that wait for a write, and where they go.
#[derive(Default)]
struct Tail {
    start: u64,
    bytes: Vec<u8>,
}

impl AsFd for Spill {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Spill {
    pub fn new(folder: &Path) -> Result<Self> {
        Ok(Self {
            file: tempfile::tempfile_in(folder)?,
            tail: Mutex::default(),
        })
    }

    fn tail(&self) -> MutexGuard<'_, Tail> {
        self.tail.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the bytes' offset. The file grows to multiples of `step`, and the rest waits.
    pub fn append(&self, bytes: &[u8], step: usize) -> Result<u64> {
        let mut tail = self.tail();
        let offset = tail.start + tail.bytes.len() as u64;
        let end = offset + bytes.len() as u64;
        let boundary = end - end % step as u64;
        let (due, rest) = bytes.split_at(boundary.saturating_sub(offset) as usize);
        // A vector that grew by doubling would take up to twice its share.
        let room = step.saturating_sub(tail.bytes.len()).max(due.len());
        tail.bytes.reserve_exact(room);
        if !due.is_empty() {
            tail.bytes.extend_from_slice(due);
            reserve(&self.file, tail.start..boundary);
            self.file.write_all_at(&tail.bytes, tail.start)?;
            tail.start = boundary;
            tail.bytes.clear();
        }
        tail.bytes.extend_from_slice(rest);
        Ok(offset)
    }

    /// Writes the bytes that wait, and frees their memory. If that fails, they go on waiting.
    pub fn settle(&self) {
        let mut tail = self.tail();
        if self.file.write_all_at(&tail.bytes, tail.start).is_ok() {
            tail.start += std::mem::take(&mut tail.bytes).len() as u64;
        }
    }

    /// Some bytes that were appended.
    pub fn read(&self, offset: u64, size: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        let tail = self.tail();
        let written = tail.start.saturating_sub(offset).min(size as u64);
        let (written, waiting) = bytes.split_at_mut(written as usize);
        let skipped = offset.saturating_sub(tail.start) as usize;
        waiting.copy_from_slice(&tail.bytes[skipped..][..waiting.len()]);
        drop(tail);
        self.file.read_exact_at(written, offset)?;
        Ok(bytes)
    }
}
