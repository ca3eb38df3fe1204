//! Appends rows to a table exactly once, for a streaming sink.
//!
//! Any number of [`FragmentWriter`]s write data files that no version names yet. One committer then
//! hands what they wrote to [`commit()`] as an [`Append`], as often as it likes: the rows land once.
//! Rows whose schema has a primary key replace those with the same key, in the same version.

mod changelog;
mod checkpoints;
mod commit;
mod deletion_files;
mod files;
mod fit;
mod key;
mod last_changes;
mod ledger;
mod limits;
mod prepare;
mod setup;
mod summary;
mod upsert;
mod writer;
mod written;

pub use checkpoints::Checkpoint;
pub use commit::{Append, Match, Outcome, commit};
pub(crate) use deletion_files::DeletionFiles;
pub use files::{check_committed_files, check_recent_files};
pub use key::key_indexes;
pub use ledger::Ticket;
pub use limits::{Limits, json_fault};
pub use prepare::{check, create_if_missing, prepare};
pub use setup::Setup;
pub use summary::{Summary, summary, update_metadata};
pub use writer::FragmentWriter;
pub use written::Written;
