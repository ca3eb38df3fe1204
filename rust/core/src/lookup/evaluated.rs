//! Has Lance find keys through an index that has no pages of the ordinary layout.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{Schema, UInt64Type};
use datafusion::logical_expr::{Expr, lit};
use datafusion::scalar::ScalarValue;
use futures::{FutureExt, TryStreamExt};
use lance::Dataset;
use lance::io::exec::Planner;
use lance::io::exec::scalar_index::ScalarIndexExec;
use lance_core::{ROW_ADDR, ROW_ADDR_FIELD, ROW_ID_FIELD};
use roaring::RoaringBitmap;

use super::Finding;
use super::hits::Hits;
use crate::base::error::Result;
use crate::health::filters::damaged_indexes;
use crate::job::Context;
use crate::kinds::filters::guard;
use crate::kinds::probe::SortedKeys;
use crate::table::column::Column;
use crate::table::filter::{self, Filter};

const VALUES_AT_ONCE: usize = 10_000;

/// Gives the fragments that it answered for.
pub(super) async fn find(
    on: &Finding<'_>,
    within: &RoaringBitmap,
    hits: &mut Hits,
) -> Result<RoaringBitmap> {
    let Finding {
        dataset, wanted, ..
    } = on;
    // The column with the most distinct values narrows most.
    let mut best: Option<(usize, Vec<u64>)> = None;
    for (nth, column) in wanted.columns.iter().enumerate() {
        // A filter compares floats otherwise than by their bits, and a dictionary through a cast.
        let own = &column.data_type;
        let is_plain = !own.is_floating() && own == wanted.values[nth].data_type();
        if is_plain && on.segments.iter().any(|it| it.fields == [column.id]) {
            let places = wanted.sorted_part(nth)?.distinct()?;
            if best.as_ref().is_none_or(|it| places.len() > it.1.len()) {
                best = Some((nth, places));
            }
        }
    }
    let Some((nth, places)) = best else {
        return Ok(RoaringBitmap::new());
    };
    let mut covered = None;
    for places in places.chunks(VALUES_AT_ONCE) {
        let among = among(&wanted.columns[nth], &wanted.values[nth], places)?;
        let among = guarded(dataset, among).boxed().await?;
        let filter = trusted(on.context, dataset, among).boxed().await?;
        if covered.is_none()
            && let Some(query) = filter.index_query.as_ref().filter(|_| filter.is_exact)
        {
            let all = ScalarIndexExec::fragments_covered_by_index_query(query, dataset).await?;
            covered = Some(all & within);
        }
        match &covered {
            Some(ids) if !ids.is_empty() => scan(on, ids, &filter, hits).boxed().await?,
            _ => break,
        }
    }
    Ok(covered.unwrap_or_default())
}

fn among(column: &Column, values: &ArrayRef, places: &[u64]) -> Result<Expr> {
    let value = |place: &u64| ScalarValue::try_from_array(values, *place as usize).map(lit);
    let values: Result<Vec<_>, _> = places.iter().map(value).collect();
    let values = values.map_err(lance::Error::from)?;
    Ok(column.expr().in_list(values, false))
}

/// A filter simplified, and then as it is given to Lance if every index is sound.
pub(super) async fn guarded(dataset: &Dataset, filter: Expr) -> Result<(Expr, Filter)> {
    let mut fields = Schema::from(dataset.schema()).fields().to_vec();
    fields.extend([ROW_ID_FIELD.clone(), ROW_ADDR_FIELD.clone()].map(Arc::new));
    let filter = Planner::new(Arc::new(Schema::new(fields))).optimize_expr(filter)?;
    let unchecked = guard(dataset, filter.clone(), &BTreeSet::new()).await?;
    Ok((filter, unchecked))
}

/// What [`guarded`] gave, without the indexes that are damaged.
pub(super) async fn trusted(
    context: &Context,
    dataset: &Arc<Dataset>,
    (filter, unchecked): (Expr, Filter),
) -> Result<Filter> {
    match damaged_indexes(context, dataset, &unchecked).await? {
        none if none.is_empty() => Ok(unchecked),
        damaged => guard(dataset, filter, &damaged).await,
    }
}

async fn scan(
    on: &Finding<'_>,
    within: &RoaringBitmap,
    filter: &Filter,
    hits: &mut Hits,
) -> Result<()> {
    let (ids, wanted) = (Vec::from_iter(within), &on.wanted);
    let fields = wanted.projection.field_ids();
    let mut scanner = filter::scanner(on.dataset, Some(&ids), &fields, Some(filter)).await?;
    (scanner.project_with_schema(&wanted.projection)?).with_row_address();
    let mut batches = scanner.try_into_stream().await?;
    while let Some(rows) = batches.try_next().await? {
        let addresses = rows[ROW_ADDR].as_primitive::<UInt64Type>().values();
        let held = SortedKeys::of(&wanted.columns_in(&rows)?, addresses)?;
        let mut add = |rows: &[u64], keys: &[u64]| hits.add(rows, keys);
        held.join(&wanted.sorted, wanted.sorted.all(), &mut add)?;
    }
    Ok(())
}
