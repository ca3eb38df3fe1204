//! The stages that follow a search's plan.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};

use super::plan::on_snapshot;
use super::ranking::Ranker;
use super::{Hits, Search, SearchPlan, Statistics, plan_search};
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::family::fetch;
use crate::family::search::{Hit, Query};
use crate::job::Context;
use crate::job::results::Tagged;

/// Gathers one task's statistics, for a plan that needs them.
pub(crate) async fn gather_statistics(
    context: &Context,
    plan: &SearchPlan,
    task: usize,
) -> Result<Statistics> {
    let count = async {
        let (number, scope) = plan.task(task)?;
        let mut statistics = Opaque::default();
        if plan.ranking(number)?.needs_statistics {
            let Ranker { searcher, on } = Ranker::planned(context, plan, number).await?;
            statistics = searcher.statistics(&on, scope).await?;
        }
        Ok(Statistics(Tagged::new(plan.0.id, task, statistics)))
    };
    on_snapshot(context, plan.0.snapshot, count).await
}

/// Finds one task's best rows. `statistics` has those of every task, if the plan needs them.
pub(crate) async fn search_task(
    context: &Context,
    plan: &SearchPlan,
    task: usize,
    statistics: &[Statistics],
) -> Result<Hits> {
    let search = async {
        let (number, scope) = plan.task(task)?;
        let ranker = Ranker::filtered(context, plan, number).await?;
        let statistics = match plan.ranking(number)?.needs_statistics {
            true => (plan.by_ranking(statistics.iter().map(|s| s.0.clone()))?).swap_remove(number),
            false => Vec::new(),
        };
        let query = query(plan, number)?;
        let hits = ranker.search(scope, &statistics, query.queries()).await?;
        Ok(Hits(Tagged::new(plan.0.id, task, hits)))
    };
    on_snapshot(context, plan.0.snapshot, search).await
}

/// Picks the best rows of all tasks, and reads only those.
pub(crate) async fn fetch_hits(
    context: &Context,
    plan: &SearchPlan,
    hits: &[Hits],
) -> Result<RecordBatch> {
    let fetch = async {
        let found = plan.by_ranking(hits.iter().map(|hits| hits.0.clone()))?;
        let mut rankings = Vec::new();
        for (number, hits) in found.into_iter().enumerate() {
            let Ranker { searcher, on } = Ranker::planned(context, plan, number).await?;
            let query = query(plan, number)?;
            rankings.push(searcher.best(&on, hits.concat(), query.queries()).await?);
        }
        fused_rows(context, plan, rankings).await
    };
    on_snapshot(context, plan.0.snapshot, fetch).await
}

/// Checks a search, and gives no rows in the columns that it would find.
pub async fn search_columns(context: &Context, search: Search) -> Result<RecordBatch> {
    let plan = plan_search(context, search).await?;
    let fetch = fused_rows(context, &plan, vec![Vec::new(); plan.rankings().count()]);
    on_snapshot(context, plan.0.snapshot, fetch).await
}

fn query(plan: &SearchPlan, number: usize) -> Result<Query> {
    match plan.0.search.question(number)?.1 {
        Query::Neighbours => Err(Error::invalid("this plan is for a join")),
        query => Ok(query),
    }
}

async fn fused_rows(
    context: &Context,
    plan: &SearchPlan,
    rankings: Vec<Vec<Hit>>,
) -> Result<RecordBatch> {
    let ranker = Ranker::planned(context, plan, 0).await?;
    let (hits, sides) = plan.0.fusion.page(&plan.0.search, rankings);
    let mut columns = selected(plan, &ranker, &hits).await?;
    let name = plan.0.fusion.score_column(ranker.searcher);
    columns.extend(sides.into_iter().chain([scores(name, &hits)]));
    batch(columns)
}

/// The columns that a search selects, of the rows of these hits.
pub(super) async fn selected(
    plan: &SearchPlan,
    ranker: &Ranker,
    hits: &[Hit],
) -> Result<Vec<(Field, ArrayRef)>> {
    let selected = fetch::select(&ranker.on.target.dataset, plan.0.search.select.as_deref())?;
    let row_ids: Vec<u64> = hits.iter().map(|hit| hit.row_id).collect();
    fetch::columns(&ranker.on, &selected, &row_ids).await
}

pub(super) fn scores(name: &str, hits: &[Hit]) -> (Field, ArrayRef) {
    let scores = Float32Array::from_iter_values(hits.iter().map(Hit::score));
    (Field::new(name, DataType::Float32, false), Arc::new(scores))
}

pub(super) fn batch(columns: Vec<(Field, ArrayRef)>) -> Result<RecordBatch> {
    let (fields, columns): (Vec<Field>, Vec<ArrayRef>) = columns.into_iter().unzip();
    let schema = Arc::new(Schema::new(fields));
    Ok(RecordBatch::try_new(schema, columns)?)
}
