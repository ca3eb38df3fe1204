//! The builder: one table, and the resources that work on it may use.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use lance::Dataset;

use crate::column::Column;
use crate::cores::Cores;
use crate::error::Result;
use crate::family::{Kind, Target};
use crate::storage::Storage;
use crate::table::Table;

const DEFAULT_INDEX_CACHE: usize = 1 << 30;
const LEAST_TASK_MEMORY: usize = 1 << 10;
const DEFAULT_TASK_MEMORY: usize = 256 << 20;

/// Builds and keeps the indexes of one table.
///
/// A driver calls [`plan`](Self::plan) once. Workers then run [`split`](Self::split),
/// [`build_distributed_index`](Self::build_distributed_index) and
/// [`merge_metadata`](Self::merge_metadata), each with a builder of its own, and the driver calls
/// [`commit_index`](Self::commit_index). Every task can run twice. Dropping a future cancels it.
#[derive(Clone)]
pub struct DistributedIndexBuilder {
    table: Arc<Table>,
    pub(crate) workers: usize,
    pub(crate) cores: Cores,
    pub(crate) task_memory_budget: usize,
    pub(crate) spill_folder: Option<PathBuf>,
}

impl DistributedIndexBuilder {
    /// A builder for the table at a path or URI. Nothing is read yet.
    pub fn new(table_uri: impl Into<String>) -> Self {
        let cores = Cores::up_to(usize::MAX);
        Self {
            table: Arc::new(Table::new(
                table_uri.into(),
                Storage::new(HashMap::new()),
                DEFAULT_INDEX_CACHE,
            )),
            workers: cores.count,
            cores,
            task_memory_budget: DEFAULT_TASK_MEMORY,
            spill_folder: None,
        }
    }

    /// Sets Lance's storage options. They enter no plan, result or error.
    pub fn storage_options(mut self, options: HashMap<String, String>) -> Self {
        let (uri, cache) = (self.table.given.clone(), self.table.query_cache_bytes);
        self.table = Arc::new(Table::new(uri, Storage::new(options), cache));
        self
    }

    /// Sets the bytes of opened indexes that searches keep. The default is 1 GiB.
    pub fn index_cache_size(mut self, bytes: usize) -> Self {
        let (uri, storage) = (self.table.given.clone(), self.table.storage.clone());
        self.table = Arc::new(Table::new(uri, storage, bytes));
        self
    }

    /// Sets how many tasks can run at once, which sizes plans. The default is this node's cores.
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = workers.max(1);
        self.cores = Cores::up_to(self.workers);
        self
    }

    /// Sets the bytes that one task may hold for sorting. The default is 256 MiB.
    pub fn task_memory_budget(mut self, bytes: usize) -> Self {
        self.task_memory_budget = bytes.max(LEAST_TASK_MEMORY);
        self
    }

    /// Sets where tasks spill what passes their budget. The default is the temporary folder.
    #[doc(hidden)]
    pub fn spill_folder(mut self, folder: PathBuf) -> Self {
        self.spill_folder = Some(folder);
        self
    }

    /// Replaces the storage options, to rotate keys. Running tasks use them within a second.
    pub fn update_storage_options(&self, options: HashMap<String, String>) {
        self.table.storage.update(options);
    }

    /// Blanks out the credentials among the storage options, past and present, for a log line.
    #[doc(hidden)]
    pub fn redact(&self, text: &str) -> String {
        self.table.storage.scrub(text)
    }

    /// The schema of the table's latest version.
    pub async fn schema(&self) -> Result<SchemaRef> {
        let latest = self.table.reporting(self.table.latest()).await?;
        Ok(Arc::new(latest.schema().into()))
    }

    pub(crate) fn table(&self) -> &Table {
        &self.table
    }

    pub(crate) fn target(
        &self,
        dataset: Arc<Dataset>,
        column: Column,
        name: &str,
        kind: Kind,
    ) -> Target {
        Target {
            dataset,
            column,
            name: name.to_string(),
            kind: kind.name,
            memory_budget: self.task_memory_budget,
            spill_folder: self.spill_folder.clone(),
            cores: self.cores.clone(),
        }
    }
}

impl fmt::Debug for DistributedIndexBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DistributedIndexBuilder")
            .field("table", &self.table.uri().unwrap_or_default())
            .field("workers", &self.workers)
            .finish_non_exhaustive()
    }
}
