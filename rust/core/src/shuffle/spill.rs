//! A nameless file that blocks are appended to.

use std::fs::File;
use std::io::{ErrorKind, Result};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::buffer::spare_capacity;
use rustix::io::{pread, retry_on_intr};

use crate::shuffle::page_cache::{offer, reserve, reserve_whole};

/// Linux caches an aligned write of this size in one piece, which it can use again as a whole.
pub(crate) const LARGEST_WRITE: usize = 2 << 20;

pub(crate) struct Spill {
    file: Arc<File>,
    tail: Mutex<Tail>,
}

/// The bytes that wait for a write, and where they go.
#[derive(Default)]
struct Tail {
    start: u64,
    bytes: Vec<u8>,
    /// The disk was given the bytes before this.
    written_out: u64,
}

impl AsFd for Spill {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Spill {
    pub fn new(folder: &Path) -> Result<Self> {
        Ok(Self {
            file: Arc::new(tempfile::tempfile_in(folder)?),
            tail: Mutex::default(),
        })
    }

    /// Says that it is one of several files that will each take about that many bytes.
    pub fn expect(&self, size: u64, files: u64) {
        let _no_write = self.tail();
        reserve_whole(&self.file, size, files);
    }

    fn tail(&self) -> MutexGuard<'_, Tail> {
        self.tail.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the bytes' offset. The file grows to multiples of `step`, and the rest waits. The
    /// disk takes its oldest bytes, so that about `cached` are in the page cache alone.
    pub fn append(&self, bytes: &[u8], step: usize, cached: u64) -> Result<u64> {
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
            let old = tail.written_out..boundary.saturating_sub(cached);
            tail.written_out = offer(&self.file, old);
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
        let tail = self.tail();
        let written = tail.start.saturating_sub(offset).min(size as u64) as usize;
        let skipped = offset.saturating_sub(tail.start) as usize;
        let waiting = tail.bytes[skipped..][..size - written].to_vec();
        drop(tail);
        // Into memory that nothing has cleared first.
        let mut bytes = Vec::with_capacity(size);
        while bytes.len() < written {
            let at = offset + bytes.len() as u64;
            if retry_on_intr(|| pread(&self.file, spare_capacity(&mut bytes), at))? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
        bytes.truncate(written);
        bytes.extend(waiting);
        Ok(bytes)
    }
}
