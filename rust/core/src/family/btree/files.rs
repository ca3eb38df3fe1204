//! The two files of a B-tree segment, as Lance lays them out.
//!
//! `page_data.lance` has every row in order, and page N is its rows from N × `batch_size`.
//! `page_lookup.lance` has each page's first value, last value and number of nulls.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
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
use prost_types::Any;
use uuid::Uuid;

use crate::error::Result;
use crate::family::Target;
use crate::output::Output;

pub(super) const PAGES: &str = "page_data.lance";
pub(super) const LOOKUP: &str = BTREE_LOOKUP_NAME;
pub(super) const VALUES: &str = "values";
pub(super) const IDS: &str = "ids";
const PAGE_ROWS_KEY: &str = "batch_size";
const RANGE_PARTITIONED_KEY: &str = "range_partitioned";
const PAGES_READ_AT_ONCE: usize = 1024;

pub(super) fn pages_schema(value_type: &DataType) -> SchemaRef {
    Arc::new(Schema::new(vec![
        Field::new(VALUES, value_type.clone(), true),
        Field::new(IDS, DataType::UInt64, false),
    ]))
}

pub(super) fn store(target: &Target, uuid: Uuid) -> Result<LanceIndexStore> {
    Ok(LanceIndexStore::from_dataset_for_new(
        &target.dataset,
        &uuid,
    )?)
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

/// Writes the lookup of the store's pages, which start with `nulls` nulls. Returns its size.
pub(super) async fn write_lookup(
    store: &LanceIndexStore,
    value_type: &DataType,
    page_rows: usize,
    nulls: usize,
) -> Result<u64> {
    let fields = vec![
        Field::new("min", value_type.clone(), true),
        Field::new("max", value_type.clone(), true),
        Field::new("null_count", DataType::UInt32, false),
        Field::new("page_idx", DataType::UInt32, false),
    ];
    let metadata = HashMap::from([
        (PAGE_ROWS_KEY.to_string(), page_rows.to_string()),
        (RANGE_PARTITIONED_KEY.to_string(), false.to_string()),
    ]);
    let schema = Arc::new(Schema::new_with_metadata(fields, metadata));
    let mut writer = store.new_index_file(LOOKUP, schema.clone()).await?;
    let pages = store.open_index_file(PAGES).await?;
    let rows = pages.num_rows();
    let count = rows.div_ceil(page_rows);
    for first in (0..count).step_by(PAGES_READ_AT_ONCE) {
        let numbers = first..count.min(first + PAGES_READ_AT_ONCE);
        let span = |page: usize| page * page_rows..rows.min((page + 1) * page_rows);
        let spans: Vec<_> = numbers.clone().map(span).collect();
        let (min, max) = first_and_last(pages.as_ref(), &spans).await?;
        let null_counts = spans
            .iter()
            .map(|rows| nulls.clamp(rows.start, rows.end) - rows.start);
        let columns: Vec<ArrayRef> = vec![
            min,
            max,
            Arc::new(UInt32Array::from_iter_values(null_counts.map(|n| n as u32))),
            Arc::new(UInt32Array::from_iter_values(numbers.map(|n| n as u32))),
        ];
        let batch = RecordBatch::try_new(schema.clone(), columns)?;
        writer.write_record_batch(batch).await?;
    }
    Ok(writer.finish().await?.size_bytes)
}

/// The first and the last value of each of some neighbouring pages.
async fn first_and_last(
    pages: &dyn IndexReader,
    spans: &[Range<usize>],
) -> Result<(ArrayRef, ArrayRef)> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    let mut wanted = 0;
    let mut place_of = |row: usize| {
        match ranges.last_mut() {
            Some(last) if last.end > row => return wanted - 1,
            Some(last) if last.end == row => last.end += 1,
            _ => ranges.push(row..row + 1),
        }
        wanted += 1;
        wanted - 1
    };
    let ends = spans
        .iter()
        .map(|s| (place_of(s.start), place_of(s.end - 1)));
    let (firsts, lasts): (Vec<u32>, Vec<u32>) = ends.unzip();
    let read = pages.read_ranges(&ranges, Some(&[VALUES])).await?;
    let pick = |places: Vec<u32>| take(read.column(0), &UInt32Array::from(places), None);
    Ok((pick(firsts)?, pick(lasts)?))
}
