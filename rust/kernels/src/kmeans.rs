//! Seeded k-means for IVF centroids, on a sample that is held in 8 bits.
//!
//! Every iteration is over all centroids. The first ones see only a part of the sample, each a
//! larger and another one, which costs less and keeps a centroid from clinging to its own few points.

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;

use crate::centroid_index::{CHUNK, CentroidIndex, Found};
use crate::sample::Sample;
use crate::{Stop, outliers};

/// The most iterations that see only a part of the sample: from random points, and from fair centroids.
const RAMP: usize = 10;
const REFINING_RAMP: usize = 3;
/// Each of them sees this many hundredths of what the next one does...
const GROWTH: usize = 70;
/// ...but no fewer points than this, in all and for each centroid.
const MIN_BATCH: usize = 8192;
const MIN_BATCH_PER_CENTROID: usize = 8;
/// Crowded clusters are split while the batches grow, and in at least this many iterations.
const MIN_EVENING_ITERS: usize = 4;
/// A point is compared with about this many centroids. Its next iteration mends a miss.
const REACH: usize = 1536;
/// The last iteration is the first to gain less of the loss than this, for each pair of a point and
/// a centroid: the more it costs, the more it must gain.
const TOLERANCE_PER_PAIR: f64 = 1e-10;
const TOLERANCES: (f64, f64) = (1e-4, 0.2);

/// How to train. Under the dot product, centroids have length 1.
#[derive(Clone, Copy)]
pub struct KMeans<'a> {
    /// The most iterations.
    pub max_iters: usize,
    /// Asked between chunks of points.
    pub stop: Stop<'a>,
}

impl KMeans<'_> {
    /// `count` centroids, end to end, for at least as many points. Outliers get a few of their own.
    pub fn train(&self, sample: &Sample, count: usize) -> Option<Vec<f32>> {
        let outliers = outliers::by_squares(sample.points.whole.norms());
        let mut all = Vec::new();
        for (members, count) in outliers::divide(&outliers, count) {
            if count > 0 {
                all = [all, self.start_anew(sample, members, count)?].concat();
            }
        }
        Some(all)
    }

    /// Moves centroids that are roughly right to where they serve a larger sample.
    pub fn refine(&self, sample: &Sample, centroids: Vec<f32>) -> Option<Vec<f32>> {
        self.iterate(
            sample,
            shuffled((0..sample.count() as u32).collect()),
            centroids,
            REFINING_RAMP,
        )
    }

    /// The middles of `count` groups of at least as many points, and each point's group.
    pub fn group(&self, sample: &Sample, count: usize) -> Option<(Vec<f32>, Vec<u32>)> {
        let all: Vec<u32> = (0..sample.count() as u32).collect();
        let middles = self.start_anew(sample, all.clone(), count)?;
        let (middles, found) = self.assign(sample, &all, middles)?;
        Some((middles, found.into_iter().map(|found| found.0).collect()))
    }

    fn start_anew(&self, sample: &Sample, members: Vec<u32>, count: usize) -> Option<Vec<f32>> {
        let (members, dimension) = (shuffled(members), sample.frame.dimension());
        let mut centroids = vec![0.0; count * dimension];
        for (centroid, member) in centroids.chunks_mut(dimension).zip(members.iter().rev()) {
            sample.mean(&[*member], centroid);
        }
        sample.normalize(&mut centroids);
        self.iterate(sample, members, centroids, RAMP)
    }

    fn assign(
        &self,
        sample: &Sample,
        members: &[u32],
        centroids: Vec<f32>,
    ) -> Option<(Vec<f32>, Vec<Found>)> {
        let index = CentroidIndex::within(sample.frame.clone(), centroids, REACH, self.stop)?;
        let search =
            |chunk| (!(self.stop)()).then(|| index.search(&sample.points, chunk, &sample.vectors));
        let found = members.par_chunks(CHUNK).with_max_len(1).map(search);
        let found = found.collect::<Option<Vec<_>>>()?.concat();
        Some((index.into_values(), found))
    }

    /// Up to `ramp` iterations see a part of the `members`, which are in random order.
    fn iterate(
        &self,
        sample: &Sample,
        members: Vec<u32>,
        mut centroids: Vec<f32>,
        ramp: usize,
    ) -> Option<Vec<f32>> {
        let (dimension, mut random) = (sample.frame.dimension(), SmallRng::seed_from_u64(0));
        let count = centroids.len() / dimension;
        let size = |left: usize| (0..left).fold(members.len(), |size, _| size * GROWTH / 100);
        let useful = (0..ramp).take_while(|left| size(*left) >= count * MIN_BATCH_PER_CENTROID);
        let ramp = useful.count().min(self.max_iters - 1);
        let evening = ramp.max(MIN_EVENING_ITERS).min(self.max_iters - 1);
        let least = (count * MIN_BATCH_PER_CENTROID).max(MIN_BATCH);
        let (mut coming, mut loss) = (members.iter().cycle(), f64::INFINITY);
        for iteration in 0..self.max_iters {
            let size = size(ramp.saturating_sub(iteration)).max(least.min(members.len()));
            let evens = iteration < evening;
            let mut batch: Vec<u32> = coming.by_ref().take(size).copied().collect();
            batch.sort_unstable();
            let found;
            (centroids, found) = self.assign(sample, &batch, centroids)?;
            let mut clusters = vec![Vec::new(); count];
            (batch.iter().zip(&found)).for_each(|(at, found)| clusters[found.0 as usize].push(*at));
            let each = centroids.par_chunks_mut(dimension).zip(&clusters);
            each.filter(|(_, cluster)| !cluster.is_empty())
                .for_each(|(centroid, cluster)| sample.mean(cluster, centroid));
            balance(sample, &clusters, evens, &mut centroids, &mut random);
            sample.normalize(&mut centroids);
            let now = found.iter().map(|found| f64::from(found.1)).sum::<f64>() / size as f64;
            let gain = (std::mem::replace(&mut loss, now) - now).abs();
            let tolerance = (size * count) as f64 * TOLERANCE_PER_PAIR;
            if !evens && gain <= tolerance.clamp(TOLERANCES.0, TOLERANCES.1) * now.abs() {
                break;
            }
        }
        Some(centroids)
    }
}

fn shuffled(mut members: Vec<u32>) -> Vec<u32> {
    members.shuffle(&mut SmallRng::seed_from_u64(0));
    members
}

/// Has empty clusters give their centroids up to the largest, and with `evens` also small ones to
/// those that are crowded. A search reads a whole partition, and finds less in a larger graph.
fn balance(
    sample: &Sample,
    clusters: &[Vec<u32>],
    evens: bool,
    centroids: &mut [f32],
    random: &mut SmallRng,
) {
    const STEP: f32 = 1.0 / 16.0;
    let dimension = sample.frame.dimension();
    let mean = clusters.iter().map(Vec::len).sum::<usize>() as f32 / clusters.len() as f32;
    let mut order: Vec<usize> = (0..clusters.len()).collect();
    order.sort_by_key(|cluster| clusters[*cluster].len());
    let mut towards = vec![0.0; dimension];
    for (small, crowded) in order.iter().zip(order.iter().rev()) {
        let (few, many) = (clusters[*small].len(), &clusters[*crowded]);
        let is_crowded = many.len() as f32 >= 2.0 * mean && many.len() >= 6 * few;
        if !(few == 0 && many.len() > 1 || evens && is_crowded && few as f32 <= mean / 2.0) {
            break;
        }
        // On either side of the old centroid, each takes about half of its points.
        sample.mean(&[many[random.random_range(0..many.len())]], &mut towards);
        for (nth, towards) in towards.iter().enumerate() {
            let old = centroids[crowded * dimension + nth];
            let step = STEP * towards - STEP * old;
            centroids[small * dimension + nth] = old + step;
            centroids[crowded * dimension + nth] = (old - step).clamp(f32::MIN, f32::MAX);
        }
    }
}
