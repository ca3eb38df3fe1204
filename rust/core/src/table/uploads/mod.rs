//! Uploads that many tasks fill side by side, each with bytes of files that the store has already.
//!
//! Lance's writer uploads a file from one process. Here an upload is a value that can be sent to
//! others: a multipart upload on an object store, and writes at offsets on a file system.

mod clients;
mod file_system;
mod multipart;

use std::ops::Range;

use lance::Dataset;
use lance_indexer_macros::boxed_async;
use object_store::path::Path;
use serde::{Deserialize, Serialize};

use self::file_system::FileSystem;
use self::multipart::Multipart;
use crate::base::error::{Error, Result};

/// S3 and Google Cloud Storage take no more. Cloudflare R2 also wants all but the last equal.
pub(crate) const MOST_PARTS: u64 = 10_000;

/// A file that does not exist until all its parts are there.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Upload {
    #[serde(with = "path_text")]
    pub path: Path,
    id: String,
}

/// Some bytes of a file in the table's store.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Piece {
    #[serde(with = "path_text")]
    pub path: Path,
    pub bytes: Range<u64>,
}

impl Piece {
    pub fn size(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }
}

/// One part of an upload, and the bytes that it is made of.
pub(crate) struct Part {
    /// From 0.
    pub number: usize,
    /// Where it starts in the uploaded file.
    pub offset: u64,
    pub pieces: Vec<Piece>,
}

/// A call fails as stale where the upload, or the file of a piece, is gone.
#[boxed_async]
pub(crate) trait Uploads: Send + Sync {
    /// Of every part but the last.
    fn least_part_bytes(&self) -> u64;

    /// How many parts of this size one task should put at once.
    fn parts_at_once(&self, part_bytes: u64, memory_budget: usize) -> usize;

    async fn begin(&self, path: Path) -> Result<Upload>;

    /// Gives the part's tag. A part may be put again, after which only its new tag need be valid.
    async fn put(&self, upload: &Upload, part: Part) -> Result<String>;

    /// Makes the file, given the tag of each part in order.
    async fn complete(&self, upload: &Upload, tags: Vec<String>) -> Result<()>;

    /// Frees the parts of an upload, unless it was completed or aborted.
    async fn abort(&self, upload: &Upload) -> Result<()>;
}

/// The uploads of the table's store, unless it lets only one process write a file.
pub(crate) async fn of(dataset: &Dataset) -> Result<Option<Box<dyn Uploads>>> {
    let store = dataset.object_store(None).await?;
    if store.has_direct_local_paths() {
        return Ok(Some(Box::new(FileSystem)));
    }
    let client = Box::pin(clients::of(dataset)).await?;
    Ok(client.map(|client| Box::new(Multipart { store, client }) as _))
}

fn gone(path: &Path) -> Error {
    Error::stale(format!(
        "the upload of {path}, or a file that it copies, is gone or cut short: a cleanup, a clean \
         or another run removed it; build the index again"
    ))
}

mod path_text {
    use object_store::path::Path;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(path.as_ref())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Path, D::Error> {
        Path::parse(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::Upload;

    /// A journal holds it, for a later release to abort.
    #[test]
    fn a_frozen_upload_opens() {
        let frozen = r#"{"path":"a%23b.lance/_indices/1/page_data.lance","id":"2~x"}"#;
        let upload: Upload = serde_json::from_str(frozen).unwrap();
        assert_eq!(upload.path.filename(), Some("page_data.lance"));
        assert_eq!(serde_json::to_string(&upload).unwrap(), frozen);
    }
}
