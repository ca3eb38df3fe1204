//! The folder of a full-text partition or segment.
//!
//! Lance renames a part's files when it stages them and again when it merges them, each time by
//! reading and writing all their bytes. Here the store copies them instead.

use std::any::Any;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use lance::Result;
use lance::dataset::index::LanceIndexStoreExt;
use lance_core::deepsize::{Context, DeepSizeOf};
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::scalar::{IndexFile, IndexReader, IndexStore, IndexWriter};
use lance_io::object_store::ObjectStore;
use object_store::path::Path;
use uuid::Uuid;

use crate::format::copy::{copy, within};
use crate::format::output::folder_of;
use crate::table::Target;

#[derive(Debug, Clone)]
pub(super) struct Folder {
    files: Arc<dyn IndexStore>,
    store: Arc<ObjectStore>,
    path: Path,
}

impl Folder {
    pub async fn open(target: &Target, uuid: Uuid) -> Result<Arc<dyn IndexStore>> {
        let dataset = &target.dataset;
        Ok(Arc::new(Self {
            files: Arc::new(LanceIndexStore::from_dataset_for_new(dataset, &uuid)?),
            store: dataset.object_store(None).await?,
            path: folder_of(dataset, uuid),
        }))
    }

    fn with(&self, files: Arc<dyn IndexStore>) -> Arc<dyn IndexStore> {
        let own = self.clone();
        Arc::new(Self { files, ..own })
    }
}

impl DeepSizeOf for Folder {
    fn deep_size_of_children(&self, context: &mut Context) -> usize {
        self.files.deep_size_of_children(context)
    }
}

#[async_trait]
impl IndexStore for Folder {
    async fn copy_index_file_to(
        &self,
        name: &str,
        new_name: &str,
        other: &dyn IndexStore,
    ) -> Result<IndexFile> {
        let folder = other.as_any().downcast_ref::<Self>();
        let Some(folder) = folder.filter(|folder| Arc::ptr_eq(&folder.store, &self.store)) else {
            return self.files.copy_index_file_to(name, new_name, other).await;
        };
        let to = within(folder.path.clone(), new_name);
        let size_bytes = copy(&self.store, &within(self.path.clone(), name), &to).await?;
        let path = new_name.into();
        Ok(IndexFile { path, size_bytes })
    }

    async fn copy_index_file(&self, name: &str, other: &dyn IndexStore) -> Result<IndexFile> {
        self.copy_index_file_to(name, name, other).await
    }

    fn as_any(&self) -> &dyn Any {
        self
    }

    fn clone_arc(&self) -> Arc<dyn IndexStore> {
        Arc::new(self.clone())
    }

    fn io_parallelism(&self) -> usize {
        self.files.io_parallelism()
    }

    fn with_io_priority(&self, priority: u64) -> Arc<dyn IndexStore> {
        self.with(self.files.with_io_priority(priority))
    }

    fn with_io_buffer_size(&self, bytes: u64) -> Arc<dyn IndexStore> {
        self.with(self.files.with_io_buffer_size(bytes))
    }

    async fn new_index_file(&self, name: &str, schema: SchemaRef) -> Result<Box<dyn IndexWriter>> {
        self.files.new_index_file(name, schema).await
    }

    async fn open_index_file(&self, name: &str) -> Result<Arc<dyn IndexReader>> {
        self.files.open_index_file(name).await
    }

    async fn rename_index_file(&self, name: &str, new_name: &str) -> Result<IndexFile> {
        self.files.rename_index_file(name, new_name).await
    }

    async fn delete_index_file(&self, name: &str) -> Result<()> {
        self.files.delete_index_file(name).await
    }

    async fn list_files_with_sizes(&self) -> Result<Vec<IndexFile>> {
        self.files.list_files_with_sizes().await
    }
}
