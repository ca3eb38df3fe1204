//! Where a partition's Lance file lies within a larger local file.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, ready, try_join_all};
use lance_core::deepsize::{Context, DeepSizeOf};
use lance_io::traits::Reader;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use crate::format::index_file::BUFFER_BYTES;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Pieces {
    pub size: u64,
    /// Each piece's offset in the Lance file, and in the larger one. Both ascend.
    starts: Vec<(u64, u64)>,
}

impl Pieces {
    pub fn whole(size: u64, at: u64) -> Self {
        let starts = vec![(0, at)];
        Self { size, starts }
    }

    /// Places the next bytes past `end`, so that the Lance file's buffers stay aligned.
    pub fn push(&mut self, size: u64, end: u64) -> u64 {
        let mut at = end;
        if self.starts.is_empty() || self.span().end != end {
            at = end.next_multiple_of(BUFFER_BYTES) + self.size % BUFFER_BYTES;
            self.starts.push((self.size, at));
        }
        self.size += size;
        at
    }

    /// From the first piece to the end of the last.
    pub fn span(&self) -> Range<u64> {
        match (self.starts.first(), self.starts.last()) {
            (Some((_, first)), Some((start, at))) => *first..at + (self.size - start),
            _ => 0..0,
        }
    }

    /// The ranges of the larger file that hold a range of the Lance file.
    pub fn locate(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let begun = (self.starts).partition_point(|(start, _)| *start <= range.start);
        (begun.saturating_sub(1)..self.starts.len()).map_while(move |nth| {
            let (start, at) = self.starts[nth];
            let end = self.starts.get(nth + 1).map_or(self.size, |next| next.0);
            let (from, to) = (range.start.max(start), range.end.min(end));
            (from < to).then(|| at + (from - start)..at + (to - start))
        })
    }

    /// Where a buffer starts in the larger file, if it is in one piece.
    pub fn place(&self, offset: u64, size: u64) -> Option<u64> {
        let mut ranges = self.locate(offset..offset + size.max(1));
        let first = ranges.next()?;
        (first.end - first.start == size.max(1)).then_some(first.start)
    }

    /// Reads the Lance file out of the larger one.
    pub fn reader(&self, larger: Arc<dyn Reader>) -> Arc<dyn Reader> {
        let pieces = self.clone();
        Arc::new(PieceReader { larger, pieces })
    }
}

#[derive(Debug)]
struct PieceReader {
    larger: Arc<dyn Reader>,
    pieces: Pieces,
}

impl DeepSizeOf for PieceReader {
    fn deep_size_of_children(&self, _: &mut Context) -> usize {
        size_of_val(self.pieces.starts.as_slice())
    }
}

impl Reader for PieceReader {
    fn path(&self) -> &Path {
        self.larger.path()
    }

    fn block_size(&self) -> usize {
        self.larger.block_size()
    }

    fn io_parallelism(&self) -> usize {
        self.larger.io_parallelism()
    }

    fn size(&self) -> BoxFuture<'_, object_store::Result<usize>> {
        ready(Ok(self.pieces.size as usize)).boxed()
    }

    fn get_range(&self, range: Range<usize>) -> BoxFuture<'static, object_store::Result<Bytes>> {
        let ranges = self.pieces.locate(range.start as u64..range.end as u64);
        let reads = ranges.map(|at| self.larger.get_range(at.start as usize..at.end as usize));
        let reads = try_join_all(reads);
        async { Ok(reads.await?.concat().into()) }.boxed()
    }

    fn get_all(&self) -> BoxFuture<'_, object_store::Result<Bytes>> {
        self.get_range(0..self.pieces.size as usize)
    }
}
