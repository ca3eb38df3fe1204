//! What all jobs on one table share: the table, and the resources that their tasks may use.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use lance::Dataset;

use super::usage::{Meter, Usage};
use crate::base::cores::Cores;
use crate::table::address::{Address, Source};
use crate::table::column::Column;
use crate::table::shared_scan::Share;
use crate::table::storage::Storage;
use crate::table::{Preview, Table, Target};

const DEFAULT_INDEX_CACHE: usize = 1 << 30;
const DEFAULT_TASK_MEMORY: usize = 256 << 20;

/// A table, and the resources that work on it may use. Clones share the table's caches.
#[derive(Clone)]
pub struct Context {
    pub(crate) table: Arc<Table>,
    /// How many tasks can run at once, here or on a cluster.
    pub(crate) workers: usize,
    pub(crate) cores: Cores,
    pub(crate) task_memory_budget: usize,
    pub(crate) spill_folder: Option<PathBuf>,
    /// Whether work stays on the threads of the caller's runtime.
    pub(crate) inline: bool,
    /// Rows that are being read for this task and others.
    pub(crate) share: Option<Arc<Share>>,
    meter: Meter,
}

impl Context {
    pub(crate) fn new(uri: String) -> Self {
        Self::of(Address::Uri { uri }.into())
    }

    pub(crate) fn of(source: Source) -> Self {
        let cores = Cores::up_to(usize::MAX);
        let storage = Storage::new(&source.address, HashMap::new());
        Self {
            table: Arc::new(Table::new(source, storage, DEFAULT_INDEX_CACHE)),
            workers: cores.count,
            cores,
            task_memory_budget: DEFAULT_TASK_MEMORY,
            spill_folder: None,
            inline: false,
            share: None,
            meter: Meter::default(),
        }
    }

    pub(crate) fn with_workers(mut self, workers: usize) -> Self {
        self.workers = workers.max(1);
        self.cores = Cores::up_to(self.workers);
        self
    }

    /// Adds what a finished task moved.
    pub(crate) fn count(&self, usage: Usage) {
        self.meter.add(usage);
    }

    /// What the tasks that ran in this context or its clones have moved.
    pub fn usage(&self) -> Usage {
        self.meter.sum()
    }

    pub(crate) fn previewing(&self, preview: Preview) -> Self {
        Self {
            table: Arc::new(self.table.previewing(preview)),
            ..self.clone()
        }
    }

    pub(crate) fn table(&self) -> &Table {
        &self.table
    }

    pub(crate) fn target(
        &self,
        dataset: Arc<Dataset>,
        column: Column,
        name: &str,
        kind: &'static str,
    ) -> Target {
        Target {
            dataset,
            column,
            name: name.to_string(),
            kind,
            memory_budget: self.task_memory_budget,
            spill_folder: self.spill_folder.clone(),
            cores: self.cores.clone(),
            share: self.share.clone(),
        }
    }
}
