//! Counts a table's fragments and groups them into runs.

use std::collections::HashMap;
use std::ops::Range;

use lance::Dataset;
use lance::dataset::fragment::FileFragment;
use lance_table::format::{Fragment, IndexMetadata};
use roaring::RoaringBitmap;

use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result, numbered};
use crate::table::Target;

pub(crate) fn find<'a>(dataset: &'a Dataset, ids: &[u32]) -> Result<Vec<&'a Fragment>> {
    let (all, mut others) = (dataset.fragments(), None);
    let fragment = |id: &u32| {
        // Manifests list fragments by id, all but a few old ones.
        let place = all.binary_search_by_key(&u64::from(*id), |fragment| fragment.id);
        let found = place.ok().map(|place| &all[place]);
        let found = found.or_else(|| {
            others
                .get_or_insert_with(|| by_id(dataset))
                .get(id)
                .copied()
        });
        found.ok_or_else(|| Error::stale(format!("fragment {id} is no longer in the table")))
    };
    ids.iter().map(fragment).collect()
}

pub(crate) fn select(dataset: &Dataset, ids: &[u32]) -> Result<Vec<Fragment>> {
    Ok(find(dataset, ids)?.into_iter().cloned().collect())
}

pub(crate) fn by_id(dataset: &Dataset) -> HashMap<u32, &Fragment> {
    let fragments = dataset.fragments().iter();
    fragments.map(|f| (f.id as u32, f)).collect()
}

/// The fragments, ready to be read.
pub(crate) fn open(dataset: &std::sync::Arc<Dataset>, ids: &[u32]) -> Result<Vec<FileFragment>> {
    let fragments = select(dataset, ids)?.into_iter();
    Ok(fragments
        .map(|fragment| FileFragment::new(dataset.clone(), fragment))
        .collect())
}

/// A fragment's live rows as the manifest has them. Very old tables do not record them.
pub(crate) fn size(fragment: &Fragment) -> u64 {
    fragment.num_rows().or(fragment.physical_rows).unwrap_or(1) as u64
}

pub(crate) fn live_rows(dataset: &Dataset, ids: &[u32]) -> Result<u64> {
    Ok(find(dataset, ids)?.into_iter().map(size).sum())
}

/// The rows of each fragment, deleted ones too.
pub(crate) async fn physical_rows(
    dataset: &std::sync::Arc<Dataset>,
    ids: &[u32],
) -> Result<Vec<u64>> {
    // Lance would open a data file to confirm what the manifest says.
    let recorded = find(dataset, ids)?.into_iter();
    if let Some(rows) = recorded.map(|f| Some(f.physical_rows? as u64)).collect() {
        return Ok(rows);
    }
    let count = |fragment: FileFragment| async move { Ok(fragment.physical_rows().await? as u64) };
    read_each(open(dataset, ids)?, count).await
}

/// The live fragments that the segments cover, ascending.
pub(crate) fn covered<'a>(
    dataset: &Dataset,
    segments: impl IntoIterator<Item = &'a IndexMetadata>,
) -> Vec<u32> {
    coverage(dataset, segments).iter().collect()
}

pub(crate) fn coverage<'a>(
    dataset: &Dataset,
    segments: impl IntoIterator<Item = &'a IndexMetadata>,
) -> RoaringBitmap {
    named_by(segments) & dataset.fragment_bitmap().as_ref()
}

/// The fragments in the segments' bitmaps, live or not.
pub(crate) fn named_by<'a>(segments: impl IntoIterator<Item = &'a IndexMetadata>) -> RoaringBitmap {
    let bitmaps = segments
        .into_iter()
        .filter_map(|s| s.fragment_bitmap.as_ref());
    bitmaps.fold(RoaringBitmap::new(), |all, one| all | one)
}

/// The segment's fragments with an overlay on the column that it has not seen.
pub(crate) fn overlaid(target: &Target, segment: &IndexMetadata) -> Vec<u32> {
    let is_unseen = |fragment: &&Fragment| {
        let overlays = fragment.overlays.iter();
        overlays
            .filter(|overlay| overlay.committed_version > segment.dataset_version)
            .flat_map(|overlay| overlay.data_file.fields.iter())
            .any(|field| target.column.stored_under.contains(field))
    };
    let unseen = target.dataset.fragments().iter().filter(is_unseen);
    let is_own = |id: &u32| {
        segment
            .fragment_bitmap
            .as_ref()
            .is_some_and(|own| own.contains(*id))
    };
    unseen
        .map(|fragment| fragment.id as u32)
        .filter(is_own)
        .collect()
}

/// Cuts `ids` into `count` runs of about as many rows each, or fewer if there are too few.
pub(crate) fn balanced_runs(dataset: &Dataset, ids: &[u32], count: usize) -> Result<Vec<Vec<u32>>> {
    let sizes: Vec<u64> = find(dataset, ids)?.into_iter().map(size).collect();
    let runs = balance(&sizes, count).into_iter();
    Ok(runs.map(|run| ids[run].to_vec()).collect())
}

/// Cuts items into `count` runs whose sizes have about equal sums, or fewer if there are too few.
pub(crate) fn balance(sizes: &[u64], count: usize) -> Vec<Range<usize>> {
    let mut rows_left: u64 = sizes.iter().sum();
    let mut runs = Vec::new();
    let mut start = 0;
    for runs_left in (1..=count.max(1).min(sizes.len())).rev() {
        let wanted = rows_left / runs_left as u64;
        let last_end = sizes.len() - (runs_left - 1);
        let (mut end, mut rows) = (start + 1, sizes[start]);
        while end < last_end && (runs_left == 1 || rows + sizes[end] / 2 < wanted) {
            rows += sizes[end];
            end += 1;
        }
        runs.push(start..end);
        rows_left -= rows;
        start = end;
    }
    runs
}

/// The offsets of a fragment's deleted rows.
pub(crate) async fn deleted_rows(dataset: &Dataset, fragment: &Fragment) -> Result<RoaringBitmap> {
    let Some(file) = &fragment.deletion_file else {
        return Ok(RoaringBitmap::new());
    };
    let deleted =
        lance::io::deletion::read_dataset_deletion_file(dataset, fragment.id, file).await?;
    Ok(deleted.as_ref().into())
}

/// Names some fragments in a message: "fragment 3" or "fragments 0, 1, 2".
pub(crate) fn named(ids: impl IntoIterator<Item = u32>) -> String {
    numbered("fragment", ids)
}

/// The segment to read an index's options and model from: the one that covers most. `segments` is
/// not empty.
pub(crate) fn representative<'a>(
    dataset: &Dataset,
    segments: &'a [IndexMetadata],
) -> &'a IndexMetadata {
    let covered = |s: &&IndexMetadata| coverage(dataset, [*s]).len();
    segments.iter().max_by_key(covered).unwrap_or(&segments[0])
}
