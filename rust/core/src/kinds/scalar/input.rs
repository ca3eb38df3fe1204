//! The rows that one partition indexes.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Field, SchemaRef, UInt64Type};
use futures::stream::{BoxStream, Peekable};
use futures::{StreamExt, stream};
use lance_core::cache::LanceCache;
use lance_index::progress::noop_progress;
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::scalar::{CreatedIndex, IndexStore};
use lance_io::object_store::ObjectStore;
use object_store::path::Path;
use serde_json::Value;

use super::kinds::ScalarKind;
use crate::base::error::Result;
use crate::family::feed::feed;
use crate::format::index_file;
use crate::table::Target;

/// The ids or addresses in a batch of an [`Input`].
pub(super) fn ids(batch: &RecordBatch) -> &[u64] {
    batch.column(1).as_primitive::<UInt64Type>().values()
}

/// Batches of a value and then the row's id or address, whichever the kind stores.
pub(super) struct Input<'a> {
    pub target: &'a Target,
    /// For a `json` index, the kind that it wraps, with that kind's parameters.
    pub kind: &'static ScalarKind,
    pub params: Value,
    pub schema: SchemaRef,
    pub batches: BoxStream<'a, Result<RecordBatch>>,
}

impl<'a> Input<'a> {
    pub fn field(&self) -> &Field {
        self.schema.field(0)
    }

    /// Has Lance's trainer write the index. It is called directly, because Lance's builder picks
    /// the folder for some kinds, and then nothing could trace a failed attempt's files.
    pub async fn train(self, store: &dyn IndexStore) -> Result<CreatedIndex> {
        let request = self.kind.request(self.target, self.field(), &self.params)?;
        let trainer = self.kind.trainer()?;
        let train = |rows| trainer.train_index(rows, store, request, None, noop_progress());
        feed(self.schema, self.batches, train).await
    }

    pub fn chunks(self) -> Chunks<'a> {
        Chunks {
            target: self.target,
            kind: self.kind,
            params: self.params,
            schema: self.schema,
            batches: self.batches.peekable(),
            has_begun: false,
        }
    }
}

/// Trains on consecutive chunks of an [`Input`], for trainers whose memory grows with their input.
pub(super) struct Chunks<'a> {
    target: &'a Target,
    kind: &'static ScalarKind,
    params: Value,
    schema: SchemaRef,
    batches: Peekable<BoxStream<'a, Result<RecordBatch>>>,
    has_begun: bool,
}

/// The index of one chunk, in memory.
pub(super) struct Chunk {
    pub created: CreatedIndex,
    pub store: LanceIndexStore,
    /// What `store` keeps its files in, at the root.
    pub objects: Arc<ObjectStore>,
}

impl Chunks<'_> {
    /// Indexes batches until `is_last` says so. There is a first chunk even without rows.
    pub async fn next(
        &mut self,
        is_last: &mut (dyn FnMut(&RecordBatch) -> bool + Send),
    ) -> Result<Option<Chunk>> {
        let is_done = std::pin::Pin::new(&mut self.batches).peek().await.is_none();
        if std::mem::replace(&mut self.has_begun, true) && is_done {
            return Ok(None);
        }
        let (batches, mut is_full) = (&mut self.batches, false);
        let chunk = stream::poll_fn(move |context| {
            if is_full {
                return std::task::Poll::Ready(None);
            }
            let polled = batches.poll_next_unpin(context);
            is_full = matches!(&polled, std::task::Poll::Ready(Some(Ok(batch))) if is_last(batch));
            polled
        });
        let input = Input {
            target: self.target,
            kind: self.kind,
            params: self.params.clone(),
            schema: self.schema.clone(),
            batches: chunk.boxed(),
        };
        let (objects, cache) = (
            Arc::new(ObjectStore::memory()),
            Arc::new(LanceCache::no_cache()),
        );
        let version = index_file::version(self.target);
        let store =
            LanceIndexStore::with_format_version(objects.clone(), Path::default(), cache, version);
        let created = input.train(&store).await?;
        Ok(Some(Chunk {
            created,
            store,
            objects,
        }))
    }
}
