//! Decides whether a segment built on one version answers rightly on another.
//!
//! The decision rests on the state of the fragments, not on the operations that led to it:
//!
//! - A fragment that is still there needs the same values, and no deleted row alive again.
//! - A fragment that is gone stays in the segment's bitmap. That makes Lance mask its rows.

use lance::Dataset;
use lance::dataset::transaction::Operation;
use lance_table::system_index::frag_reuse::FRAG_REUSE_INDEX_NAME;

use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::build::plan::SegmentPlan;
use crate::table::column::Column;
use crate::table::fragments::{self, named};
use crate::table::{is_absent, stored_segments};

/// Fails as stale, naming the fragments and the cause, unless `segment` holds on `latest`.
pub(crate) async fn check(latest: &Dataset, column: &Column, segment: &SegmentPlan) -> Result<()> {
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
    if let Some(cause) = why_gone_matters(latest, segment, &gone).await? {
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
) -> Result<Option<&'static str>> {
    let Some(highest) = gone.iter().max() else {
        return Ok(None);
    };
    if latest.manifest().max_fragment_id() < Some(u64::from(*highest)) {
        // The ids would be given out again, and then count as indexed.
        return Ok(Some("an overwrite or a restore removed"));
    }
    if let Some(cause) = mover_of_rows(latest, segment, gone).await? {
        return Ok(Some(cause));
    }
    let stored = stored_segments(latest).await?;
    if stored.iter().any(|s| s.name == FRAG_REUSE_INDEX_NAME) {
        // Lance would carry the coverage over to fragments that were never compared.
        return Ok(Some("a deferred compaction may have replaced"));
    }
    let covers_nothing = gone.len() == segment.fragments.len();
    let replaced = latest.fragment_bitmap().max() > Some(*highest);
    Ok((covers_nothing && replaced).then_some("other fragments took the place of"))
}

/// A segment whose rows were moved would answer rightly but leave them to a scan, so those are
/// worth indexing, unless the plan has seen to that. Only the history tells a move from a delete,
/// and only while it lasts.
async fn mover_of_rows(
    latest: &Dataset,
    segment: &SegmentPlan,
    gone: &[u32],
) -> Result<Option<&'static str>> {
    let is_news =
        |id: u32| gone.binary_search(&id).is_ok() && segment.gone.binary_search(&id).is_err();
    let causes = read_each(
        segment.version + 1..=latest.version_id(),
        |version| async move {
            let transaction = match Box::pin(latest.read_transaction_by_version(version)).await {
                Err(error) if is_absent(&error) => None,
                other => other?,
            };
            Ok(match transaction.map(|transaction| transaction.operation) {
                Some(Operation::Overwrite { .. }) => Some("an overwrite replaced"),
                Some(Operation::Restore { .. }) => Some("a restore removed"),
                Some(Operation::Rewrite { groups, .. }) => {
                    let mut sources = groups.iter().flat_map(|group| &group.old_fragments);
                    let moved = sources.any(|source| is_news(source.id as u32));
                    moved.then_some("a compaction replaced")
                }
                _ => None,
            })
        },
    );
    Ok(causes.await?.into_iter().flatten().next())
}
