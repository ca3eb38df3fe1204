//! Copies the start of one local file into a range of another, on several cores where that gains.
//!
//! A file takes one write at a time, and a second writer spins. Filling a mapping of the file takes
//! no such turn, but costs two thirds more. So one thread writes, while the others map.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use lance_indexer_kernels::Stop;
use rayon::prelude::*;

use crate::cores::stopped;
use crate::error::Result;
use crate::page_cache;

/// Aligned writes of this size stay in the processor's cache, and beat `copy_file_range` on ext4.
const WRITE_BYTES: u64 = 512 << 10;
/// What a thread takes at a time. Linux caches a file in pieces of up to half of this.
const STEP_BYTES: u64 = 4 << 20;

pub(crate) struct Destination<'a> {
    file: &'a File,
    can_be_mapped: bool,
    frees_sources: bool,
    /// Whoever holds the buffer has the turn to write.
    buffer: Mutex<Vec<u8>>,
}

impl<'a> Destination<'a> {
    /// For a new file that is open to read and write, and will have `size` bytes or more. With
    /// `frees_sources`, what has been copied leaves the cache.
    pub fn new(file: &'a File, size: u64, frees_sources: bool) -> Self {
        // All at once: allocating reads from the disk, which the copy will keep busy.
        let is_reserved = page_cache::reserve(file, 0..size);
        Self {
            file,
            can_be_mapped: is_reserved && is_on_ext4(file),
            frees_sources,
            buffer: Mutex::new(vec![0; WRITE_BYTES as usize]),
        }
    }

    /// Fills a range from the start of `from`. Uses the current Rayon pool.
    pub fn fill(&self, range: Range<u64>, from: &File, stop: Stop<'_>) -> Result<()> {
        let copy = |step: Range<u64>| {
            if stop() {
                return Err(stopped());
            }
            let (source, read) = (step.start - range.start, step.end - range.start);
            let turn = self.buffer.try_lock();
            match turn {
                Ok(mut buffer) => self.write(step, from, source, &mut buffer)?,
                Err(_) if self.map(step.clone(), from, source).is_ok() => {}
                // A mapping's errors do not name their cause, and a write's do.
                Err(_) => self.write(step, from, source, &mut vec![0; WRITE_BYTES as usize])?,
            }
            if self.frees_sources {
                // From a step back, since the cache's pieces straddle the steps' ends.
                page_cache::forget(from, source.saturating_sub(STEP_BYTES)..read);
            }
            Ok(())
        };
        let mut steps = aligned(range.clone(), STEP_BYTES);
        match self.can_be_mapped {
            true => steps.par_bridge().try_for_each(copy),
            false => steps.try_for_each(copy),
        }
    }

    fn write(&self, to: Range<u64>, from: &File, source: u64, buffer: &mut [u8]) -> io::Result<()> {
        aligned(to.clone(), WRITE_BYTES).try_for_each(|piece| {
            let bytes = &mut buffer[..(piece.end - piece.start) as usize];
            from.read_exact_at(bytes, source + piece.start - to.start)?;
            self.file.write_all_at(bytes, piece.start)
        })
    }

    fn map(&self, to: Range<u64>, from: &File, source: u64) -> io::Result<()> {
        let mut options = memmap2::MmapOptions::new();
        options.offset(to.start).len((to.end - to.start) as usize);
        // SAFETY: only the system's read touches the mapping, so a fault is an error and no signal.
        let mut mapping = unsafe { options.map_mut(self.file) }?;
        // These have Linux make large pages, and none ahead, where the writer would make its own.
        #[cfg(target_os = "linux")]
        let _ = [memmap2::Advice::HugePage, memmap2::Advice::Random].map(|a| mapping.advise(a));
        from.read_exact_at(&mut mapping, source)
    }
}

/// The range, cut at the multiples of `size`.
fn aligned(range: Range<u64>, size: u64) -> impl Iterator<Item = Range<u64>> {
    let pieces = range.start / size..range.end.div_ceil(size);
    let pieces =
        pieces.map(move |nth| range.start.max(nth * size)..range.end.min((nth + 1) * size));
    pieces.filter(|piece| !piece.is_empty())
}

/// Elsewhere the gain is not known, and a mount of a network's store may need its writes in order.
#[cfg(target_os = "linux")]
fn is_on_ext4(file: &File) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type == libc::EXT4_SUPER_MAGIC)
}

#[cfg(not(target_os = "linux"))]
fn is_on_ext4(_: &File) -> bool {
    false
}
