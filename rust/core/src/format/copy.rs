//! Copies index files within the table's store.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use lance::Dataset;
use lance_io::object_store::ObjectStore;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use uuid::Uuid;

use crate::base::error::Result;
use crate::format::output::folder_of;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A copy that the store finishes in the background gets this long, and more for its size.
const PENDING_FOR: Duration = Duration::from_secs(3);
const SLOWEST_BYTES_PER_SECOND: u64 = 4 << 20;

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
        async move { copy(&store, &from, &to).await.map(drop) }
    });
    Ok(copies.buffer_unordered(parallelism).try_collect().await?)
}

pub(crate) fn within(folder: Path, file: &str) -> Path {
    file.split('/').fold(folder, Path::join)
}

/// Copies a file, and returns its size once the copy has all of it.
///
/// As a rule no bytes pass through this node: a server copies by itself, and a file system gives
/// the file a second name.
pub(crate) async fn copy(store: &ObjectStore, from: &Path, to: &Path) -> lance::Result<u64> {
    let size = store.size(from).await?;
    if store.inner.copy(from, to).await.is_err() {
        // Lance's copy needs no hard links, and takes files past S3's limit for one request.
        store.copy(from, to).await?;
    }
    // Azure may answer "pending" with an empty blob in place, and `object_store` does not look.
    let allowed = PENDING_FOR + Duration::from_secs(size / SLOWEST_BYTES_PER_SECOND);
    let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
    loop {
        let copied = store.size(to).await?;
        if copied == size {
            return Ok(size);
        }
        if start.elapsed() > allowed {
            return Err(lance::Error::io(format!(
                "the store's copy {to} has {copied} bytes where its source has {size}; run the \
                 request again"
            )));
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
