//! Writes one partition's pages, and refuses rows that are out of order. Lance would take them.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array, new_null_array};
use arrow::datatypes::SchemaRef;
use lance_core::utils::address::RowAddress;
use lance_file::writer::FileWriter;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::codec::Codec;
use super::files::{self, PAGES};
use super::lengths::KeyLengths;
use super::min_max::{MIN_MAX, Recorder};
use super::rows::KeyedRows;
use super::tally::{Counter, Tally};
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::family::Task;
use crate::format::index_file;
use crate::format::output::Output;

/// What a merge needs to know about a partition, beside its files.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Summary {
    pub rows: u64,
    pub nulls: u64,
    /// The row of the segment from which it recorded its pages' least and greatest values.
    pub start: Option<u64>,
    pub lengths: KeyLengths,
    pub tally: Tally,
}

pub(super) struct PageWriter<'a> {
    task: Task<'a>,
    codec: Codec,
    attempt: Uuid,
    schema: SchemaRef,
    /// An empty partition writes no file.
    file: Option<FileWriter>,
    counter: Counter,
    min_max: Recorder,
    lengths: KeyLengths,
    rows: u64,
    nulls: u64,
    last_key: Option<Vec<u8>>,
}

impl<'a> PageWriter<'a> {
    pub async fn new(task: Task<'a>, codec: Codec, attempt: Uuid) -> Result<Self> {
        // The merge holds what all partitions recorded, in a few forms at once.
        let recorded_bytes = task.target.memory_budget / 4 / task.layout.partitions.len();
        Ok(Self {
            task,
            attempt,
            schema: files::pages_schema(codec.data_type()),
            min_max: Recorder::new(&codec, super::page_rows(task)?, recorded_bytes),
            lengths: KeyLengths::default(),
            codec,
            file: None,
            counter: Counter::new(task).await?,
            rows: 0,
            nulls: 0,
            last_key: None,
        })
    }

    /// Says how many rows the earlier partitions have, before any is written.
    pub fn start_at(&mut self, row: u64) {
        self.min_max.start = Some(row);
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub async fn write(&mut self, rows: KeyedRows) -> Result<()> {
        self.min_max.record(self.rows, &rows)?;
        let nulls = rows.null_addresses.len();
        if nulls > 0 {
            if let Some(before) = &self.last_key {
                return Err(self.out_of_order(0, None, before));
            }
            self.nulls += nulls as u64;
            let values = new_null_array(self.codec.data_type(), nulls);
            self.append(values, rows.null_addresses).await?;
        }
        let Some(last) = rows.addresses.len().checked_sub(1) else {
            return Ok(());
        };
        let key = |at| rows.keys.to_bytes(at);
        if let Some(before) = self.last_key.as_ref().filter(|before| **before > key(0)) {
            return Err(self.out_of_order(0, Some(&key(0)), before));
        }
        if let Some(at) = rows.keys.first_descent() {
            return Err(self.out_of_order(at, Some(&key(at)), &key(at - 1)));
        }
        self.last_key = Some(key(last));
        self.lengths.add(&rows.keys);
        let values = self.codec.decode(rows.keys)?;
        self.append(values, rows.addresses).await
    }

    /// The error for the row `at` places after those written.
    pub fn out_of_order(&self, at: usize, key: Option<&[u8]>, before: &[u8]) -> Error {
        Error::invalid(format!(
            "row {} is out of order: {} follows {}. A sorted partition ascends with nulls first, \
             floats in IEEE total order and strings in UTF-8 byte order",
            self.rows + at as u64,
            self.codec.show(key),
            self.codec.show(Some(before))
        ))
    }

    async fn append(&mut self, values: ArrayRef, addresses: Vec<u64>) -> Result<()> {
        self.counter.count(&addresses).map_err(|at| {
            let address = RowAddress::from(addresses[at]);
            Error::invalid(format!(
                "row {} has the address of row {} of fragment {}, which is not in this segment; \
                 give each row's _rowaddr, not its _rowid",
                self.rows + at as u64,
                address.row_offset(),
                address.fragment_id()
            ))
        })?;
        self.rows += addresses.len() as u64;
        let columns = vec![values, Arc::new(UInt64Array::from(addresses))];
        let batch = RecordBatch::try_new(self.schema.clone(), columns)?;
        let file = match self.file.take() {
            Some(file) => file,
            None => index_file::create(self.task.target, self.attempt, PAGES, &self.schema).await?,
        };
        self.file.insert(file).write_batch(&batch).await?;
        // The writer may never have to wait, and a cancel takes effect only at an await.
        tokio::task::yield_now().await;
        Ok(())
    }

    pub async fn finish(self) -> Result<Output> {
        let (mut written, start) = (Vec::new(), self.min_max.start);
        if let Some(mut file) = self.file {
            let min_max = self.min_max.write(self.task.target, self.attempt);
            let (pages, min_max) = futures::join!(file.finish(), min_max);
            written.extend([
                (PAGES.into(), pages?.size_bytes),
                (MIN_MAX.into(), min_max?),
            ]);
        }
        let mut output = files::output(self.task.target, self.attempt, written)?;
        output.note = Opaque::new(&Summary {
            rows: self.rows,
            nulls: self.nulls,
            start,
            lengths: self.lengths,
            tally: self.counter.finish(),
        })?;
        Ok(output)
    }
}
