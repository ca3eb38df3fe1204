//! The shape of a vector column, and which of its vectors an index holds.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, FixedSizeListArray, Float32Array, RecordBatch,
    UInt8Array, UInt64Array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{and, cast, filter};
use arrow::datatypes::{DataType, Field, Schema};
use lance_arrow::FixedSizeListArrayExt;
use lance_core::ROW_ID_FIELD;
use lance_index::vector::utils::is_finite;
use lance_indexer_kernels::scaling;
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
            _ if is_list_of_numbers(&column.data_type) && !column.repeated => {
                return Err(Error::invalid(format!(
                    "{}. If all its lists have one length N, convert it with pylance: \
                     dataset.alter_columns({{\"path\": {:?}, \
                     \"data_type\": pyarrow.list_(pyarrow.float32(), N)}})",
                    column.wrong_type(target.kind, wanted),
                    column.path
                )));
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

fn is_list_of_numbers(data_type: &DataType) -> bool {
    matches!(data_type, DataType::List(item) | DataType::LargeList(item) if item.data_type().is_numeric())
}

/// The vectors of a scanned batch that an index holds, and how many it leaves out.
pub(super) struct Indexable {
    /// One for each vector.
    pub row_ids: UInt64Array,
    pub original: FixedSizeListArray,
    /// As a model sees them: of length 1 under the cosine metric.
    pub normalized: FixedSizeListArray,
    pub null_rows: usize,
    pub without_distance: usize,
}

pub(super) fn indexable(batch: &RecordBatch, metric: DistanceType) -> Result<Indexable> {
    let mut ids = UInt64Array::from(row_ids(batch).to_vec());
    let mut vectors = batch[VALUE].clone();
    let (mut null_rows, mut null_vectors) = (vectors.null_count(), vectors.null_count());
    if let Some(lists) = batch[VALUE].as_list_opt::<i32>() {
        let (mut owners, mut is_item) = (Vec::new(), vec![false; lists.values().len()]);
        for row in (0..lists.len()).filter(|row| lists.is_valid(*row)) {
            let (first, length) = (lists.value_offsets()[row], lists.value_length(row));
            is_item[first as usize..][..length as usize].fill(true);
            owners.extend(std::iter::repeat_n(ids.value(row), length as usize));
            null_rows += usize::from(length == 0);
        }
        vectors = filter(lists.values(), &is_item.into())?;
        (ids, null_vectors) = (owners.into(), 0);
    }
    let (normalized, kept) = usable(vectors.as_fixed_size_list(), metric)?;
    Ok(Indexable {
        row_ids: filter(&ids, &kept)?.as_primitive().clone(),
        original: match metric {
            DistanceType::Cosine => filter(&vectors, &kept)?.as_fixed_size_list().clone(),
            _ => normalized.clone(),
        },
        normalized,
        null_rows,
        without_distance: kept.false_count() - null_vectors,
    })
}

/// The vectors that have a distance to others, as a model sees them, and which they are. One that
/// is null, not finite, or zero under the cosine metric has none.
pub(super) fn usable(
    vectors: &FixedSizeListArray,
    metric: DistanceType,
) -> Result<(FixedSizeListArray, BooleanArray)> {
    if metric == DistanceType::Cosine
        && let Some(numbers) = plain_floats(vectors)
    {
        let (numbers, kept) = scaling::normalized(numbers, vectors.value_length() as usize);
        let (item, size, ..) = vectors.clone().into_parts();
        let vectors =
            FixedSizeListArray::new(item, size, Arc::new(Float32Array::from(numbers)), None);
        let kept = BooleanArray::from(kept);
        return Ok((filter(&vectors, &kept)?.as_fixed_size_list().clone(), kept));
    }
    let (mut vectors, mut kept) = (vectors.clone(), are_finite(vectors));
    if metric == DistanceType::Cosine && !vectors.is_empty() {
        vectors = normalize_fsl(&vectors)?;
        kept = and(&kept, &are_finite(&vectors))?;
    }
    Ok((filter(&vectors, &kept)?.as_fixed_size_list().clone(), kept))
}

/// The numbers, if they are float32 and there are no nulls.
fn plain_floats(vectors: &FixedSizeListArray) -> Option<&[f32]> {
    let numbers: &Float32Array = vectors.values().as_primitive_opt()?;
    let count = vectors.len() * vectors.value_length() as usize;
    (vectors.null_count() + numbers.null_count() == 0).then(|| &numbers.values()[..count])
}

/// Lance's test makes an array of each vector, and nearly every batch passes as a whole.
fn are_finite(vectors: &FixedSizeListArray) -> BooleanArray {
    match plain_floats(vectors).is_some_and(scaling::are_finite) {
        true => BooleanBuffer::new_set(vectors.len()).into(),
        false => is_finite(vectors),
    }
}

/// Vectors beside their row ids, as Lance's transformers take them.
pub(super) fn batch(row_ids: UInt64Array, vectors: FixedSizeListArray) -> Result<RecordBatch> {
    let value = Field::new(VALUE, vectors.data_type().clone(), true);
    let schema = Arc::new(Schema::new(vec![ROW_ID_FIELD.clone(), value]));
    let columns: Vec<ArrayRef> = vec![Arc::new(row_ids), Arc::new(vectors)];
    Ok(RecordBatch::try_new(schema, columns)?)
}

/// The vectors of a [`batch`].
pub(super) fn of(batch: &RecordBatch) -> &FixedSizeListArray {
    batch[VALUE].as_fixed_size_list()
}
