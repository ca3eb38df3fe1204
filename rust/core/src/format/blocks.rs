//! Reads an index file in blocks of rows, where Lance's own stream would hold whole pages.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use lance_index::scalar::IndexReader;

use crate::base::error::Result;

/// All rows of some columns, or of all, in batches of about `bytes` as stored and `most_rows`.
pub(crate) fn read(
    file: Arc<dyn IndexReader>,
    columns: Option<&'static [&'static str]>,
    bytes: usize,
    most_rows: usize,
) -> BoxStream<'static, Result<RecordBatch>> {
    let rows = file.num_rows();
    let row_bytes = file.file_size_bytes().unwrap_or(0) as usize / rows.max(1);
    let step = (bytes / row_bytes.max(1)).min(most_rows).max(1);
    let blocks = stream::iter((0..rows).step_by(step)).map(move |start| {
        let file = file.clone();
        async move {
            Ok(file
                .read_range(start..rows.min(start + step), columns)
                .await?)
        }
    });
    blocks.buffered(2).boxed()
}
