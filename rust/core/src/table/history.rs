//! Which index folders and data files a table's versions name.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use lance::Dataset;
use uuid::Uuid;

use crate::base::concurrent::read_each;
use crate::base::error::Result;
use crate::table::{Table, is_absent, stored_segments};

/// Another version of the same table, unless that has been cleaned up.
pub(crate) async fn version(dataset: &Dataset, version: u64) -> Result<Option<Arc<Dataset>>> {
    match Box::pin(dataset.checkout_version(version)).await {
        Err(error) if is_absent(&error) => Ok(None),
        found => Ok(Some(Arc::new(found?))),
    }
}

pub(crate) async fn segments_in(dataset: &Dataset) -> Result<HashSet<Uuid>> {
    let segments = stored_segments(dataset).await?;
    Ok(segments.iter().map(|segment| segment.uuid).collect())
}

pub(crate) fn data_files_in(dataset: &Dataset) -> impl Iterator<Item = &str> {
    let fragments = dataset.fragments().iter();
    let files = fragments.flat_map(|fragment| fragment.referenced_lance_files());
    files.map(|file| file.path.as_str())
}

/// The segments of every version from `first` on that has not been cleaned up. It reads them all.
pub(crate) async fn segments_since(
    table: &Table,
    dataset: &Dataset,
    first: u64,
) -> Result<HashSet<Uuid>> {
    let segments = |version: Arc<Dataset>| async move { segments_in(&version).await };
    since(table, dataset, first, segments).await
}

/// Likewise, those of some data files that such a version names.
pub(crate) async fn data_files_since(
    table: &Table,
    dataset: &Dataset,
    first: u64,
    among: &HashSet<&str>,
) -> Result<HashSet<String>> {
    let files = |version: Arc<Dataset>| {
        let named = data_files_in(&version).filter(|name| among.contains(name));
        std::future::ready(Ok(named.map(String::from).collect()))
    };
    since(table, dataset, first, files).await
}

async fn since<T: Eq + Hash, F: Future<Output = Result<HashSet<T>>>>(
    table: &Table,
    dataset: &Dataset,
    first: u64,
    named_by: impl Fn(Arc<Dataset>) -> F,
) -> Result<HashSet<T>> {
    let (mut named, mut next, named_by) = (HashSet::new(), first, &named_by);
    loop {
        let listed = dataset.version_refs().await?;
        let mut versions: Vec<u64> = listed.iter().map(|listed| listed.version).collect();
        versions.retain(|version| *version >= next);
        next = versions.last().map_or(next, |last| last + 1);
        let read = read_each(versions, |version| async move {
            match table.version(version).await? {
                Some(dataset) => named_by(dataset).await.map(Some),
                None => Ok(None),
            }
        });
        let read = read.await?;
        // A version that went meanwhile may first have been restored as a newer one.
        let is_complete = read.iter().all(Option::is_some);
        named.extend(read.into_iter().flatten().flatten());
        if is_complete {
            return Ok(named);
        }
    }
}
