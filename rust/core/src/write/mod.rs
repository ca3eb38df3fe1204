//! Appends rows to a table exactly once, for a streaming sink.
//!
//! Any number of [`FragmentWriter`]s write data files that no version names yet. One committer then
//! hands what they wrote to [`commit()`] as an [`Append`], as often as it likes: the rows land once.

mod checkpoints;
mod commit;
mod files;
mod fit;
mod ledger;
mod prepare;
mod writer;
mod written;

pub use checkpoints::Checkpoint;
pub use commit::{Append, Match, Outcome, commit};
pub use files::{check_committed_files, check_recent_files};
pub use ledger::Ticket;
pub use prepare::{check, create_if_missing};
pub use writer::FragmentWriter;
pub use written::Written;

use crate::base::error::Result;
use crate::job::Context;

/// The number of live rows in the table's latest version.
pub async fn row_count(context: &Context) -> Result<u64> {
    let table = context.table();
    let count = async { Ok(table.latest().await?.count_rows(None).await? as u64) };
    table.reporting(count).await
}
