//! Builds several indexes in one job, whose rounds are theirs side by side.

use std::collections::HashSet;
use std::sync::Arc;

use futures::stream::BoxStream;
use lance_indexer_macros::boxed_async;
use serde::{Deserialize, Serialize};

use super::job::Prepare;
use super::plan::Plan;
use super::planning::{self, Draft, PlanRequest};
use super::request::Request;
use super::results::SavedBuild;
use super::shared_reads::{self, SharedReads};
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::job::{Context, Job, Schedule, Stage, Task, Together, out_of_turn};
use crate::shuffle::exchange::{Block, Exchange};

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Requests {
    pub requests: Vec<Request>,
}

/// Builds indexes up to their commit. Each keeps its own journal, so any may be resumed alone.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Several {
    Planning(Together<Draft>),
    /// Building, and then merging.
    Building(Arc<Together<Prepare>>, SharedReads),
}

impl Several {
    /// The first round. The outcome has a build for each request, in their order.
    pub async fn of(context: &Context, requests: Vec<PlanRequest>) -> Result<(Self, Schedule)> {
        let drafts = planning::draft_all(context, requests);
        let drafts = context.table().reporting(drafts).await?;
        Self::after_planning(context, Together::of(drafts)).await
    }

    /// The first round for plans that are made.
    pub async fn of_plans(context: &Context, plans: Vec<Plan>) -> Result<(Self, Schedule)> {
        let mut rounds = Vec::new();
        for plan in shared_reads::align(plans) {
            rounds.push(Prepare::resume(context, plan).await?);
        }
        Ok(Self::building(Together::of(rounds)))
    }

    async fn after_planning(
        context: &Context,
        (drafts, schedule): (Together<Draft>, Schedule),
    ) -> Result<(Self, Schedule)> {
        match schedule.is_last {
            true => Self::of_plans(context, drafts.finish(context).await?).await,
            false => Ok((Self::Planning(drafts), schedule)),
        }
    }

    fn building((builds, mut schedule): (Together<Prepare>, Schedule)) -> (Self, Schedule) {
        if schedule.is_last {
            schedule = Schedule::last(Stage::Merge);
        }
        let reads = SharedReads::of(&builds, &mut schedule);
        (Self::Building(Arc::new(builds), reads), schedule)
    }
}

fn check(requests: &[Request]) -> Result<()> {
    if requests.is_empty() {
        return Err(Error::invalid("the request names no index"));
    }
    limits::INDEXES.check(requests.len(), "the request")?;
    let mut names = HashSet::new();
    for request in requests {
        let name = request.index_name();
        if !names.insert(name) {
            return Err(Error::invalid(format!("index '{name}' is named twice")));
        }
        let has_uuid = matches!(request, Request::Create(config) if config.uuid.is_some());
        if has_uuid && requests.len() > 1 {
            return Err(Error::invalid(format!(
                "index '{name}' has a chosen UUID, so it must be created by itself"
            )));
        }
    }
    Ok(())
}

#[boxed_async]
impl Job for Several {
    type Request = Requests;
    type Outcome = Vec<SavedBuild>;

    async fn start(context: &Context, asked: Requests) -> Result<(Self, Schedule)> {
        check(&asked.requests).map_err(|error| context.table().report(error))?;
        let requests = asked.requests.into_iter().map(PlanRequest::new);
        Self::of(context, requests.collect()).await
    }

    async fn split(
        &self,
        context: &Context,
        split: usize,
    ) -> Result<BoxStream<'static, Result<Block>>> {
        match self {
            Self::Planning(drafts) => drafts.split(context, split).await,
            Self::Building(builds, reads) => reads.split(context, builds, split).await,
        }
    }

    async fn run(
        &self,
        context: &Context,
        task: Task,
        blocks: Option<&Exchange>,
    ) -> Result<Vec<u8>> {
        match self {
            Self::Planning(drafts) => drafts.run(context, task, blocks).await,
            Self::Building(builds, reads) => reads.run(context, builds, task, blocks).await,
        }
    }

    async fn advance(&self, context: &Context, results: Vec<Vec<u8>>) -> Result<(Self, Schedule)> {
        match self {
            Self::Planning(drafts) => {
                Self::after_planning(context, drafts.advance(context, results).await?).await
            }
            Self::Building(builds, _) => {
                Ok(Self::building(builds.advance(context, results).await?))
            }
        }
    }

    async fn finish(&self, context: &Context) -> Result<Vec<SavedBuild>> {
        match self {
            Self::Planning(_) => Err(out_of_turn()),
            Self::Building(builds, _) => builds.finish(context).await,
        }
    }
}
