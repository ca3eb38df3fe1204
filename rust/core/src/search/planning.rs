//! Checks a search, and cuts it into tasks.

use std::collections::BTreeSet;
use std::sync::Arc;

use lance::Dataset;
use lance_index::scalar::inverted::SCORE_COL;
use uuid::Uuid;

use super::fusion::Fusion;
use super::plan::{Contents, Ranking, SearchPlan, on_snapshot};
use super::ranking::Ranker;
use super::{Search, segments};
use crate::base::error::{Error, Result};
use crate::base::options::Options;
use crate::family::fetch;
use crate::family::search::{Query, Scope};
use crate::health::filters::damaged_indexes;
use crate::job::Context;
use crate::kinds::filters;
use crate::table::snapshots::Snapshot;
use crate::table::{fragments, sql};

/// Checks a search, pins the latest version, and shares its segments among `workers` tasks.
pub(crate) async fn plan_search(context: &Context, search: Search) -> Result<SearchPlan> {
    plan(context, search, false).await
}

/// As [`plan_search`], on a version that was pinned before.
pub(crate) async fn plan_search_at(
    context: &Context,
    search: Search,
    snapshot: Snapshot,
) -> Result<SearchPlan> {
    pin_and_plan(context, search, Some(snapshot), false).await
}

/// `on_one_node` says that all tasks will run in this process.
pub(super) async fn plan(
    context: &Context,
    search: Search,
    on_one_node: bool,
) -> Result<SearchPlan> {
    pin_and_plan(context, search, None, on_one_node).await
}

async fn pin_and_plan(
    context: &Context,
    mut search: Search,
    snapshot: Option<Snapshot>,
    on_one_node: bool,
) -> Result<SearchPlan> {
    let pin = async {
        search.check()?;
        search.filter = search.filter.as_deref().map(sql::checked).transpose()?;
        context.table().snapshot(snapshot).await
    };
    let dataset = context.table().reporting(pin).await?;
    let plan = plan_on(context, &dataset, search, on_one_node);
    on_snapshot(context, Snapshot::of(&dataset), plan).await
}

async fn plan_on(
    context: &Context,
    dataset: &Arc<Dataset>,
    mut search: Search,
    on_one_node: bool,
) -> Result<SearchPlan> {
    let mut options = Options::new(std::mem::take(&mut search.options))?;
    let fusion = Fusion::of(&search, &mut options)?;
    let planner = Planner {
        context,
        dataset,
        search: &search,
        depth: fusion.depth(&search),
        fast_search: options.flag("fast_search")? == Some(true),
        on_one_node,
    };
    // Every full-text index takes the same options.
    let for_texts = options.clone();
    let (first, kind) = planner.ranking(0, &mut options).await?;
    let mut others = Vec::new();
    for number in 1..search.text_indexes() {
        others.push(planner.ranking(number, &mut for_texts.clone()).await?.0);
    }
    if let Some(hybrid) = &fusion.hybrid {
        let last = search.text_indexes();
        others.push(planner.ranking(last, &mut options).await?.0);
        options.finish(hybrid)?;
    } else {
        options.finish(format_args!("a search of a {kind} index"))?;
    }

    fetch::select(dataset, search.select.as_deref())?;
    let mut damaged = BTreeSet::new();
    if let Some(filter) = &search.filter {
        let filter = filters::guard(dataset, sql::parse(dataset, filter)?, &damaged).await?;
        damaged = damaged_indexes(context, dataset, &filter).await?;
    }
    Ok(SearchPlan(Arc::new(Contents {
        id: Uuid::new_v4(),
        table: context.table().uri()?,
        snapshot: Snapshot::of(dataset),
        search,
        first,
        others,
        fusion,
        damaged_indexes: damaged,
    })))
}

struct Planner<'a> {
    context: &'a Context,
    dataset: &'a Arc<Dataset>,
    search: &'a Search,
    depth: usize,
    fast_search: bool,
    on_one_node: bool,
}

impl Planner<'_> {
    /// Plans one index's ranking, and gives the index's kind too.
    async fn ranking(&self, number: usize, options: &mut Options) -> Result<(Ranking, String)> {
        let (context, dataset) = (self.context, self.dataset);
        let (index, query) = self.search.question(number)?;
        let all = segments::of(dataset, index).await?;
        let damaged_segments = segments::damaged(context, dataset, &all).await?;
        let Ranker { searcher, mut on } =
            Ranker::new(context, dataset, &all, &damaged_segments, self.depth)?;
        let kind = on.target.kind.to_string();
        let unindexed = segments::to_scan(dataset, &all, &on.segments, self.fast_search);
        let unindexed: Vec<u32> = unindexed.iter().collect();
        on.scans_rows = !unindexed.is_empty();
        let prepared = searcher.prepare(&on, &query, options).await?;
        let is_fused_text = self.search.is_fused() && number < self.search.text_indexes();
        if is_fused_text && searcher.score_column() != SCORE_COL {
            return Err(Error::invalid(format!(
                "index '{index}' is a {kind} index, and a search of several indexes needs \
                 full-text indexes for its words"
            )));
        }

        let workers = match query {
            // A join spreads by its query vectors, and each of its tasks searches all rows.
            Query::Neighbours => 1,
            // One task already searches its segments side by side. For only some of them, Lance
            // tests each code against a mask, which takes several times as long.
            Query::Vector(_) if self.on_one_node => 1,
            _ => context.workers,
        };
        let tasks_if = |spreads: bool| if spreads { workers } else { 1 };
        let serving = (on.segments.iter())
            .filter(|segment| !fragments::coverage(dataset, [*segment]).is_empty());
        let serving: Vec<Uuid> = serving.map(|segment| segment.uuid).collect();
        let groups = serving.chunks(serving.len().div_ceil(tasks_if(prepared.spreads)).max(1));
        let mut tasks: Vec<_> = groups
            .map(|group| Scope::Segments(group.to_vec()))
            .collect();
        let needs_statistics = prepared.sums_statistics && tasks.len() > 1;
        let scanners = tasks_if(prepared.spreads_scans);
        let scans = fragments::balanced_runs(dataset, &unindexed, scanners)?;
        tasks.extend(scans.into_iter().map(Scope::Unindexed));
        let ranking = Ranking {
            settings: prepared.settings,
            needs_statistics,
            tasks,
            damaged_segments,
        };
        Ok((ranking, kind))
    }
}
