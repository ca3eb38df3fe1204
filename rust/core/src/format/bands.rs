//! The bands file of a MinHash index, in version 0: pairs of a band's key and a document,
//! ascending, and the last key of each page in a buffer. Lance's own sort of them ignores a task's
//! memory budget and its spill folder.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, UInt64Array};
use arrow::datatypes::{Schema, SchemaRef};
use lance_index::scalar::minhash_lsh::BANDS_FILENAME;
use lance_index::scalar::{IndexFile, IndexStore, IndexWriter};

use crate::base::error::{Error, Result};

const PAGE_ROWS_KEY: &str = "minhash_lsh_page_rows";
const PAGE_TABLE_KEY: &str = "minhash_lsh_page_table_buffer";
const DOCUMENTS_KEY: &str = "minhash_lsh_num_docs";

pub(crate) struct Writer {
    file: Box<dyn IndexWriter>,
    schema: SchemaRef,
    page_rows: usize,
    rows: usize,
    last_keys: Vec<u64>,
}

impl Writer {
    /// Starts a file with the columns and the options of the one in `like`.
    pub async fn create(store: &dyn IndexStore, like: &dyn IndexStore) -> Result<Self> {
        let mut schema = Schema::from(like.open_index_file(BANDS_FILENAME).await?.schema());
        schema.metadata.remove(PAGE_TABLE_KEY);
        schema.metadata.remove(DOCUMENTS_KEY);
        let page_rows = (schema.metadata.get(PAGE_ROWS_KEY)).and_then(|rows| rows.parse().ok());
        let page_rows = page_rows.ok_or_else(|| Error::internal("Lance gave bands no pages"))?;
        let schema = Arc::new(schema);
        Ok(Self {
            file: store.new_index_file(BANDS_FILENAME, schema.clone()).await?,
            schema,
            page_rows,
            rows: 0,
            last_keys: Vec::new(),
        })
    }

    pub async fn write(&mut self, keys: Vec<u64>, documents: Vec<u32>) -> Result<()> {
        let mut rest = keys.as_slice();
        while !rest.is_empty() {
            let room = self.page_rows - self.rows % self.page_rows;
            let page;
            (page, rest) = rest.split_at(room.min(rest.len()));
            self.last_keys.truncate(self.rows / self.page_rows);
            self.last_keys.extend(page.last());
            self.rows += page.len();
        }
        let columns: Vec<ArrayRef> = vec![
            Arc::new(UInt64Array::from(keys)),
            Arc::new(UInt32Array::from(documents)),
        ];
        let batch = RecordBatch::try_new(self.schema.clone(), columns)?;
        self.file.write_record_batch(batch).await?;
        Ok(())
    }

    pub async fn finish(mut self, documents: u64) -> Result<IndexFile> {
        let table = Vec::from_iter(self.last_keys.iter().flat_map(|key| key.to_le_bytes()));
        let buffer = self.file.add_global_buffer(table.into()).await?;
        let metadata = HashMap::from([
            (PAGE_TABLE_KEY.to_string(), buffer.to_string()),
            (DOCUMENTS_KEY.to_string(), documents.to_string()),
        ]);
        Ok(self.file.finish_with_metadata(metadata).await?)
    }
}
