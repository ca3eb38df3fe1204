//! Finds keys in fragments by reading their key columns, which are then kept in order.

use std::ops::Range;

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use lance::dataset::fragment::FileFragment;
use lance_core::ROW_ADDR;
use lance_table::format::Fragment;
use roaring::RoaringBitmap;

use super::hits::Hits;
use super::{Finding, take};
use crate::base::error::Result;
use crate::kinds::probe::SortedKeys;
use crate::table::key_cache::Origin;
use crate::table::{fragments, stamp};

/// A fragment's keys are read, sorted and cached in parts of so many rows.
const PART_ROWS: u64 = 1 << 18;
const PARTS_AT_ONCE: usize = 8;

pub(super) async fn find(on: &Finding<'_>, within: &RoaringBitmap, hits: &mut Hits) -> Result<()> {
    let (ids, wanted) = (Vec::from_iter(within), &on.wanted.sorted);
    let sizes = fragments::physical_rows(on.dataset, &ids).await?;
    let mut loads = Vec::new();
    for (fragment, rows) in fragments::find(on.dataset, &ids)?.into_iter().zip(sizes) {
        let columns = on.wanted.columns.iter();
        let files = columns.map(|it| (it.id, &it.data_type, stamp::values_digest(fragment, it)));
        let parts = on
            .cache
            .parts(Origin::Fragment(fragment.id as u32), Vec::from_iter(files));
        for part in 0..rows.div_ceil(PART_ROWS) {
            let start = part * PART_ROWS;
            let offsets = start as usize..rows.min(start + PART_ROWS) as usize;
            let load = async move { parts.load(part, read(on, fragment, offsets).boxed()).await };
            loads.push(load.boxed());
        }
    }
    let mut parts = stream::iter(loads).buffered(PARTS_AT_ONCE).boxed();
    while let Some(part) = parts.try_next().await? {
        part.join(wanted, wanted.all(), &mut |rows, keys| hits.add(rows, keys))?;
        tokio::task::coop::consume_budget().await;
    }
    Ok(())
}

/// With the deleted rows, so that it holds for every version that has these files.
async fn read(on: &Finding<'_>, fragment: &Fragment, offsets: Range<usize>) -> Result<SortedKeys> {
    let rows = offsets.len() as u32;
    let fragment = FileFragment::new(on.dataset.clone(), fragment.clone());
    let reader = fragment.open(&on.wanted.projection, take::as_stored());
    let reader = reader.boxed().await?;
    let batches = reader.take_range(offsets.start as u32..offsets.end as u32, rows);
    let batches: Vec<_> = batches.boxed().await?.buffered(1).try_collect().await?;
    let rows = take::joined(batches)?;
    let addresses = rows[ROW_ADDR].as_primitive::<UInt64Type>().values();
    SortedKeys::of(&on.wanted.columns_in(&rows)?, addresses)
}
