//! What `maintain` did, or would do.

use serde::{Deserialize, Serialize};

use crate::health::listing::IndexState;

/// What a run of [`maintain`](crate::DistributedIndexBuilder::maintain) did. In a dry run it is what
/// would be done, and the bytes to be written are estimates.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Maintained {
    /// Whether it was a dry run.
    pub dry_run: bool,
    /// Whether it committed fragments or segments.
    pub changed: bool,
    /// The version that it committed, or else the one that it looked at.
    pub version: u64,
    /// The fragments of the version that it looked at.
    pub fragments_before: usize,
    /// What the compaction left of that number.
    pub fragments_after: usize,
    /// The rewritten fragments.
    pub compaction: Compacted,
    /// Every index of the table, by name.
    pub indexes: Vec<MaintainedIndex>,
    /// The removed versions.
    pub cleanup: RemovedVersions,
}

impl Maintained {
    pub(super) fn set_compaction(&mut self, compaction: Compacted) {
        self.fragments_after =
            self.fragments_before + compaction.fragments_added - compaction.fragments_removed;
        self.compaction = compaction;
    }
}

/// The fragments that a run rewrote.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Compacted {
    /// The fragments that were replaced.
    pub fragments_removed: usize,
    /// Those that replaced them.
    pub fragments_added: usize,
    /// Those that are left for the next run, because another writer changed their files meanwhile.
    pub fragments_skipped: usize,
    /// The rows of the replaced fragments, deleted ones too.
    pub rows_read: u64,
    /// The rows of the new fragments.
    pub rows_written: u64,
    /// The size of the replaced data files.
    pub bytes_read: u64,
    /// The size of the new data files.
    pub bytes_written: u64,
}

impl Compacted {
    pub(super) fn add(&mut self, more: &Self) {
        self.fragments_removed += more.fragments_removed;
        self.fragments_added += more.fragments_added;
        self.rows_read += more.rows_read;
        self.rows_written += more.rows_written;
        self.bytes_read += more.bytes_read;
        self.bytes_written += more.bytes_written;
    }
}

/// What a run did to one index.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MaintainedIndex {
    /// Its name.
    pub name: String,
    /// Its type, or `unknown`.
    pub index_type: String,
    /// How the run found it.
    pub state: IndexState,
    /// The most thorough thing that was done to it.
    pub action: IndexAction,
    /// Why it was skipped.
    pub reason: Option<String>,
    /// The segments that were replaced.
    pub segments_removed: usize,
    /// The segments that were built.
    pub segments_added: usize,
    /// Their rows.
    pub rows: u64,
    /// The size of their files.
    pub bytes_written: u64,
}

impl MaintainedIndex {
    pub(super) fn untouched(name: String, index_type: &str, state: IndexState) -> Self {
        Self {
            name,
            index_type: index_type.into(),
            state,
            action: IndexAction::None,
            reason: None,
            segments_removed: 0,
            segments_added: 0,
            rows: 0,
            bytes_written: 0,
        }
    }

    pub(super) fn skip(&mut self, reason: String) {
        *self = Self {
            action: IndexAction::Skip,
            reason: Some(reason),
            ..Self::untouched(self.name.clone(), &self.index_type, self.state)
        };
    }
}

/// What is done to an index.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum IndexAction {
    /// Nothing: it is healthy.
    None,
    /// It gets segments for the fragments that it lacks.
    Refresh,
    /// Segments are joined.
    Join,
    /// Segments are built again, because their fragments are rewritten.
    Rebuild,
    /// Segments are built again, because they are damaged or hold old values.
    Mend,
    /// It is built again with a new model.
    Retrain,
    /// It is left as it is, and so are its fragments.
    Skip,
}

/// What a cleanup removed.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RemovedVersions {
    /// The versions.
    pub versions_removed: usize,
    /// Their manifests, and the files that only they named.
    pub files_removed: usize,
    /// The size of those.
    pub bytes_removed: u64,
}
