//! An upload on an object store. `object_store` has no ranged copy, so a task reads each part.

use std::sync::Arc;

use lance_indexer_macros::boxed_async;
use lance_io::object_store::ObjectStore;
use object_store::Error::NotFound;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;

use super::{Part, Upload, Uploads, gone};
use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};

const LEAST_PART_BYTES: u64 = 5 << 20;
const MOST_PARTS_AT_ONCE: usize = 8;
/// A larger part is read over several connections.
const READ_BYTES: usize = 8 << 20;

pub(super) struct Multipart {
    pub store: Arc<ObjectStore>,
    pub client: Arc<dyn MultipartStore>,
}

fn failed(upload: &Upload, error: object_store::Error) -> Error {
    match error {
        NotFound { .. } => gone(&upload.path),
        error => error.into(),
    }
}

#[boxed_async]
impl Uploads for Multipart {
    fn least_part_bytes(&self) -> u64 {
        LEAST_PART_BYTES
    }

    fn parts_at_once(&self, part_bytes: u64, memory_budget: usize) -> usize {
        (memory_budget / 2 / part_bytes as usize).clamp(1, MOST_PARTS_AT_ONCE)
    }

    async fn begin(&self, path: Path) -> Result<Upload> {
        let id = self.client.create_multipart(&path).await?;
        Ok(Upload { path, id })
    }

    async fn put(&self, upload: &Upload, part: Part) -> Result<String> {
        let mut reads = Vec::new();
        for piece in &part.pieces {
            let (start, end) = (piece.bytes.start as usize, piece.bytes.end as usize);
            let starts = (start..end).step_by(READ_BYTES);
            reads.extend(starts.map(|at| (&piece.path, at..end.min(at + READ_BYTES))));
        }
        let chunks = read_each(reads, |(path, range)| async move {
            let read = self.store.open(path).await?.get_range(range.clone()).await;
            let chunk = read.map_err(|error| failed(upload, error))?;
            (chunk.len() == range.len())
                .then_some(chunk)
                .ok_or_else(|| gone(&upload.path))
        });
        let bytes = chunks.await?.into_iter().collect();
        let put = (self.client).put_part(&upload.path, &upload.id, part.number, bytes);
        Ok(put.await.map_err(|error| failed(upload, error))?.content_id)
    }

    async fn complete(&self, upload: &Upload, tags: Vec<String>) -> Result<()> {
        let parts = tags.into_iter().map(|content_id| PartId { content_id });
        let complete = (self.client).complete_multipart(&upload.path, &upload.id, parts.collect());
        complete.await.map(drop).map_err(|e| failed(upload, e))
    }

    async fn abort(&self, upload: &Upload) -> Result<()> {
        match self.client.abort_multipart(&upload.path, &upload.id).await {
            Ok(()) | Err(NotFound { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
