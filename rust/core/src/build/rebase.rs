//! What still holds of a segment after someone else has compacted some of its fragments.
//!
//! A fragment that is gone stays in the segment's bitmap, so Lance masks its rows, and another
//! segment can cover them where they are now. That fails only where the segment holds stable row
//! ids that Lance masks for the index as a whole: each moved row would then be found twice. Such a
//! segment keeps only the partitions that had no part in the compaction.

use std::collections::HashSet;
use std::sync::Arc;

use lance::Dataset;
use uuid::Uuid;

use super::commit::guard;
use super::plan::{Contents, Plan, SegmentPlan, written_at};
use super::results::{self, SavedBuild, SegmentResult};
use crate::base::error::{ErrorKind, Result};
use crate::family::{Layout, PartitionInput};
use crate::format::output::Output;
use crate::job::Context;
use crate::kinds::Kind;
use crate::kinds::compatibility::is_masked_by_segment;
use crate::table::departures::History;
use crate::table::{Target, fragments};

/// How often a job indexes what a compaction has moved before it commits without that.
pub(super) const MOST_REBASES: u32 = 2;

impl SegmentPlan {
    /// Whether fragments have left the table that it does not know of.
    pub(super) fn has_lost_fragments(&self, dataset: &Dataset) -> bool {
        let live = dataset.fragment_bitmap();
        self.covered().any(|stamp| !live.contains(stamp.id))
    }

    pub(super) async fn holds_on(&self, target: &Target) -> Result<bool> {
        match guard::check(&target.dataset, &target.column, self, &History::default()).await {
            Err(error) if error.kind() == ErrorKind::Stale => Ok(false),
            checked => checked.map(|()| true),
        }
    }

    /// The merged segment, if it answers rightly beside others that cover the rest of the table.
    pub(super) async fn rebased(&self, target: &Target, merged: &Output) -> Result<Option<Self>> {
        let (dataset, metadata) = (&target.dataset, merged.to_metadata(target, &[]));
        let masks_moved_rows = !dataset.manifest().uses_stable_row_ids()
            || metadata.results_are_row_addrs()
            || is_masked_by_segment(&metadata);
        let mut rebased = self.clone();
        rebased.gone = self.fragment_ids();
        (rebased.gone).retain(|id| !dataset.fragment_bitmap().contains(*id));
        rebased.gone.sort_unstable();
        let holds = masks_moved_rows
            && rebased.covered().next().is_some()
            && rebased.holds_on(target).await?;
        Ok(holds.then_some(rebased))
    }

    /// A new segment of those `built` partitions whose rows are as they were, with the numbers
    /// that they had. A range of values has rows of every fragment, so none of those is kept.
    pub(super) fn of_intact_partitions(
        &self,
        target: &Target,
        built: impl Fn(usize) -> bool,
    ) -> Option<(Self, Vec<usize>)> {
        let now = fragments::by_id(&target.dataset);
        let intact = self.fragments.iter().filter(|stamp| {
            now.get(&stamp.id).is_some_and(|now| {
                stamp.has_values_of(now, &target.column) && stamp.has_deletions_of(now)
            })
        });
        let intact: HashSet<u32> = intact.map(|stamp| stamp.id).collect();
        let mut ranges = Vec::new();
        for (number, input) in self.layout.partitions.iter().enumerate() {
            let PartitionInput::Fragments(range) = input else {
                return None;
            };
            ranges.push((number, range));
        }
        // Partitions that share a fragment stay or go together.
        let (mut numbers, mut kept) = (Vec::new(), HashSet::new());
        for sharers in ranges.chunk_by(|_, (_, next)| next.begins_within_fragment()) {
            let ids = sharers.iter().flat_map(|(_, range)| range.fragments());
            if sharers.iter().all(|(number, _)| built(*number))
                && ids.clone().all(|id| intact.contains(id))
            {
                numbers.extend(sharers.iter().map(|(number, _)| *number));
                kept.extend(ids.copied());
            }
        }
        let stamps = self.fragments.iter().filter(|it| kept.contains(&it.id));
        let partitions = numbers.iter().map(|n| self.layout.partitions[*n].clone());
        let segment = Self {
            id: Uuid::new_v4(),
            version: target.dataset.version_id(),
            written_at_nanos: Some(written_at(&target.dataset)),
            fragments: stamps.cloned().collect(),
            gone: Vec::new(),
            layout: Layout {
                splits: Vec::new(),
                partitions: partitions.collect(),
            },
        };
        (!numbers.is_empty()).then_some((segment, numbers))
    }
}

/// The builds without what they have lost to compactions, unless that is nothing, or half of one.
pub(super) async fn what_holds(
    context: &Context,
    builds: &[SavedBuild],
) -> Result<Option<Vec<SavedBuild>>> {
    let latest = context.table().latest().await?;
    let mut planned = builds.iter().flat_map(|build| &build.plan.0.segments);
    if !planned.any(|segment| segment.has_lost_fragments(&latest)) {
        return Ok(None);
    }
    let mut holding = Vec::new();
    for build in builds {
        let rest = without_losses(context, &latest, build).await?;
        if rest.plan.rows() < build.plan.rows().div_ceil(2) {
            return Ok(None);
        }
        holding.push(rest);
    }
    Ok(Some(holding))
}

async fn without_losses(
    context: &Context,
    latest: &Arc<Dataset>,
    SavedBuild { plan, segments }: &SavedBuild,
) -> Result<SavedBuild> {
    let (column, kind) = (plan.0.column.find_in(latest)?, Kind::named(&plan.0.kind)?);
    let target = context.target(latest.clone(), column, &plan.0.name, kind.name);
    let (mut kept, mut results) = (Vec::new(), Vec::new());
    let merged = results::segments_of(plan, segments)?;
    for (planned, result) in plan.0.segments.iter().zip(merged) {
        let holding = match planned.has_lost_fragments(latest) {
            true => planned.rebased(&target, &result.output).await?,
            false => Some(planned.clone()),
        };
        if let Some(holding) = holding {
            let segment = kept.len();
            results.push(SegmentResult { segment, ..result });
            kept.push(holding);
        }
    }
    let contents = Contents {
        segments: kept,
        ..Contents::clone(&plan.0)
    };
    Ok(SavedBuild {
        plan: Plan(Arc::new(contents)),
        segments: results,
    })
}
