//! What tasks return. Only a returned result makes an attempt's files count.

use lance::Dataset;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::base::document::document;
use crate::base::error::{Error, Result};
use crate::build::plan::Plan;
use crate::format::output::Output;
use crate::job::results::{all_present, check_owner, fill};
use crate::shuffle::exchange::Exchange;

/// A built partition, to be merged.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PartitionResult {
    pub(crate) segment_id: Uuid,
    pub(crate) partition: usize,
    pub(crate) output: Output,
}

document!(PartitionResult, "partition result");

impl PartitionResult {
    /// Its number in the plan.
    pub fn partition(&self) -> usize {
        self.partition
    }
}

impl Exchange {
    /// Frees the blocks of a partition that has been built.
    pub fn release(&self, built: &PartitionResult) {
        self.free(built.segment_id, built.partition);
    }
}

/// A merged segment, to be committed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SegmentResult {
    pub(crate) segment_id: Uuid,
    pub(crate) segment: usize,
    pub(crate) output: Output,
    /// Lance keeps this when a compaction gives the segment a new UUID.
    pub(crate) created_at_millis: i64,
    /// That of its receipt. Results of release 0.1.0 have none.
    #[serde(default)]
    pub(crate) files_digest: Option<u64>,
}

document!(SegmentResult, "segment result");

impl SegmentResult {
    /// Its number in the plan.
    pub fn segment(&self) -> usize {
        self.segment
    }

    /// Fails as stale unless its files are as the merge left them.
    pub(crate) async fn check_files(&self, dataset: &Dataset) -> Result<()> {
        let digest = self.output.check_files(dataset).await?;
        if self.files_digest.is_some_and(|merged| merged != digest) {
            return Err(Error::stale(format!(
                "a file in _indices/{} was changed after the merge; build the index again",
                self.output.uuid
            )));
        }
        Ok(())
    }
}

/// All that a later commit needs.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SavedBuild {
    /// The plan that was built.
    pub plan: Plan,
    /// The result of each of its segments.
    pub segments: Vec<SegmentResult>,
}

document!(SavedBuild, "saved build");

/// The outputs of a segment's partitions, each once and in order.
pub(crate) fn partitions_of(
    plan: &Plan,
    segment: usize,
    results: &[PartitionResult],
) -> Result<Vec<Output>> {
    let wanted = plan.partitions_of(segment);
    let mut slots = vec![None; wanted.len()];
    for result in results {
        let owner = plan.locate_partition(result.partition).ok();
        let owner = owner.map(|(owner, _)| plan.0.segments[owner].id);
        check_owner("partition", result.partition, owner, result.segment_id)?;
        if wanted.contains(&result.partition) {
            let slot = &mut slots[result.partition - wanted.start];
            fill("partition", result.partition, slot, result.output.clone())?;
        }
    }
    all_present("partition", wanted.start, slots)
}

/// The results of a plan's segments, each once and in order.
pub(crate) fn segments_of(plan: &Plan, results: &[SegmentResult]) -> Result<Vec<SegmentResult>> {
    let mut slots = vec![None; plan.segment_count()];
    for result in results {
        let owner = plan.segment(result.segment).ok().map(|planned| planned.id);
        check_owner("segment", result.segment, owner, result.segment_id)?;
        let slot = &mut slots[result.segment];
        fill("segment", result.segment, slot, result.clone())?;
    }
    all_present("segment", 0, slots)
}
