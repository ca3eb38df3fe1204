//! A search's plan, and what its tasks return.

use std::collections::BTreeSet;
use std::iter::once;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Search;
use super::fusion::Fusion;
use crate::base::document::document;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::opaque::Opaque;
use crate::family::search::{Hit, Scope};
use crate::job::Context;
use crate::job::results::{self, Tagged};
use crate::table::snapshots::Snapshot;

/// A search, pinned to a table version and cut into tasks.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SearchPlan(pub(super) Arc<Contents>);

document!(SearchPlan, "search plan");

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Contents {
    pub id: Uuid,
    pub table: String,
    pub snapshot: Snapshot,
    pub search: Search,
    #[serde(flatten)]
    pub first: Ranking,
    /// For the search's other indexes, in its order.
    #[serde(default)]
    pub others: Vec<Ranking>,
    #[serde(default)]
    pub fusion: Fusion,
    /// The scalar indexes that the filter must not use.
    #[serde(default)]
    pub damaged_indexes: BTreeSet<String>,
}

/// How one index ranks the rows.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Ranking {
    pub settings: Opaque,
    pub needs_statistics: bool,
    pub tasks: Vec<Scope>,
    /// The index's segments whose fragments are scanned.
    #[serde(default)]
    pub damaged_segments: BTreeSet<Uuid>,
}

impl SearchPlan {
    /// The number of tasks.
    pub fn task_count(&self) -> usize {
        self.rankings().map(|ranking| ranking.tasks.len()).sum()
    }

    /// Whether the tasks must gather statistics before they search.
    pub fn needs_statistics(&self) -> bool {
        self.rankings().any(|ranking| ranking.needs_statistics)
    }

    pub(super) fn rankings(&self) -> impl Iterator<Item = &Ranking> {
        once(&self.0.first).chain(&self.0.others)
    }

    pub(super) fn ranking(&self, number: usize) -> Result<&Ranking> {
        let ranking = self.rankings().nth(number);
        ranking.ok_or_else(|| Error::invalid("the search plan is malformed"))
    }

    /// The number of a task's ranking, and the task's rows. Tasks are numbered ranking by ranking.
    pub(super) fn task(&self, task: usize) -> Result<(usize, &Scope)> {
        let rankings = self.rankings().enumerate();
        let mut tasks = rankings.flat_map(|(at, of)| of.tasks.iter().map(move |rows| (at, rows)));
        tasks.nth(task).ok_or_else(|| {
            let count = self.task_count();
            Error::invalid(format!("there is no task {task}: the search has {count}"))
        })
    }

    /// For each ranking, what each of its tasks found, once and in order.
    pub(super) fn by_ranking<T: Clone>(
        &self,
        found: impl Iterator<Item = Tagged<T>>,
    ) -> Result<Vec<Vec<T>>> {
        let mut found = results::in_order(self.0.id, self.task_count(), found)?.into_iter();
        let own = |ranking: &Ranking| found.by_ref().take(ranking.tasks.len()).collect();
        Ok(self.rankings().map(own).collect())
    }
}

/// One task's share of the statistics that all tasks score with.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Statistics(pub(super) Tagged<Opaque>);

document!(Statistics, "search statistics");

/// The best rows of one task.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hits(pub(super) Tagged<Vec<Hit>>);

document!(Hits, "search result");

/// Runs a stage that reads one version. A failure is stale if a cleanup may have caused it.
///
/// A cleanup spares the latest version, and removes an older one's files before its manifest. Lance
/// reports a missing file in many ways, so all that tells is that a newer version exists.
pub(crate) async fn on_snapshot<T>(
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
