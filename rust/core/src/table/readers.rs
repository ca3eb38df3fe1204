//! Local fragments that searches have opened. Opening one takes longer than reading a few rows.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use lance::Dataset;
use lance::dataset::ProjectionRequest;
use lance::dataset::fragment::{FragReadConfig, FragmentReader};
use lance_core::datatypes::Schema;
use lance_io::scheduler::{ScanScheduler, SchedulerConfig};

use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::table::snapshots::Snapshot;

/// Each may hold a few files open.
const KEPT: usize = 64;
/// A kept reader reads its rows one after another, so more than this are faster by a new one.
const MOST_ROWS: usize = 64;

/// A version, a fragment and some fields.
type Key = (Snapshot, u64, Vec<i32>);

/// Newest use first. One that is in use is not here, so a failed or cancelled read ends it.
#[derive(Default)]
pub(crate) struct Readers(Mutex<VecDeque<(Key, FragmentReader)>>);

impl Readers {
    /// The rows with some ascending ids.
    pub async fn take(
        &self,
        dataset: &Dataset,
        fields: Schema,
        row_ids: &[u64],
    ) -> Result<RecordBatch> {
        // Lance translates stable ids, and gives JSON and blobs another form than they are stored in.
        let is_stored_form = |field: &lance_core::datatypes::Field| {
            !field.is_blob() && !lance_arrow::json::is_json_field(&field.into())
        };
        // Any other reader needs a task, which would end with the runtime of its first search.
        let is_local = dataset.manifest().base_paths.is_empty()
            && dataset.object_store(None).await?.is_local();
        if !is_local
            || !(1..=MOST_ROWS).contains(&row_ids.len())
            || dataset.manifest().uses_stable_row_ids()
            || !fields.fields_pre_order().all(is_stored_form)
        {
            let rows = dataset.take_rows(row_ids, ProjectionRequest::from_schema(fields));
            return Ok(Box::pin(rows).await?);
        }
        let (fields, by_fragment) = (&fields, row_ids.chunk_by(|a, b| a >> 32 == b >> 32));
        let taken = read_each(by_fragment.collect::<Vec<_>>(), |addresses| async move {
            let key = (
                Snapshot::of(dataset),
                addresses[0] >> 32,
                fields.field_ids(),
            );
            let reader = match self.remove(&key) {
                Some(reader) => reader,
                None => open(dataset, key.1, fields).await?,
            };
            let offsets: Vec<u32> = addresses.iter().map(|address| *address as u32).collect();
            let rows = Box::pin(reader.take_as_batch(&offsets, None)).await?;
            let mut kept = self.kept();
            kept.truncate(KEPT - 1);
            kept.push_front((key, reader));
            Ok(rows)
        });
        let taken = taken.await?;
        Ok(concat_batches(taken[0].schema_ref(), &taken)?)
    }

    /// Closes them all. Each holds its table's session, and so its cache of indexes.
    pub fn clear(&self) {
        self.kept().clear();
    }

    fn kept(&self) -> MutexGuard<'_, VecDeque<(Key, FragmentReader)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn remove(&self, key: &Key) -> Option<FragmentReader> {
        let mut kept = self.kept();
        let place = kept.iter().position(|(known, _)| known == key)?;
        Some(kept.remove(place)?.1)
    }
}

async fn open(dataset: &Dataset, id: u64, fields: &Schema) -> Result<FragmentReader> {
    let fragment = dataset.get_fragment(id as usize).ok_or_else(missing_rows)?;
    let store = dataset.object_store(None).await?;
    // This scheduler reads without handing each request to a task of its own.
    let config = SchedulerConfig::max_bandwidth(&store).with_lite_scheduler();
    // With addresses, a fragment that has none of the fields still has something to read.
    let config = (FragReadConfig::default().with_row_address(true))
        .with_scan_scheduler(ScanScheduler::new(store, config));
    Ok(Box::pin(fragment.open(fields, config)).await?)
}

pub(crate) fn missing_rows() -> Error {
    Error::internal("the index returned rows that the table does not have; verify and refresh it")
}
