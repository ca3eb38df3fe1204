//! Finds segments whose addresses no longer lead to their rows after a deferred compaction.
//!
//! A plain compaction that follows one moves a segment's coverage to its new fragments. For most
//! kinds it leaves the addresses as they were, so that they translate to a fragment that is gone.
//! Lance's own merge of such a segment then drops them, and still claims the coverage.

use arrow::array::Array;
use futures::TryStreamExt;
use roaring::{RoaringBitmap, RoaringTreemap};

use super::segment::Segment;
use crate::base::error::Result;
use crate::kinds::compatibility::DeferredRemap;
use crate::table::deferred_remaps::DeferredRemaps;
use crate::table::fragments::{self, named};
use crate::table::values::{Scan, VALUE};

const COMPACTED_AGAIN: &str = "a plain compaction followed one that deferred its remap";

pub(super) async fn damage(segment: Segment<'_>) -> Result<Option<String>> {
    if let Some(cause) = by_record(segment).await? {
        return Ok(Some(cause));
    }
    let uuid = segment.metadata.uuid;
    Ok((without_record(segment).await?)
        .then(|| format!("segment {uuid} has lost rows: {COMPACTED_AGAIN}")))
}

async fn by_record(segment: Segment<'_>) -> Result<Option<String>> {
    let (dataset, metadata) = (&segment.target.dataset, segment.metadata);
    let Some(remaps) = DeferredRemaps::of(dataset).await? else {
        return Ok(None);
    };
    let (written, covered) = (
        remaps.written_since(metadata.dataset_version),
        segment.coverage(),
    );
    let (lost, cause) = match segment.index.kind.deferred_remap(metadata) {
        DeferredRemap::Kept => return Ok(None),
        DeferredRemap::Ignored => (
            written & covered,
            "a compaction deferred its remap, which Lance does not apply to this type",
        ),
        DeferredRemap::LostInCompaction => {
            // A fragment that was deleted whole stays in the bitmap. One that was compacted leaves.
            let compacted = written - dataset.fragment_bitmap().as_ref() - segment.named();
            let Some(first) = compacted.min() else {
                return Ok(None);
            };
            let suspects = remaps.with_source_after(&covered, first);
            if suspects.is_empty() || has_lost_rows(segment, &suspects).await? == Some(false) {
                return Ok(None);
            }
            (suspects, COMPACTED_AGAIN)
        }
    };
    let uuid = metadata.uuid;
    Ok((!lost.is_empty())
        .then(|| format!("segment {uuid} has lost rows of {}: {cause}", named(lost))))
}

/// Whether rows are lost although the manifest does not suggest it: once no segment names their
/// fragments, Lance's cleanup of the fragment reuse index forgets deferred compactions.
async fn without_record(segment: Segment<'_>) -> Result<bool> {
    let (index, metadata) = (segment.index, segment.metadata);
    let recorded_at = index
        .reuse_index
        .as_ref()
        .map(|entry| entry.dataset_version);
    if recorded_at.is_none_or(|version| version < metadata.dataset_version)
        || index.kind.deferred_remap(metadata) != DeferredRemap::LostInCompaction
    {
        return Ok(false);
    }
    let Some(absent) = segment.lacking_fragments().await? else {
        return Ok(false);
    };
    has_value_outside(segment, &absent, &RoaringTreemap::new()).await
}

/// `None` if the segment's files do not tell.
async fn has_lost_rows(segment: Segment<'_>, suspects: &RoaringBitmap) -> Result<Option<bool>> {
    let Some(held) = segment.held_rows().await? else {
        return Ok(None);
    };
    let (live, named) = (segment.target.dataset.fragment_bitmap(), segment.named());
    let is_gone = |fragment| !live.contains(fragment) && !named.contains(fragment);
    let leads_nowhere = held.bitmaps().any(|(fragment, _)| is_gone(fragment));
    Ok(Some(
        leads_nowhere || has_value_outside(segment, suspects, &held).await?,
    ))
}

/// Whether a live row of `fragments` that is not among `held` has a value. Most kinds omit nulls.
async fn has_value_outside(
    segment: Segment<'_>,
    fragments: &RoaringBitmap,
    held: &RoaringTreemap,
) -> Result<bool> {
    let (dataset, ids) = (&segment.target.dataset, Vec::from_iter(fragments));
    let sizes = fragments::physical_rows(dataset, &ids).await?;
    for (id, rows) in ids.into_iter().zip(sizes) {
        let is_absent = |offset: &u32| !held.contains(u64::from(id) << 32 | u64::from(*offset));
        let absent: Vec<u32> = (0..rows as u32).filter(is_absent).collect();
        if absent.is_empty() {
            continue;
        }
        let mut batches = Scan::of_rows(segment.target, vec![(id, absent)]).stream()?;
        while let Some(batch) = batches.try_next().await? {
            if batch[VALUE].logical_null_count() < batch.num_rows() {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
