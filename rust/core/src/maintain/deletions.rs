//! Carries over to new fragments what other writers deleted from the old ones during a rewrite.
//!
//! An update deletes its rows too, and so does a compaction that takes a fragment away. Wherever
//! those rows are now, the rewritten copies must not be seen.

use std::collections::HashMap;

use lance::Dataset;
use lance_table::format::Fragment;
use roaring::RoaringBitmap;

use super::rewrite::{Rewritten, physical_rows};
use crate::base::concurrent::read_each;
use crate::base::error::Result;
use crate::table::fragments;

/// For each rewrite, the deleted rows of each new fragment, or `None` if it no longer holds. One
/// whose old fragments are all gone holds only if they are among the `superseded`.
pub(super) async fn carried(
    latest: &Dataset,
    rewrites: &[Rewritten],
    superseded: &RoaringBitmap,
) -> Result<Vec<Option<Vec<RoaringBitmap>>>> {
    let now = fragments::by_id(latest);
    read_each(rewrites, |rewritten| {
        carried_by(latest, &now, rewritten, superseded)
    })
    .await
}

async fn carried_by(
    latest: &Dataset,
    now: &HashMap<u32, &Fragment>,
    rewritten: &Rewritten,
    superseded: &RoaringBitmap,
) -> Result<Option<Vec<RoaringBitmap>>> {
    let is_taken =
        !rewritten.has_source_in(latest) && !rewritten.source_ids().is_subset(superseded);
    if !rewritten.has_columns_of(latest) || is_taken {
        return Ok(None);
    }
    let (mut deleted, mut changed, mut start) = (RoaringBitmap::new(), Vec::new(), 0);
    for source in &rewritten.sources {
        let end = start + source.rows as u32;
        match now.get(&source.id) {
            None => drop(deleted.insert_range(start..end)),
            Some(now) if !source.has_files_of(now) => return Ok(None),
            Some(now) if !source.has_deletions_of(now) => changed.push((start, source, *now)),
            Some(_) => {}
        }
        start = end;
    }
    let changed = read_each(changed, |(start, source, now)| async move {
        let now = fragments::deleted_rows(latest, now).await?;
        Ok((start, source.deleted_rows()?, now))
    });
    for (start, then, now) in changed.await? {
        if !then.is_subset(&now) {
            return Ok(None);
        }
        let places = (now - &then).into_iter();
        deleted.extend(places.map(|offset| start + offset - then.rank(offset) as u32));
    }
    let mut start = 0;
    let own_share = |fragment: &Fragment| {
        let rows = start..start + physical_rows(fragment) as u32;
        start = rows.end;
        let own = deleted.range(rows.clone());
        own.map(|place| place - rows.start).collect()
    };
    Ok(Some(rewritten.fragments.iter().map(own_share).collect()))
}
