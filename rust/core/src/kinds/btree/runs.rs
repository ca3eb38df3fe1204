//! Merges a partition's runs into one order.
//!
//! Each step takes, from every run, the rows up to a common limit, and a radix sort orders them
//! within the cache. That costs the same for each row however many runs there are, and about a
//! third of a loser tree. Runs come in the order of their addresses, so equal keys go to the
//! earlier run first.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::path::PathBuf;

use uuid::Uuid;

use super::codec::Codec;
use super::payload;
use super::rows::{KeyedRows, partition_point};
use super::sort::Sorter;
use crate::base::error::{Error, Result};
use crate::shuffle::exchange::{Exchange, Label, Run, block_bytes};

const BATCH_ROWS: usize = 1 << 15;
const BATCH_BYTES: usize = 2 << 20;
/// Fewer rows than this from one run would not repay the work of finding them.
const SHORTEST_STRIDE: usize = 256;
/// A merge holds about four times a block of each run: as it came, decoded, and the key in the heap.
const BUDGET_PER_BLOCK_BYTE: usize = 4;
/// Keeps a batch within 32-bit offsets under any budget.
const MOST_BLOCK_BYTES: usize = 256 << 20;

/// A key, and the number of its run.
type Head = (Vec<u8>, usize);

struct Cursor {
    run: Run,
    block: payload::Reader,
    /// Decoded from two blocks at most. Those before `next` are merged.
    rows: KeyedRows,
    next: usize,
}

impl Cursor {
    fn left(&self) -> usize {
        self.rows.len() - self.next
    }

    fn has_more(&self) -> bool {
        !self.block.is_empty() || !self.run.is_empty()
    }

    /// Decodes the nulls of one block, and up to `most` of its other rows.
    fn load(&mut self, most: usize) -> Result<()> {
        self.rows.discard(std::mem::take(&mut self.next));
        if self.block.is_empty()
            && let Some(payload) = self.run.next_payload()?
        {
            self.block = payload::Reader::new(payload)?;
        }
        self.block.read(most, &mut self.rows)
    }

    /// Makes about `stride` rows ready, for a run that is past its nulls.
    fn fill(&mut self, stride: usize) -> Result<()> {
        while self.left() < stride.min(self.block.rows).max(1) && self.has_more() {
            self.load(stride - self.left())?;
        }
        match self.rows.null_addresses.is_empty() {
            true => Ok(()),
            false => Err(Error::invalid("the blocks of a run do not belong together")),
        }
    }
}

pub(super) struct Merger {
    codec: Codec,
    sorter: Sorter,
    /// Words are sorted in place, so in the same cached memory each time. The writer gets a copy.
    buffer: KeyedRows,
    cursors: Vec<Cursor>,
    /// The runs that may still have nulls.
    waiting: VecDeque<usize>,
    /// The next key of each other run that has one.
    heads: BinaryHeap<Reverse<Head>>,
    /// The most rows that a step takes from one run.
    stride: usize,
    earlier_rows: u64,
}

impl Merger {
    /// Where a block of each run would not fit the budget, as with long values, neighbouring runs
    /// are first merged into longer ones on disk.
    pub async fn within(
        codec: Codec,
        mut runs: Vec<Run>,
        memory_budget: usize,
        spill_folder: &Option<PathBuf>,
    ) -> Result<Self> {
        let most = (memory_budget / BUDGET_PER_BLOCK_BYTE).min(MOST_BLOCK_BYTES);
        let mut earlier_rows = 0_u64;
        while runs.len() > 2 && runs.iter().map(Run::largest_block).sum::<usize>() > most {
            let size = block_bytes(memory_budget, runs.len());
            let (longer, mut label) = (Exchange::new(0, spill_folder.clone()), Label::default());
            let mut left = runs.into_iter().peekable();
            while left.peek().is_some() {
                let (mut group, mut bytes) = (Vec::new(), 0);
                while let Some(run) =
                    left.next_if(|run| group.len() < 2 || bytes + run.largest_block() <= most)
                {
                    bytes += run.largest_block();
                    group.push(run);
                }
                let mut merger = Self::new(codec.clone(), group)?;
                earlier_rows = earlier_rows.saturating_add(merger.earlier_rows);
                label.run += 1;
                while let Some(rows) = merger.next_batch()? {
                    let mut start = 0;
                    while start < rows.len() {
                        let end = rows.end_within(start..rows.len(), size);
                        label.sequence += 1;
                        longer.put(payload::of_rows(label, &rows, start..end))?;
                        start = end;
                    }
                    // A cancel takes effect only at an await.
                    tokio::task::yield_now().await;
                }
            }
            runs = longer.runs(Uuid::nil(), 0);
        }
        let mut merger = Self::new(codec, runs)?;
        merger.earlier_rows = merger.earlier_rows.saturating_add(earlier_rows);
        Ok(merger)
    }

    fn new(codec: Codec, runs: Vec<Run>) -> Result<Self> {
        let (mut cursors, mut earlier_rows) = (Vec::new(), 0_u64);
        for run in runs {
            let mut cursor = Cursor {
                run,
                block: payload::Reader::default(),
                rows: KeyedRows::new(&codec),
                next: 0,
            };
            cursor.load(1)?;
            earlier_rows = earlier_rows.saturating_add(cursor.block.earlier_rows);
            cursors.extend((cursor.left() > 0).then_some(cursor));
        }
        Ok(Self {
            buffer: KeyedRows::new(&codec),
            codec,
            sorter: Sorter::default(),
            waiting: (0..cursors.len()).collect(),
            heads: BinaryHeap::new(),
            stride: (BATCH_ROWS / cursors.len().max(1)).max(SHORTEST_STRIDE),
            cursors,
            earlier_rows,
        })
    }

    /// The rows that the splits gave to the partitions before this one.
    pub fn earlier_rows(&self) -> u64 {
        self.earlier_rows
    }

    pub fn next_batch(&mut self) -> Result<Option<KeyedRows>> {
        let mut batch = std::mem::replace(&mut self.buffer, KeyedRows::new(&self.codec));
        batch.discard(batch.len());
        self.take_nulls(&mut batch.null_addresses)?;
        if batch.len() == 0 {
            batch.reserve(BATCH_ROWS + self.stride);
            while !self.heads.is_empty()
                && batch.len() < BATCH_ROWS / 2
                && batch.bytes_in(0..batch.len()) < BATCH_BYTES
            {
                self.step(&mut batch)?;
            }
            self.sorter.sort(&mut batch);
        }
        if self.codec.has_words() {
            let copy = batch.clone();
            self.buffer = std::mem::replace(&mut batch, copy);
        }
        Ok((batch.len() > 0).then_some(batch))
    }

    fn take_nulls(&mut self, addresses: &mut Vec<u64>) -> Result<()> {
        while addresses.len() < BATCH_ROWS
            && let Some(&number) = self.waiting.front()
        {
            let cursor = &mut self.cursors[number];
            addresses.append(&mut cursor.rows.null_addresses);
            if cursor.left() > 0 || !cursor.has_more() {
                self.waiting.pop_front();
                self.queue(number)?;
            } else {
                cursor.load(1)?;
            }
        }
        Ok(())
    }

    fn queue(&mut self, number: usize) -> Result<()> {
        let cursor = &mut self.cursors[number];
        cursor.fill(self.stride)?;
        if cursor.left() > 0 {
            let head = cursor.rows.keys.to_bytes(cursor.next);
            self.heads.push(Reverse((head, number)));
        } else {
            (cursor.block, cursor.rows) = (Default::default(), KeyedRows::new(&self.codec));
        }
        Ok(())
    }

    /// Appends rows that no row left behind precedes, in the order of their runs.
    fn step(&mut self, batch: &mut KeyedRows) -> Result<()> {
        let mut limit: Option<Head> = None;
        let mut reached = Vec::new();
        while let Some(Reverse(head)) = self.heads.peek()
            && limit.as_ref().is_none_or(|limit| head <= limit)
        {
            let number = head.1;
            self.heads.pop();
            let cursor = &self.cursors[number];
            let end = cursor.next + cursor.left().min(self.stride);
            if end < cursor.rows.len() || cursor.has_more() {
                let last = (cursor.rows.keys.to_bytes(end - 1), number);
                limit = limit.into_iter().chain([last]).min();
            }
            reached.push((number, end));
        }
        reached.sort_unstable();
        for (number, mut end) in reached {
            let Cursor { rows, next, .. } = &mut self.cursors[number];
            if let Some((key, run)) = &limit {
                let within = |at| rows.keys.compare(at, key).then(number.cmp(run)).is_le();
                end = partition_point(*next..end, within);
            }
            batch.extend(rows, std::mem::replace(next, end)..end)?;
            self.queue(number)?;
        }
        Ok(())
    }
}
