//! The split stage: reads fragments, sorts as many rows as fit, and cuts each run at the bounds.

use std::ops::Range;
use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::key::{Codec, Keys};
use super::rows::{ColumnReader, KeyedRows, Position, Values};
use super::sort::{self, Entry};
use super::{bounds, payload};
use crate::error::{Error, Result};
use crate::exchange::{Block, Label};
use crate::family::Task;

/// A larger run sorts more slowly for each row, and makes a cancel wait.
const LARGEST_RUN: usize = 256 << 20;
/// An address, and two entries while it is sorted.
const BYTES_PER_ROW: usize = 8 + 2 * size_of::<Entry>();

struct Runs {
    values: BoxStream<'static, Result<Values>>,
    codec: Codec,
    ends: Arc<Vec<Option<Position>>>,
    /// Of the next run's first block.
    label: Label,
    run_bytes: usize,
    block_bytes: usize,
}

pub(super) fn blocks(
    task: Task<'_>,
    codec: Codec,
    split: usize,
) -> Result<BoxStream<'static, Result<Block>>> {
    let budget = task.target.memory_budget;
    let values = ColumnReader::new(task.target).scan(&task.layout.splits[split], &codec)?;
    let runs = Runs {
        values: values.fuse().boxed(),
        codec,
        ends: Arc::new(bounds::ends(task.layout)?),
        label: Label {
            segment_id: task.segment_id,
            partition: task.first_partition as u32,
            split: split as u32,
            run: 0,
            sequence: 0,
        },
        // The rest is for reading ahead, and for vectors that grow by doubling.
        run_bytes: (budget / 2).min(LARGEST_RUN),
        // A build holds one block of every run.
        block_bytes: (budget / 1024).clamp(8 << 10, 256 << 10),
    };
    let runs = stream::try_unfold(runs, |mut runs| async move {
        let blocks = runs.next().await?;
        Ok::<_, Error>(blocks.map(|blocks| (stream::iter(blocks.map(Ok)), runs)))
    });
    Ok(runs.try_flatten().boxed())
}

impl Runs {
    async fn next(&mut self) -> Result<Option<Cutter>> {
        let mut rows = KeyedRows::new(&self.codec);
        while let Some(batch) = self.values.try_next().await? {
            rows.append(&self.codec, &batch.values, batch.addresses())?;
            let key_bytes = match &rows.keys {
                Keys::Words(words) => 8 * words.len(),
                Keys::Bytes(keys) => 4 * keys.len() + keys.data.len(),
            };
            if key_bytes + BYTES_PER_ROW * rows.len() >= self.run_bytes {
                break;
            }
        }
        if rows.len() == 0 {
            return Ok(None);
        }
        let sort = move || (sort::sorted(&rows.keys, &rows.addresses), rows);
        let (entries, rows) = tokio::task::spawn_blocking(sort).await?;
        let mut cutter = Cutter {
            rows,
            entries,
            ends: self.ends.clone(),
            partition: 0,
            left: 0..0,
            label: self.label,
            block_bytes: self.block_bytes,
        };
        cutter.left.end = cutter.end_of_partition();
        self.label.run += 1;
        Ok(Some(cutter))
    }
}

/// The blocks of one sorted run.
struct Cutter {
    rows: KeyedRows,
    entries: Vec<Entry>,
    ends: Arc<Vec<Option<Position>>>,
    partition: usize,
    /// The partition's rows that are in no block yet, counting the nulls first.
    left: Range<usize>,
    label: Label,
    block_bytes: usize,
}

impl Cutter {
    fn end_of_partition(&self) -> usize {
        let nulls = &self.rows.null_addresses;
        let end = match self.ends.get(self.partition) {
            Some(Some(end)) if self.partition + 1 < self.ends.len() => end,
            _ => return self.rows.len(),
        };
        let (Some(key), address) = (end.0.as_deref(), end.1) else {
            return nulls.partition_point(|null| *null < end.1);
        };
        let is_before = |entry: &Entry| match &self.rows.keys {
            Keys::Words(_) => (entry.key.to_be_bytes().as_slice(), entry.row) < (key, address),
            Keys::Bytes(keys) => {
                let row = entry.row as usize;
                (keys.get(row), self.rows.addresses[row]) < (key, address)
            }
        };
        nulls.len() + self.entries.partition_point(is_before)
    }

    /// A block of the first rows that are left, and how many it has.
    fn block(&self) -> (Block, usize) {
        let (label, nulls) = (self.label, &self.rows.null_addresses);
        let Some(start) = self.left.start.checked_sub(nulls.len()) else {
            let addresses = &nulls[self.left.start..self.left.end.min(nulls.len())];
            let count = addresses.len().min(self.block_bytes / 8);
            return (payload::of_nulls(label, &addresses[..count]), count);
        };
        let entries = &self.entries[start..start + self.left.len()];
        let Keys::Bytes(keys) = &self.rows.keys else {
            let count = entries.len().min(self.block_bytes / 16);
            return (payload::of_words(label, &entries[..count]), count);
        };
        let (mut count, mut key_bytes) = (0, 0);
        while count < entries.len() && key_bytes + 12 * count < self.block_bytes {
            key_bytes += keys.get(entries[count].row as usize).len();
            count += 1;
        }
        let addresses = &self.rows.addresses;
        let block = payload::of_bytes(label, &entries[..count], key_bytes, keys, addresses);
        (block, count)
    }
}

impl Iterator for Cutter {
    type Item = Block;

    fn next(&mut self) -> Option<Block> {
        if self.left.start == self.rows.len() {
            return None;
        }
        while self.left.is_empty() {
            self.partition += 1;
            self.label.partition += 1;
            self.left.end = self.end_of_partition();
        }
        let (block, count) = self.block();
        self.left.start += count;
        self.label.sequence += 1;
        Some(block)
    }
}
