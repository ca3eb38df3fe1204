//! What one attempt at a task wrote: a folder under the table's `_indices`.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use lance::Dataset;
use lance_io::object_store::ObjectStore;
use lance_table::format::{IndexFile, IndexMetadata};
use object_store::ObjectMeta;
use object_store::path::Path;
use prost_types::Any;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::base::document::base64_bytes;
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::table::{Target, is_absent};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Output {
    /// The folder's name.
    pub uuid: Uuid,
    details_type: String,
    #[serde(with = "base64_bytes")]
    details: Vec<u8>,
    index_version: i32,
    /// Each file's path within the folder, and its size.
    pub files: Vec<(String, u64)>,
    /// What the family's merge needs to know about a partition.
    pub note: Opaque,
}

impl Output {
    pub fn new(
        uuid: Uuid,
        details: Any,
        index_version: i32,
        files: impl IntoIterator<Item = (String, u64)>,
    ) -> Self {
        Self {
            uuid,
            details_type: details.type_url,
            details: details.value,
            index_version,
            files: files.into_iter().collect(),
            note: Opaque::default(),
        }
    }

    /// The output as an uncommitted segment over `fragments` of the target's version.
    pub fn to_metadata(&self, target: &Target, fragments: &[u32]) -> IndexMetadata {
        let files = self.files.iter().map(|(path, size)| IndexFile {
            path: path.clone(),
            size_bytes: *size,
        });
        IndexMetadata {
            uuid: self.uuid,
            fields: vec![target.column.id],
            covering_fields: Vec::new(),
            name: target.name.clone(),
            dataset_version: target.dataset.version_id(),
            fragment_bitmap: Some(fragments.iter().collect()),
            index_details: Some(Arc::new(Any {
                type_url: self.details_type.clone(),
                value: self.details.clone(),
            })),
            index_version: self.index_version,
            created_at: None,
            base_id: None,
            files: Some(files.collect()),
        }
    }

    /// Checks that every file is there at its size. Returns a digest of the store's tags for them,
    /// which changes when a file is written again.
    pub async fn check_files(&self, dataset: &Dataset) -> Result<u64> {
        let folder = folder_of(dataset, self.uuid);
        let stored = files_in(dataset, self.uuid).await?;
        let stored: HashMap<_, _> = stored
            .iter()
            .map(|object| (object.location.as_ref(), object))
            .collect();
        let mut digest = xxhash_rust::xxh3::Xxh3::new();
        for (path, size) in &self.files {
            let fault = match stored.get(format!("{folder}/{path}").as_str()) {
                Some(object) if object.size == *size => {
                    digest.update(object.e_tag.as_deref().unwrap_or_default().as_bytes());
                    continue;
                }
                Some(object) => format!("has {} bytes where {size} were written", object.size),
                None => "is missing: a cleanup, a clean or another run removed it".to_string(),
            };
            return Err(Error::stale(format!(
                "the index file _indices/{}/{path} {fault}; build the index again",
                self.uuid
            )));
        }
        Ok(digest.digest())
    }
}

pub(crate) fn folder_of(dataset: &Dataset, uuid: Uuid) -> Path {
    dataset.indices_dir().join(uuid.to_string())
}

pub(crate) async fn files_in(dataset: &Dataset, uuid: Uuid) -> Result<Vec<ObjectMeta>> {
    let store = dataset.object_store(None).await?;
    let files = store.list(Some(folder_of(dataset, uuid)));
    Ok(files.try_collect().await?)
}

/// Others may be removing it at the same time.
pub(crate) async fn remove_folder(dataset: &Dataset, uuid: Uuid) -> Result<()> {
    let store = dataset.object_store(None).await?;
    let remove = || async {
        match store.remove_dir_all(folder_of(dataset, uuid)).await {
            // A store that reports a missing file stops there.
            Err(error) if is_absent(&error) && files_in(dataset, uuid).await?.is_empty() => Ok(()),
            removed => Ok(removed?),
        }
    };
    retry_request(remove).await
}

/// Removes those of the files that are there, in any order, and in bulk where the store can.
pub(crate) async fn remove_files(store: &ObjectStore, paths: Vec<Path>) -> Result<()> {
    let remove = || async {
        let paths = stream::iter(paths.clone()).map(Ok).boxed();
        let mut removed = store.inner.delete_stream(paths);
        while let Some(outcome) = removed.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    };
    retry_request(remove).await
}

/// Repeats a request that is harmless twice. When a connection breaks, `object_store` repeats
/// neither a conditional write nor S3's delete, which is a POST.
pub(crate) async fn retry_request<T, F>(request: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    const RETRIES: usize = 5;
    for _ in 0..RETRIES {
        if let Ok(answer) = request().await {
            return Ok(answer);
        }
    }
    request().await
}
