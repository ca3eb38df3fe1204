//! Joins partitions whose files need no rewriting, by copying within the store.

use futures::{StreamExt, TryStreamExt, stream};
use lance::Dataset;
use lance_io::object_store::ObjectStore;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use uuid::Uuid;

use crate::base::error::Result;
use crate::format::output::folder_of;

/// One file of a partition's folder, and its path in the segment's.
pub(crate) struct Transfer {
    pub folder: Uuid,
    pub from: String,
    pub to: String,
}

pub(crate) async fn copy_into(dataset: &Dataset, folder: Uuid, files: Vec<Transfer>) -> Result<()> {
    let store = dataset.object_store(None).await?;
    let path = |folder, file: &str| within(folder_of(dataset, folder), file);
    let paths: Vec<_> = files
        .iter()
        .map(|file| (path(file.folder, &file.from), path(folder, &file.to)))
        .collect();
    let parallelism = store.io_parallelism();
    let copies = stream::iter(paths).map(|(from, to)| {
        let store = store.clone();
        async move { copy(&store, &from, &to).await }
    });
    Ok(copies.buffer_unordered(parallelism).try_collect().await?)
}

pub(crate) fn within(folder: Path, file: &str) -> Path {
    file.split('/').fold(folder, Path::join)
}

/// Moves no bytes through this node: a server copies by itself, and a local file gets a second
/// name where the file system has hard links.
pub(crate) async fn copy(store: &ObjectStore, from: &Path, to: &Path) -> lance::Result<()> {
    if store.has_direct_local_paths() && store.inner.copy(from, to).await.is_ok() {
        return Ok(());
    }
    store.copy(from, to).await
}
