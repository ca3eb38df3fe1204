//! Finds rows in a segment that the table no longer has.
//!
//! A *dead* row was deleted. With stable row ids a compaction drops it from the table and leaves it
//! in the index, and Lance masks it only while a fragment has deletions, is gone or is not covered.
//!
//! A *stray* row is of a fragment that left the segment's coverage when its column was rewritten in
//! place. Lance masks it by its address only while that fragment is in the table.
//!
//! A *superseded* row has been given a new value. Lance hides it only while no segment covers its
//! fragment, so a refresh that covered that would bring the old value back.

use lance::Dataset;
use lance::dataset::rowids::load_row_id_sequence;
use lance::dataset::transaction::Operation;
use lance_table::format::overlay::TOMBSTONE_FIELD_ID;
use lance_table::format::{Fragment, IndexMetadata};
use roaring::{RoaringBitmap, RoaringTreemap};

use super::segment::Segment;
use crate::base::concurrent::read_each;
use crate::base::error::Result;
use crate::kinds::compatibility::{is_masked_by_segment, ranks_rows};
use crate::table::{fragments, history, stored_segments};

/// Such rows that queries see now.
pub(super) async fn damage(segment: Segment<'_>) -> Result<Option<String>> {
    let uuid = segment.metadata.uuid;
    Ok(if shows_superseded_rows(segment).await? {
        Some(format!(
            "segment {uuid} still answers with the old values of updated rows, which another \
             segment covers"
        ))
    } else if is_unmasked(segment) && ranks_dead_rows(segment).await? {
        Some(format!(
            "segment {uuid} holds rows that have left the table and that searches still rank: a \
             compaction dropped them"
        ))
    } else if ranks_stray_rows(segment).await? {
        Some(format!(
            "segment {uuid} holds rows that have left the table and that searches still rank: \
             their column was rewritten in place, and their fragment is gone"
        ))
    } else {
        None
    })
}

/// Whether queries would see no such rows if the whole table were covered.
pub(super) async fn stay_hidden(segment: Segment<'_>) -> Result<bool> {
    let (dataset, own) = (&segment.target.dataset, segment.named());
    let uncovered = outside(dataset, &segment.index.named);
    let by_row_id = has_stable_row_ids(segment);
    if ranks_dead_rows(segment).await? {
        return Ok(false);
    }
    if let Some(first_new) = segment.if_unchanged().await?
        && !(by_row_id && any_row_existed(dataset, first_new, &uncovered).await?)
    {
        return Ok(true);
    }
    let verdict = if by_row_id {
        match segment.held_rows().await? {
            Some(held) => Some(!any_live_row_among(dataset, &outside(dataset, &own), &held).await?),
            None => None,
        }
    } else {
        let held = segment.held_fragments().await?;
        held.map(|held| held.is_subset(&own))
    };
    // Where nothing proves it either way, it matters only if there is more to cover.
    Ok(verdict.unwrap_or(uncovered.is_empty()))
}

fn has_stable_row_ids(segment: Segment<'_>) -> bool {
    segment.target.dataset.manifest().uses_stable_row_ids()
        && !segment.metadata.results_are_row_addrs()
}

fn outside<'a>(dataset: &'a Dataset, ids: &RoaringBitmap) -> Vec<&'a Fragment> {
    let fragments = dataset.fragments().iter();
    fragments.filter(|f| !ids.contains(f.id as u32)).collect()
}

async fn shows_superseded_rows(segment: Segment<'_>) -> Result<bool> {
    if is_masked_by_segment(segment.metadata) {
        return Ok(false);
    }
    let (dataset, by_row_id) = (&segment.target.dataset, has_stable_row_ids(segment));
    // A rewrite in place leaves a tombstone for each field. An update moves rows under their ids.
    let was_updated = |fragment: &Fragment| {
        let mut files = fragment.files.iter();
        files.any(|file| file.fields.contains(&TOMBSTONE_FIELD_ID))
            || (by_row_id
                && fragment.last_updated_at_version_meta != fragment.created_at_version_meta)
    };
    let mut suspects = outside(dataset, &segment.named());
    suspects.retain(|f| segment.index.named.contains(f.id as u32) && was_updated(f));
    if suspects.is_empty() {
        return Ok(false);
    }
    if !by_row_id {
        let held = segment.held_fragments().await?.unwrap_or_default();
        return Ok(suspects.iter().any(|f| held.contains(f.id as u32)));
    }
    match segment.held_rows().await? {
        Some(held) => any_live_row_among(dataset, &suspects, &held).await,
        None => Ok(false),
    }
}

/// Whether a search of the segment, alone or with the rest, gets no mask from Lance.
fn is_unmasked(segment: Segment<'_>) -> bool {
    let live = segment.target.dataset.fragment_bitmap().as_ref();
    let with_the_rest = &segment.index.named == live && !is_masked_by_segment(segment.metadata);
    !segment.index.has_deletions && (with_the_rest || &segment.named() == live)
}

/// Whether the segment has dead rows that would take the places of live ones in a top-k search.
async fn ranks_dead_rows(segment: Segment<'_>) -> Result<bool> {
    let (dataset, own) = (&segment.target.dataset, segment.named());
    let live_rows = || dataset.fragments().iter().map(fragments::size).sum::<u64>();
    let had_deletions = || dataset.manifest().next_row_id != live_rows();
    // A fragment that is gone stays in the bitmap, and keeps the mask on for good.
    if !has_stable_row_ids(segment)
        || !ranks_rows(segment.metadata)
        || !own.is_subset(dataset.fragment_bitmap())
        || !had_deletions()
        || segment.if_recorded_as_unchanged().is_some()
    {
        return Ok(false);
    }
    let Some(held) = segment.held_rows().await? else {
        return Ok(false);
    };
    let fragments = fragments::select(dataset, &Vec::from_iter(own))?;
    let sequences = read_each(fragments, |fragment| async move {
        Ok(load_row_id_sequence(dataset, &fragment).await?)
    });
    let mut still_there = 0;
    for sequence in sequences.await? {
        still_there += held.intersection_len(&sequence.iter().collect());
        tokio::task::yield_now().await;
    }
    Ok(still_there < held.len())
}

/// Whether the segment has stray rows that would take the places of live ones in a top-k search.
async fn ranks_stray_rows(segment: Segment<'_>) -> Result<bool> {
    let dataset = &segment.target.dataset;
    let known = segment.named() | dataset.fragment_bitmap().as_ref();
    let named_and_gone = known.len() - dataset.fragment_bitmap().len();
    if has_stable_row_ids(segment)
        || !ranks_rows(segment.metadata)
        || named_and_gone == segment.index.gone
        || segment.if_unchanged().await?.is_some()
    {
        return Ok(false);
    }
    let held = segment.held_fragments().await?;
    Ok(held.is_some_and(|held| !held.is_subset(&known)))
}

/// The next row id of the version that committed the segment, if the history shows that no fragment
/// has left its coverage, before that commit or after.
pub(super) async fn next_row_id_as_first_committed(segment: Segment<'_>) -> Result<Option<u64>> {
    let (now, named) = (&segment.target.dataset, &segment.index.named);
    let segment: &IndexMetadata = segment.metadata;
    let Some(built_on) = history::version(now, segment.dataset_version).await? else {
        return Ok(None);
    };
    if !built_on.fragment_bitmap().is_subset(named) {
        return Ok(None);
    }
    let mut without = segment.dataset_version;
    let (mut first, mut first_bitmap) = (now.clone(), segment.fragment_bitmap.clone());
    while without + 1 < first.version_id() {
        let middle = without.midpoint(first.version_id());
        let Some(dataset) = history::version(now, middle).await? else {
            return Ok(None);
        };
        let stored = stored_segments(&dataset).await?;
        match stored.into_iter().find(|s| s.uuid == segment.uuid) {
            Some(then) => (first, first_bitmap) = (dataset, then.fragment_bitmap),
            None => without = middle,
        }
    }
    // A compaction that remaps a segment raises its version, which hides what happened before.
    let by_index_commit = matches!(
        first.read_transaction().await?.map(|made| made.operation),
        Some(Operation::CreateIndex { .. })
    );
    let is_unchanged = by_index_commit && first_bitmap == segment.fragment_bitmap;
    Ok(is_unchanged.then(|| first.manifest().next_row_id))
}

/// Whether any of the fragments has a stable row id below `first_new`.
async fn any_row_existed(now: &Dataset, first_new: u64, fragments: &[&Fragment]) -> Result<bool> {
    let existed = read_each(fragments.to_vec(), |fragment| async move {
        let ids = load_row_id_sequence(now, fragment).await?.row_id_range();
        Ok(ids.is_some_and(|ids| *ids.start() < first_new))
    });
    Ok(existed.await?.contains(&true))
}

async fn any_live_row_among(
    dataset: &Dataset,
    fragments: &[&Fragment],
    held: &RoaringTreemap,
) -> Result<bool> {
    let found = read_each(fragments.to_vec(), |fragment| async move {
        let ids = load_row_id_sequence(dataset, fragment).await?;
        let (Some(range), Some(low), Some(high)) = (ids.row_id_range(), held.min(), held.max())
        else {
            return Ok(false);
        };
        if *range.end() < low || high < *range.start() {
            return Ok(false);
        }
        let deleted = fragments::deleted_rows(dataset, fragment).await?;
        let mut rows = (0..).zip(ids.iter());
        Ok(rows.any(|(offset, id)| held.contains(id) && !deleted.contains(offset)))
    });
    Ok(found.await?.contains(&true))
}
