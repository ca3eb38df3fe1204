//! One index on one table version, with the resources of the task that works on it.

use std::path::PathBuf;
use std::sync::Arc;

use lance::Dataset;

use crate::base::cores::Cores;
use crate::table::column::Column;
use crate::table::shared_scan::Share;

/// One index on one table version: what every method of a family works on.
#[derive(Clone)]
pub(crate) struct Target {
    pub dataset: Arc<Dataset>,
    pub column: Column,
    pub name: String,
    pub kind: &'static str,
    /// The bytes that this one task may hold.
    pub memory_budget: usize,
    pub spill_folder: Option<PathBuf>,
    pub cores: Cores,
    /// Rows that are being read for this task and others.
    pub share: Option<Arc<Share>>,
}
