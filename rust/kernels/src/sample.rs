//! The points that IVF centroids are trained on, in a quarter of the memory of their vectors.

use std::sync::Arc;

use rayon::prelude::*;

use crate::nearest::Metric;
use crate::points::{Frame, Points};
use crate::simd::widest;

/// In fewer dimensions, neighbouring centroids can be nearer than 8 bits tell.
const MIN_ROUNDED_DIMENSION: usize = 64;
/// What k-means holds for each point: its place in two orders, its label and its distance.
const BOOKKEEPING_BYTES: usize = 32;

/// Points of one frame.
pub struct Sample {
    pub(crate) frame: Arc<Frame>,
    pub(crate) points: Points,
    /// The points as they were given, if they have few dimensions.
    pub(crate) vectors: Vec<f32>,
}

impl Sample {
    /// `vectors` are end to end.
    pub fn of(frame: &Arc<Frame>, vectors: &[f32]) -> Self {
        let is_rounded = frame.dimension() >= MIN_ROUNDED_DIMENSION;
        Self {
            frame: frame.clone(),
            points: frame.points(vectors),
            vectors: if is_rounded { &[] } else { vectors }.to_vec(),
        }
    }

    /// The same, on all threads.
    pub fn of_many(frame: &Arc<Frame>, vectors: &[f32]) -> Self {
        let parts = vectors.par_chunks(384 * frame.dimension());
        Self::joined(frame, parts.map(|part| Self::of(frame, part)).collect())
    }

    /// The points of all `parts`, in order.
    pub fn joined(frame: &Arc<Frame>, parts: Vec<Self>) -> Self {
        let mut points = frame.no_points(parts.iter().map(Self::count).sum());
        let mut vectors = Vec::with_capacity(parts.iter().map(|part| part.vectors.len()).sum());
        for part in parts {
            points.append(&part.points);
            vectors.extend(part.vectors);
        }
        Self {
            frame: frame.clone(),
            points,
            vectors,
        }
    }

    /// The memory that a point takes at most while it is trained on.
    pub fn bytes_per_point(dimension: usize) -> usize {
        let exact = usize::from(dimension < MIN_ROUNDED_DIMENSION) * 4 * dimension;
        Frame::bytes_per_point(dimension) + exact + BOOKKEEPING_BYTES
    }

    /// The number of points.
    pub fn count(&self) -> usize {
        self.points.count()
    }

    /// Sets `mean` to that of one member or more. Any number of equal ones give the same bits.
    pub(crate) fn mean(&self, members: &[u32], mean: &mut [f32]) {
        let (dimension, whole) = (mean.len(), &self.points.whole);
        if !self.vectors.is_empty() {
            let mut sums = [0.0; MIN_ROUNDED_DIMENSION];
            for member in members {
                let own = &self.vectors[*member as usize * dimension..][..dimension];
                (sums.iter_mut().zip(own)).for_each(|(sum, x)| *sum += f64::from(*x));
            }
            let pairs = mean.iter_mut().zip(sums);
            return pairs.for_each(|(mean, sum)| *mean = (sum / members.len() as f64) as f32);
        }
        let scale = |member: u32| whole.scales()[member as usize];
        let first = whole.steps(members[0]).iter();
        let first: Vec<f32> = first
            .map(|step| f32::from(*step) * scale(members[0]))
            .collect();
        mean.fill(0.0);
        widest(
            #[inline(always)]
            || {
                for member in &members[1..] {
                    let (scale, steps) = (scale(*member), whole.steps(*member));
                    for ((sum, step), first) in mean.iter_mut().zip(steps).zip(&first) {
                        *sum += f32::from(*step) * scale - first;
                    }
                }
                for ((mean, first), centre) in mean.iter_mut().zip(&first).zip(&self.frame.centre) {
                    *mean = *mean / members.len() as f32 + first + centre;
                }
            },
        );
    }

    /// Under the dot product, the longest centroid would otherwise draw nearly every point.
    pub(crate) fn normalize(&self, centroids: &mut [f32]) {
        if self.frame.metric != Metric::Dot {
            return;
        }
        for centroid in centroids.chunks_mut(self.frame.dimension()) {
            let squares = centroid.iter().map(|x| f64::from(*x).powi(2));
            let length = squares.sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
            (centroid.iter_mut()).for_each(|x| *x = (f64::from(*x) / length) as f32);
        }
    }
}
