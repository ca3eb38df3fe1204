//! Arrow's vectors and Lance's metrics, as this project's own kernels take them.

use std::collections::HashSet;

use arrow::array::{AsArray, BooleanArray, FixedSizeListArray};
use arrow::buffer::ScalarBuffer;
use arrow::compute::filter;
use lance_indexer_kernels::nearest::Metric;
use lance_linalg::distance::DistanceType;

use super::coordinates::Coordinates;
use crate::base::error::Result;

/// The vectors' numbers, end to end.
pub(super) fn floats(vectors: &FixedSizeListArray) -> Result<ScalarBuffer<f32>> {
    Coordinates::plain(vectors).of(vectors)
}

/// Only the first of equal centroids would get rows, and the others would use up a search's probes.
pub(super) fn distinct(centroids: &FixedSizeListArray) -> Result<FixedSizeListArray> {
    let numbers = Coordinates::around(centroids, Metric::L2).of(centroids)?;
    let mut seen = HashSet::<Vec<u32>>::new();
    // The sum makes both zeros one.
    let is_new = |row: &[f32]| seen.insert(row.iter().map(|x| (x + 0.0).to_bits()).collect());
    let rows = numbers.chunks_exact(centroids.value_length() as usize);
    let kept = BooleanArray::from(rows.map(is_new).collect::<Vec<bool>>());
    Ok(filter(centroids, &kept)?.as_fixed_size_list().clone())
}

/// Under the cosine metric vectors are normalised, and then the nearest is that by L2.
pub(super) fn metric(metric: DistanceType) -> Metric {
    match metric {
        DistanceType::Dot => Metric::Dot,
        _ => Metric::L2,
    }
}
