//! Finds out whether a committed segment holds rows that have since been given new values.
//!
//! Lance hides such rows only while no segment covers their fragment. A refresh that covered it
//! would bring the old values back, so the old segment has to be rebuilt.

use std::sync::Arc;

use lance::Dataset;
use lance::dataset::rowids::load_row_id_sequence;
use lance::dataset::transaction::Operation;
use lance_table::format::{Fragment, IndexMetadata};
use roaring::{RoaringBitmap, RoaringTreemap};

use crate::base::concurrent::read_each;
use crate::base::error::Result;
use crate::kinds::Kind;
use crate::table::{Table, Target, fragments, stored_segments};

/// Whether `segment`, one of the index's `segments`, stays right when the whole table is covered.
pub(crate) async fn can_stay(
    table: &Table,
    kind: Kind,
    target: &Target,
    segment: &IndexMetadata,
    segments: &[IndexMetadata],
) -> Result<bool> {
    if !kind.family.can_extend(target, segment) || !fragments::overlaid(target, segment).is_empty()
    {
        return Ok(false);
    }
    let dataset = &target.dataset;
    let own = segment.fragment_bitmap.clone().unwrap_or_default();
    let by_row_id = dataset.manifest().uses_stable_row_ids() && !segment.results_are_row_addrs();
    let outside = |bitmap: &RoaringBitmap| -> Vec<&Fragment> {
        let fragments = dataset.fragments().iter();
        fragments
            .filter(|f| !bitmap.contains(f.id as u32))
            .collect()
    };
    let uncovered = outside(&fragments::coverage(dataset, segments));

    if let Some(first) = as_first_committed(table, dataset, segment, segments).await?
        && !(by_row_id && any_row_existed(dataset, &first, &uncovered).await?)
    {
        return Ok(true);
    }
    let verdict = if by_row_id {
        match kind.family.held_rows(target, segment).await? {
            Some(held) => Some(
                !any_live_row_among(dataset, &outside(&own), &held).await?
                    && !has_unmasked_rows(dataset, &own, held).await?,
            ),
            None => None,
        }
    } else {
        let held = kind.family.held_fragments(target, segment).await?;
        held.map(|held| held.is_subset(&own))
    };
    // Where nothing proves it either way, it matters only if there is more to cover.
    Ok(verdict.unwrap_or(uncovered.is_empty()))
}

/// The version that committed the segment, if the history shows that no fragment has left its
/// coverage, before that commit or after.
async fn as_first_committed(
    table: &Table,
    now: &Arc<Dataset>,
    segment: &IndexMetadata,
    segments: &[IndexMetadata],
) -> Result<Option<Arc<Dataset>>> {
    let Some(built_on) = table.version(segment.dataset_version).await? else {
        return Ok(None);
    };
    let bitmaps = segments.iter().filter_map(|s| s.fragment_bitmap.as_ref());
    let named = bitmaps.fold(RoaringBitmap::new(), |all, one| all | one);
    if !built_on.fragment_bitmap().is_subset(&named) {
        return Ok(None);
    }
    let mut without = segment.dataset_version;
    let (mut first, mut first_bitmap) = (now.clone(), segment.fragment_bitmap.clone());
    while without + 1 < first.version_id() {
        let middle = without.midpoint(first.version_id());
        let Some(dataset) = table.version(middle).await? else {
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
    Ok((by_index_commit && first_bitmap == segment.fragment_bitmap).then_some(first))
}

/// Whether any of the fragments has a stable row id that had been given out at `then`.
async fn any_row_existed(now: &Dataset, then: &Dataset, fragments: &[&Fragment]) -> Result<bool> {
    let first_new = then.manifest().next_row_id;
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

/// With stable row ids, a compaction drops deleted rows from the table and leaves them in the index.
/// Lance then masks them only while a fragment has deletions, is gone or is not covered, and
/// otherwise they take the places of live rows in a top-k search.
async fn has_unmasked_rows(
    dataset: &Dataset,
    own: &RoaringBitmap,
    mut held: RoaringTreemap,
) -> Result<bool> {
    if !own.is_subset(dataset.fragment_bitmap()) {
        return Ok(false);
    }
    let fragments = fragments::select(dataset, &own.iter().collect::<Vec<_>>())?;
    let sequences = read_each(fragments, |fragment| async move {
        Ok(load_row_id_sequence(dataset, &fragment).await?)
    });
    for sequence in sequences.await? {
        held -= sequence.iter().collect::<RoaringTreemap>();
        tokio::task::yield_now().await;
    }
    Ok(!held.is_empty())
}
