//! Reads a committed B-tree segment, whoever built it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use futures::TryStreamExt;
use lance::dataset::index::LanceIndexStoreExt;
use lance::dataset::rowids::get_row_id_index;
use lance::index::DatasetIndexInternalExt;
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::scalar::{IndexReader, IndexStore};
use lance_table::format::IndexMetadata;
use roaring::{RoaringBitmap, RoaringTreemap};

use super::files::{self, IDS, LOOKUP, PAGES};
use crate::base::error::{Error, Result};
use crate::family::coverage;
use crate::table::{Target, deferred_remaps, fragments};

const BATCH_ROWS: u64 = 1 << 18;

pub(super) struct Segment {
    store: LanceIndexStore,
    pub lookup: Arc<dyn IndexReader>,
}

impl Segment {
    pub async fn open(target: &Target, segment: &IndexMetadata) -> Result<Self> {
        let store = LanceIndexStore::from_dataset_for_existing(&target.dataset, segment).await?;
        let lookup = store.open_index_file(LOOKUP).await?;
        Ok(Self { store, lookup })
    }

    pub fn page_rows(&self) -> usize {
        files::page_rows(self.lookup.as_ref()).max(1) as usize
    }

    /// `None` in the range-partitioned layout.
    pub async fn pages(&self) -> Result<Option<Arc<dyn IndexReader>>> {
        if files::is_range_partitioned(self.lookup.as_ref()) {
            return Ok(None);
        }
        Ok(Some(self.store.open_index_file(PAGES).await?))
    }
}

/// The values and the ids of some rows.
pub(super) fn columns(batch: &RecordBatch) -> Result<(&ArrayRef, &[u64])> {
    let [values, ids] = batch.columns() else {
        return Err(Error::internal("its pages do not have two columns"));
    };
    Ok((values, as_ids(ids)?))
}

fn as_ids(column: &ArrayRef) -> Result<&[u64]> {
    let ids = column.as_primitive_opt::<UInt64Type>();
    Ok(ids
        .ok_or_else(|| Error::internal("its ids are not UInt64"))?
        .values())
}

/// Turns a segment's ids into today's addresses, as Lance does for a query. A row that is gone has
/// none.
pub(crate) type Translation = Box<dyn Fn(u64) -> Option<u64> + Send + Sync>;

pub(crate) async fn translation(target: &Target, segment: &IndexMetadata) -> Result<Translation> {
    let dataset = &target.dataset;
    if !segment.results_are_row_addrs()
        && let Some(row_ids) = Box::pin(get_row_id_index(dataset)).await?
    {
        return Ok(Box::new(move |id| row_ids.get(id).ok()?.map(u64::from)));
    }
    Ok(
        match dataset.open_frag_reuse_index(&NoOpMetricsCollector).await? {
            Some(moves) => Box::new(move |address| moves.remap_row_id(address)),
            None => Box::new(Some),
        },
    )
}

/// The ids in the segment's pages.
pub(super) async fn held_rows(
    target: &Target,
    segment: &IndexMetadata,
) -> Result<Option<RoaringTreemap>> {
    let Some(pages) = Segment::open(target, segment).await?.pages().await? else {
        return Ok(None);
    };
    let all = 0..pages.num_rows();
    let mut batches = (pages.read_range_stream(all, Some(&[IDS]), BATCH_ROWS, 2)).await?;
    let mut held = RoaringTreemap::new();
    while let Some(batch) = batches.try_next().await? {
        // Inserting in order is several times faster than at random.
        let mut ids = as_ids(batch.column(0))?.to_vec();
        ids.sort_unstable();
        held |= RoaringTreemap::from_iter(ids);
    }
    coverage::remapped(target, held).await
}

/// The fragments that the segment's addresses name.
pub(super) async fn held_fragments(
    target: &Target,
    segment: &IndexMetadata,
) -> Result<Option<RoaringBitmap>> {
    let Some(pages) = Segment::open(target, segment).await?.pages().await? else {
        return Ok(None);
    };
    // It has every live row that it covers, so with as many rows it has no others. But after a
    // deferred remap, its addresses may be the rows' old ones.
    let covered = fragments::covered(&target.dataset, [segment]);
    if pages.num_rows() as u64 == fragments::live_rows(&target.dataset, &covered)?
        && deferred_remaps::entry(&target.dataset).await?.is_none()
    {
        return Ok(Some(covered.iter().collect()));
    }
    let all = 0..pages.num_rows();
    let mut batches = (pages.read_range_stream(all, Some(&[IDS]), BATCH_ROWS, 2)).await?;
    let mut held = RoaringBitmap::new();
    let mut recent = vec![u64::MAX; 1 << 12];
    while let Some(batch) = batches.try_next().await? {
        for id in as_ids(batch.column(0))?.iter().map(|address| address >> 32) {
            if std::mem::replace(&mut recent[id as usize % (1 << 12)], id) != id {
                held.insert(id as u32);
            }
        }
    }
    Ok(Some(held))
}
