//! Rows of numbers as a plan carries them: centroids, a codebook, a rotation or queries.

use arrow::array::{Array, AsArray, FixedSizeListArray, Float64Array, UInt32Array};
use arrow::compute::{cast, take};
use lance_arrow::FixedSizeListArrayExt;
use lance_index::pb::Tensor;
use lance_index::vector::utils::is_finite;
use prost::Message;
use serde::{Deserialize, Serialize};
use serde_json::from_str;

use super::vectors::Shape;
use crate::base::document::base64_bytes;
use crate::base::error::Result;

/// An encoded Lance tensor.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Matrix(#[serde(with = "base64_bytes")] Vec<u8>);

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

/// A rectangular JSON array of numbers, nested up to three deep.
pub(super) struct Numbers {
    /// The lengths of its axes, outermost first.
    pub shape: Vec<usize>,
    values: Vec<f64>,
}

impl Numbers {
    pub fn parse(text: &str) -> Option<Self> {
        let flat = |values: Vec<f64>| {
            let shape = vec![values.len()];
            Some(Self { shape, values })
        };
        let rows = |rows: Vec<Vec<f64>>| Self::stack(rows.into_iter().map(flat));
        let cube = |planes: Vec<Vec<Vec<f64>>>| Self::stack(planes.into_iter().map(rows));
        (from_str(text).map(flat))
            .or_else(|_| from_str(text).map(rows))
            .or_else(|_| from_str(text).map(cube))
            .ok()?
    }

    /// `None` unless there are some, all of one shape.
    fn stack(mut items: impl ExactSizeIterator<Item = Option<Self>>) -> Option<Self> {
        let (count, mut all) = (items.len(), items.next()??);
        for item in items {
            let item = item.filter(|item| item.shape == all.shape)?;
            all.values.extend(item.values);
        }
        all.shape.insert(0, count);
        Some(all)
    }

    /// The numbers in order, as one vector of the column's type or more, if they fit.
    pub fn vectors(&self, like: &Shape) -> Option<FixedSizeListArray> {
        if self.values.is_empty() || !self.values.len().is_multiple_of(like.dimension) {
            return None;
        }
        let numbers = cast(&Float64Array::from(self.values.clone()), &like.element).ok()?;
        let rows = FixedSizeListArray::try_new_from_values(numbers, like.dimension as i32).ok()?;
        (is_finite(&rows).true_count() == rows.len()).then_some(rows)
    }
}
