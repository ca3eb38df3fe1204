//! Writes batches into new fragments, in bounded memory.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};
use lance::Dataset;
use lance::dataset::transaction::Operation;
use lance::dataset::{InsertBuilder, WriteMode, WriteParams};
use lance_file::writer::FileWriterOptions;
use tokio_util::task::AbortOnDropHandle;

use super::changelog::Changelog;
use super::written::Written;
use super::{fit, key};
use crate::base::error::{Error, Result};
use crate::job::Context;

/// Batches that may wait for the encoder, so that it works while the caller fills the next one.
const QUEUED_BATCHES: usize = 2;
/// What Lance buffers for each column, unless it is told a total.
const COLUMN_BUFFER_BYTES: u64 = 8 << 20;
const BUFFER_BYTES: u64 = 64 << 20;

/// One set of new fragments. Dropping it abandons them.
///
/// If the rows have a key, each replaces those with the same key, and the writer's memory grows with
/// the number of distinct keys.
pub struct FragmentWriter {
    context: Context,
    rows: SchemaRef,
    target: SchemaRef,
    changelog: Option<Changelog>,
    batches: mpsc::Sender<RecordBatch>,
    /// Taken when its outcome has been reported.
    encoder: Option<AbortOnDropHandle<Result<Written>>>,
}

impl FragmentWriter {
    /// Starts fragments for batches of schema `rows`, which must fit the table's latest version.
    pub async fn start(context: &Context, rows: SchemaRef) -> Result<Self> {
        let table = context.table();
        let work = async {
            let dataset = table.latest_writable().await?;
            let target = fit::target(&rows, &Schema::from(dataset.schema()))?;
            key::check(&rows, Some(&dataset))?;
            let key = Some(key::ids(&rows, dataset.schema())).filter(|key| !key.is_empty());
            let changelog = key.map(|key| Changelog::new(dataset.clone(), key));
            let changelog = changelog.transpose()?;
            let (batches, queue) = mpsc::channel(QUEUED_BATCHES);
            let stream = RecordBatchStreamAdapter::new(target.clone(), queue.map(Ok));
            let encoder = tokio::spawn(encode(dataset, Box::pin(stream)));
            Ok(Self {
                context: context.clone(),
                rows,
                target,
                changelog,
                batches,
                encoder: Some(AbortOnDropHandle::new(encoder)),
            })
        };
        table.reporting(work).await
    }

    /// Queues a batch, and waits while the queue is full.
    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let context = self.context.clone();
        let work = async {
            if batch.schema_ref().fields() != self.rows.fields() {
                return Err(Error::invalid("a batch has another schema than the first"));
            }
            let mut batch = fit::conform(batch, &self.target)?;
            if let Some(changelog) = &mut self.changelog {
                batch = changelog.upsert(&batch)?;
            }
            if self.batches.send(batch).await.is_err() {
                self.outcome().await?;
                return Err(ended());
            }
            Ok(())
        };
        context.table().reporting(work).await
    }

    /// Deletes `keys`, which has the key's columns. `rows_before` says for each how many of this
    /// writer's rows precede its deletion, whether or not they have been written yet.
    pub fn delete(&mut self, keys: &RecordBatch, rows_before: &[u64]) -> Result<()> {
        let deleted = match &mut self.changelog {
            _ if self.encoder.is_none() => Err(ended()),
            Some(changelog) => changelog.delete(keys, rows_before),
            None => Err(Error::invalid("rows without a key cannot be deleted")),
        };
        deleted.map_err(|error| self.context.table().report(error))
    }

    /// Waits until every queued row is in storage, and looks up the rows that they replace.
    pub async fn finish(&mut self) -> Result<Written> {
        self.batches.close_channel();
        let context = self.context.clone();
        let work = async {
            let Some(changelog) = self.changelog.take() else {
                return self.outcome().await;
            };
            let (written, changes) = tokio::join!(self.outcome(), changelog.changes(&context));
            let mut written = written?;
            written.changes = Some(changes?);
            changelog.drop_superseded(&mut written.fragments).await?;
            Ok(written)
        };
        context.table().reporting(work).await
    }

    async fn outcome(&mut self) -> Result<Written> {
        self.encoder.take().ok_or_else(ended)?.await?
    }
}

fn ended() -> Error {
    Error::invalid("the fragment writer has finished or failed")
}

async fn encode(dataset: Arc<Dataset>, batches: SendableRecordBatchStream) -> Result<Written> {
    let schema = batches.schema();
    let columns: Vec<&str> = schema.fields().iter().map(|f| f.name().as_str()).collect();
    let params = WriteParams {
        mode: WriteMode::Append,
        file_writer_options: Some(FileWriterOptions {
            data_cache_bytes: Some(BUFFER_BYTES.min(COLUMN_BUFFER_BYTES * columns.len() as u64)),
            ..FileWriterOptions::default()
        }),
        ..WriteParams::default()
    };
    let insert = InsertBuilder::new(dataset.clone()).with_params(&params);
    let transaction = Box::pin(insert.execute_uncommitted_stream(batches)).await?;
    match transaction.operation {
        Operation::Append { fragments } => Ok(Written::new(&dataset, &columns, fragments)),
        other => Err(Error::internal(format!("Lance made {other} of an append"))),
    }
}
