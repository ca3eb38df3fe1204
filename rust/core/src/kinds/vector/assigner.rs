//! Assigns vectors to IVF partitions, the same way in every task.
//!
//! The partitions of a build may come from different runs of its splits, so the assignment must
//! follow from the model and the vector alone. Lance's does not: past a million centroid numbers it
//! searches a graph that it builds in parallel.

use arrow::array::{Array, FixedSizeListArray};
use lance_indexer_kernels::Stop;
use lance_indexer_kernels::centroid_index::{CHUNK, CentroidIndex};
use lance_linalg::distance::DistanceType;
use rayon::prelude::*;

use super::coordinates::Coordinates;
use super::kernels;
use crate::base::cores::stopped;
use crate::base::error::Result;

pub(super) struct Assigner {
    coordinates: Coordinates,
    index: CentroidIndex,
}

impl Assigner {
    pub fn new(
        centroids: &FixedSizeListArray,
        metric: DistanceType,
        stop: Stop<'_>,
    ) -> Result<Self> {
        let metric = kernels::metric(metric);
        let coordinates = Coordinates::around(centroids, metric);
        let values = coordinates.of(centroids)?.to_vec();
        let index = CentroidIndex::new(values, coordinates.dimension(), metric, stop);
        Ok(Self {
            index: index.ok_or_else(stopped)?,
            coordinates,
        })
    }

    /// Each vector's centroid, and its distance from it. The vectors have the centroids' type.
    pub fn assign(&self, vectors: &FixedSizeListArray) -> Result<(Vec<u32>, Vec<f32>)> {
        let nearest = |first: usize| {
            let rows = first..vectors.len().min(first + CHUNK);
            Ok(self
                .index
                .nearest(&self.coordinates.of_rows(vectors, rows)?))
        };
        let firsts = (0..vectors.len()).into_par_iter().step_by(CHUNK);
        let found = firsts.map(nearest).collect::<Result<Vec<_>>>()?;
        Ok(found.into_iter().flatten().unzip())
    }
}
