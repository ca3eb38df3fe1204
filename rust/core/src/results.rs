//! What tasks return. Only a returned result makes an attempt's files count.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::document::document;
use crate::error::{Error, Result};
use crate::fragments::numbered;
use crate::output::Output;
use crate::plan::Plan;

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

/// A merged segment, to be committed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SegmentResult {
    pub(crate) segment_id: Uuid,
    pub(crate) segment: usize,
    pub(crate) output: Output,
    /// Lance keeps this when a compaction gives the segment a new UUID.
    pub(crate) created_at_millis: i64,
}

document!(SegmentResult, "segment result");

impl SegmentResult {
    /// Its number in the plan.
    pub fn segment(&self) -> usize {
        self.segment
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

/// What one numbered task of a search or a training found.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Tagged<T> {
    plan: Uuid,
    task: usize,
    value: T,
}

impl<T> Tagged<T> {
    pub fn new(plan: Uuid, task: usize, value: T) -> Self {
        Self { plan, task, value }
    }
}

/// What each of the `count` tasks of the plan `id` found, once and in order.
pub(crate) fn in_order<T: Clone>(
    id: Uuid,
    count: usize,
    found: impl Iterator<Item = Tagged<T>>,
) -> Result<Vec<T>> {
    let mut slots = vec![None; count];
    for Tagged { plan, task, value } in found {
        check_owner("task", task, (task < count).then_some(id), plan)?;
        fill("task", task, &mut slots[task], value)?;
    }
    all_present("task", 0, slots)
}

pub(crate) fn check_owner(noun: &str, number: usize, plan: Option<Uuid>, own: Uuid) -> Result<()> {
    if plan == Some(own) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the result for {noun} {number} comes from another plan"
    )))
}

pub(crate) fn fill<T>(noun: &str, number: usize, slot: &mut Option<T>, value: T) -> Result<()> {
    match slot.replace(value) {
        None => Ok(()),
        Some(_) => Err(Error::invalid(format!(
            "{noun} {number} is given twice; pass one result for each, from any attempt"
        ))),
    }
}

pub(crate) fn all_present<T>(noun: &str, first: usize, slots: Vec<Option<T>>) -> Result<Vec<T>> {
    let missing = (first..).zip(&slots).filter(|(_, slot)| slot.is_none());
    let missing: Vec<usize> = missing.map(|(number, _)| number).collect();
    if !missing.is_empty() {
        return Err(Error::invalid(format!(
            "the result of {} is missing; every {noun} needs one, an empty one too",
            numbered(noun, missing)
        )));
    }
    Ok(slots.into_iter().flatten().collect())
}
