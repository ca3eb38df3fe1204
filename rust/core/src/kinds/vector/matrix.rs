//! Rows of numbers as a plan carries them: centroids, a codebook, a rotation or queries.

use arrow::array::{Array, AsArray, FixedSizeListArray, Float64Array, UInt32Array};
use arrow::compute::{cast, take};
use lance_arrow::FixedSizeListArrayExt;
use lance_index::pb::Tensor;
use lance_index::vector::utils::is_finite;
use prost::Message;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::vectors::Shape;
use crate::base::document::base64_bytes;
use crate::base::error::Result;

/// An encoded Lance tensor.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Matrix(#[serde(with = "base64_bytes")] Vec<u8>);

impl Matrix {
    pub fn new(rows: &FixedSizeListArray) -> Result<Self> {
        // Lance's conversion takes the whole buffer of a sliced array.
        let all = UInt32Array::from_iter_values(0..rows.len() as u32);
        let rows = take(rows, &all, None)?;
        let tensor = Tensor::try_from(rows.as_fixed_size_list())?;
        Ok(Self(tensor.encode_to_vec()))
    }

    pub fn rows(&self) -> Result<FixedSizeListArray> {
        let tensor = Tensor::decode(self.0.as_slice())?;
        Ok(FixedSizeListArray::try_from(&tensor)?)
    }
}

/// Reads JSON arrays of numbers as vectors of the column's shape. The innermost arrays must have
/// `width` numbers, unless there is only one. `None` if they do not, or a number does not fit.
pub(super) fn parse(text: &str, shape: &Shape, width: usize) -> Option<FixedSizeListArray> {
    let mut numbers = Vec::new();
    match &serde_json::from_str(text).ok()? {
        Value::Array(flat) if flat.iter().all(Value::is_number) => {
            numbers.extend(flat.iter().filter_map(Value::as_f64));
        }
        nested => flatten(nested, width, &mut numbers)?,
    }
    if numbers.is_empty() || !numbers.len().is_multiple_of(shape.dimension) {
        return None;
    }
    let numbers = cast(&Float64Array::from(numbers), &shape.element).ok()?;
    let rows = FixedSizeListArray::try_new_from_values(numbers, shape.dimension as i32).ok()?;
    (is_finite(&rows).true_count() == rows.len()).then_some(rows)
}

fn flatten(value: &Value, width: usize, numbers: &mut Vec<f64>) -> Option<()> {
    let items = value.as_array()?;
    if items.len() == width && items.iter().all(Value::is_number) {
        numbers.extend(items.iter().filter_map(Value::as_f64));
        return Some(());
    }
    items.iter().try_for_each(|v| flatten(v, width, numbers))
}
