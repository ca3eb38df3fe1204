//! A plan whose new segments are yet to be shared out into tasks.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::base::concurrent::read_each;
use crate::base::error::Result;
use crate::base::limits;
use crate::build::journal::{Journal, PLAN};
use crate::build::plan::{Contents, Plan, SegmentPlan, written_at};
use crate::family::{Layout, Parallelism};
use crate::kinds::Kind;
use crate::table::stamp::FragmentStamp;
use crate::table::{Target, fragments};

/// On an object store, so many small reads take about as long as an engine needs to run a job.
const READS_WORTH_A_JOB: u64 = 1024;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Outline {
    /// Its segments are those that an earlier run began.
    pub contents: Contents,
    /// The fragments of each new segment, and its share of the workers.
    pub groups: Vec<(Vec<u32>, Parallelism)>,
    /// The planner's, which a worker that lays a segment out need not share.
    pub task_memory_budget: usize,
}

impl Outline {
    /// Whether it saves time to lay the segments out side by side, in a task each.
    pub fn gains_from_tasks(&self, kind: Kind, target: &Target) -> Result<bool> {
        let reads = |(ids, share): &(Vec<u32>, _)| kind.family.layout_reads(target, ids, *share);
        let reads: Vec<u64> = self.groups.iter().map(reads).collect::<Result<_>>()?;
        let saved = reads.iter().sum::<u64>() - reads.iter().max().unwrap_or(&0);
        Ok(saved >= READS_WORTH_A_JOB)
    }

    pub async fn lay_out(&self, kind: Kind, target: &Target, nth: usize) -> Result<SegmentPlan> {
        let ((ids, share), settings) = (&self.groups[nth], &self.contents.settings);
        let target = &Target {
            memory_budget: self.task_memory_budget,
            ..target.clone()
        };
        let stamps = read_each(fragments::select(&target.dataset, ids)?, |fragment| {
            FragmentStamp::of(&target.dataset, &target.column, fragment)
        });
        Ok(SegmentPlan {
            id: Uuid::new_v4(),
            version: target.dataset.version_id(),
            written_at_nanos: Some(written_at(&target.dataset)),
            fragments: stamps.await?,
            gone: Vec::new(),
            layout: match ids[..] {
                [] => Layout::default(),
                _ => (kind.family.lay_out(target, settings, ids, *share)).await?,
            },
        })
    }

    /// Adds the new segments, and records the plan for a later run to resume.
    pub async fn finish(self, journal: &Journal, laid_out: Vec<SegmentPlan>) -> Result<Plan> {
        let mut contents = self.contents;
        contents.segments.extend(laid_out);
        (contents.segments).sort_by_key(|segment| segment.fragments.first().map(|stamp| stamp.id));
        let plan = Plan(Arc::new(contents));
        limits::PARTITIONS.check(plan.partition_count(), "the plan")?;
        if plan.segment_count() > 0 {
            journal.write(PLAN, &plan).await?;
        }
        Ok(plan)
    }
}
