//! Appends rows to a table exactly once, for a streaming sink.
//!
//! Any number of [`FragmentWriter`]s write data files that no version names yet. One committer then
//! hands what they wrote to [`commit()`] under a [`Ticket`], as often as it likes: the rows land once.

mod commit;
mod fit;
mod ledger;
mod prepare;
mod writer;
mod written;

pub use commit::commit;
pub use ledger::Ticket;
pub use prepare::{check, create_if_missing};
pub use writer::FragmentWriter;
pub use written::Written;

use crate::DistributedIndexBuilder;
use crate::error::Result;

/// The number of live rows in the table's latest version.
pub async fn row_count(builder: &DistributedIndexBuilder) -> Result<u64> {
    let table = builder.table();
    let count = async { Ok(table.latest().await?.count_rows(None).await? as u64) };
    table.reporting(count).await
}
