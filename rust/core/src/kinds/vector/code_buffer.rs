//! Joins an IVF partition's codes as they come, since its graph is built over one batch.
//!
//! Collecting the blocks and concatenating them afterwards would hold the codes twice.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, FixedSizeListArray, RecordBatch, make_array,
};
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::{DataType, SchemaRef};

use crate::base::error::Result;

/// Reserved address space takes no memory until it is written, and spares the copies of growing.
const MAX_RESERVED_BYTES: usize = 512 << 20;

/// For columns of numbers, or of fixed-size lists of them, without nulls.
pub(super) struct CodeBuffer {
    schema: SchemaRef,
    columns: Vec<MutableBuffer>,
    rows: usize,
}

impl CodeBuffer {
    pub fn new(schema: SchemaRef, memory_budget: usize) -> Self {
        let reserved = memory_budget.saturating_mul(2).min(MAX_RESERVED_BYTES);
        let mut columns = Vec::new();
        for field in schema.fields().iter() {
            let is_list = matches!(field.data_type(), DataType::FixedSizeList(..));
            let capacity = if is_list { reserved } else { 0 };
            columns.push(MutableBuffer::with_capacity(capacity));
        }
        Self {
            schema,
            columns,
            rows: 0,
        }
    }

    pub fn push(&mut self, batch: &RecordBatch) {
        for (bytes, column) in self.columns.iter_mut().zip(batch.columns()) {
            let numbers: ArrayData = match column.as_fixed_size_list_opt() {
                Some(lists) => lists.values().to_data(),
                None => column.to_data(),
            };
            bytes.extend_from_slice(numbers.buffers()[0].as_slice());
        }
        self.rows += batch.num_rows();
    }

    pub fn finish(self) -> Result<RecordBatch> {
        let mut columns: Vec<ArrayRef> = Vec::new();
        for (field, bytes) in self.schema.fields().iter().zip(self.columns) {
            if let DataType::FixedSizeList(item, size) = field.data_type() {
                let values = numbers(item.data_type(), self.rows * (*size as usize), bytes)?;
                let lists = FixedSizeListArray::try_new(item.clone(), *size, values, None)?;
                columns.push(Arc::new(lists));
            } else {
                columns.push(numbers(field.data_type(), self.rows, bytes)?);
            }
        }
        Ok(RecordBatch::try_new(self.schema, columns)?)
    }
}

fn numbers(data_type: &DataType, count: usize, bytes: MutableBuffer) -> Result<ArrayRef> {
    let buffers = vec![Buffer::from(bytes)];
    let data = ArrayData::try_new(data_type.clone(), count, None, 0, buffers, Vec::new())?;
    Ok(make_array(data))
}
