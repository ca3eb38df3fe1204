//! Has queries read a local disk as they read any other store: by requests that keep nothing open.
//!
//! Lance's own local reader holds its file open for as long as a cache holds the index, and the
//! caches count only bytes. It also takes a blocking thread for each read in flight.

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use lance::Dataset;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetRange, GetResult, GetResultPayload, ListResult,
    MultipartUpload, ObjectMeta, ObjectStore, PutMultipartOptions, PutOptions, PutPayload,
    PutResult, Result,
};
use tokio::runtime::{Builder, Runtime};

use crate::base::cores::Cores;

/// Only its blocking pool is used, whose threads end when they are idle.
static READERS: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_current_thread()
        .max_blocking_threads((2 * Cores::up_to(usize::MAX).count).max(8))
        .thread_name("lance-indexer-read")
        .build()
});

/// The same version, whose reads share the process's reader threads.
pub(super) async fn pooled(dataset: &Dataset) -> lance::Result<Dataset> {
    let mut store = dataset.object_store(None).await?.as_ref().clone();
    if !store.has_direct_local_paths() {
        return Ok(dataset.clone());
    }
    // Lance goes round `inner` while the prefix is the scheme.
    store.store_prefix.push_str("$pooled");
    store.inner = Arc::new(Pooled(store.inner));
    Ok(dataset.with_object_store(Arc::new(store), None))
}

#[derive(Debug)]
struct Pooled(Arc<dyn ObjectStore>);

/// One step on a reader thread, where `LocalFileSystem` takes two on the caller's runtime.
fn read(location: Path, range: Option<Range<u64>>) -> io::Result<GetResult> {
    let mut file = File::open(lance_io::local::to_local_path(&location))?;
    let metadata = file.metadata()?;
    let range = range.unwrap_or(0..metadata.len());
    if range.end > metadata.len() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let length = range.end.saturating_sub(range.start);
    let mut bytes = Vec::with_capacity(length as usize);
    file.seek(SeekFrom::Start(range.start))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(GetResult {
        payload: GetResultPayload::Stream(stream::iter([Ok(Bytes::from(bytes))]).boxed()),
        meta: ObjectMeta {
            location,
            last_modified: metadata.modified()?.into(),
            size: metadata.len(),
            e_tag: None,
            version: None,
        },
        range,
        attributes: Default::default(),
        extensions: Default::default(),
    })
}

fn failed(path: &Path, error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => Error::NotFound {
            path: path.to_string(),
            source: error.into(),
        },
        _ => Error::Generic {
            store: "LocalFileSystem",
            source: format!("cannot read /{path}: {error}").into(),
        },
    }
}

#[async_trait]
impl ObjectStore for Pooled {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let range = match &options.range {
            Some(GetRange::Bounded(range)) => Some(range.clone()),
            None if !options.head => None,
            _ => return self.0.get_opts(path, options).await,
        };
        let readers = READERS.as_ref();
        let readers = readers.map_err(|error| failed(path, io::Error::other(error.to_string())))?;
        let location = path.clone();
        let outcome = readers
            .spawn_blocking(move || read(location, range))
            .await?;
        outcome.map_err(|error| failed(path, error))
    }

    async fn put_opts(&self, path: &Path, data: PutPayload, how: PutOptions) -> Result<PutResult> {
        self.0.put_opts(path, data, how).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        how: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.0.put_multipart_opts(path, how).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.0.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, how: CopyOptions) -> Result<()> {
        self.0.copy_opts(from, to, how).await
    }
}

impl fmt::Display for Pooled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
