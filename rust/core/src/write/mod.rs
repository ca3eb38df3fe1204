//! Appends rows to a table exactly once, for a streaming sink.
//!
//! Any number of [`FragmentWriter`]s write data files that no version names yet. One committer then
//! hands what they wrote to [`commit()`] as an [`Append`], as often as it likes: the rows land once.

mod checkpoints;
mod commit;
mod files;
mod fit;
mod ledger;
mod limits;
mod prepare;
mod setup;
mod summary;
mod writer;
mod written;

pub use checkpoints::Checkpoint;
pub use commit::{Append, Match, Outcome, commit};
pub use files::{check_committed_files, check_recent_files};
pub use ledger::Ticket;
pub use limits::{Limits, json_fault};
pub use prepare::{check, create_if_missing, prepare};
pub use setup::Setup;
pub use summary::{Summary, summary, update_metadata};
pub use writer::FragmentWriter;
pub use written::Written;
