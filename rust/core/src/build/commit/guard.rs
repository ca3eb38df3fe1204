//! Decides whether a segment built on one version answers rightly on another.
//!
//! The decision rests on the state of the fragments, not on the operations that led to it:
//!
//! - A fragment that is still there needs the same values, and no deleted row alive again.
//! - A fragment that is gone stays in the segment's bitmap. That makes Lance mask its rows.

use lance::Dataset;
use lance_table::system_index::frag_reuse::FRAG_REUSE_INDEX_NAME;
use roaring::RoaringBitmap;

use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::build::plan::SegmentPlan;
use crate::table::column::Column;
use crate::table::departures::History;
use crate::table::fragments::{self, named};
use crate::table::stored_segments;

/// Fails as stale, naming the fragments and the cause, unless `segment` holds on `latest`.
pub(crate) async fn check(
    latest: &Dataset,
    column: &Column,
    segment: &SegmentPlan,
    history: &History,
) -> Result<()> {
    if latest.version_id() < segment.version {
        return Err(Error::stale("the table was deleted and written again"));
    }
    let now = fragments::by_id(latest);
    let (mut gone, mut rewritten, mut deleted_from) = (Vec::new(), Vec::new(), Vec::new());
    for stamp in &segment.fragments {
        match now.get(&stamp.id) {
            None => gone.push(stamp.id),
            Some(now) if !stamp.has_values_of(now, column) => rewritten.push(stamp.id),
            Some(now) if !stamp.has_deletions_of(now) => deleted_from.push((stamp, *now)),
            Some(_) => {}
        }
    }
    let revived = read_each(deleted_from, |(stamp, now)| async move {
        let deleted = fragments::deleted_rows(latest, now).await?;
        Ok((!stamp.deleted_rows()?.is_subset(&deleted)).then_some(stamp.id))
    });
    let revived: Vec<u32> = revived.await?.into_iter().flatten().collect();

    let mut causes = Vec::new();
    if !rewritten.is_empty() {
        let (path, ids) = (&column.path, named(rewritten));
        causes.push(format!("column {path} was rewritten in {ids}"));
    }
    if !revived.is_empty() {
        let ids = named(revived);
        causes.push(format!("a restore brought deleted rows back in {ids}"));
    }
    if let Some(cause) = why_gone_matters(latest, segment, &gone, history).await? {
        causes.push(format!("{cause} {}", named(gone)));
    }
    if causes.is_empty() {
        return Ok(());
    }
    Err(Error::stale(format!(
        "conflict: since version {}, {}; build the index again",
        segment.version,
        causes.join(", and ")
    )))
}

/// Deletes and updates may take whole fragments. What else takes them spoils the segment.
async fn why_gone_matters(
    latest: &Dataset,
    segment: &SegmentPlan,
    gone: &[u32],
    history: &History,
) -> Result<Option<&'static str>> {
    let gone = RoaringBitmap::from_iter(gone);
    let Some(highest) = gone.max() else {
        return Ok(None);
    };
    if latest.manifest().max_fragment_id() < Some(u64::from(highest)) {
        // The ids would be given out again, and then count as indexed.
        return Ok(Some("an overwrite or a restore removed"));
    }
    // A segment whose rows were moved would answer rightly but leave them to a scan, so those are
    // worth indexing, unless the plan has seen to that. Only the history tells a move from a delete,
    // and only while it lasts.
    let since = history.since(latest, segment.version).await?;
    let news = &gone - RoaringBitmap::from_iter(&segment.gone);
    if since.has_overwrite {
        return Ok(Some("an overwrite replaced"));
    } else if since.has_restore {
        return Ok(Some("a restore removed"));
    } else if !since.compacted.is_disjoint(&news) {
        return Ok(Some("a compaction replaced"));
    } else if gone.is_subset(&since.superseded) {
        // A sink may replace its newest rows at every checkpoint, faster than any build.
        return Ok(None);
    }
    let stored = stored_segments(latest).await?;
    if stored.iter().any(|s| s.name == FRAG_REUSE_INDEX_NAME) {
        // Lance would carry the coverage over to fragments that were never compared.
        return Ok(Some("a deferred compaction may have replaced"));
    }
    let covers_nothing = gone.len() == segment.fragments.len() as u64;
    let replaced = latest.fragment_bitmap().max() > Some(highest);
    Ok((covers_nothing && replaced).then_some("other fragments took the place of"))
}
