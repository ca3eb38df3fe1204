//! Brings the partitions' Lance files into the merge's own file, on a local file system.
//!
//! Where that takes a copy, Lance's `concat_files` takes about four times as long.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use tokio::task::spawn_blocking;
use uuid::Uuid;
use xxhash_rust::xxh3::Xxh3;

use super::files::{PAGES, local};
use super::pieces::Pieces;
use super::shared_file::{self, DEPOSIT, Deposit, SHARED};
use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::family::Task;
use crate::format::index_file::BUFFER_BYTES;
use crate::format::local_file::LocalFile;
use crate::format::output::Output;
use crate::shuffle::page_cache::{self, LARGE_BYTES};
use crate::table::Target;

/// Aligned writes of this size stay in the processor's cache, and beat `copy_file_range` on ext4.
const WRITE_BYTES: u64 = 512 << 10;
/// A cancel waits for this much.
const STEP_BYTES: u64 = 64 << 20;

/// Where a partition's Lance file is.
struct Source {
    folder: Uuid,
    name: &'static str,
    pieces: Pieces,
    checksum: Option<u64>,
}

impl Source {
    async fn of(target: &Target, output: &Output) -> Result<Self> {
        if output.files[0].0 != DEPOSIT {
            return Ok(Self {
                folder: output.uuid,
                name: PAGES,
                pieces: Pieces::whole(output.files[0].1, 0),
                checksum: None,
            });
        }
        let path = local(target, output.uuid, DEPOSIT);
        let deposit = Deposit::decode(&spawn_blocking(|| std::fs::read(path)).await??)?;
        Ok(Self {
            folder: deposit.folder,
            name: SHARED,
            pieces: deposit.pieces,
            checksum: Some(deposit.checksum),
        })
    }

    fn spoilt(&self, how: &str) -> Error {
        let (folder, name) = (self.folder, self.name);
        Error::stale(format!("the index file _indices/{folder}/{name} {how}"))
    }

    fn explain(&self, error: io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::NotFound => self.spoilt("is missing, perhaps removed by a cleanup"),
            io::ErrorKind::UnexpectedEof => self.spoilt("is truncated"),
            _ => error.into(),
        }
    }

    fn open(&self, target: &Target) -> Result<Arc<File>> {
        let file = File::open(local(target, self.folder, self.name));
        Ok(Arc::new(file.map_err(|error| self.explain(error))?))
    }

    /// Copies it to the offset `start`. A file takes one write at a time, so a second thread would
    /// mostly spin. Filling a mapping on it saves a quarter of the time, for nearly twice the CPU.
    async fn copy(&self, target: &Target, to: &Arc<File>, start: u64, forget: bool) -> Result<()> {
        let (from, mut checksum) = (self.open(target)?, Xxh3::new());
        for done in (0..self.pieces.size).step_by(STEP_BYTES as usize) {
            let ranges: Vec<_> = self.pieces.locate(done..done + STEP_BYTES).collect();
            let (from, to, mut at) = (from.clone(), to.clone(), start + done);
            let step = spawn_blocking(move || {
                let mut buffer = vec![0; WRITE_BYTES as usize];
                for range in ranges {
                    let mut left = range.clone();
                    while let Some(bytes) = read_some(&from, &mut left, &mut buffer, at)? {
                        checksum.update(bytes);
                        to.write_all_at(bytes, at)?;
                        at += bytes.len() as u64;
                    }
                    if forget {
                        page_cache::forget(&from, range);
                    }
                }
                Ok(checksum)
            });
            checksum = step.await?.map_err(|error| self.explain(error))?;
        }
        match self.checksum.is_none_or(|sum| sum == checksum.digest()) {
            true => Ok(()),
            false => Err(self.spoilt("is damaged: its checksum does not match")),
        }
    }
}

/// Takes from the start of a range as much as makes an aligned write at the offset `to`.
fn read_some<'a>(
    from: &File,
    left: &mut Range<u64>,
    buffer: &'a mut [u8],
    to: u64,
) -> io::Result<Option<&'a [u8]>> {
    let size = (WRITE_BYTES - to % WRITE_BYTES).min(left.end - left.start);
    let bytes = &mut buffer[..size as usize];
    from.read_exact_at(bytes, left.start)?;
    left.start += size;
    Ok((size > 0).then_some(bytes))
}

/// Gives the attempt's file of pages, which lacks a footer, and where each partition is in it.
pub(super) async fn gather(
    task: Task<'_>,
    parts: &[&Output],
    attempt: Uuid,
) -> Result<(LocalFile, Vec<Pieces>)> {
    let (target, path) = (task.target, local(task.target, attempt, PAGES));
    let sources = read_each(parts, |part| Source::of(target, part)).await?;
    let attempts = parts.iter().map(|part| part.uuid).collect();
    if let Some(file) = shared_file::claim(task, &attempts, &path) {
        return Ok((file, sources.into_iter().map(|it| it.pieces).collect()));
    }

    let (mut out, mut places) = (LocalFile::create(&path)?, Vec::new());
    for Source { pieces, .. } in &sources {
        let start = out.end.next_multiple_of(BUFFER_BYTES);
        places.push(Pieces::whole(pieces.size, start));
        out.end = start + pieces.size;
    }
    // All at once: allocating reads from the disk, which the copy will keep busy.
    let (whole, end) = (out.file.clone(), out.end);
    spawn_blocking(move || page_cache::reserve(&whole, 0..end)).await?;
    let is_large = end >= LARGE_BYTES;
    for (nth, (source, place)) in sources.iter().zip(&places).enumerate() {
        if is_large && let Some(next) = sources.get(nth + 1) {
            let (file, ranges) = (next.open(target)?, next.pieces.locate(0..next.pieces.size));
            page_cache::prefetch(ranges.map(|range| (file.clone(), range)).collect());
        }
        let start = place.span().start;
        source.copy(target, &out.file, start, is_large).await?;
    }
    Ok((out, places))
}
