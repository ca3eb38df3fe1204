//! One read of a column's rows, for several tasks that run side by side.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;

use crate::base::error::{Error, Result};
use crate::table::values::{Scan, VALUE};
use crate::table::{RowRange, Target};

/// `None` ends the rows, so that a read which broke off cannot pass for a whole one.
type Message = Result<Option<RecordBatch>>;

/// One task's part in such a read. Its first [`Scan`] of those very rows gets them from here.
///
/// The read goes at the pace of the slowest task, and passes over one whose share is dropped.
pub(crate) struct Share {
    column: i32,
    rows: RowRange,
    batches: Mutex<Option<mpsc::Receiver<Message>>>,
}

/// Starts reading the target's column for `count` tasks. It stops when none has its share any more.
pub(crate) fn start(target: &Target, rows: &RowRange, count: usize) -> Result<Vec<Arc<Share>>> {
    let scan = Scan::new(target, rows).with_row_id().with_row_address();
    let mut batches = scan.stream()?;
    let (mut senders, receivers): (Vec<_>, Vec<_>) = (0..count).map(|_| mpsc::channel(1)).unzip();
    tokio::spawn(async move {
        while !senders.is_empty() {
            let message: Message = batches.try_next().await;
            for sender in std::mem::take(&mut senders) {
                if sender.send(message.clone()).await.is_ok() && matches!(message, Ok(Some(_))) {
                    senders.push(sender);
                }
            }
        }
    });
    let share = |receiver| Share {
        column: target.column.id,
        rows: rows.clone(),
        batches: Mutex::new(Some(receiver)),
    };
    Ok(receivers.into_iter().map(share).map(Arc::new).collect())
}

impl Share {
    pub(super) fn has_rows(&self, rows: &RowRange) -> bool {
        self.rows == *rows
    }

    /// The columns of `schema` in batches within the bounds, unless they have been taken before.
    pub(super) fn take(
        &self,
        column: i32,
        schema: SchemaRef,
        most_bytes: usize,
        most_rows: usize,
    ) -> Option<BoxStream<'static, Result<RecordBatch>>> {
        let mut batches = self.batches.lock().unwrap_or_else(PoisonError::into_inner);
        let receiver = batches.take_if(|_| column == self.column)?;
        let received = stream::try_unfold(receiver, |mut receiver| async move {
            let broke_off = || Error::internal("a shared read broke off");
            let batch = receiver.recv().await.ok_or_else(broke_off)??;
            Ok::<_, Error>(batch.map(|batch| (batch, receiver)))
        });
        let cut = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let columns = schema.fields().iter().map(|it| batch[it.name()].clone());
            let batch = RecordBatch::try_new(schema.clone(), columns.collect())?;
            let (rows, bytes) = (
                batch.num_rows(),
                batch[VALUE].to_data().get_slice_memory_size()?,
            );
            let step = (rows / bytes.div_ceil(most_bytes.max(1)).max(1)).clamp(1, most_rows);
            let slice = move |at: usize| Ok::<_, Error>(batch.slice(at, step.min(rows - at)));
            Ok::<_, Error>(stream::iter((0..rows).step_by(step).map(slice)))
        };
        Some(received.map(cut).try_flatten().boxed())
    }
}
