//! Reads an indexed column from the table, and row ids from an index's files.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use lance::dataset::scanner::Scanner;
use lance_core::ROW_ID;
use lance_core::datatypes::escape_field_path_for_project;
use lance_index::scalar::IndexStore;
use roaring::RoaringTreemap;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::base::error::{Error, Result};
use crate::table::{Target, fragments};

/// The name that the column has in scanned batches. Lance's trainers expect this one.
pub(crate) const VALUE: &str = lance_index::scalar::registry::VALUE_COLUMN_NAME;

/// A scan of `fragments` that gives the target's column as [`VALUE`].
pub(crate) fn scan(target: &Target, fragments: &[u32]) -> Result<Scanner> {
    scan_path(target, &target.column.path, fragments)
}

/// A scan of `fragments` that gives the field at `path` as [`VALUE`].
pub(crate) fn scan_path(target: &Target, path: &str, fragments: &[u32]) -> Result<Scanner> {
    let mut scanner = target.dataset.scan();
    scanner
        .with_fragments(fragments::select(&target.dataset, fragments)?)
        .project_with_transform(&[(VALUE, escape_field_path_for_project(path))])?;
    Ok(scanner)
}

/// How far a task's reads may run ahead of its decoding. Lance's own limit is hundreds of MiB.
pub(crate) fn read_ahead_bytes(target: &Target) -> u64 {
    (target.memory_budget as u64 / 8).clamp(1 << 20, 32 << 20)
}

/// Reads on a task of its own, which goes on while the caller computes, until `most` batches wait.
pub(crate) fn ahead<T: Send + 'static>(
    mut batches: BoxStream<'static, Result<T>>,
    most: usize,
) -> BoxStream<'static, Result<T>> {
    let (sender, receiver) = mpsc::channel(most);
    let reading = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(batch) = batches.try_next().await?
            && sender.send(batch).await.is_ok()
        {}
        Ok::<_, Error>(())
    }));
    let received = stream::try_unfold((receiver, reading), |(mut receiver, reading)| async {
        match receiver.recv().await {
            Some(batch) => Ok(Some((batch, (receiver, reading)))),
            None => reading.await?.map(|()| None),
        }
    });
    received.boxed()
}

pub(crate) fn row_ids(batch: &RecordBatch) -> &[u64] {
    batch[ROW_ID].as_primitive::<UInt64Type>().values()
}

pub(crate) fn row_id_set(batch: &RecordBatch) -> RoaringTreemap {
    // Inserting in order is several times faster than at random.
    let mut ids = row_ids(batch).to_vec();
    ids.sort_unstable();
    RoaringTreemap::from_iter(ids)
}

/// The ids in the `_rowid` column of one index file.
pub(crate) async fn stored_row_ids(store: &dyn IndexStore, file: &str) -> Result<RoaringTreemap> {
    const BATCH_ROWS: u64 = 1 << 20;
    let reader = store.open_index_file(file).await?;
    let mut held = RoaringTreemap::new();
    if reader.num_rows() == 0 {
        return Ok(held);
    }
    let mut batches = reader
        .read_range_stream(0..reader.num_rows(), Some(&[ROW_ID]), BATCH_ROWS, 2)
        .await?;
    while let Some(batch) = batches.try_next().await? {
        held |= row_id_set(&batch);
    }
    Ok(held)
}
