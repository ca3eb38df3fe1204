//! Hands scanned rows to one of Lance's trainers.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::physical_plan::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::{BoxFuture, try_join};
use futures::stream::BoxStream;
use futures::{TryFutureExt, TryStreamExt, stream};
use tokio::sync::mpsc;

use crate::base::error::{Error, Result};

/// Runs `train` on the batches. An error among them ends it and keeps its kind, which it would lose
/// on its way through Lance.
pub(crate) async fn feed<'a, T>(
    schema: SchemaRef,
    mut batches: BoxStream<'_, Result<RecordBatch>>,
    train: impl FnOnce(SendableRecordBatchStream) -> BoxFuture<'a, lance::Result<T>>,
) -> Result<T> {
    let (sender, mut receiver) = mpsc::channel(1);
    let received = stream::poll_fn(move |context| receiver.poll_recv(context));
    let training = train(Box::pin(RecordBatchStreamAdapter::new(schema, received)));
    let sending = async move {
        while let Some(batch) = batches.try_next().await?
            && sender.send(Ok(batch)).await.is_ok()
        {}
        Ok::<_, Error>(())
    };
    Ok(try_join(sending, training.err_into()).await?.1)
}
