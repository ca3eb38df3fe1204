//! Takes Arrow data from Java, through the C Data interface.
//!
//! Releasing imported memory calls back into Java, and must happen before its allocator closes. So
//! each batch is checked, copied and released at once, on the calling thread.

use std::ffi::{CStr, c_int};
use std::fmt::Display;
use std::sync::Arc;

use arrow::array::{ArrayData, RecordBatch, RecordBatchOptions, StructArray};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use arrow::ffi_stream::FFI_ArrowArrayStream;
use jni::sys::jlong;
use lance_indexer::{Error, Result};

use crate::entry::invalid;

fn malformed(cause: impl Display) -> Error {
    invalid(format!("malformed Arrow data: {cause}"))
}

/// Reads an exported schema.
pub(crate) fn schema(exported: &FFI_ArrowSchema) -> Result<SchemaRef> {
    Ok(Arc::new(Schema::try_from(exported).map_err(malformed)?))
}

/// Checks and copies an exported batch, and releases it.
///
/// # Safety
/// The buffers must be as long as `schema`, the lengths and the last offsets imply. The interface
/// does not carry their sizes, so only the exporter can check that.
pub(crate) unsafe fn batch(exported: FFI_ArrowArray, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = DataType::Struct(schema.fields().clone());
    // SAFETY: the caller vouches for the sizes, and the contents are validated before any use.
    let mut data = unsafe { from_ffi_and_data_type(exported, columns) }.map_err(malformed)?;
    // Java aligns to 8 bytes, and 128-bit values need 16.
    data.align_buffers();
    data.validate_full().map_err(malformed)?;
    let options = RecordBatchOptions::new().with_row_count(Some(data.len()));
    let (_, columns, _) = StructArray::from(copy(&data)).into_parts();
    RecordBatch::try_new_with_options(schema.clone(), columns, &options).map_err(malformed)
}

/// Arrow's own copies go on sharing dictionaries and the buffers of views.
fn copy(valid: &ArrayData) -> ArrayData {
    let copy_buffer = |buffer: &Buffer| Buffer::from(buffer.as_slice());
    let nulls = valid.nulls().map(|nulls| {
        let bits = BooleanBuffer::new(copy_buffer(nulls.buffer()), nulls.offset(), nulls.len());
        NullBuffer::new(bits)
    });
    let builder = ArrayData::builder(valid.data_type().clone())
        .len(valid.len())
        .offset(valid.offset())
        .nulls(nulls)
        .buffers(valid.buffers().iter().map(copy_buffer).collect())
        .child_data(valid.child_data().iter().map(copy).collect());
    // SAFETY: this is valid data, byte for byte, in buffers that are aligned for any type.
    unsafe { builder.build_unchecked() }
}

/// A C stream from Java. Arrow's own reader neither aligns nor validates, and panics when the
/// producer fails without a message.
pub(crate) struct JavaStream<'call>(&'call mut FFI_ArrowArrayStream);

impl JavaStream<'_> {
    /// Borrows a stream for one call. Java releases it afterwards, since a release from here could
    /// call Java with an exception pending.
    ///
    /// # Safety
    /// `address` must be that of an exported stream whose batches meet what [`batch`] requires.
    pub unsafe fn borrow(address: jlong) -> Self {
        // SAFETY: as the caller vouches.
        Self(unsafe { &mut *(address as *mut FFI_ArrowArrayStream) })
    }

    pub fn schema(&mut self) -> Result<SchemaRef> {
        let get_schema = self.0.get_schema.ok_or_else(released)?;
        let mut exported = FFI_ArrowSchema::empty();
        // SAFETY: the stream is live, and the callback is its own.
        let code = unsafe { get_schema(self.0, &mut exported) };
        self.check(code)?;
        schema(&exported)
    }

    pub fn next_batch(&mut self, schema: &SchemaRef) -> Result<Option<RecordBatch>> {
        let get_next = self.0.get_next.ok_or_else(released)?;
        let mut exported = FFI_ArrowArray::empty();
        // SAFETY: the stream is live, and the callback is its own.
        let code = unsafe { get_next(self.0, &mut exported) };
        self.check(code)?;
        if exported.is_released() {
            return Ok(None);
        }
        // SAFETY: the caller of `borrow` vouched for the batches.
        unsafe { batch(exported, schema) }.map(Some)
    }

    fn check(&mut self, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: the stream is live, and its message is null or a C string until the next call.
        let message = unsafe {
            let text = self.0.get_last_error.map(|get| get(self.0));
            text.filter(|text| !text.is_null())
                .map(|text| CStr::from_ptr(text).to_string_lossy())
        };
        // Arrow Java gives a whole stack trace.
        let cause = message.as_deref().and_then(|text| text.lines().next());
        Err(malformed(cause.unwrap_or("the stream gave no reason")))
    }
}

fn released() -> Error {
    malformed("the stream is already released")
}
