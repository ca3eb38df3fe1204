//! What a new plan keeps of an earlier run of the same request.

use std::collections::HashSet;

use super::Intent;
use crate::base::concurrent::read_each;
use crate::base::error::Result;
use crate::base::opaque::Opaque;
use crate::build::journal::{Journal, PLAN, partition_receipt, segment_receipt};
use crate::build::plan::{Plan, SegmentPlan};
use crate::build::resume::{Receipts, has_progress};
use crate::job::Context;
use crate::table::Target;
use crate::table::stamp::ColumnStamp;

/// How the fragments to index are divided between an earlier run's work and new work.
pub(super) struct Inheritance {
    /// The trained settings, if any segment is kept.
    pub settings: Option<Opaque>,
    pub segments: Vec<SegmentPlan>,
    /// The fragments of each new segment.
    pub groups: Vec<Vec<u32>>,
    pub rebases: u32,
}

pub(super) async fn inherit(
    context: &Context,
    intent: &Intent,
    journal: &Journal,
) -> Result<Inheritance> {
    let target = &intent.target;
    let mut afresh = Inheritance {
        settings: None,
        segments: Vec::new(),
        groups: intent.groups.clone(),
        rebases: 0,
    };
    let Some(Plan(earlier)) = journal.read(PLAN).await? else {
        return Ok(afresh);
    };
    // A compaction renames the segments that it remaps, which alone changes nothing for new ones.
    let is_alike = match earlier.untrained {
        Some(digest) => digest == intent.settings_digest()?,
        None => earlier.change == intent.change,
    };
    if !is_alike || earlier.column != ColumnStamp::of(&target.dataset, &target.column) {
        return Ok(afresh);
    }
    let has_lost = |segment: &SegmentPlan| segment.has_lost_fragments(&target.dataset);
    let was_compacted = earlier.segments.iter().any(has_lost);
    afresh.rebases = earlier.rebases + u32::from(was_compacted);

    let is_chosen = intent.has_chosen_groups;
    let receipts = Receipts::read(context.table(), &target.dataset, journal).await?;
    let live = target.dataset.fragment_bitmap();
    let wanted: HashSet<u32> = intent.groups.iter().flatten().copied().collect();
    let mut segments = Vec::new();
    for segment in &earlier.segments {
        let mut ids = segment.fragment_ids();
        ids.retain(|id| live.contains(*id));
        let fits = !ids.is_empty() && ids.iter().all(|id| wanted.contains(id));
        if !fits || !has_progress(segment, receipts.listing()) {
            continue;
        }
        let mut kept = whole(target, &receipts, segment).await?;
        if kept.is_none() && has_lost(segment) && !is_chosen {
            kept = in_part(target, &receipts, journal, segment).await?;
        }
        segments.extend(kept);
    }
    let mut groups = left_over(&intent.groups, &segments);
    if is_chosen && segments.len() + groups.len() != intent.groups.len() {
        return Ok(afresh);
    }
    if was_compacted && !is_chosen {
        let planned = earlier.segments.iter().flat_map(SegmentPlan::fragment_ids);
        groups = with_newcomers_apart(groups, &planned.collect());
    }
    Ok(Inheritance {
        settings: (!segments.is_empty()).then(|| earlier.settings.clone()),
        segments,
        groups,
        ..afresh
    })
}

/// The rest of the table goes into other segments. A row that moved there since must not be found
/// in this one too, and tasks that are left must be able to read their rows even after a cleanup.
async fn whole(
    target: &Target,
    receipts: &Receipts<'_>,
    segment: &SegmentPlan,
) -> Result<Option<SegmentPlan>> {
    if segment.is_unchanged_in(&target.dataset, &target.column) {
        let unchanged = SegmentPlan {
            gone: Vec::new(),
            ..segment.clone()
        };
        return Ok(unchanged.holds_on(target).await?.then_some(unchanged));
    }
    match receipts.intact(segment_receipt(segment.id)).await? {
        Some(merged) => segment.rebased(target, &merged.output).await,
        None => Ok(None),
    }
}

async fn in_part(
    target: &Target,
    receipts: &Receipts<'_>,
    journal: &Journal,
    segment: &SegmentPlan,
) -> Result<Option<SegmentPlan>> {
    let receipt = |number| partition_receipt(segment.id, number);
    let is_built = |number| receipts.listing().has(&receipt(number));
    let Some((smaller, numbers)) = segment.of_intact_partitions(target, is_built) else {
        return Ok(None);
    };
    let found = read_each(numbers, |number| receipts.intact(receipt(number))).await?;
    let Some(found) = found.into_iter().collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let id = smaller.id;
    read_each(found.into_iter().enumerate(), |(number, found)| async move {
        journal.write(&partition_receipt(id, number), &found).await
    })
    .await?;
    Ok(Some(smaller))
}

/// What `segments` leave of each group.
fn left_over(groups: &[Vec<u32>], segments: &[SegmentPlan]) -> Vec<Vec<u32>> {
    let taken: HashSet<u32> = segments.iter().flat_map(|s| s.fragment_ids()).collect();
    let rest = |group: &Vec<u32>| {
        let mut rest = group.clone();
        rest.retain(|id| !taken.contains(id));
        (group.is_empty() || !rest.is_empty()).then_some(rest)
    };
    groups.iter().filter_map(rest).collect()
}

/// A writer that compacted the table's tail will do so again, and should then spoil no more.
fn with_newcomers_apart(groups: Vec<Vec<u32>>, planned: &HashSet<u32>) -> Vec<Vec<u32>> {
    let divide = |group: Vec<u32>| {
        let (old, new): (Vec<u32>, Vec<u32>) = group.iter().partition(|id| planned.contains(id));
        match old.is_empty() || new.is_empty() {
            true => vec![group],
            false => vec![old, new],
        }
    };
    groups.into_iter().flat_map(divide).collect()
}
