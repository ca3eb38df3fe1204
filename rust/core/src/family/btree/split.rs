//! The split stage: reads fragments, sorts them in runs, and cuts each run at the bounds.

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::codec::Codec;
use super::rows::{KeyedRows, Position, partition_point};
use super::scan::{ColumnReader, Values, WORD_BATCH_ROWS};
use super::sort::Sorter;
use super::{bounds, payload};
use crate::error::{Error, Result};
use crate::exchange::{Block, Label, block_bytes};
use crate::family::Task;
use crate::fragments;

/// A run of this many rows sorts within the processor's cache.
const CACHED_RUN_ROWS: usize = 1 << 17;
/// Runs grow so that a partition merges about this many, and gets this many rows from each. A merge
/// of many more leaves the processor's cache, which costs more than sorting longer runs.
const RUNS: usize = 200;
const PIECE_ROWS: usize = 2048;
/// A larger run makes a cancel wait.
const LARGEST_RUN: usize = 128 << 20;
/// What a row needs while it is sorted, beside a copy of itself.
const SORTING_BYTES: usize = 16;
const WORD_ROW_BYTES: usize = 16;

struct Splitter {
    values: BoxStream<'static, Result<Values>>,
    codec: Codec,
    sorter: Sorter,
    /// The current run, and the first of its rows that is in no block yet.
    rows: KeyedRows,
    next_row: usize,
    /// Each partition's end as a position, and as a row of the current run.
    bounds: Vec<Option<Position>>,
    cuts: Vec<usize>,
    /// For each partition, the rows of all runs that went to those before it.
    earlier_rows: Vec<u64>,
    /// Of the next block, as if it were for the first partition.
    label: Label,
    segment_rows: usize,
    memory_budget: usize,
}

pub(super) fn blocks(
    task: Task<'_>,
    codec: Codec,
    split: usize,
) -> Result<BoxStream<'static, Result<Block>>> {
    let values = ColumnReader::new(task.target).scan(&task.layout.splits[split], &codec)?;
    let splitter = Splitter {
        values: values.fuse().boxed(),
        rows: KeyedRows::new(&codec),
        codec,
        sorter: Sorter::default(),
        next_row: 0,
        bounds: bounds::ends(task.layout)?,
        cuts: Vec::new(),
        earlier_rows: vec![0; task.layout.partitions.len()],
        label: Label::first(&task, split),
        segment_rows: fragments::live_rows(&task.target.dataset, task.fragments)? as usize,
        memory_budget: task.target.memory_budget,
    };
    let blocks = stream::try_unfold(splitter, |mut splitter| async move {
        Ok::<_, Error>(splitter.next().await?.map(|block| (block, splitter)))
    });
    Ok(blocks.boxed())
}

impl Splitter {
    async fn next(&mut self) -> Result<Option<Block>> {
        if self.next_row == self.rows.len() {
            self.sort_next_run().await?;
        }
        if self.rows.len() > 0 {
            return Ok(Some(self.cut_block()));
        }
        // The counts tell a build where its rows will stand in the segment.
        let earlier = self.earlier_rows.pop().filter(|count| *count > 0);
        let label = self.label.for_partition(self.earlier_rows.len());
        Ok(earlier.map(|count| payload::of_earlier_rows(label, count)))
    }

    async fn sort_next_run(&mut self) -> Result<()> {
        let most_rows = CACHED_RUN_ROWS
            .max(self.segment_rows / RUNS)
            .max(self.bounds.len() * PIECE_ROWS);
        // The rest is for reading ahead, and for vectors that grow by doubling.
        let most_bytes = (self.memory_budget / 2).min(LARGEST_RUN);
        let rows = &mut self.rows;
        rows.discard(rows.len());
        if most_rows > CACHED_RUN_ROWS && self.codec.has_words() {
            // Vectors that grew would leave as much again with the allocator.
            let fitting = most_bytes / (2 * WORD_ROW_BYTES + SORTING_BYTES);
            rows.reserve(most_rows.min(fitting).min(self.segment_rows) + WORD_BATCH_ROWS);
        }
        while rows.len() < most_rows
            && 2 * rows.bytes_in(0..rows.len()) + SORTING_BYTES * rows.len() < most_bytes
            && let Some(batch) = self.values.try_next().await?
        {
            rows.append(&self.codec, &batch.values, &batch.addresses)?;
        }
        self.next_row = 0;
        self.label.run += 1;
        if rows.len() == 0 {
            return Ok(());
        }
        self.sorter.sort(rows);
        let inner = &self.bounds[..self.bounds.len() - 1];
        let cut = |bound: &Option<Position>| match bound {
            Some(bound) => partition_point(0..rows.len(), |at| rows.is_before(at, bound)),
            None => rows.len(),
        };
        self.cuts = inner.iter().map(cut).chain([rows.len()]).collect();
        for (earlier, cut) in self.earlier_rows[1..].iter_mut().zip(&self.cuts) {
            *earlier += *cut as u64;
        }
        Ok(())
    }

    fn cut_block(&mut self) -> Block {
        let (rows, start) = (&self.rows, self.next_row);
        let partition = self.cuts.partition_point(|cut| *cut <= start);
        let size = block_bytes(self.memory_budget, self.segment_rows / rows.len());
        let ends = start + 1..self.cuts[partition];
        self.next_row = partition_point(ends, |end| rows.bytes_in(start..end) < size);
        self.label.sequence += 1;
        let label = self.label.for_partition(partition);
        let taken = start..self.next_row;
        let blocks = self.segment_rows / taken.len();
        payload::of_rows(label, rows, taken).one_of(blocks, self.bounds.len())
    }
}
