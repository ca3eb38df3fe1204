//! Reads which rows a segment holds, for the kinds whose files list them.

use arrow::array::AsArray;
use futures::TryStreamExt;
use lance::dataset::index::LanceIndexStoreExt;
use lance_index::scalar::IndexStore;
use lance_index::scalar::bitmap::BITMAP_LOOKUP_NAME;
use lance_index::scalar::label_list::LABEL_LIST_NULLS_METADATA_KEY;
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::scalar::minhash_lsh::SIGNATURES_FILENAME;
use lance_select::RowAddrTreeMap;
use lance_table::format::IndexMetadata;
use roaring::RoaringTreemap;

use crate::base::error::{Error, Result};
use crate::family::coverage::if_current;
use crate::table::{Target, values};

const BITMAPS: &str = "bitmaps";
const BATCH_ROWS: u64 = 1024;

pub(super) async fn rows(
    target: &Target,
    segment: &IndexMetadata,
) -> Result<Option<RoaringTreemap>> {
    let store = LanceIndexStore::from_dataset_for_existing(&target.dataset, segment).await?;
    let held = match target.kind {
        "bitmap" | "label_list" => in_bitmaps(&store).await?,
        "minhash" => Some(values::stored_row_ids(&store, SIGNATURES_FILENAME).await?),
        _ => None,
    };
    match held {
        Some(held) => if_current(target, held).await,
        None => Ok(None),
    }
}

/// The rows under any key, and those whose list is null.
async fn in_bitmaps(store: &LanceIndexStore) -> Result<Option<RoaringTreemap>> {
    let reader = store.open_index_file(BITMAP_LOOKUP_NAME).await?;
    let mut held = RowAddrTreeMap::new();
    if let Some(buffer) = reader.schema().metadata.get(LABEL_LIST_NULLS_METADATA_KEY) {
        let buffer = (buffer.parse())
            .map_err(|_| Error::internal("the segment's record of null lists is damaged"))?;
        held = RowAddrTreeMap::deserialize_from(&reader.read_global_buffer(buffer).await?[..])?;
    }
    if reader.num_rows() > 0 {
        let mut batches = reader
            .read_range_stream(0..reader.num_rows(), Some(&[BITMAPS]), BATCH_ROWS, 2)
            .await?;
        while let Some(batch) = batches.try_next().await? {
            for bitmap in batch[BITMAPS].as_binary::<i32>().iter().flatten() {
                held |= RowAddrTreeMap::deserialize_from(bitmap)?;
            }
        }
    }
    Ok(held.row_addrs().map(|ids| ids.map(u64::from).collect()))
}
