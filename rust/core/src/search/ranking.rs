//! One index of a plan, opened to rank rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use lance::Dataset;
use lance_table::format::IndexMetadata;
use uuid::Uuid;

use super::{SearchPlan, admission, segments};
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::family::search::{Hit, Queries, Scope, Searcher, Searching};
use crate::job::Context;
use crate::kinds::{filters, target_of};
use crate::table::fragments::{self, representative};
use crate::table::sql;

pub(crate) struct Ranker {
    pub searcher: &'static dyn Searcher,
    pub on: Searching,
}

impl Ranker {
    /// For the index whose segments are `all`, before it has settings.
    pub fn new(
        context: &Context,
        dataset: &Arc<Dataset>,
        all: &[IndexMetadata],
        damaged: &BTreeSet<Uuid>,
        limit: usize,
    ) -> Result<Self> {
        let mut segments = all.to_vec();
        segments.retain(|segment| !damaged.contains(&segment.uuid));
        let among = if segments.is_empty() { all } else { &segments };
        let representative = representative(dataset, among).clone();
        let (kind, target) = target_of(context, dataset, &representative)?;
        let searcher = kind.family.searcher(&target).ok_or_else(|| {
            Error::invalid(format!(
                "index '{}' is a {} index, which serves filters; search a full-text, vector or minhash index",
                representative.name, kind.name
            ))
        })?;
        let on = Searching {
            family: kind.family,
            target,
            segments,
            representative,
            settings: Opaque::default(),
            limit,
            filter: None,
            scans_rows: false,
        };
        Ok(Self { searcher, on })
    }

    /// One of a plan's rankings, for the stages that do not apply the filter.
    pub async fn planned(context: &Context, plan: &SearchPlan, number: usize) -> Result<Self> {
        let (ranking, plan) = (plan.ranking(number)?, plan.0.as_ref());
        context.table().check_is(&plan.table)?;
        let dataset = context.table().snapshot(Some(plan.snapshot)).await?;
        let all = segments::of(&dataset, plan.search.question(number)?.0).await?;
        let depth = plan.fusion.depth(&plan.search);
        let mut ranker = Self::new(context, &dataset, &all, &ranking.damaged_segments, depth)?;
        ranker.on.settings = ranking.settings.clone();
        ranker.on.scans_rows = matches!(ranking.tasks.last(), Some(Scope::Unindexed(_)));
        Ok(ranker)
    }

    /// One of a plan's rankings, of the rows that pass its filter.
    pub async fn filtered(context: &Context, plan: &SearchPlan, number: usize) -> Result<Self> {
        let mut ranker = Self::planned(context, plan, number).await?;
        if let Some(filter) = &plan.0.search.filter {
            let dataset = &ranker.on.target.dataset;
            let filter = sql::parse(dataset, filter)?;
            let filter = filters::guard(dataset, filter, &plan.0.damaged_indexes).await?;
            ranker.on.filter = Some(filter);
        }
        Ok(ranker)
    }

    /// A scope's candidates. A scan waits its turn.
    pub async fn search(
        &self,
        scope: &Scope,
        statistics: &[Opaque],
        queries: Queries<'_>,
    ) -> Result<Vec<Hit>> {
        let _permit = match scope {
            Scope::Unindexed(ids) => {
                let rows = fragments::live_rows(&self.on.target.dataset, ids)?;
                Some(admission::admit_scan(rows).await?)
            }
            Scope::Segments(_) => None,
        };
        let Self { searcher, on } = self;
        searcher.search(on, scope, statistics, queries).await
    }
}
