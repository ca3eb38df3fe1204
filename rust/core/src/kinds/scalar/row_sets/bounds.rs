//! The plan: how many tasks a segment is worth, and ranges of keys whose lists are equally large.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::postings::Postings;
use crate::base::concurrent::CONCURRENT_READS;
use crate::base::document::base64_bytes;
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::family::{self, Parallelism, PartitionInput};
use crate::format::containers;
use crate::format::row_sets::Layout;
use crate::table::sample::SampleSize;
use crate::table::values::Scan;
use crate::table::{RowRange, Target, fragments};

/// Any bytes make a bound, so sampled keys are truncated to keep the sample and the plan small.
const BOUND_BYTES: usize = 256;
/// What a read of sampled values may hold.
const TAKE_BATCH_BYTES: usize = 1 << 20;
/// Fewer are not worth a task, or a shuffle.
const TASK_POSTINGS: u64 = 1 << 19;
const TASK_KEY_BYTES: u64 = 4 << 20;
/// A list takes two bytes for each of its rows, but at most a bit for each row of the segment.
const POSTING_BYTES: u64 = 2;
const ROWS_PER_DENSE_BYTE: u64 = 8;
/// A list is one value of the file. At worst it is held serialized, and twice by Lance's encoder.
const LIST_COPIES: u64 = 3;
const LEAST_LIST_MEMORY: usize = 64 << 20;

/// The first key of a partition.
#[derive(Serialize, Deserialize)]
struct Start(#[serde(with = "base64_bytes")] Vec<u8>);

/// The first key of each partition but the first.
pub(super) fn of(layout: &family::Layout) -> Result<Vec<Vec<u8>>> {
    let start = |input: &PartitionInput| match input {
        PartitionInput::Range(start) => Ok(start.read::<Start>()?.0),
        PartitionInput::Fragments(_) => Err(Error::invalid("the plan is malformed")),
    };
    layout.partitions.iter().skip(1).map(start).collect()
}

pub(super) fn as_bound(key: &[u8]) -> Vec<u8> {
    key[..key.len().min(BOUND_BYTES)].to_vec()
}

fn most_list_bytes(target: &Target) -> u64 {
    target.memory_budget.max(LEAST_LIST_MEMORY) as u64 / LIST_COPIES
}

/// The rows of a segment in which any list fits a task's budget.
pub(in crate::kinds::scalar) fn most_segment_rows(target: &Target) -> u64 {
    most_list_bytes(target) * ROWS_PER_DENSE_BYTE
}

/// The sample for a segment of so many rows.
pub(in crate::kinds::scalar) fn sample_size(
    target: &Target,
    layout: Layout,
    rows: u64,
    parallelism: Parallelism,
) -> SampleSize {
    let partitions = match parallelism.workers.max(parallelism.partitions.unwrap_or(1)) {
        1 if rows > most_segment_rows(target) => 2,
        partitions => partitions,
    };
    // A text or a list has many keys, and takes long to read.
    let most = match layout {
        Layout::Bitmap => partitions,
        Layout::LabelList => 128,
        Layout::Ngram => 16,
    };
    SampleSize::of(rows, partitions.min(most))
}

pub(in crate::kinds::scalar) async fn lay_out(
    target: &Target,
    layout: Layout,
    ids: &[u32],
    parallelism: Parallelism,
) -> Result<family::Layout> {
    let sizes = fragments::physical_rows(&target.dataset, ids).await?;
    let size = sample_size(target, layout, sizes.iter().sum(), parallelism);
    let sample = Sample::read(target, layout, size.pick(ids, &sizes)).await?;
    let rows = fragments::live_rows(&target.dataset, ids)?;
    let scaled = |count: u64| (count as f64 * rows as f64 / sample.rows.max(1) as f64) as u64;
    let (mut entry_bytes, mut postings, mut key_bytes) = (Vec::new(), 0, 0);
    for key in sample.keys.values() {
        let list = (POSTING_BYTES * scaled(key.rows)).min(rows / ROWS_PER_DENSE_BYTE);
        // A key that was sampled once may be in no other row, and stand for as many other keys.
        let own = if key.rows == 1 {
            scaled(key.bytes)
        } else {
            check_fit(target, rows, list)?;
            key.bytes
        };
        entry_bytes.push((list + own).max(1));
        postings += scaled(key.rows);
        key_bytes += own;
    }

    let tasks = (postings.max(rows) / TASK_POSTINGS).max(key_bytes / TASK_KEY_BYTES);
    let tasks = (tasks as usize).clamp(1, parallelism.workers.max(1));
    let count = parallelism.partitions.unwrap_or(tasks);
    let splits = tasks.max(parallelism.workers.min(count));
    let splits = RowRange::balanced(&target.dataset, ids, splits)?;
    // A list is never divided, so a few keys make few partitions. The splits then do most of the work.
    let keys = Vec::from_iter(sample.keys.into_keys());
    let later = fragments::balance(&entry_bytes, count).into_iter().skip(1);
    let starts = [Vec::new()].into_iter();
    let starts = Vec::from_iter(starts.chain(later.map(|run| keys[run.start].clone())));
    if splits.len() <= 1 && starts.len() == 1 {
        return Ok(family::Layout {
            splits: Vec::new(),
            partitions: splits.into_iter().map(PartitionInput::Fragments).collect(),
        });
    }
    let range = |start| Ok(PartitionInput::Range(Opaque::new(&Start(start))?));
    let partitions = starts.into_iter().map(range).collect::<Result<_>>()?;
    Ok(family::Layout { splits, partitions })
}

/// Segments of the default size pass, though they are cut between fragments.
fn check_fit(target: &Target, rows: u64, list_bytes: u64) -> Result<()> {
    if list_bytes <= most_list_bytes(target) / 2 * 3 {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "in a segment of {rows} rows, the most frequent key of column {} needs about {} MiB in one \
         task, whose budget is {} MiB; raise the budget, or keep segments to {} rows with \
         num_segments",
        target.column.path,
        (LIST_COPIES * list_bytes) >> 20,
        target.memory_budget >> 20,
        most_segment_rows(target)
    )))
}

#[derive(Default)]
struct Sample {
    /// Deleted rows drop out.
    rows: u64,
    /// By their bounds.
    keys: BTreeMap<Vec<u8>, SampledKey>,
}

#[derive(Default)]
struct SampledKey {
    rows: u64,
    bytes: u64,
}

impl Sample {
    async fn read(target: &Target, layout: Layout, takes: Vec<(u32, Vec<u32>)>) -> Result<Self> {
        let scans = takes.into_iter().map(|take| {
            let scan = Scan::of_rows(target, vec![take]).with_row_id();
            scan.batch_bytes(TAKE_BATCH_BYTES)
        });
        let scans = stream::iter(Vec::from_iter(scans)).map(Scan::stream);
        let mut batches = scans.try_flatten_unordered(CONCURRENT_READS).boxed();
        let schema = layout.schema(&target.column.data_type);
        let (mut postings, mut sample) = (Postings::new(layout, &schema)?, Self::default());
        while let Some(batch) = batches.try_next().await? {
            sample.rows += postings.add(&batch, usize::MAX)? as u64;
            for (key, list) in postings.take() {
                let sampled = sample.keys.entry(as_bound(&key)).or_default();
                sampled.rows += containers::first(&list, usize::MAX).1;
                sampled.bytes = sampled.bytes.max(key.len() as u64);
            }
        }
        Ok(sample)
    }
}
