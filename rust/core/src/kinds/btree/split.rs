//! The split stage: reads fragments, sorts them in runs, and cuts each run at the bounds.
//!
//! Its blocks depend only on the plan and the memory budget, so a repeated split gives the same.

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::buckets::Buckets;
use super::codec::Codec;
use super::rows::{KeyedRows, Position, partition_point};
use super::scan::{self, Values, WORD_BATCH_ROWS};
use super::sort::Sorter;
use super::{bounds, payload};
use crate::base::error::{Error, Result};
use crate::family::Task;
use crate::shuffle::exchange::{Block, Label, block_bytes};
use crate::table::fragments;

/// A run of this many rows sorts within the processor's cache.
const CACHED_RUN_ROWS: usize = 1 << 17;
/// Runs grow so that a partition merges about this many, and gets this many rows from each. A merge
/// of many more leaves the processor's cache, which costs more than sorting longer runs.
const RUNS: usize = 200;
const PIECE_ROWS: usize = 2048;
/// A long run's first keys, which are the sample for its buckets.
const SAMPLED_ROWS: usize = 1 << 15;
/// A sort cannot be cancelled, so a larger run would make a cancel wait.
const LARGEST_RUN: usize = 128 << 20;
/// What a row needs while it is sorted, beside a copy of itself.
const SORTING_BYTES: usize = 16;
const WORD_ROW_BYTES: usize = 16;

struct Splitter {
    values: BoxStream<'static, Result<Values>>,
    codec: Codec,
    sorter: Sorter,
    /// The current run or bucket of one, and the first of its rows that is in no block yet.
    rows: KeyedRows,
    next_row: usize,
    /// The run's other buckets, and its whole length.
    buckets: Option<Buckets>,
    run_rows: usize,
    /// Each partition's end as a position, and as one of `rows`.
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
    let values = scan::scan(task.target, &codec, &task.layout.splits[split])?;
    let splitter = Splitter {
        values: values.fuse().boxed(),
        rows: KeyedRows::new(&codec),
        codec,
        sorter: Sorter::default(),
        next_row: 0,
        buckets: None,
        run_rows: 0,
        bounds: bounds::ends(task.layout)?,
        cuts: Vec::new(),
        earlier_rows: vec![0; task.layout.partitions.len()],
        label: task.first_label(split),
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
            self.sort_more().await?;
        }
        if self.rows.len() > 0 {
            return Ok(Some(self.cut_block()));
        }
        // The counts tell a build where its rows will stand in the segment.
        let earlier = self.earlier_rows.pop();
        let label = self.label.for_partition(self.earlier_rows.len()).last();
        Ok(earlier.map(|count| payload::of_earlier_rows(label, count)))
    }

    /// Reads a run into `rows`, or else its nulls and first bucket.
    async fn read_run(&mut self) -> Result<()> {
        let most_rows = CACHED_RUN_ROWS
            .max(self.segment_rows / RUNS)
            .max(self.bounds.len() * PIECE_ROWS);
        // The rest is for reading ahead, and for vectors that grow by doubling.
        let most_bytes = (self.memory_budget / 2).min(LARGEST_RUN);
        let fitting_words = most_bytes / (2 * WORD_ROW_BYTES + SORTING_BYTES);
        let expected_rows = most_rows.min(fitting_words).min(self.segment_rows);
        let mut is_undecided = self.codec.has_words() && expected_rows > 2 * CACHED_RUN_ROWS;
        let (rows, mut bytes) = (&mut self.rows, 0);
        (self.buckets, self.run_rows) = (None, 0);
        while self.run_rows < most_rows
            && 2 * bytes + SORTING_BYTES * self.run_rows < most_bytes
            && let Some(batch) = self.values.try_next().await?
        {
            let (rows_before, bytes_before) = (rows.len(), rows.bytes_in(0..rows.len()));
            rows.append(&self.codec, &batch.values, &batch.addresses)?;
            self.run_rows += rows.len() - rows_before;
            bytes += rows.bytes_in(0..rows.len()) - bytes_before;
            if is_undecided && rows.addresses.len() >= SAMPLED_ROWS {
                is_undecided = false;
                self.buckets = Buckets::for_run(rows, expected_rows);
                if self.buckets.is_none() {
                    // Vectors that grew would leave as much again with the allocator.
                    rows.reserve((expected_rows + WORD_BATCH_ROWS).saturating_sub(rows.len()));
                }
            }
            if let Some(buckets) = &mut self.buckets {
                buckets.scatter(rows);
            }
        }
        if let Some(buckets) = &mut self.buckets {
            buckets.pop_into(rows);
        }
        self.label.run += 1;
        Ok(())
    }

    /// Sorts the next bucket of this run, or else the next run.
    async fn sort_more(&mut self) -> Result<()> {
        self.rows.discard(self.rows.len());
        self.next_row = 0;
        if let Some(buckets) = &mut self.buckets {
            buckets.pop_into(&mut self.rows);
        }
        if self.rows.len() == 0 {
            self.read_run().await?;
        }
        let rows = &mut self.rows;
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
        let size = block_bytes(self.memory_budget, self.segment_rows / self.run_rows);
        self.next_row = rows.end_within(start..self.cuts[partition], size);
        self.label.sequence += 1;
        let label = self.label.for_partition(partition);
        payload::of_rows(label, rows, start..self.next_row)
    }
}
