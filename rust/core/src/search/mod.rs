//! Searches an index in tasks like a build's: plan, gather statistics, search, fetch.

mod admission;
pub(crate) mod job;
mod request;
mod segments;

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array, Int32Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use lance::Dataset;
use lance_table::format::IndexMetadata;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::request::Search;
use crate::base::document::document;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits;
use crate::base::opaque::Opaque;
use crate::base::options::Options;
use crate::family::fetch;
use crate::family::search::{Hit, Queries, Query, Scope, Searcher, Searching};
use crate::health::filters::damaged_indexes;
use crate::job::Context;
use crate::job::results::{self, Tagged};
use crate::kinds::{filters, target_of};
use crate::table::fragments::{self, representative};
use crate::table::snapshots::Snapshot;
use crate::table::sql;

/// The column of a join that says which query vector a row belongs to.
const QUERY_COLUMN: &str = "_query";

/// A search, pinned to a table version and cut into tasks.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SearchPlan(Arc<Contents>);

document!(SearchPlan, "search plan");

#[derive(Debug, Serialize, Deserialize)]
struct Contents {
    id: Uuid,
    table: String,
    snapshot: Snapshot,
    search: Search,
    settings: Opaque,
    needs_statistics: bool,
    tasks: Vec<Scope>,
    /// The searched index's segments whose fragments are scanned.
    #[serde(default)]
    damaged_segments: BTreeSet<Uuid>,
    /// The scalar indexes that the filter must not use.
    #[serde(default)]
    damaged_indexes: BTreeSet<String>,
}

impl SearchPlan {
    /// The number of tasks.
    pub fn task_count(&self) -> usize {
        self.0.tasks.len()
    }

    /// Whether the tasks must gather statistics before they search.
    pub fn needs_statistics(&self) -> bool {
        self.0.needs_statistics
    }

    fn scope(&self, task: usize) -> Result<&Scope> {
        self.0.tasks.get(task).ok_or_else(|| {
            let count = self.task_count();
            Error::invalid(format!("there is no task {task}: the search has {count}"))
        })
    }

    fn queries(&self) -> Result<Queries<'_>> {
        match &self.0.search.query {
            Query::Neighbours => Err(Error::invalid("this plan is for a join")),
            query => Ok(query.queries()),
        }
    }

    /// What each task found, once and in order.
    fn in_order<T: Clone>(&self, found: impl Iterator<Item = Tagged<T>>) -> Result<Vec<T>> {
        results::in_order(self.0.id, self.task_count(), found)
    }
}

/// One task's share of the statistics that all tasks score with.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Statistics(Tagged<Opaque>);

document!(Statistics, "search statistics");

/// The best rows of one task.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hits(Tagged<Vec<Hit>>);

document!(Hits, "search result");

/// Checks a search, pins the latest version, and shares its segments among `workers` tasks.
pub(crate) async fn plan_search(context: &Context, mut search: Search) -> Result<SearchPlan> {
    let pin = async {
        if search.limit == 0 {
            return Err(Error::invalid("a search's limit must be at least 1"));
        }
        limits::SEARCH_ROWS.check(search.limit, "the search")?;
        search.filter = search.filter.as_deref().map(sql::checked).transpose()?;
        context.table().snapshot(None).await
    };
    let dataset = context.table().reporting(pin).await?;
    let plan = make_search_plan(context, &dataset, search);
    on_snapshot(context, Snapshot::of(&dataset), plan).await
}

async fn make_search_plan(
    context: &Context,
    dataset: &Arc<Dataset>,
    mut search: Search,
) -> Result<SearchPlan> {
    let all = segments::of(dataset, &search.index).await?;
    let damaged_segments = segments::damaged(context, dataset, &all).await?;
    let (searcher, mut searching) = searching(context, dataset, &search, &all, &damaged_segments)?;
    fetch::select(dataset, search.select.as_deref())?;
    let mut damaged = BTreeSet::new();
    if let Some(filter) = &search.filter {
        let filter = filters::guard(dataset, sql::parse(dataset, filter)?, &damaged).await?;
        damaged = damaged_indexes(context, dataset, &filter).await?;
    }

    let mut options = Options::new(std::mem::take(&mut search.options))?;
    let fast_search = options.flag("fast_search")? == Some(true);
    let unindexed = segments::to_scan(dataset, &all, &searching.segments, fast_search);
    let unindexed: Vec<u32> = unindexed.iter().collect();
    searching.scans_rows = !unindexed.is_empty();
    let prepared = searcher
        .prepare(&searching, &search.query, &mut options)
        .await?;
    options.finish(format_args!(
        "a search of a {} index",
        searching.target.kind
    ))?;

    let serving = (searching.segments.iter())
        .filter(|segment| !fragments::coverage(dataset, [*segment]).is_empty());
    let serving: Vec<Uuid> = serving.map(|segment| segment.uuid).collect();
    // A join spreads by its query vectors, and each of its tasks searches all rows.
    let is_join = matches!(search.query, Query::Neighbours);
    let tasks_if = |spreads: bool| {
        if spreads && !is_join {
            context.workers
        } else {
            1
        }
    };
    let workers = tasks_if(prepared.spreads);
    let groups = serving.chunks(serving.len().div_ceil(workers).max(1));
    let mut tasks: Vec<_> = groups
        .map(|group| Scope::Segments(group.to_vec()))
        .collect();
    let needs_statistics = prepared.sums_statistics && tasks.len() > 1;
    let scanners = tasks_if(prepared.spreads_scans);
    let scans = fragments::balanced_runs(dataset, &unindexed, scanners)?;
    tasks.extend(scans.into_iter().map(Scope::Unindexed));
    Ok(SearchPlan(Arc::new(Contents {
        id: Uuid::new_v4(),
        table: context.table().uri()?,
        snapshot: Snapshot::of(dataset),
        search,
        settings: prepared.settings,
        needs_statistics,
        tasks,
        damaged_segments,
        damaged_indexes: damaged,
    })))
}

/// Gathers one task's statistics, for a plan that needs them.
pub(crate) async fn gather_statistics(
    context: &Context,
    plan: &SearchPlan,
    task: usize,
) -> Result<Statistics> {
    let count = async {
        let (searcher, searching) = planned_search(context, plan).await?;
        Ok(Statistics(Tagged::new(
            plan.0.id,
            task,
            searcher.statistics(&searching, plan.scope(task)?).await?,
        )))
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
        let (searcher, searching) = filtered_search(context, plan).await?;
        let statistics = match plan.needs_statistics() {
            true => plan.in_order(statistics.iter().map(|s| s.0.clone()))?,
            false => Vec::new(),
        };
        let (scope, queries) = (plan.scope(task)?, plan.queries()?);
        let hits = search_scope(searcher, &searching, scope, &statistics, queries).await?;
        Ok(Hits(Tagged::new(plan.0.id, task, hits)))
    };
    on_snapshot(context, plan.0.snapshot, search).await
}

/// Picks the best rows of all tasks, and reads only those. See [`search`].
pub(crate) async fn fetch_hits(
    context: &Context,
    plan: &SearchPlan,
    hits: &[Hits],
) -> Result<RecordBatch> {
    let fetch = async {
        let (searcher, searching) = planned_search(context, plan).await?;
        let hits = plan
            .in_order(hits.iter().map(|hits| hits.0.clone()))?
            .concat();
        let best = searcher.best(&searching, hits, plan.queries()?).await?;
        rows(plan, searcher, &searching, &best, false).await
    };
    on_snapshot(context, plan.0.snapshot, fetch).await
}

/// Checks a search, and gives no rows in the columns that it would find.
pub async fn search_columns(context: &Context, search: Search) -> Result<RecordBatch> {
    let plan = plan_search(context, search).await?;
    let fetch = async {
        let (searcher, searching) = planned_search(context, &plan).await?;
        rows(&plan, searcher, &searching, &[], false).await
    };
    on_snapshot(context, plan.0.snapshot, fetch).await
}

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
        let (searcher, searching) = filtered_search(context, plan).await?;
        let (queries, mut hits) = (Queries::Vectors(vectors), Vec::new());
        searcher.check(&searching, queries)?;
        for scope in plan.0.tasks.iter().filter(|_| !queries.is_empty()) {
            hits.extend(search_scope(searcher, &searching, scope, &[], queries).await?);
        }
        let best = searcher.best(&searching, hits, queries).await?;
        rows(plan, searcher, &searching, &best, true).await
    };
    on_snapshot(context, plan.0.snapshot, join).await
}

/// Runs a stage that reads one version. A failure is stale if a cleanup may have caused it.
///
/// A cleanup spares the latest version, and removes an older one's files before its manifest. Lance
/// reports a missing file in many ways, so all that tells is that a newer version exists.
async fn on_snapshot<T>(
    context: &Context,
    snapshot: Snapshot,
    stage: impl Future<Output = Result<T>>,
) -> Result<T> {
    use ErrorKind::{Internal, NotFound, Stale, Storage};
    let table = context.table();
    match table.reporting(stage).await {
        Err(error) if matches!(error.kind(), Storage | NotFound | Internal) => {
            match table.snapshot(None).await {
                Ok(latest) if Snapshot::of(&latest) != snapshot => Err(error.with_kind(Stale)),
                _ => Err(error),
            }
        }
        outcome => outcome,
    }
}

async fn search_scope(
    searcher: &dyn Searcher,
    searching: &Searching,
    scope: &Scope,
    statistics: &[Opaque],
    queries: Queries<'_>,
) -> Result<Vec<Hit>> {
    let _permit = match scope {
        Scope::Unindexed(ids) => {
            let rows = fragments::live_rows(&searching.target.dataset, ids)?;
            Some(admission::admit_scan(rows).await?)
        }
        Scope::Segments(_) => None,
    };
    searcher.search(searching, scope, statistics, queries).await
}

/// For the stages that do not apply the filter.
async fn planned_search(
    context: &Context,
    plan: &SearchPlan,
) -> Result<(&'static dyn Searcher, Searching)> {
    let plan = plan.0.as_ref();
    context.table().check_is(&plan.table)?;
    let dataset = context.table().snapshot(Some(plan.snapshot)).await?;
    let all = segments::of(&dataset, &plan.search.index).await?;
    let (searcher, mut searching) = searching(
        context,
        &dataset,
        &plan.search,
        &all,
        &plan.damaged_segments,
    )?;
    searching.settings = plan.settings.clone();
    searching.scans_rows = matches!(plan.tasks.last(), Some(Scope::Unindexed(_)));
    Ok((searcher, searching))
}

async fn filtered_search(
    context: &Context,
    plan: &SearchPlan,
) -> Result<(&'static dyn Searcher, Searching)> {
    let (searcher, mut searching) = planned_search(context, plan).await?;
    if let Some(filter) = &plan.0.search.filter {
        let dataset = &searching.target.dataset;
        let filter = filters::guard(
            dataset,
            sql::parse(dataset, filter)?,
            &plan.0.damaged_indexes,
        );
        searching.filter = Some(filter.await?);
    }
    Ok((searcher, searching))
}

fn searching(
    context: &Context,
    dataset: &Arc<Dataset>,
    search: &Search,
    all: &[IndexMetadata],
    damaged: &BTreeSet<Uuid>,
) -> Result<(&'static dyn Searcher, Searching)> {
    let mut segments = all.to_vec();
    segments.retain(|segment| !damaged.contains(&segment.uuid));
    let among = if segments.is_empty() { all } else { &segments };
    let representative = representative(dataset, among).clone();
    let (kind, target) = target_of(context, dataset, &representative)?;
    let searcher = kind.family.searcher().ok_or_else(|| {
        Error::invalid(format!(
            "index '{}' is a {} index, which serves filters; search a full-text or vector index",
            search.index, kind.name
        ))
    })?;
    let searching = Searching {
        family: kind.family,
        target,
        segments,
        representative,
        settings: Opaque::default(),
        limit: search.limit,
        filter: None,
        scans_rows: false,
    };
    Ok((searcher, searching))
}

async fn rows(
    plan: &SearchPlan,
    searcher: &dyn Searcher,
    searching: &Searching,
    hits: &[Hit],
    joining: bool,
) -> Result<RecordBatch> {
    let dataset = &searching.target.dataset;
    let selected = fetch::select(dataset, plan.0.search.select.as_deref())?;
    let row_ids: Vec<u64> = hits.iter().map(|hit| hit.row_id).collect();
    let mut columns = fetch::columns(searching, &selected, &row_ids).await?;
    if joining {
        let queries = Int32Array::from_iter_values(hits.iter().map(|hit| hit.query as i32));
        let field = Field::new(QUERY_COLUMN, DataType::Int32, false);
        columns.insert(0, (field, Arc::new(queries)));
    }
    let scores = Float32Array::from_iter_values(hits.iter().map(Hit::score));
    let field = Field::new(searcher.score_column(), DataType::Float32, false);
    columns.push((field, Arc::new(scores)));
    let (fields, columns): (Vec<Field>, Vec<ArrayRef>) = columns.into_iter().unzip();
    Ok(RecordBatch::try_new(
        Arc::new(Schema::new(fields)),
        columns,
    )?)
}
