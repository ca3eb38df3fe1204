//! Reads rows by their addresses. Lance's own way needs row ids, or runs a query plan.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::Schema as ArrowSchema;
use futures::FutureExt;
use lance::Dataset;
use lance::dataset::fragment::FragReadConfig;
use lance_core::datatypes::Schema;
use lance_core::{ROW_ADDR_FIELD, ROW_ID_FIELD};

use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::table::fragments;

/// A reader of deleted rows too, with their addresses.
pub(super) fn as_stored() -> FragReadConfig {
    let config = FragReadConfig::default().with_ignore_deletions(true);
    config.with_row_address(true)
}

/// One batch or more, as one.
pub(super) fn joined(mut batches: Vec<RecordBatch>) -> Result<RecordBatch> {
    match batches.as_slice() {
        [] => Err(Error::internal("Lance read no rows")),
        [_] => Ok(batches.remove(0)),
        [first, ..] => Ok(concat_batches(first.schema_ref(), &batches)?),
    }
}

/// Some fields as they are stored, then perhaps the row id, then the address. A blob gives only its
/// description, as in a scan.
pub(super) struct Take {
    dataset: Arc<Dataset>,
    projection: Schema,
    with_row_id: bool,
}

impl Take {
    pub fn new(dataset: &Arc<Dataset>, fields: &[i32], with_row_id: bool) -> Self {
        let fields = dataset.schema().project_by_ids(fields, true);
        let projection = dataset.empty_projection().union_schema(&fields);
        Self {
            dataset: dataset.clone(),
            projection: projection.to_bare_schema(),
            with_row_id,
        }
    }

    pub fn no_rows(&self) -> RecordBatch {
        let mut fields = ArrowSchema::from(&self.projection).fields().to_vec();
        fields.extend(self.with_row_id.then(|| Arc::new(ROW_ID_FIELD.clone())));
        fields.push(Arc::new(ROW_ADDR_FIELD.clone()));
        RecordBatch::new_empty(Arc::new(ArrowSchema::new(fields)))
    }

    /// The addresses ascend, and none comes twice.
    pub async fn rows(&self, addresses: &[u64]) -> Result<RecordBatch> {
        if addresses.is_empty() {
            return Ok(self.no_rows());
        }
        let groups = Vec::from_iter(addresses.chunk_by(|a, b| a >> 32 == b >> 32));
        let ids = Vec::from_iter(groups.iter().map(|own| (own[0] >> 32) as u32));
        let mut reads = Vec::new();
        for (fragment, own) in fragments::open(&self.dataset, &ids)?
            .into_iter()
            .zip(groups)
        {
            let offsets = Vec::from_iter(own.iter().map(|address| *address as u32));
            let read = async move {
                let config = as_stored().with_row_id(self.with_row_id);
                let reader = fragment.open(&self.projection, config).boxed().await?;
                Ok(reader.take_as_batch(&offsets, None).boxed().await?)
            };
            reads.push(read.boxed());
        }
        joined(read_each(reads, std::convert::identity).await?)
    }
}
