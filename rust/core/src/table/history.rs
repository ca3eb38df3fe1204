//! Which index folders a table's versions name.

use std::collections::HashSet;

use lance::Dataset;
use uuid::Uuid;

use crate::base::concurrent::read_each;
use crate::base::error::Result;
use crate::table::{Table, stored_segments};

pub(crate) async fn segments_in(dataset: &Dataset) -> Result<HashSet<Uuid>> {
    let segments = stored_segments(dataset).await?;
    Ok(segments.iter().map(|segment| segment.uuid).collect())
}

/// The segments of every version from `first` on that has not been cleaned up. It reads them all.
pub(crate) async fn segments_since(
    table: &Table,
    dataset: &Dataset,
    first: u64,
) -> Result<HashSet<Uuid>> {
    let (mut segments, mut next) = (HashSet::new(), first);
    loop {
        let listed = dataset.version_refs().await?;
        let mut versions: Vec<u64> = listed.iter().map(|listed| listed.version).collect();
        versions.retain(|version| *version >= next);
        next = versions.last().map_or(next, |last| last + 1);
        let read = read_each(versions, |version| async move {
            match table.version(version).await? {
                Some(dataset) => segments_in(&dataset).await.map(Some),
                None => Ok(None),
            }
        });
        let read = read.await?;
        // A version that went meanwhile may first have been restored as a newer one.
        let is_complete = read.iter().all(Option::is_some);
        segments.extend(read.into_iter().flatten().flatten());
        if is_complete {
            return Ok(segments);
        }
    }
}
