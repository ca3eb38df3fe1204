//! Assigns vectors to IVF partitions, the same way in every task.
//!
//! The partitions of an HNSW build may come from different runs of its splits, so the assignment
//! must follow from the model and the vector alone. Lance's does not: past a million centroid
//! numbers it searches a graph that it builds in parallel.

use arrow::array::{Array, AsArray, FixedSizeListArray};
use arrow::datatypes::{DataType, Float64Type, UInt8Type};
use lance_indexer_kernels::Stop;
use lance_indexer_kernels::centroid_index::CentroidIndex;
use lance_indexer_kernels::distance::Coordinate;
use lance_indexer_kernels::nearest::{Centroids, Metric, Tiles};
use lance_linalg::distance::DistanceType;
use rayon::prelude::*;

use super::kernels::{self, CHUNK_ROWS, floats};
use crate::base::cores::stopped;
use crate::base::error::Result;

/// With more numbers than this in the centroids, searching a graph of them is faster than measuring
/// them all: against tiles of vectors, or else against one at a time.
const MAX_TILED_NUMBERS: usize = 4 << 20;
const MAX_EXACT_NUMBERS: usize = 1 << 20;

pub(super) enum Assigner {
    Tiled(Centroids),
    Single(CentroidIndex<f32>),
    Double(CentroidIndex<f64>),
    Binary(CentroidIndex<u8>),
}

impl Assigner {
    pub fn new(
        centroids: &FixedSizeListArray,
        metric: DistanceType,
        stop: Stop<'_>,
    ) -> Result<Self> {
        fn index<T: Coordinate>(
            values: &[T],
            dimension: usize,
            metric: Metric,
            stop: Stop<'_>,
        ) -> Result<CentroidIndex<T>> {
            let exact = CentroidIndex::exact(values.to_vec(), dimension, metric);
            match values.len() <= MAX_EXACT_NUMBERS {
                true => Ok(exact),
                false => exact.with_graph(stop).ok_or_else(stopped),
            }
        }
        let (size, metric) = (centroids.value_length() as usize, kernels::metric(metric));
        Ok(match centroids.value_type() {
            DataType::UInt8 => Self::Binary(index(bytes(centroids), size, metric, stop)?),
            DataType::Float64 => Self::Double(index(doubles(centroids), size, metric, stop)?),
            _ if centroids.len() * size <= MAX_TILED_NUMBERS => {
                Self::Tiled(Centroids::new(&floats(centroids)?, size, metric))
            }
            _ => Self::Single(index(&floats(centroids)?, size, metric, stop)?),
        })
    }

    /// Each vector's centroid, and its distance from it. The vectors have the centroids' type.
    pub fn assign(&self, vectors: &FixedSizeListArray) -> Result<(Vec<u32>, Vec<f32>)> {
        let size = vectors.value_length() as usize;
        Ok(match self {
            Self::Tiled(centroids) => in_chunks(&floats(vectors)?, size, |rows| {
                let tiles = Tiles::new(rows, size, 0..size);
                centroids.nearest(&tiles).collect()
            }),
            Self::Single(index) => in_chunks(&floats(vectors)?, size, |rows| index.nearest(rows)),
            Self::Double(index) => in_chunks(doubles(vectors), size, |rows| index.nearest(rows)),
            Self::Binary(index) => in_chunks(bytes(vectors), size, |rows| index.nearest(rows)),
        })
    }
}

fn in_chunks<T: Sync>(
    numbers: &[T],
    dimension: usize,
    nearest: impl Fn(&[T]) -> Vec<(u32, f32)> + Sync + Send,
) -> (Vec<u32>, Vec<f32>) {
    let chunks = numbers.par_chunks(CHUNK_ROWS * dimension);
    chunks.flat_map_iter(nearest).unzip()
}

fn doubles(vectors: &FixedSizeListArray) -> &[f64] {
    let count = vectors.len() * vectors.value_length() as usize;
    &vectors.values().as_primitive::<Float64Type>().values()[..count]
}

fn bytes(vectors: &FixedSizeListArray) -> &[u8] {
    let count = vectors.len() * vectors.value_length() as usize;
    &vectors.values().as_primitive::<UInt8Type>().values()[..count]
}
