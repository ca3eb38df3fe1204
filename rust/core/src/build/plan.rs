//! The plan: all that the workers of one build must agree on.

use std::ops::Range;
use std::sync::Arc;

use lance::Dataset;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::base::document::document;
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::family::Layout;
use crate::table::column::Column;
use crate::table::fragments;
use crate::table::stamp::{ColumnStamp, FragmentStamp};

/// A build, refresh or optimization, pinned to a table version and cut into tasks.
///
/// Splits, partitions and segments are each numbered from 0 across the plan.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan(pub(crate) Arc<Contents>);

document!(Plan, "plan");

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub table: String,
    /// The latest version when the plan was made.
    pub version: u64,
    pub name: String,
    pub kind: String,
    pub column: ColumnStamp,
    pub settings: Opaque,
    pub engine_sorts: bool,
    /// The UUID that the user chose for the one segment.
    pub uuid: Option<Uuid>,
    /// Names the build's journal. Equal requests have the same one.
    pub journal: Uuid,
    pub change: Change,
    pub segments: Vec<SegmentPlan>,
    /// A digest of the settings before training. Release 0.1.0 recorded none.
    #[serde(default)]
    pub untrained: Option<u64>,
    /// How many earlier plans of this build lost fragments to other writers.
    #[serde(default)]
    pub rebases: u32,
}

/// What the commit does to the segments that the index has.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Change {
    /// There are none.
    Create,
    /// It replaces them all, and there were some if `existed`.
    Replace { existed: bool },
    /// They must still be these. Both lists are sorted.
    Upkeep { kept: Vec<Uuid>, retired: Vec<Uuid> },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SegmentPlan {
    /// Results and blocks carry it. A later plan that resumes the segment keeps it.
    pub id: Uuid,
    /// The version that its tasks read.
    pub version: u64,
    /// Tells that from the same version of a table written again. Release 0.1.0 recorded none.
    #[serde(default)]
    pub written_at_nanos: Option<u64>,
    pub fragments: Vec<FragmentStamp>,
    /// Those of the fragments that are known to have left the table since the merge, ascending.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gone: Vec<u32>,
    pub layout: Layout,
}

impl SegmentPlan {
    pub fn fragment_ids(&self) -> Vec<u32> {
        self.fragments.iter().map(|stamp| stamp.id).collect()
    }

    /// The fragments that it is to answer for.
    pub fn covered(&self) -> impl Iterator<Item = &FragmentStamp> {
        let stamps = self.fragments.iter();
        stamps.filter(|stamp| self.gone.binary_search(&stamp.id).is_err())
    }

    pub fn rows(&self) -> u64 {
        let rows = self.covered().map(|stamp| stamp.rows);
        rows.fold(0, u64::saturating_add)
    }

    /// Whether `dataset` is the very version that its tasks are to read.
    pub fn is_planned_on(&self, dataset: &Dataset) -> bool {
        self.version == dataset.version_id() && self.written_at_nanos == Some(written_at(dataset))
    }

    /// Equal for segments that read the same version, whose tasks so share its cached metadata.
    pub fn version_key(&self) -> Uuid {
        let key = |written| Uuid::from_u64_pair(self.version, written);
        self.written_at_nanos.map_or(self.id, key)
    }

    /// Whether `dataset` has exactly the rows and values that the segment was planned on.
    pub fn is_unchanged_in(&self, dataset: &Dataset, column: &Column) -> bool {
        let now = fragments::by_id(dataset);
        self.fragments.iter().all(|stamp| {
            now.get(&stamp.id)
                .is_some_and(|now| stamp.has_values_of(now, column) && stamp.has_deletions_of(now))
        })
    }
}

pub(crate) fn written_at(dataset: &Dataset) -> u64 {
    dataset.manifest().timestamp_nanos as u64
}

impl Plan {
    /// Where the table is. A worker makes its builder from this and its own storage options.
    pub fn table_uri(&self) -> &str {
        &self.0.table
    }

    /// The index's name.
    pub fn index_name(&self) -> &str {
        &self.0.name
    }

    /// The live rows that the plan indexes.
    pub fn rows(&self) -> u64 {
        let rows = self.0.segments.iter().map(SegmentPlan::rows);
        rows.fold(0, u64::saturating_add)
    }

    /// Whether the user asked that the engine sort the rows, with the option `sort = 'engine'`.
    pub fn engine_sorts(&self) -> bool {
        self.0.engine_sorts
    }

    /// The number of splits. It is 0 where partitions read their own fragments.
    pub fn split_count(&self) -> usize {
        self.splits_of(self.segment_count()).end
    }

    /// The number of partitions.
    pub fn partition_count(&self) -> usize {
        self.partitions_of(self.segment_count()).end
    }

    /// The number of segments. It is 0 where there is nothing to do.
    pub fn segment_count(&self) -> usize {
        self.0.segments.len()
    }

    /// The splits that feed a segment.
    pub fn splits_of(&self, segment: usize) -> Range<usize> {
        self.numbers(segment, |layout| layout.splits.len())
    }

    /// A segment's partitions. Where they are ranges of values, they ascend.
    pub fn partitions_of(&self, segment: usize) -> Range<usize> {
        self.numbers(segment, |layout| layout.partitions.len())
    }

    fn numbers(&self, segment: usize, count: fn(&Layout) -> usize) -> Range<usize> {
        let mut counts = self.0.segments.iter().map(|s| count(&s.layout));
        let start: usize = counts.by_ref().take(segment).sum();
        start..start + counts.next().unwrap_or(0)
    }

    pub(crate) fn segment(&self, segment: usize) -> Result<&SegmentPlan> {
        let found = self.0.segments.get(segment);
        found.ok_or_else(|| no_such("segment", segment, self.segment_count()))
    }

    /// A split's segment, and its number within that.
    pub(crate) fn locate_split(&self, split: usize) -> Result<(usize, usize)> {
        self.locate(split, |layout| layout.splits.len())
            .ok_or_else(|| no_such("split", split, self.split_count()))
    }

    /// A partition's segment, and its number within that.
    pub(crate) fn locate_partition(&self, partition: usize) -> Result<(usize, usize)> {
        self.locate(partition, |layout| layout.partitions.len())
            .ok_or_else(|| no_such("partition", partition, self.partition_count()))
    }

    fn locate(&self, mut number: usize, count: fn(&Layout) -> usize) -> Option<(usize, usize)> {
        for (segment, planned) in self.0.segments.iter().enumerate() {
            match number.checked_sub(count(&planned.layout)) {
                Some(later) => number = later,
                None => return Some((segment, number)),
            }
        }
        None
    }
}

fn no_such(noun: &str, number: usize, count: usize) -> Error {
    Error::invalid(format!(
        "there is no {noun} {number}: the plan has {count}, numbered from 0"
    ))
}
