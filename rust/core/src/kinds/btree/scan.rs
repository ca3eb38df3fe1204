//! Reads the indexed column straight from fragments, with no query plan.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::UInt64Type;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use lance::dataset::fragment::{FileFragment, FragReadConfig, FragmentReader};
use lance_core::ROW_ADDR;
use lance_core::datatypes::Schema;
use lance_io::scheduler::{ScanScheduler, SchedulerConfig};
use tokio_util::task::AbortOnDropHandle;

use super::codec::Codec;
use crate::base::error::{Error, Result};
use crate::table::values::{ahead, read_ahead_bytes};
use crate::table::{Target, fragments};

/// The most rows that a scan gives at once, where their keys are words.
pub(super) const WORD_BATCH_ROWS: usize = 1 << 16;

/// Some of the column's values, and their rows' addresses.
pub(super) struct Values {
    pub values: ArrayRef,
    pub addresses: ScalarBuffer<u64>,
}

#[derive(Clone)]
pub(super) struct ColumnReader {
    target: Target,
    projection: Arc<Schema>,
}

impl ColumnReader {
    pub fn new(target: &Target) -> Self {
        let schema = target.dataset.schema();
        let column = &target.column;
        let mut ancestry = column.stored_under[..column.names.len()].iter();
        let is_packed = |id: &&i32| {
            schema
                .field_by_id(**id)
                .is_some_and(|f| f.is_packed_struct())
        };
        let stored = ancestry.find(is_packed).unwrap_or(&column.id);
        Self {
            target: target.clone(),
            projection: Arc::new(schema.project_by_ids(&[*stored], true)),
        }
    }

    async fn open(&self, fragment: &FileFragment, addresses: bool) -> Result<FragmentReader> {
        let store = self.target.dataset.object_store(None).await?;
        let read_ahead = read_ahead_bytes(&self.target);
        let scheduler = ScanScheduler::new(store, SchedulerConfig::new(read_ahead));
        let config = FragReadConfig::default()
            .with_row_address(addresses)
            .with_scan_scheduler(scheduler);
        Ok(Box::pin(fragment.open(&self.projection, config)).await?)
    }

    /// The live rows of some fragments, in the order of their addresses.
    pub fn scan(&self, ids: &[u32], codec: &Codec) -> Result<BoxStream<'static, Result<Values>>> {
        const OPENED_AHEAD: usize = 4;
        const READ_AT_ONCE: usize = 2;
        const DECODED_AHEAD: usize = 2;
        // A whole run of words can be ready. Other keys may be large.
        let (batch_rows, waiting) = match codec.has_words() {
            true => (WORD_BATCH_ROWS as u32, 3),
            false => (1 << 13, 1),
        };
        let this = self.clone();
        let fragments = stream::iter(fragments::open(&self.target.dataset, ids)?);
        let readers = fragments.map(move |fragment| {
            let this = this.clone();
            async move {
                // Counting addresses is several times faster than having Lance make them.
                let metadata = fragment.metadata();
                let is_whole = metadata.deletion_file.is_none() && this.is_stored_in(&fragment);
                let reader = this.open(&fragment, !is_whole).await?;
                Ok::<_, Error>((this, reader, metadata.id << 32))
            }
        });
        let read = move |(this, reader, mut next): (Self, FragmentReader, u64)| async move {
            let batches = Box::pin(reader.read_all(batch_rows)).await?;
            let batches = batches.buffered(DECODED_AHEAD);
            Ok(batches.map(move |batch| this.pick(&batch?, &mut next)))
        };
        // As tasks, so that the next fragment is read while this one is decoded.
        let reads = readers.buffered(OPENED_AHEAD).map_ok(move |opened| {
            let reading = AbortOnDropHandle::new(tokio::spawn(read(opened)));
            async { reading.await? }
        });
        let fragments = reads.try_buffered(READ_AT_ONCE);
        Ok(ahead(fragments.try_flatten().boxed(), waiting))
    }

    fn is_stored_in(&self, fragment: &FileFragment) -> bool {
        let mut files = fragment.metadata().files.iter();
        files.any(|file| file.fields.contains(&self.target.column.id))
    }

    /// The rows at some ascending offsets of a fragment, less those that are deleted.
    pub async fn take(&self, fragment: &FileFragment, offsets: &[u32]) -> Result<Vec<Values>> {
        let reader = self.open(fragment, true).await?;
        let batches = Box::pin(reader.take(offsets, 1 << 13, None)).await?;
        let batches: Vec<RecordBatch> = batches.buffered(1).try_collect().await?;
        let picked = batches.iter().map(|batch| self.pick(batch, &mut 0));
        picked.collect()
    }

    /// Rows that come without addresses get them from `next` on.
    fn pick(&self, batch: &RecordBatch, next: &mut u64) -> Result<Values> {
        let column = &self.target.column;
        let values = column.values_in(batch)?.1.clone();
        if *values.data_type() != column.data_type {
            return Err(Error::internal(format!(
                "Lance read {} where column {} was asked for",
                batch.schema(),
                column.path
            )));
        }
        let first = std::mem::replace(next, *next + values.len() as u64);
        let addresses = match batch.column_by_name(ROW_ADDR) {
            Some(read) => read.as_primitive::<UInt64Type>().values().clone(),
            None => (first..*next).collect::<Vec<_>>().into(),
        };
        Ok(Values { values, addresses })
    }
}
