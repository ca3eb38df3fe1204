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

use crate::base::error::Result;
use crate::job::Context;

/// The number of live rows in the table's latest version.
pub async fn row_count(context: &Context) -> Result<u64> {
    let table = context.table();
    let count = async { Ok(table.latest().await?.count_rows(None).await? as u64) };
    table.reporting(count).await
}
