//! The neighbours of many queries at once.

use std::sync::Arc;

use arrow::array::{Int32Array, RecordBatch};
use arrow::datatypes::{DataType, Field};

use super::SearchPlan;
use super::plan::on_snapshot;
use super::ranking::Ranker;
use super::stages::{batch, scores, selected};
use crate::base::error::{Error, Result};
use crate::family::search::{Queries, Query};
use crate::job::Context;

/// The column of a join that says which query vector a row belongs to.
const QUERY_COLUMN: &str = "_query";

/// Finds the neighbours of many vectors on this node, visiting each segment once.
pub(crate) async fn join_neighbours(
    context: &Context,
    plan: &SearchPlan,
    vectors: &[Vec<f64>],
) -> Result<RecordBatch> {
    let join = async {
        if !matches!(plan.0.search.query, Query::Neighbours) {
            return Err(Error::invalid("this plan is not for a join"));
        }
        let ranker = Ranker::filtered(context, plan, 0).await?;
        let (queries, mut hits) = (Queries::Vectors(vectors), Vec::new());
        ranker.searcher.check(&ranker.on, queries)?;
        for scope in plan.0.first.tasks.iter().filter(|_| !queries.is_empty()) {
            hits.extend(ranker.search(scope, &[], queries).await?);
        }
        let best = ranker.searcher.best(&ranker.on, hits, queries).await?;
        let mut columns = selected(plan, &ranker, &best).await?;
        let queries = Int32Array::from_iter_values(best.iter().map(|hit| hit.query as i32));
        let field = Field::new(QUERY_COLUMN, DataType::Int32, false);
        columns.insert(0, (field, Arc::new(queries)));
        columns.push(scores(ranker.searcher.score_column(), &best));
        batch(columns)
    };
    on_snapshot(context, plan.0.snapshot, join).await
}
