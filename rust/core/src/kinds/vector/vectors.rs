//! The shape of a vector column, and which of its vectors an index holds.

use std::sync::Arc;

use arrow::array::{
    Array, AsArray, BooleanArray, FixedSizeListArray, Float32Array, RecordBatch, UInt8Array,
    UInt32Array, UInt64Array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{and, cast, filter_record_batch, take};
use arrow::datatypes::{DataType, Field, Schema};
use lance_arrow::FixedSizeListArrayExt;
use lance_core::ROW_ID_FIELD;
use lance_index::vector::utils::is_finite;
use lance_linalg::distance::DistanceType;
use lance_linalg::kernels::normalize_fsl;

use crate::base::error::{Error, Result};
use crate::table::Target;
use crate::table::values::{VALUE, row_ids};

#[derive(Clone)]
pub(super) struct Shape {
    pub element: DataType,
    pub dimension: usize,
    /// Whether a row has a list of vectors.
    pub multiple: bool,
}

impl Shape {
    /// Refuses a column that Lance cannot search through an index.
    pub fn of(target: &Target) -> Result<Self> {
        let column = &target.column;
        let (vector, multiple) = match &column.data_type {
            DataType::List(item) => (item.data_type(), true),
            other => (other, false),
        };
        let wanted = "fixed-size lists of float16, float32, float64 or uint8";
        let (element, dimension) = match vector {
            DataType::FixedSizeList(item, size @ 1..) if !column.repeated => {
                (item.data_type().clone(), *size as usize)
            }
            _ => return Err(column.wrong_type(target.kind, wanted)),
        };
        // Lance keeps an int8 query as it is and then cannot compare it with float centroids, so
        // an index would only make searches fail that work without one.
        if element == DataType::Int8 {
            return Err(Error::invalid(format!(
                "column {} has int8 vectors, which Lance cannot search through any index; \
                 cast them to float16 or float32",
                column.path
            )));
        }
        if !element.is_floating() && element != DataType::UInt8 {
            return Err(column.wrong_type(target.kind, wanted));
        }
        Ok(Self {
            element,
            dimension,
            multiple,
        })
    }

    pub fn is_binary(&self) -> bool {
        self.element == DataType::UInt8
    }

    /// That many vectors of zeros.
    pub fn zeros(&self, count: usize) -> Result<FixedSizeListArray> {
        let zeros = UInt8Array::from(vec![0; count * self.dimension]);
        let (zeros, size) = (cast(&zeros, &self.element)?, self.dimension as i32);
        Ok(FixedSizeListArray::try_new_from_values(zeros, size)?)
    }

    pub fn vector_bytes(&self) -> usize {
        self.dimension * self.element.primitive_width().unwrap_or(1)
    }
}

/// The vectors of a scanned batch that an index holds, one to a row beside its row id.
pub(super) fn indexable(batch: &RecordBatch, metric: DistanceType) -> Result<RecordBatch> {
    let mut ids = UInt64Array::from(row_ids(batch).to_vec());
    let mut vectors = batch[VALUE].clone();
    if let Some(lists) = batch[VALUE].as_list_opt::<i32>() {
        let offsets = lists.value_offsets();
        let (owners, items): (Vec<u64>, Vec<u32>) = (0..lists.len())
            .filter(|&row| lists.is_valid(row))
            .flat_map(|row| (offsets[row]..offsets[row + 1]).map(move |item| (row, item)))
            .map(|(row, item)| (ids.value(row), item as u32))
            .unzip();
        vectors = take(lists.values(), &UInt32Array::from(items), None)?;
        ids = owners.into();
    }
    let value = Field::new(VALUE, vectors.data_type().clone(), true);
    let schema = Schema::new(vec![ROW_ID_FIELD.clone(), value]);
    let batch = RecordBatch::try_new(Arc::new(schema), vec![Arc::new(ids), vectors])?;
    Ok(filter_record_batch(
        &batch,
        &have_distances(of(&batch), metric)?,
    )?)
}

/// A vector that is null, not finite, or zero under the cosine metric has no distance to anything.
pub(super) fn have_distances(
    vectors: &FixedSizeListArray,
    metric: DistanceType,
) -> Result<BooleanArray> {
    let finite = are_finite(vectors);
    match metric {
        DistanceType::Cosine => Ok(and(&finite, &are_finite(&normalized(vectors, metric)?))?),
        _ => Ok(finite),
    }
}

/// Lance's test makes an array of each vector, and nearly every batch passes as a whole.
fn are_finite(vectors: &FixedSizeListArray) -> BooleanArray {
    let all_finite = |numbers: &Float32Array| {
        let has_nulls = vectors.null_count() + numbers.null_count() > 0;
        (numbers.values().iter()).fold(!has_nulls, |all, number| all & number.is_finite())
    };
    match vectors.values().as_primitive_opt().is_some_and(all_finite) {
        true => BooleanBuffer::new_set(vectors.len()).into(),
        false => is_finite(vectors),
    }
}

/// The vectors as a model sees them.
pub(super) fn normalized(
    vectors: &FixedSizeListArray,
    metric: DistanceType,
) -> Result<FixedSizeListArray> {
    match metric == DistanceType::Cosine && !vectors.is_empty() {
        true => Ok(normalize_fsl(vectors)?),
        false => Ok(vectors.clone()),
    }
}

/// The vectors of a batch from [`indexable`].
pub(super) fn of(batch: &RecordBatch) -> &FixedSizeListArray {
    batch[VALUE].as_fixed_size_list()
}
