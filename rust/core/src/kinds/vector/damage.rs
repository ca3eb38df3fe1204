//! Finds a graph that a compaction has left with more nodes than vectors.
//!
//! A compaction that defers its index remap records where rows went, and which it dropped. Lance
//! applies that to a partition's codes as it loads them, but not to the graph, whose nodes are
//! numbered by the codes. Once a held row has been dropped, searches of its partition fail.

use futures::TryStreamExt;
use lance::dataset::index::LanceIndexStoreExt;
use lance::index::DatasetIndexInternalExt;
use lance_core::ROW_ID;
use lance_index::INDEX_AUXILIARY_FILE_NAME;
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::scalar::IndexStore;
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_table::format::IndexMetadata;
use roaring::RoaringBitmap;

use super::details;
use crate::base::error::Result;
use crate::table::values::row_ids;
use crate::table::{Target, fragments};

const IDS_AT_ONCE: u64 = 1 << 16;

/// Reads row ids only where such a compaction made one of the segment's fragments. It stops at the
/// first dropped row, or once it has seen that the segment is newer than those fragments.
pub(super) async fn of(target: &Target, segment: &IndexMetadata) -> Result<Option<String>> {
    let dataset = &target.dataset;
    if !details::has_graph(segment) {
        return Ok(None);
    }
    let Some(reuse) = dataset.open_frag_reuse_index(&NoOpMetricsCollector).await? else {
        return Ok(None);
    };
    let mut suspects = RoaringBitmap::new();
    for group in reuse.details.versions.iter().flat_map(|v| &v.groups) {
        let mut old = group.old_frags.iter();
        if old.any(|old| old.num_deleted_rows > 0 || suspects.contains(old.id as u32)) {
            suspects.extend(group.new_frags.iter().map(|new| new.id as u32));
        }
    }
    suspects &= fragments::coverage(dataset, [segment]);
    if suspects.is_empty() {
        return Ok(None);
    }
    let store = LanceIndexStore::from_dataset_for_existing(dataset, segment).await?;
    let codes = store.open_index_file(INDEX_AUXILIARY_FILE_NAME).await?;
    if codes.num_rows() == 0 {
        return Ok(None);
    }
    let read = codes.read_range_stream(0..codes.num_rows(), Some(&[ROW_ID]), IDS_AT_ONCE, 1);
    let mut batches = read.await?;
    while !suspects.is_empty()
        && let Some(batch) = batches.try_next().await?
    {
        for &address in row_ids(&batch) {
            if reuse.remap_row_id(address).is_none() {
                return Ok(Some(
                    "a compaction with a deferred index remap dropped rows that are nodes of its \
                     graph, so Lance cannot search it"
                        .into(),
                ));
            }
            suspects.remove((address >> 32) as u32);
        }
    }
    Ok(None)
}
