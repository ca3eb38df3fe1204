//! Finds each point's nearest among any number of centroids.
//!
//! Blocked 8-bit products give a floor under each distance, and only a centroid whose floor is below
//! the best distance so far is measured. That finds the nearest. Two shortcuts may miss it: products
//! of heads alone, where the frame has axes, and for many centroids a visit to only the near groups.
//!
//! The answer follows from the centroids and the point alone: not from the threads, the processor,
//! or the other points. Tasks that assign the same vector must agree on its partition.

mod group;
mod search;

use std::sync::Arc;

use self::group::Group;
use crate::Stop;
use crate::kmeans::KMeans;
use crate::nearest::Metric;
use crate::points::{Frame, Points};
use crate::sample::Sample;

/// A point is compared with about this many centroids, or with this factor times the root of their
/// number if that is more.
const REACH: usize = 4096;
const REACH_FACTOR: usize = 32;
const MIN_GROUP_SIZE: usize = 64;
const GROUPING_ITERS: usize = 4;
/// The points that are best searched at once.
pub const CHUNK: usize = 512;

/// A centroid's number, and the distance from it.
pub type Found = (u32, f32);

/// Centroids, prepared for the search.
pub struct CentroidIndex {
    frame: Arc<Frame>,
    values: Vec<f32>,
    centroids: Points,
    groups: Vec<Group>,
    /// The groups' middles, unless there is only one.
    middles: Option<Group>,
    /// How many groups a point visits.
    visited: usize,
    /// How many of the lowest floors are measured at most, where they come from heads.
    shortlist: usize,
}

impl CentroidIndex {
    /// `values` holds one centroid or more, end to end.
    pub fn new(values: Vec<f32>, dimension: usize, metric: Metric, stop: Stop<'_>) -> Option<Self> {
        let count = values.len() / dimension;
        let frame = Arc::new(Frame::new(&values, dimension, metric, count));
        Self::within(frame, values, REACH.max(REACH_FACTOR * count.isqrt()), stop)
    }

    /// For points of `frame`, which are each compared with about `reach` centroids.
    pub(crate) fn within(
        frame: Arc<Frame>,
        values: Vec<f32>,
        reach: usize,
        stop: Stop<'_>,
    ) -> Option<Self> {
        let (sample, metric) = (Sample::of_many(&frame, &values), frame.metric);
        let all: Vec<u32> = (0..sample.count() as u32).collect();
        let (mut members, mut middles) = (vec![all.clone()], None);
        let size = all.len().div_ceil(reach).max(MIN_GROUP_SIZE);
        if 2 * all.len() > 3 * reach {
            let (count, max_iters) = (all.len() / size, GROUPING_ITERS);
            let (values, labels) = KMeans { max_iters, stop }.group(&sample, count)?;
            members = vec![Vec::new(); count];
            (all.iter().zip(labels)).for_each(|(at, label)| members[label as usize].push(*at));
            let filled = (0..count as u32).filter(|at| !members[*at as usize].is_empty());
            middles = Some(Group::new(&frame.points(&values), filled.collect(), metric));
            members.retain(|members| !members.is_empty());
        }
        let centroids = sample.points;
        let group = |members| Group::new(&centroids, members, metric);
        Some(Self {
            groups: members.into_iter().map(group).collect(),
            frame,
            values,
            centroids,
            middles,
            visited: reach.div_ceil(size),
            shortlist: reach / 32,
        })
    }

    /// The centroids, end to end.
    pub(crate) fn into_values(self) -> Vec<f32> {
        self.values
    }

    /// For each of `vectors`, which are end to end.
    pub fn nearest(&self, vectors: &[f32]) -> Vec<Found> {
        let points = self.frame.points(vectors);
        let all: Vec<u32> = (0..points.count() as u32).collect();
        self.search(&points, &all, vectors)
    }
}
