//! Gives batches to Java as an Arrow C stream.

use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, MutableArrayData, RecordBatch, RecordBatchIterator, make_array};
use arrow::datatypes::SchemaRef;
use arrow::ffi_stream::FFI_ArrowArrayStream;
use jni::objects::JClass;
use jni::sys::jlong;
use jni::{EnvUnowned, jni_mangle};

use crate::entry::entry;
use crate::handles::{self, lock};
use crate::pull::Pull;

/// A C stream's callback can be neither interrupted nor given a typed error. So Java first waits
/// in `await_batch`, and the exported stream only hands over the batch that is ready.
pub(crate) struct Export {
    schema: SchemaRef,
    ready: Arc<Mutex<Option<RecordBatch>>>,
    coming: Option<Pull<RecordBatch>>,
}

impl Export {
    pub fn of_stream(schema: SchemaRef, batches: Pull<RecordBatch>) -> Self {
        Self {
            schema,
            ready: Arc::default(),
            coming: Some(batches),
        }
    }

    pub fn of_batch(batch: RecordBatch) -> Self {
        Self {
            schema: batch.schema(),
            ready: Arc::new(Mutex::new((batch.num_rows() > 0).then_some(batch))),
            coming: None,
        }
    }

    /// Writes the stream, and returns the handle that `await_batch` takes.
    ///
    /// # Safety
    ///
    /// `address` must be that of an empty `ArrowArrayStream`.
    pub unsafe fn write_to(self, address: jlong) -> jlong {
        let ready = self.ready.clone();
        let handed = std::iter::from_fn(move || lock(&ready).take().map(Ok));
        let batches = RecordBatchIterator::new(handed, self.schema.clone());
        let stream = FFI_ArrowArrayStream::new(Box::new(batches));
        // SAFETY: the caller vouches for the address.
        unsafe { (address as *mut FFI_ArrowArrayStream).write(stream) };
        handles::insert(self)
    }
}

/// A copy whose arrays start where their buffers do. Arrow Java before 19 misreads any other.
pub(crate) fn unsliced(batch: &RecordBatch) -> lance_indexer::Result<RecordBatch> {
    let copy = |column: &ArrayRef| {
        let data = column.to_data();
        let mut copy = MutableArrayData::new(vec![&data], false, data.len());
        copy.extend(0, 0, data.len());
        make_array(copy.freeze())
    };
    let columns = batch.columns().iter().map(copy).collect();
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}

#[jni_mangle("io.lanceindexer.internal.jni.Native")]
pub fn await_batch<'local>(env: EnvUnowned<'local>, _: JClass<'local>, export: jlong) {
    entry(env, |env| {
        let export = handles::get::<Export>(export)?;
        if let Some(coming) = &export.coming {
            let batch = coming.next(env, &export.closed)?;
            *lock(&export.ready) = batch;
        }
        Ok(())
    });
}
