//! The kinds that map each key to its rows: `bitmap`, `label_list` and `ngram`.
//!
//! Splits group their rows by key and cut the lists at the plan's bounds. A partition joins the
//! pieces of each of its lists and writes a finished file, and the merge concatenates those.

pub(super) mod bounds;
pub(super) mod held;
pub(super) mod merge;
pub(super) mod partition;
mod payload;
mod postings;
pub(super) mod split;

use futures::TryStreamExt;
use lance_index::scalar::{CreatedIndex, IndexStore};
use uuid::Uuid;

use self::partition::Summary;
use self::split::Splitter;
use super::input::Input;
use crate::base::error::Result;
use crate::format::row_sets::Layout;
use crate::shuffle::exchange::Exchange;
use crate::table::RowRange;

/// Lance's reader takes this many keys into one array, whose offsets have 31 bits.
const KEYS_READ_AT_ONCE: usize = 4096;

/// The most rows that a scan gives at once.
pub(super) fn batch_rows(layout: Layout) -> usize {
    match layout {
        // Lance decodes compressed text into eight times its size.
        Layout::Ngram => 2048,
        Layout::Bitmap | Layout::LabelList => 1 << 15,
    }
}

/// Writes a finished segment in one task, which is its own split.
pub(super) async fn build_alone(
    input: Input<'_>,
    rows: &RowRange,
    layout: Layout,
    store: &dyn IndexStore,
) -> Result<(CreatedIndex, Summary)> {
    let (target, schema) = (input.target, layout.schema(input.field().data_type()));
    let exchange = Exchange::new(target.memory_budget / 3, target.spill_folder.clone());
    let mut blocks = Splitter::new(target, layout, &schema, rows, input.batches)?.blocks();
    while let Some(block) = blocks.try_next().await? {
        exchange.put(block)?;
    }
    let runs = exchange.runs(Uuid::nil(), 0);
    drop((blocks, exchange));
    partition::write(target, layout, schema, runs, 1, store).await
}
