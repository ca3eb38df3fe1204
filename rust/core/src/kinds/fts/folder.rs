//! The folder of a full-text partition or segment.
//!
//! Lance renames a part's files when it stages them and again when it merges them, each time by
//! reading and writing all their bytes. Here the store copies them instead.
//!
//! Lance also hands each step on a local file to another thread. Waking those takes a tenth of a
//! small build's time, so here local files are written, linked and removed directly.

use std::any::Any;
use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use bytes::Bytes;
use lance::Result;
use lance::dataset::index::LanceIndexStoreExt;
use lance_core::deepsize::{Context, DeepSizeOf};
use lance_file::version::ConcreteFileVersion;
use lance_file::versions::create_writer;
use lance_file::writer::FileWriter;
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::scalar::{IndexFile, IndexReader, IndexStore, IndexWriter};
use lance_io::local::to_local_path;
use lance_io::object_store::ObjectStore;
use object_store::path::Path;
use uuid::Uuid;

use crate::format::copy::{copy, within};
use crate::format::index_file;
use crate::format::local_file::{LocalFile, link};
use crate::format::output::folder_of;
use crate::table::Target;

#[derive(Debug, Clone)]
pub(super) struct Folder {
    files: Arc<dyn IndexStore>,
    store: Arc<ObjectStore>,
    path: Path,
    version: ConcreteFileVersion,
}

impl Folder {
    pub async fn open(target: &Target, uuid: Uuid) -> Result<Arc<dyn IndexStore>> {
        let dataset = &target.dataset;
        Ok(Arc::new(Self {
            files: Arc::new(LanceIndexStore::from_dataset_for_new(dataset, &uuid)?),
            store: dataset.object_store(None).await?,
            path: folder_of(dataset, uuid),
            version: index_file::version(target),
        }))
    }

    fn local(&self, name: &str) -> Option<PathBuf> {
        let path = || to_local_path(&within(self.path.clone(), name)).into();
        self.store.has_direct_local_paths().then(path)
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
        let both = self.local(name).zip(folder.local(new_name));
        let linked = both.and_then(|(from, to)| link(&from, &to).and_then(|()| to.metadata()).ok());
        let size_bytes = match linked {
            Some(file) => file.len(),
            None => {
                let to = within(folder.path.clone(), new_name);
                copy(&self.store, &within(self.path.clone(), name), &to).await?;
                self.store.size(&to).await?
            }
        };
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
        let Some(path) = self.local(name) else {
            return self.files.new_index_file(name, schema).await;
        };
        let (sink, schema) = (Box::new(LocalFile::create(&path)?), (&*schema).try_into()?);
        Ok(Box::new(LocalWriter {
            name: name.into(),
            file: create_writer(self.version, sink, schema, Default::default())?,
        }))
    }

    async fn open_index_file(&self, name: &str) -> Result<Arc<dyn IndexReader>> {
        self.files.open_index_file(name).await
    }

    async fn rename_index_file(&self, name: &str, new_name: &str) -> Result<IndexFile> {
        self.files.rename_index_file(name, new_name).await
    }

    async fn delete_index_file(&self, name: &str) -> Result<()> {
        match self.local(name) {
            Some(path) => Ok(fs::remove_file(path)?),
            None => self.files.delete_index_file(name).await,
        }
    }

    async fn list_files_with_sizes(&self) -> Result<Vec<IndexFile>> {
        self.files.list_files_with_sizes().await
    }
}

struct LocalWriter {
    name: String,
    file: FileWriter,
}

#[async_trait]
impl IndexWriter for LocalWriter {
    async fn write_record_batch(&mut self, batch: RecordBatch) -> Result<u64> {
        let start = self.file.tell().await?;
        self.file.write_batch(&batch).await.map(|()| start)
    }

    async fn add_global_buffer(&mut self, bytes: Bytes) -> Result<u32> {
        self.file.add_global_buffer(bytes).await
    }

    async fn finish(&mut self) -> Result<IndexFile> {
        self.finish_with_metadata(HashMap::new()).await
    }

    async fn finish_with_metadata(&mut self, notes: HashMap<String, String>) -> Result<IndexFile> {
        for (key, value) in notes {
            self.file.add_schema_metadata(key, value);
        }
        let (path, size_bytes) = (self.name.clone(), self.file.finish().await?.size_bytes);
        Ok(IndexFile { path, size_bytes })
    }
}
