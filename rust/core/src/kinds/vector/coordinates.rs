//! Vectors of any element type as the 32-bit floats that the kernels compute in, and back.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, FixedSizeListArray, Float32Array, Float64Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, Float64Type, UInt8Type};
use lance_arrow::FixedSizeListArrayExt;
use lance_indexer_kernels::nearest::Metric;
use lance_indexer_kernels::points::median;

use crate::base::error::Result;

const VECTORS_FOR_MEDIAN: usize = 31;

/// A mapping that keeps distances. A bit becomes 0 or 1, which makes L2 Hamming's distance.
#[derive(Clone)]
pub(super) struct Coordinates {
    element: DataType,
    /// It is subtracted from vectors of float64, whose differences may lie in their last digits.
    origin: Vec<f64>,
}

impl Coordinates {
    /// For vectors near these, of which there is at least one.
    pub fn around(vectors: &FixedSizeListArray, metric: Metric) -> Self {
        let mut own = Self::plain(vectors);
        if own.element == DataType::Float64 && metric == Metric::L2 {
            let numbers = vectors.values().as_primitive::<Float64Type>().values();
            let rows = numbers.chunks_exact(own.origin.len()).take(vectors.len());
            let few = rows.step_by(vectors.len().div_ceil(VECTORS_FOR_MEDIAN));
            own.origin = median(&few.collect::<Vec<_>>());
        }
        own
    }

    /// For vectors of this type that lie around zero.
    pub fn plain(like: &FixedSizeListArray) -> Self {
        Self {
            element: like.value_type(),
            origin: vec![0.0; like.value_length() as usize],
        }
    }

    pub fn dimension(&self) -> usize {
        self.origin.len()
            * if self.element == DataType::UInt8 {
                8
            } else {
                1
            }
    }

    /// Those of all vectors, end to end.
    pub fn of(&self, vectors: &FixedSizeListArray) -> Result<ScalarBuffer<f32>> {
        self.of_rows(vectors, 0..vectors.len())
    }

    pub fn of_rows(
        &self,
        vectors: &FixedSizeListArray,
        rows: Range<usize>,
    ) -> Result<ScalarBuffer<f32>> {
        let width = self.origin.len();
        let numbers = vectors
            .values()
            .slice(rows.start * width, rows.len() * width);
        let mut floats = Vec::new();
        match self.element {
            DataType::UInt8 => {
                for byte in numbers.as_primitive::<UInt8Type>().values() {
                    floats.extend((0..8).map(|bit| f32::from(byte >> bit & 1)));
                }
            }
            DataType::Float64 => {
                let narrow =
                    |(x, origin): (&f64, &f64)| ((x - origin) as f32).clamp(f32::MIN, f32::MAX);
                for row in numbers.as_primitive::<Float64Type>().values().chunks(width) {
                    floats.extend(row.iter().zip(&self.origin).map(narrow));
                }
            }
            _ => {
                let numbers = cast(&numbers, &DataType::Float32)?;
                return Ok(numbers.as_primitive::<Float32Type>().values().clone());
            }
        }
        Ok(floats.into())
    }

    /// The vectors with these coordinates, unless they are of bits.
    pub fn vectors(&self, floats: Vec<f32>) -> Result<FixedSizeListArray> {
        let values = match self.element {
            DataType::Float64 => {
                let pairs = floats.iter().zip(self.origin.iter().cycle());
                let numbers = pairs.map(|(x, origin)| f64::from(*x) + origin);
                Arc::new(Float64Array::from_iter_values(numbers))
            }
            _ => cast(&Float32Array::from(floats), &self.element)?,
        };
        let width = self.origin.len() as i32;
        Ok(FixedSizeListArray::try_new_from_values(values, width)?)
    }
}
