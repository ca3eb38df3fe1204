//! Chooses where one partition's range ends and the next begins, from a sample of the rows.
//!
//! A bound is a value and an address, so the rows of one value, or the nulls, can be shared out.

use std::ops::RangeInclusive;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::codec::Codec;
use super::rows::{KeyedRows, Position};
use super::scan;
use crate::base::concurrent::CONCURRENT_READS;
use crate::base::document::base64_bytes;
use crate::base::error::{Error, Result};
use crate::base::limits::PARTITIONS;
use crate::base::opaque::Opaque;
use crate::family::{Layout, PartitionInput};
use crate::table::sample::SampleSize;
use crate::table::{Target, fragments};

/// Any bytes make a bound, so sampled keys are truncated to keep the sample and the plan small.
const BOUND_BYTES: RangeInclusive<usize> = 256..=4096;
/// What a read of long values may hold.
const READ_BYTES: usize = 4 << 20;
/// What a row takes in a block, beside its key.
const ADDRESS_BYTES: usize = 6;

/// The first position past a partition's range.
#[derive(Serialize, Deserialize)]
struct End {
    is_null: bool,
    #[serde(with = "base64_bytes")]
    key: Vec<u8>,
    address: u64,
}

/// Ranges with about as many rows each: the fewest whose blocks a task can hold in memory.
pub(super) async fn sampled(
    target: &Target,
    codec: &Codec,
    ids: &[u32],
    counts: RangeInclusive<usize>,
) -> Result<Vec<PartitionInput>> {
    let (count, most) = counts.into_inner();
    let (mut sample, lengths): (Vec<Position>, Vec<usize>) = match count {
        1 => Default::default(),
        _ => (sample(target, codec, ids, count).await?.into_iter()).unzip(),
    };
    sample.sort_unstable();
    let row_bytes = ADDRESS_BYTES + lengths.iter().sum::<usize>().div_ceil(sample.len().max(1));
    let bytes = fragments::live_rows(&target.dataset, ids)? as usize * row_bytes;
    let needed = bytes.div_ceil((target.memory_budget / 5 * 2).max(1));
    // A multiple of the count keeps every worker busy to the end.
    let count = needed
        .next_multiple_of(count)
        .clamp(count, most.min(PARTITIONS.most / 4).max(count));
    let range = |partition: usize| {
        let end = sample.get(partition * sample.len() / count);
        let end = end.map(|(key, address)| End {
            is_null: key.is_none(),
            key: key.clone().unwrap_or_default(),
            address: *address,
        });
        Ok(PartitionInput::Range(Opaque::new(&end)?))
    };
    (1..=count).map(range).collect()
}

/// `count` ranges whose ends an outside engine chooses.
pub(super) fn open_ended(count: usize) -> Vec<PartitionInput> {
    vec![PartitionInput::Range(Opaque::default()); count]
}

/// Each partition's end. One without takes all rows that are left.
pub(super) fn ends(layout: &Layout) -> Result<Vec<Option<Position>>> {
    let end = |input: &PartitionInput| {
        let end: Option<End> = match input {
            PartitionInput::Range(end) => end.read()?,
            PartitionInput::Fragments(_) => None,
        };
        Ok(end.map(|end| ((!end.is_null).then_some(end.key), end.address)))
    };
    layout.partitions.iter().map(end).collect()
}

/// Sampled rows, each with its key's whole length. Deleted ones drop out.
async fn sample(
    target: &Target,
    codec: &Codec,
    ids: &[u32],
    partitions: usize,
) -> Result<Vec<(Position, usize)>> {
    let sizes = fragments::physical_rows(&target.dataset, ids).await?;
    let size = SampleSize::of(sizes.iter().sum(), partitions);
    let takes = size.pick(ids, &sizes);
    let longest = target.memory_budget / 2 / (size.rows as usize).max(1);
    let longest = longest.clamp(*BOUND_BYTES.start(), *BOUND_BYTES.end());
    let read = |(fragment, offsets): (u32, Vec<u32>)| async move {
        let (mut batches, mut sampled) = (scan::take(target, fragment, offsets)?, Vec::new());
        while let Some(taken) = batches.try_next().await? {
            let rows = KeyedRows::of(codec, &taken.values, &taken.addresses)?;
            sampled.extend((0..rows.len()).map(|at| {
                let (key, address) = rows.position(at);
                let length = key.as_ref().map_or(0, Vec::len);
                let key = key.map(|key| key[..length.min(longest)].to_vec());
                ((key, address), length)
            }));
        }
        Ok::<_, Error>(sampled)
    };
    // The reads are tiny and all workers wait for them, so as many run as the store can take.
    let store = target.dataset.object_store(None).await?;
    let mut at_once = store.io_parallelism().max(CONCURRENT_READS);
    if !codec.has_words() {
        at_once = at_once.min(target.memory_budget / READ_BYTES).max(2);
    }
    let reads: Vec<_> = takes.into_iter().map(read).collect();
    let samples = stream::iter(reads).buffer_unordered(at_once);
    samples.try_concat().await
}
