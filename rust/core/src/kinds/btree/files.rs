//! The two files of a B-tree segment, as Lance lays them out.
//!
//! `page_data.lance` has every row in order, and page N is its rows from N × `batch_size`.
//! `page_lookup.lance` has each page's first value, last value and number of nulls.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use lance::dataset::index::LanceIndexStoreExt;
use lance_index::pbold::BTreeIndexDetails;
use lance_index::scalar::btree::{
    BTREE_LOOKUP_NAME, BTREE_ROW_ADDR_DOMAIN_VERSION, BTREE_ROW_ID_DOMAIN_VERSION,
    DEFAULT_BTREE_BATCH_SIZE,
};
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::scalar::{IndexReader, IndexStore};
use lance_io::local::to_local_path;
use prost_types::Any;
use uuid::Uuid;

use crate::base::error::{Error, Result};
use crate::format::output::{Output, folder_of};
use crate::table::Target;

pub(super) const PAGES: &str = "page_data.lance";
pub(super) const LOOKUP: &str = BTREE_LOOKUP_NAME;
pub(super) const VALUES: &str = "values";
pub(super) const IDS: &str = "ids";
const PAGE_ROWS_KEY: &str = "batch_size";
const RANGE_PARTITIONED_KEY: &str = "range_partitioned";

pub(super) fn pages_schema(value_type: &DataType) -> SchemaRef {
    // Without a threshold, Lance encodes every page by run length just to learn that it is larger.
    let hint = HashMap::from([("lance-encoding:rle-threshold".into(), "0.5".into())]);
    Arc::new(Schema::new(vec![
        Field::new(VALUES, value_type.clone(), true).with_metadata(hint.clone()),
        Field::new(IDS, DataType::UInt64, false).with_metadata(hint),
    ]))
}

pub(super) fn store(target: &Target, uuid: Uuid) -> Result<LanceIndexStore> {
    Ok(LanceIndexStore::from_dataset_for_new(
        &target.dataset,
        &uuid,
    )?)
}

/// Where a folder's file is, in a store that has local paths.
pub(super) fn local(target: &Target, folder: Uuid, name: &str) -> PathBuf {
    to_local_path(&folder_of(&target.dataset, folder).join(name)).into()
}

pub(super) fn output(target: &Target, uuid: Uuid, files: Vec<(String, u64)>) -> Result<Output> {
    // Without stable row ids, an id is an address, and older readers know only that version.
    let version = match target.dataset.manifest().uses_stable_row_ids() {
        true => BTREE_ROW_ADDR_DOMAIN_VERSION,
        false => BTREE_ROW_ID_DOMAIN_VERSION,
    };
    let details = Any::from_msg(&BTreeIndexDetails::default())?;
    Ok(Output::new(uuid, details, version as i32, files))
}

/// The rows in a page, as a lookup file records it.
pub(super) fn page_rows(lookup: &dyn IndexReader) -> u64 {
    let recorded = lookup.schema().metadata.get(PAGE_ROWS_KEY);
    let recorded = recorded.and_then(|rows| rows.parse().ok());
    recorded.unwrap_or(DEFAULT_BTREE_BATCH_SIZE)
}

/// Whether the segment has a file of pages for each range, a layout that Lance has retired.
pub(super) fn is_range_partitioned(lookup: &dyn IndexReader) -> bool {
    let recorded = lookup.schema().metadata.get(RANGE_PARTITIONED_KEY);
    recorded.is_some_and(|flag| flag == "true")
}

/// Writes the lookup of pages that have `rows` rows, of which the first `nulls` are null. `edges`
/// has each page's first and last value. Returns the file's size.
pub(super) async fn write_lookup(
    store: &LanceIndexStore,
    edges: ArrayRef,
    page_rows: usize,
    rows: usize,
    nulls: usize,
) -> Result<u64> {
    let fields = vec![
        Field::new("min", edges.data_type().clone(), true),
        Field::new("max", edges.data_type().clone(), true),
        Field::new("null_count", DataType::UInt32, false),
        Field::new("page_idx", DataType::UInt32, false),
    ];
    let metadata = HashMap::from([
        (PAGE_ROWS_KEY.to_string(), page_rows.to_string()),
        (RANGE_PARTITIONED_KEY.to_string(), false.to_string()),
    ]);
    let schema = Arc::new(Schema::new_with_metadata(fields, metadata));
    let pages = rows.div_ceil(page_rows);
    if edges.len() != 2 * pages {
        return Err(Error::internal("the pages and their edges do not match"));
    }
    let each = |number: &dyn Fn(usize) -> usize| {
        UInt32Array::from_iter_values((0..pages).map(|page| number(page) as u32))
    };
    let columns: Vec<ArrayRef> = vec![
        take(&edges, &each(&|page| 2 * page), None)?,
        take(&edges, &each(&|page| 2 * page + 1), None)?,
        Arc::new(each(&|page| {
            nulls.saturating_sub(page * page_rows).min(page_rows)
        })),
        Arc::new(each(&|page| page)),
    ];
    let mut writer = store.new_index_file(LOOKUP, schema.clone()).await?;
    if pages > 0 {
        (writer.write_record_batch(RecordBatch::try_new(schema, columns)?)).await?;
    }
    Ok(writer.finish().await?.size_bytes)
}
