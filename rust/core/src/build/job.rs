//! A build as a job: rounds of planning, one of splits and partitions, and those of the merge.

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future};
use lance_indexer_macros::boxed_async;
use serde::{Deserialize, Serialize};

use super::merging::Merging;
use super::plan::Plan;
use super::planning::{Draft, PlanRequest};
use super::results::{PartitionResult, SavedBuild, SegmentResult};
use super::resume::remaining;
use super::tasks::{self, Input};
use crate::base::error::Result;
use crate::job::results::decode_all;
use crate::job::{Context, Job, Schedule, Stage, Task, out_of_turn};
use crate::shuffle::exchange::{Block, Exchange};

/// Builds an index up to its commit.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Prepare {
    Planning(Draft),
    Building {
        plan: Plan,
        /// What is left to build and to merge, ascending.
        partitions: Vec<usize>,
        segments: Vec<usize>,
        /// What an earlier run finished.
        built: Vec<PartitionResult>,
        merged: Vec<SegmentResult>,
    },
    Merging(Merging),
    Merged(SavedBuild),
}

impl Prepare {
    /// The round with every split and partition of a plan, for callers who run the stages.
    pub fn of_whole(plan: Plan) -> Self {
        Self::Building {
            partitions: (0..plan.partition_count()).collect(),
            segments: (0..plan.segment_count()).collect(),
            built: Vec::new(),
            merged: Vec::new(),
            plan,
        }
    }

    async fn after_planning(
        context: &Context,
        (draft, schedule): (Draft, Schedule),
    ) -> Result<(Self, Schedule)> {
        if !schedule.is_last {
            return Ok((Self::Planning(draft), schedule));
        }
        Self::resume(context, draft.finish(context).await?).await
    }

    /// The round with what earlier runs have left of a plan's splits and partitions.
    pub async fn resume(context: &Context, plan: Plan) -> Result<(Self, Schedule)> {
        let left = remaining(context, &plan).await?;
        let schedule = Schedule {
            resumed_splits: plan.split_count() - left.splits.len(),
            resumed_tasks: plan.partition_count() - left.partitions.len(),
            splits: left.splits,
            ..Schedule::of(Stage::Build, "build", left.partitions.clone())
        };
        let building = Self::Building {
            plan,
            partitions: left.partitions,
            segments: left.segments,
            built: left.built,
            merged: left.merged,
        };
        Ok((building, schedule))
    }
}

#[boxed_async]
impl Job for Prepare {
    type Request = PlanRequest;
    type Outcome = SavedBuild;

    async fn start(context: &Context, request: PlanRequest) -> Result<(Self, Schedule)> {
        Self::after_planning(context, Draft::start(context, request).await?).await
    }

    async fn split(
        &self,
        context: &Context,
        split: usize,
    ) -> Result<BoxStream<'static, Result<Block>>> {
        let Self::Building {
            plan, partitions, ..
        } = self
        else {
            return Err(out_of_turn());
        };
        let (blocks, left) = (
            tasks::split(context, plan, split).await?,
            partitions.clone(),
        );
        let is_needed = move |block: &Block| left.binary_search(&block.partition()).is_ok();
        Ok((blocks.try_filter(move |block| future::ready(is_needed(block)))).boxed())
    }

    async fn run(
        &self,
        context: &Context,
        task: Task,
        blocks: Option<&Exchange>,
    ) -> Result<Vec<u8>> {
        match self {
            Self::Planning(draft) => draft.run(context, task, blocks).await,
            Self::Building { plan, .. } => {
                let input = blocks.map_or(Input::Fragments, Input::Runs);
                let built =
                    tasks::build_distributed_index(context, plan, task.number, input).await?;
                if let Some(blocks) = blocks {
                    blocks.release(&built);
                }
                built.encode()
            }
            Self::Merging(merging) => merging.run(context, task).await,
            Self::Merged(_) => Err(out_of_turn()),
        }
    }

    async fn advance(&self, context: &Context, results: Vec<Vec<u8>>) -> Result<(Self, Schedule)> {
        match self {
            Self::Planning(draft) => {
                Self::after_planning(context, draft.advance(context, results).await?).await
            }
            Self::Building {
                plan,
                segments,
                built,
                merged,
                ..
            } => {
                let mut partitions = decode_all(results, PartitionResult::decode)?;
                partitions.extend_from_slice(built);
                let (next, schedule) = Merging::start(plan, segments, partitions, merged.clone())?;
                Ok((Self::Merging(next), schedule))
            }
            Self::Merging(merging) => Ok(match merging.advance(context, results).await? {
                (last, schedule) if schedule.is_last => (Self::Merged(last.into_build()), schedule),
                (next, schedule) => (Self::Merging(next), schedule),
            }),
            Self::Merged(_) => Err(out_of_turn()),
        }
    }

    async fn finish(&self, _: &Context) -> Result<SavedBuild> {
        match self {
            Self::Merged(build) => Ok(build.clone()),
            _ => Err(out_of_turn()),
        }
    }

    fn plan(&self) -> Result<Option<Vec<u8>>> {
        match self {
            Self::Building { plan, .. } => plan.encode().map(Some),
            _ => Ok(None),
        }
    }
}
