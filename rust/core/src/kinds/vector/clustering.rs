//! k-means on one node, over a sample that is rounded to 8 bits as it is read.

use std::sync::Arc;

use arrow::array::{Array, FixedSizeListArray};
use lance_indexer_kernels::Stop;
use lance_indexer_kernels::kmeans::KMeans;
use lance_indexer_kernels::points::Frame;
use lance_indexer_kernels::sample::Sample;
use lance_linalg::distance::DistanceType;

use super::coordinates::Coordinates;
use super::kernels;
use super::sample::Reducer;
use crate::base::cores::stopped;
use crate::base::error::Result;

#[derive(Clone)]
pub(super) struct Clustering {
    coordinates: Coordinates,
    frame: Arc<Frame>,
    max_iters: usize,
}

impl Clustering {
    /// For `count` centroids of vectors like these, of which there is at least one.
    pub fn new(
        like: &FixedSizeListArray,
        count: usize,
        metric: DistanceType,
        max_iters: usize,
    ) -> Result<Self> {
        let metric = kernels::metric(metric);
        let coordinates = Coordinates::around(like, metric);
        let frame = Frame::new(
            &coordinates.of(like)?,
            coordinates.dimension(),
            metric,
            count,
        );
        Ok(Self {
            coordinates,
            frame: Arc::new(frame),
            max_iters,
        })
    }

    /// Makes the parts of a sample.
    pub fn reducer(&self) -> Reducer<Sample> {
        let own = self.clone();
        Arc::new(move |vectors, _| Ok(Sample::of(&own.frame, &own.coordinates.of(&vectors)?)))
    }

    fn kmeans<'a>(&self, stop: Stop<'a>) -> KMeans<'a> {
        let max_iters = self.max_iters;
        KMeans { max_iters, stop }
    }

    /// The sample has at least `count` points.
    pub fn train(
        &self,
        parts: Vec<Sample>,
        count: usize,
        stop: Stop<'_>,
    ) -> Result<FixedSizeListArray> {
        let centroids = (self.kmeans(stop)).train(&Sample::joined(&self.frame, parts), count);
        self.coordinates.vectors(centroids.ok_or_else(stopped)?)
    }

    /// Moves `seeds` to where they serve the sample, if it has more points than they are.
    pub fn refine(
        &self,
        parts: Vec<Sample>,
        seeds: FixedSizeListArray,
        stop: Stop<'_>,
    ) -> Result<FixedSizeListArray> {
        let sample = Sample::joined(&self.frame, parts);
        if sample.count() <= seeds.len() {
            return Ok(seeds);
        }
        let centroids = (self.kmeans(stop)).refine(&sample, self.coordinates.of(&seeds)?.to_vec());
        self.coordinates.vectors(centroids.ok_or_else(stopped)?)
    }

    /// Which of `count` groups each of at least as many vectors is in.
    pub fn group(
        &self,
        vectors: &FixedSizeListArray,
        count: usize,
        stop: Stop<'_>,
    ) -> Result<Vec<u32>> {
        let sample = Sample::of_many(&self.frame, &self.coordinates.of(vectors)?);
        Ok(self
            .kmeans(stop)
            .group(&sample, count)
            .ok_or_else(stopped)?
            .1)
    }
}
