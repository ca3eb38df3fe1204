//! Rows as keys and addresses, and how they are read from the table.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::filter;
use arrow::datatypes::UInt64Type;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use lance::dataset::fragment::{FileFragment, FragReadConfig, FragmentReader};
use lance_core::ROW_ADDR;
use lance_core::datatypes::Schema;
use lance_io::scheduler::{ScanScheduler, SchedulerConfig};

use super::key::{Codec, Keys};
use crate::error::{Error, Result};
use crate::family::Target;
use crate::fragments;

/// Rows in memory. Those with a null come first in Lance's order, and need no key.
#[derive(Debug, Clone)]
pub(super) struct KeyedRows {
    pub null_addresses: Vec<u64>,
    pub keys: Keys,
    pub addresses: Vec<u64>,
}

/// A row's key as bytes, `None` for a null, and its address. These compare in the index's order.
pub(super) type Position = (Option<Vec<u8>>, u64);

impl KeyedRows {
    pub fn new(codec: &Codec) -> Self {
        Self {
            null_addresses: Vec::new(),
            keys: codec.no_keys(),
            addresses: Vec::new(),
        }
    }

    pub fn of(codec: &Codec, values: &dyn Array, addresses: &[u64]) -> Result<Self> {
        let mut rows = Self::new(codec);
        rows.append(codec, values, addresses)?;
        Ok(rows)
    }

    pub fn append(&mut self, codec: &Codec, values: &dyn Array, addresses: &[u64]) -> Result<()> {
        let Some(nulls) = values.nulls().filter(|nulls| nulls.null_count() > 0) else {
            self.addresses.extend_from_slice(addresses);
            return codec.encode(values, &mut self.keys);
        };
        let at = |row: usize| addresses[row];
        self.addresses.extend(nulls.valid_indices().map(at));
        (self.null_addresses).extend((!nulls.inner()).set_indices().map(at));
        let valid = filter(values, &nulls.inner().clone().into())?;
        codec.encode(&valid, &mut self.keys)
    }

    pub fn len(&self) -> usize {
        self.null_addresses.len() + self.addresses.len()
    }

    /// The row at `at`, counting the nulls first.
    pub fn position(&self, at: usize) -> Position {
        match at.checked_sub(self.null_addresses.len()) {
            None => (None, self.null_addresses[at]),
            Some(at) => (Some(self.keys.to_bytes(at)), self.addresses[at]),
        }
    }
}

/// Some of the column's values, and their rows' addresses.
pub(super) struct Values {
    pub values: ArrayRef,
    addresses: ArrayRef,
}

impl Values {
    pub fn addresses(&self) -> &[u64] {
        self.addresses.as_primitive::<UInt64Type>().values()
    }
}

/// Reads one column straight from fragments, with no query plan.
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

    async fn open(&self, fragment: &FileFragment) -> Result<FragmentReader> {
        let store = self.target.dataset.object_store(None).await?;
        let read_ahead = (self.target.memory_budget / 8).clamp(1 << 20, 64 << 20);
        let scheduler = ScanScheduler::new(store, SchedulerConfig::new(read_ahead as u64));
        let config = FragReadConfig::default()
            .with_row_address(true)
            .with_scan_scheduler(scheduler);
        Ok(Box::pin(fragment.open(&self.projection, config)).await?)
    }

    /// The live rows of some fragments, in the order of their addresses.
    pub fn scan(&self, ids: &[u32], codec: &Codec) -> Result<BoxStream<'static, Result<Values>>> {
        const OPENED_AHEAD: usize = 4;
        const DECODED_AHEAD: usize = 2;
        let batch_rows = if codec.has_words() { 1 << 16 } else { 1 << 13 };
        let (opener, picker) = (self.clone(), self.clone());
        let fragments = stream::iter(fragments::open(&self.target.dataset, ids)?);
        let readers = fragments.map(move |fragment| {
            let opener = opener.clone();
            async move { opener.open(&fragment).await }
        });
        let batches = readers
            .buffered(OPENED_AHEAD)
            .and_then(move |reader| async move {
                let batches = Box::pin(reader.read_all(batch_rows)).await?;
                Ok(batches.buffered(DECODED_AHEAD).map_err(Error::from))
            });
        let values = batches.try_flatten().map(move |batch| picker.pick(&batch?));
        Ok(values.boxed())
    }

    /// The rows at some ascending offsets of a fragment, less those that are deleted.
    pub async fn take(&self, fragment: &FileFragment, offsets: &[u32]) -> Result<Vec<Values>> {
        let reader = self.open(fragment).await?;
        let batches = Box::pin(reader.take(offsets, 1 << 13, None)).await?;
        let batches: Vec<RecordBatch> = batches.buffered(1).try_collect().await?;
        batches.iter().map(|batch| self.pick(batch)).collect()
    }

    fn pick(&self, batch: &RecordBatch) -> Result<Values> {
        let column = &self.target.column;
        let below = |above: &'_ ArrayRef, name: &String| {
            above.as_struct_opt()?.column_by_name(name).cloned()
        };
        let top = batch.column_by_name(&column.names[0]).cloned();
        let mut names = column.names[1..].iter();
        let values = top.and_then(|top| names.try_fold(top, |above, name| below(&above, name)));
        match (values, batch.column_by_name(ROW_ADDR)) {
            (Some(values), Some(addresses)) if *values.data_type() == column.data_type => {
                let addresses = addresses.clone();
                Ok(Values { values, addresses })
            }
            _ => Err(Error::internal(format!(
                "Lance read {} where column {} was asked for",
                batch.schema(),
                column.path
            ))),
        }
    }
}
