//! Which rows a committed file holds, and which it need not.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use lance_arrow::iter_str_array;
use lance_index::scalar::{IndexReader, IndexStore};
use roaring::{MultiOps, RoaringBitmap, RoaringTreemap};

use super::KEYS_READ_AT_ONCE;
use crate::base::error::Result;
use crate::family::accounting::Held;
use crate::family::coverage::remapped;
use crate::format::blocks;
use crate::format::row_sets::{Layout, has_trigram, null_lists};
use crate::table::Target;

/// The lists of some keys at a time.
fn lists(
    layout: Layout,
    file: Arc<dyn IndexReader>,
) -> BoxStream<'static, Result<Vec<RoaringTreemap>>> {
    let blocks = blocks::read(file, Some(layout.rows_column()), 4 << 20, KEYS_READ_AT_ONCE);
    let decode = move |block: Result<RecordBatch>| {
        let block = block?;
        let sets = block.column(0).as_binary::<i32>().iter().flatten();
        sets.map(|set| layout.decode(set)).collect()
    };
    blocks.map(decode).boxed()
}

/// The rows under any key, and those whose list is null.
pub(in crate::kinds::scalar) async fn rows(layout: Layout, store: &dyn IndexStore) -> Result<Held> {
    let file = store.open_index_file(layout.file()).await?;
    let (mut rows, mut entries) = (null_lists(file.as_ref()).await?, 0);
    let mut blocks = lists(layout, file);
    while let Some(sets) = blocks.try_next().await? {
        entries += sets.iter().map(RoaringTreemap::len).sum::<u64>();
        rows |= sets.union();
    }
    Ok(Held {
        repeats: if layout == Layout::Bitmap {
            entries - rows.len()
        } else {
            0
        },
        rows,
        ..Held::default()
    })
}

/// Reads lists until it has seen a row of each of `covered`, and gives those of which it saw none.
pub(in crate::kinds::scalar) async fn lacking_fragments(
    target: &Target,
    layout: Layout,
    store: &dyn IndexStore,
    mut covered: RoaringBitmap,
) -> Result<Option<RoaringBitmap>> {
    let mut blocks = lists(layout, store.open_index_file(layout.file()).await?);
    let mut seen = RoaringTreemap::new();
    while !covered.is_empty()
        && let Some(sets) = blocks.try_next().await?
    {
        let new = sets.union() - &seen;
        seen |= &new;
        let Some(rows) = remapped(target, new).await? else {
            return Ok(None);
        };
        covered -= RoaringBitmap::from_iter(rows.bitmaps().map(|(fragment, _)| fragment));
    }
    Ok(Some(covered))
}

/// Why a row is under no key, if that is right.
pub(in crate::kinds::scalar) fn omission(
    layout: Layout,
    values: &ArrayRef,
    row: usize,
) -> Option<&'static str> {
    match layout {
        _ if values.is_null(row) => None,
        Layout::Bitmap => None,
        Layout::LabelList => {
            let labels = match values.as_list_opt::<i32>() {
                Some(lists) => lists.value(row),
                None => values.as_list::<i64>().value(row),
            };
            // An older Lance keeps no null labels.
            (labels.null_count() == labels.len()).then_some("no label")
        }
        Layout::Ngram => {
            let text = values.slice(row, 1);
            let is_held = has_trigram(iter_str_array(&text).next()??);
            (!is_held).then_some("no trigram")
        }
    }
}
