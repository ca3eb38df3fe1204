//! Asks the scalar indexes which fragments can have rows that pass a filter.

use std::sync::Arc;

use lance::Dataset;
use lance::dataset::rowids::load_row_id_sequence;
use lance::io::exec::scalar_index::ScalarIndexExec;
use lance_index::metrics::NoOpMetricsCollector;
use roaring::RoaringBitmap;

use crate::base::concurrent::read_each;
use crate::base::error::Result;
use crate::table::filter::Filter;

/// The fragments with no such row.
pub(super) async fn excluded(dataset: &Arc<Dataset>, filter: &Filter) -> Result<RoaringBitmap> {
    let Some(query) = filter.index_query.clone() else {
        return Ok(RoaringBitmap::new());
    };
    let query = query.optimize();
    let covered = ScalarIndexExec::fragments_covered_by_index_query(&query, dataset).await?;
    let found = Box::pin(query.evaluate(dataset.as_ref(), &NoOpMetricsCollector)).await?;
    let (possible, Some(rows)) = (&found.upper, found.upper.allow_list()) else {
        return Ok(RoaringBitmap::new());
    };
    // An overlay may hold values that no index has seen.
    let judged = dataset.fragments().iter();
    let judged = judged.filter(|f| covered.contains(f.id as u32) && f.overlays.is_empty());
    let excluded = read_each(judged.collect::<Vec<_>>(), |fragment| async move {
        let id = fragment.id as u32;
        let has_none = if dataset.manifest().uses_stable_row_ids() {
            let row_ids = load_row_id_sequence(dataset, fragment).await?;
            row_ids.mask_to_offset_ranges(possible).is_empty()
        } else {
            let own = rows.get_fragment_bitmap(id);
            rows.get(&id).is_none() || own.is_some_and(RoaringBitmap::is_empty)
        };
        Ok(has_none.then_some(id))
    });
    Ok(excluded.await?.into_iter().flatten().collect())
}
