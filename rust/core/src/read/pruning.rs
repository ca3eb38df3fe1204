//! Asks the scalar indexes which fragments can have rows that pass a filter.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::logical_expr::Expr;
use lance::Dataset;
use lance::dataset::rowids::load_row_id_sequence;
use lance::index::DatasetIndexInternalExt;
use lance::io::exec::Planner;
use lance::io::exec::scalar_index::ScalarIndexExec;
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::scalar::expression::{PlannerIndexExt, ScalarIndexExpr};
use roaring::RoaringBitmap;

use crate::base::concurrent::read_each;
use crate::base::error::Result;

#[derive(Default)]
pub(super) struct Pruning {
    /// The fragments with no such row.
    pub excluded: RoaringBitmap,
    /// The names of the indexes that serve the filter.
    pub indexes: BTreeSet<String>,
}

pub(super) async fn prune(dataset: &Arc<Dataset>, filter: Expr) -> Result<Pruning> {
    let planner = Planner::new(Arc::new(dataset.schema().into()));
    let available = dataset.scalar_index_info().await?;
    let filter = planner.optimize_expr(filter)?;
    let Some(query) = planner
        .create_filter_plan(filter, &available, true)?
        .index_query
    else {
        return Ok(Pruning::default());
    };
    let query = query.optimize();
    let mut pruning = Pruning::default();
    add_names(&query, &mut pruning.indexes);
    let covered = ScalarIndexExec::fragments_covered_by_index_query(&query, dataset).await?;
    let found = Box::pin(query.evaluate(dataset.as_ref(), &NoOpMetricsCollector)).await?;
    let (possible, Some(rows)) = (&found.upper, found.upper.allow_list()) else {
        return Ok(pruning);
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
    pruning.excluded = excluded.await?.into_iter().flatten().collect();
    Ok(pruning)
}

fn add_names(query: &ScalarIndexExpr, names: &mut BTreeSet<String>) {
    match query {
        ScalarIndexExpr::Not(inner) => add_names(inner, names),
        ScalarIndexExpr::And(a, b) | ScalarIndexExpr::Or(a, b) => {
            add_names(a, names);
            add_names(b, names);
        }
        ScalarIndexExpr::Query(search) => drop(names.insert(search.index_name.clone())),
    }
}
