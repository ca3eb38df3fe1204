//! Ends a job that builds indexes with one commit of them all.

use futures::stream::BoxStream;
use lance_indexer_macros::boxed_async;
use serde::{Deserialize, Serialize};

use super::commit::{Committed, commit_all};
use super::rebase::{MOST_REBASES, what_holds};
use super::results::SavedBuild;
use crate::base::error::{ErrorKind, Result};
use crate::job::{Context, Job, Schedule, Stage, Task};
use crate::shuffle::exchange::{Block, Exchange};

/// How often a commit gives up fragments that a compaction took just before it.
const MOST_CONCESSIONS: usize = 8;

#[derive(Serialize, Deserialize)]
pub(crate) struct Committing<J>(J);

impl From<SavedBuild> for Vec<SavedBuild> {
    fn from(build: SavedBuild) -> Self {
        vec![build]
    }
}

#[boxed_async]
impl<J: Job<Outcome: Into<Vec<SavedBuild>>>> Job for Committing<J> {
    type Request = J::Request;
    type Outcome = Vec<Committed>;

    async fn start(context: &Context, request: J::Request) -> Result<(Self, Schedule)> {
        let (first, schedule) = J::start(context, request).await?;
        Ok((Self(first), schedule))
    }

    async fn split(
        &self,
        context: &Context,
        split: usize,
    ) -> Result<BoxStream<'static, Result<Block>>> {
        self.0.split(context, split).await
    }

    async fn run(
        &self,
        context: &Context,
        task: Task,
        blocks: Option<&Exchange>,
    ) -> Result<Vec<u8>> {
        self.0.run(context, task, blocks).await
    }

    async fn advance(&self, context: &Context, results: Vec<Vec<u8>>) -> Result<(Self, Schedule)> {
        Ok(match self.0.advance(context, results).await? {
            (next, schedule) if schedule.is_last => (Self(next), Schedule::last(Stage::Commit)),
            (next, schedule) => (Self(next), schedule),
        })
    }

    async fn finish(&self, context: &Context) -> Result<Vec<Committed>> {
        let builds = self.0.finish(context).await?.into();
        let commit = |builds: Vec<SavedBuild>| async move { commit_all(context, &builds).await };
        conceding(context, builds, commit).await
    }

    fn plan(&self) -> Result<Option<Vec<u8>>> {
        self.0.plan()
    }
}

/// A writer may compact the table's tail faster than it can be indexed. The job then stops chasing
/// it, and leaves those rows to a refresh, as it does appended ones.
pub(crate) async fn conceding<T, F: Future<Output = Result<T>>>(
    context: &Context,
    mut builds: Vec<SavedBuild>,
    commit: impl Fn(Vec<SavedBuild>) -> F,
) -> Result<T> {
    let is_outrun = builds.iter().any(|it| it.plan.0.rebases >= MOST_REBASES);
    for _ in 0..if is_outrun { MOST_CONCESSIONS } else { 0 } {
        let stale = match commit(builds.clone()).await {
            Err(error) if error.kind() == ErrorKind::Stale => error,
            outcome => return outcome,
        };
        let holding = context.table().reporting(what_holds(context, &builds));
        builds = holding.await?.ok_or(stale)?;
    }
    commit(builds).await
}
