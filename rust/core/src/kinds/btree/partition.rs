//! Writes one partition's pages, and refuses rows that are out of order. Lance would take them.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array, new_null_array};
use arrow::datatypes::SchemaRef;
use lance_core::utils::address::RowAddress;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::codec::Codec;
use super::edges::{EDGES, Recorder};
use super::files::{self, PAGES};
use super::rows::KeyedRows;
use super::shared_file::{Appender, DEPOSIT};
use super::tally::{Counter, Tally};
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::family::Task;
use crate::format::index_file;
use crate::format::output::Output;
use crate::format::pipelined_file::PipelinedFile;

/// What a merge needs to know about a partition, beside its edges.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Summary {
    pub rows: u64,
    pub nulls: u64,
    /// The row of the segment at which its edges take it to start.
    pub start: u64,
    pub tally: Tally,
}

pub(super) struct PageWriter<'a> {
    task: Task<'a>,
    codec: Codec,
    attempt: Uuid,
    schema: SchemaRef,
    is_local: bool,
    /// About the size of the segment's pages that this process will write, or 0.
    expected_bytes: u64,
    /// An empty partition writes no file.
    file: Option<PipelinedFile>,
    counter: Counter,
    edges: Recorder,
    rows: u64,
    nulls: u64,
    last_key: Option<Vec<u8>>,
}

impl<'a> PageWriter<'a> {
    pub async fn new(task: Task<'a>, codec: Codec, attempt: Uuid) -> Result<Self> {
        let store = task.target.dataset.object_store(None).await?;
        Ok(Self {
            task,
            attempt,
            schema: files::pages_schema(codec.data_type()),
            is_local: store.has_direct_local_paths(),
            expected_bytes: 0,
            edges: Recorder::new(&codec, super::page_rows(task)?),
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
        self.edges.start = row;
    }

    /// Says how large the blocks are from which this process builds the segment's partitions.
    /// They pack numbers more tightly than pages do.
    pub fn expect_from(&mut self, block_bytes: u64) {
        self.expected_bytes = block_bytes + block_bytes / 2;
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub async fn write(&mut self, rows: KeyedRows) -> Result<()> {
        self.edges.record(self.rows, &rows)?;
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
            None => {
                let sink = match self.is_local {
                    true => Box::new(Appender::new(self.task, self.attempt, self.expected_bytes)?),
                    false => index_file::sink(self.task.target, self.attempt, PAGES).await?,
                };
                let schema = self.schema.as_ref().try_into()?;
                PipelinedFile::for_sorted(self.task.target, sink, schema)?
            }
        };
        self.file.insert(file).write(&batch).await?;
        // The writer may never have to wait, and a cancel needs a pause.
        tokio::task::yield_now().await;
        Ok(())
    }

    pub async fn finish(self) -> Result<Output> {
        let (mut written, start) = (Vec::new(), self.edges.start);
        if let Some(file) = self.file {
            let mut file = file.end_rows().await?;
            let edges = self.edges.write(self.task.target, self.attempt);
            let (pages, edges) = futures::join!(file.finish(), edges);
            let mut pages = (PAGES.into(), pages?.size_bytes);
            if self.is_local {
                let deposit = files::local(self.task.target, self.attempt, DEPOSIT);
                pages = (DEPOSIT.into(), deposit.metadata()?.len());
            }
            written.extend([pages, (EDGES.into(), edges?)]);
        }
        let mut output = files::output(self.task.target, self.attempt, written)?;
        output.note = Opaque::new(&Summary {
            rows: self.rows,
            nulls: self.nulls,
            start,
            tally: self.counter.finish(),
        })?;
        Ok(output)
    }
}
