//! The neighbours of many queries at once.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Int32Array, RecordBatch};
use arrow::datatypes::{DataType, Field};

use super::SearchPlan;
use super::plan::on_snapshot;
use super::ranking::Ranker;
use super::stages::{batch, scores, selected};
use crate::base::error::{Error, Result};
use crate::family::search::{Hit, Queries, Query};
use crate::job::Context;
use crate::table::filter::Filter;

/// The column of a join that says which query a row belongs to.
const QUERY_COLUMN: &str = "_query";

/// Finds the neighbours of many queries on this node, visiting each segment once.
///
/// `own_rows` has, for each query, the id of a row that is not its neighbour. `among` is a filter
/// for a search that has none of its own.
pub(crate) async fn join(
    context: &Context,
    plan: &SearchPlan,
    queries: Queries<'_>,
    own_rows: Option<&[u64]>,
    among: Option<Filter>,
) -> Result<RecordBatch> {
    let join = async {
        if !matches!(plan.0.search.query, Query::Neighbours) {
            return Err(Error::invalid("this plan is not for a join"));
        }
        if let Some(ids) = own_rows.filter(|ids| ids.len() != queries.len()) {
            return Err(Error::invalid(format!(
                "the join has {} queries, but {} row ids to leave out",
                queries.len(),
                ids.len()
            )));
        }
        let mut ranker = Ranker::filtered(context, plan, 0).await?;
        if among.is_some() && std::mem::replace(&mut ranker.on.filter, among).is_some() {
            return Err(Error::invalid("a join takes one filter, not two"));
        }
        check(&ranker, queries)?;
        let limit = ranker.on.limit;
        ranker.on.limit += usize::from(own_rows.is_some());
        let mut hits = Vec::new();
        for scope in plan.0.first.tasks.iter().filter(|_| !queries.is_empty()) {
            hits.extend(ranker.search(scope, &[], queries).await?);
        }
        let mut best = ranker.searcher.best(&ranker.on, hits, queries).await?;
        if let Some(own_rows) = own_rows {
            best = others(&best, own_rows, limit);
        }
        let mut columns = selected(plan, &ranker, &best).await?;
        let queries = Int32Array::from_iter_values(best.iter().map(|hit| hit.query as i32));
        let field = Field::new(QUERY_COLUMN, DataType::Int32, false);
        columns.insert(0, (field, Arc::new(queries)));
        columns.push(scores(ranker.searcher.score_column(), &best));
        batch(columns)
    };
    on_snapshot(context, plan.0.snapshot, join).await
}

/// Names the first bad query by its place. Java's `JoinQueries.placeIn` reads that.
fn check(ranker: &Ranker, queries: Queries<'_>) -> Result<()> {
    let check = |places: Range<usize>| {
        let some = match queries {
            Queries::Vectors(vectors) => Queries::Vectors(&vectors[places]),
            Queries::Texts(texts) => Queries::Texts(&texts[places]),
        };
        ranker.searcher.check(&ranker.on, some)
    };
    check(0..0)?;
    (0..queries.len()).try_for_each(|at| {
        check(at..at + 1).map_err(|error| error.at(format_args!("query {at} of the join")))
    })
}

/// A query's own row need not be among its hits, since others can be as near.
fn others(best: &[Hit], own_rows: &[u64], limit: usize) -> Vec<Hit> {
    let is_other = |hit: &&Hit| hit.row_id != own_rows[hit.query as usize];
    let by_query = best.chunk_by(|a, b| a.query == b.query);
    let kept = by_query.flat_map(|hits| hits.iter().filter(is_other).take(limit));
    kept.copied().collect()
}
