//! Joins partitions whose files need no rewriting, by copying within the store.

use futures::{StreamExt, TryStreamExt, stream};
use lance::Dataset;
use object_store::path::Path;
use uuid::Uuid;

use crate::error::Result;
use crate::output::folder_of;

/// One file of a partition's folder, and its path in the segment's.
pub(super) struct Transfer {
    pub folder: Uuid,
    pub from: String,
    pub to: String,
}

pub(super) async fn copy_into(dataset: &Dataset, folder: Uuid, files: Vec<Transfer>) -> Result<()> {
    let store = dataset.object_store(None).await?;
    let path = |folder, file: &str| file.split('/').fold(folder_of(dataset, folder), Path::join);
    let paths: Vec<_> = files
        .iter()
        .map(|file| (path(file.folder, &file.from), path(folder, &file.to)))
        .collect();
    let parallelism = store.io_parallelism();
    let copies = stream::iter(paths).map(|(from, to)| {
        let store = store.clone();
        async move { store.copy(&from, &to).await }
    });
    Ok(copies.buffer_unordered(parallelism).try_collect().await?)
}
