//! The two files of a B-tree segment, as Lance lays them out.
//!
//! `page_data.lance` has every row in order, and page N is its rows from N × `batch_size`.
//! `page_lookup.lance` has each page's first value, last value and number of nulls.

use std::collections::HashMap;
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
use lance_index::scalar::{IndexReader, IndexStore, IndexWriter};
use prost_types::Any;
use uuid::Uuid;

use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::format::output::Output;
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

pub(super) struct LookupWriter {
    file: Box<dyn IndexWriter>,
    schema: SchemaRef,
    page_rows: usize,
    nulls: usize,
    /// Written so far, with the bytes of their least and of their greatest values.
    pages: usize,
    bytes: [usize; 2],
}

impl LookupWriter {
    /// For pages whose first `nulls` rows are null.
    pub async fn new(
        store: &LanceIndexStore,
        value_type: &DataType,
        page_rows: usize,
        nulls: usize,
    ) -> Result<Self> {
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
        Ok(Self {
            file: store.new_index_file(LOOKUP, schema.clone()).await?,
            schema,
            page_rows,
            nulls,
            pages: 0,
            bytes: [0; 2],
        })
    }

    /// Takes the first and the last value of each of the next pages.
    pub async fn write(&mut self, min_max: ArrayRef) -> Result<()> {
        let (first, count) = (self.pages, min_max.len() / 2);
        if count == 0 {
            return Ok(());
        }
        let each = |number: &dyn Fn(usize) -> usize| {
            UInt32Array::from_iter_values((0..count).map(|nth| number(nth) as u32))
        };
        let (nulls, page_rows) = (self.nulls, self.page_rows);
        let columns: Vec<ArrayRef> = vec![
            take(&min_max, &each(&|nth| 2 * nth), None)?,
            take(&min_max, &each(&|nth| 2 * nth + 1), None)?,
            Arc::new(each(&|nth| {
                (nulls.saturating_sub((first + nth) * page_rows)).min(page_rows)
            })),
            Arc::new(each(&|nth| first + nth)),
        ];
        for (bytes, column) in self.bytes.iter_mut().zip(&columns) {
            *bytes += column.to_data().get_slice_memory_size()?;
            let checked = limits::LOOKUP_BYTES.check(*bytes, "a column of the B-tree's lookup");
            checked.map_err(|error| Error::invalid(format!("{error}; raise num_segments")))?;
        }
        self.pages += count;
        let batch = RecordBatch::try_new(self.schema.clone(), columns)?;
        self.file.write_record_batch(batch).await?;
        Ok(())
    }

    /// Gives the file's size.
    pub async fn finish(mut self, rows: usize) -> Result<u64> {
        if self.pages != rows.div_ceil(self.page_rows) {
            return Err(Error::internal("the pages and their lookup do not match"));
        }
        Ok(self.file.finish().await?.size_bytes)
    }
}
