//! Which of an index's segments a search uses, and which fragments it scans.

use std::collections::BTreeSet;
use std::sync::Arc;

use lance::Dataset;
use lance::index::DatasetIndexExt;
use lance_table::format::IndexMetadata;
use roaring::RoaringBitmap;
use uuid::Uuid;

use crate::base::error::Result;
use crate::health;
use crate::job::Context;
use crate::table::fragments::coverage;

/// The segments that Lance offers to queries. If there are none, those that it hides, which cover
/// nothing but still have the index's options.
pub(crate) async fn of(dataset: &Dataset, index: &str) -> Result<Vec<IndexMetadata>> {
    let offered = dataset.load_indices_by_name(index).await?;
    if offered.is_empty() {
        return health::readable_index(dataset, index).await;
    }
    Ok(offered)
}

/// The segments that must not be searched.
pub(crate) async fn damaged(
    context: &Context,
    dataset: &Arc<Dataset>,
    segments: &[IndexMetadata],
) -> Result<BTreeSet<Uuid>> {
    if dataset
        .load_indices_by_name(&segments[0].name)
        .await?
        .is_empty()
    {
        return Ok(segments.iter().map(|segment| segment.uuid).collect());
    }
    let untrusted = health::untrusted(context, dataset, segments).await?;
    Ok(untrusted.into_iter().collect())
}

/// The fragments to scan. A fast search leaves out those that no segment claims.
pub(super) fn to_scan(
    dataset: &Dataset,
    all: &[IndexMetadata],
    sound: &[IndexMetadata],
    fast_search: bool,
) -> RoaringBitmap {
    let is_coverage_known = all.iter().all(|s| s.fragment_bitmap.is_some());
    let searched = match fast_search && is_coverage_known {
        true => coverage(dataset, all),
        false => dataset.fragment_bitmap().as_ref().clone(),
    };
    searched - coverage(dataset, sound)
}
