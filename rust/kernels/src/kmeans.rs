//! Seeded k-means. Many centroids are found in levels, as Lance finds them.

use rand::rngs::SmallRng;
use rand::seq::index::sample;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;

use crate::Stop;
use crate::distance::distance;
use crate::nearest::{Centroids, Metric, TILE, Tiles};

/// Past this many centroids, points are grouped first, and each group gets some of them.
pub const MAX_FLAT: usize = 256;
/// The points for each group that are enough to find the groups.
const POINTS_PER_GROUP: usize = 256;
/// Iterations end when one changes the loss by less than this fraction.
const TOLERANCE: f64 = 1e-4;
/// Crowded clusters are split in this many iterations at most, and the later ones settle the result.
const BALANCING_ITERS: usize = 10;
/// Outliers get at most one in this many centroids, and are at most one in this many points.
const OUTLIER_RATIO: usize = 16;
/// An outlier is this many times as far from the middle as all other points.
const OUTLIER_DISTANCE: f32 = 16.0;
/// Sums are made for each chunk. A thread that has none left searches pieces of the others.
const CHUNK_POINTS: usize = CHUNK_PIECES * PIECE_POINTS;
const CHUNK_PIECES: usize = 8;
const PIECE_POINTS: usize = 8 * TILE;

/// What stays the same in all levels.
#[derive(Clone, Copy)]
pub struct KMeans<'a> {
    /// The coordinates of a point.
    pub dimension: usize,
    /// Under [`Metric::Dot`], centroids have length 1.
    pub metric: Metric,
    /// The most iterations.
    pub max_iters: usize,
    /// How often to start anew. The least loss wins.
    pub redos: usize,
    /// Whether small clusters give their centroids up to crowded ones. A search reads a whole
    /// partition, and finds less in a larger graph.
    pub balances: bool,
    /// Whether [`KMeans::train`] looks for [`outliers`], and clusters them apart.
    pub isolates_outliers: bool,
    /// Asked between chunks of points.
    pub stop: Stop<'a>,
}

/// One iteration's sums over a chunk of points.
struct Sums {
    coordinates: Vec<f64>,
    counts: Vec<usize>,
    loss: f64,
}

impl KMeans<'_> {
    /// `count` centroids, end to end, for at least as many points.
    pub fn train(&self, points: &[f32], count: usize) -> Option<Vec<f32>> {
        match self.isolates_outliers {
            true => self.train_apart(points, &outliers(points, self.dimension), count),
            false => self.hierarchical(points, count),
        }
    }

    /// As [`Self::train`], with a few centroids for the outliers alone. Among the other points they
    /// would each take a centroid, or drag one far from its cluster.
    pub fn train_apart(&self, points: &[f32], outliers: &[bool], count: usize) -> Option<Vec<f32>> {
        let far = outliers.iter().filter(|is_outlier| **is_outlier).count();
        if far == 0 {
            return self.hierarchical(points, count);
        }
        let own = (far.min(count / OUTLIER_RATIO).max(usize::from(count > 1)))
            .max(count.saturating_sub(outliers.len() - far));
        let labels = outliers.iter().map(|is_outlier| usize::from(*is_outlier));
        self.train_groups(points, labels, &[count - own, own])
    }

    fn hierarchical(&self, points: &[f32], count: usize) -> Option<Vec<f32>> {
        if count <= MAX_FLAT {
            return self.flat(points, count);
        }
        let group_count = count.isqrt().min(MAX_FLAT);
        let rows = || points.chunks_exact(self.dimension);
        let step = (rows().len() / (group_count * POINTS_PER_GROUP)).max(1);
        let few: Vec<f32> = rows().step_by(step).flatten().copied().collect();
        let labels = self.label(points, &self.flat(&few, group_count)?)?;
        let mut sizes = vec![0; group_count];
        labels.iter().for_each(|label| sizes[*label as usize] += 1);
        if sizes.contains(&rows().len()) {
            // The points are all but identical.
            let mut first = points[..count * self.dimension].to_vec();
            self.normalize(&mut first);
            return Some(first);
        }
        let labels = labels.into_iter().map(|label| label as usize);
        self.train_groups(points, labels, &apportion(&sizes, count))
    }

    /// For each group, as many centroids as `counts` says. `labels` has each point's group.
    pub fn train_groups(
        &self,
        points: &[f32],
        labels: impl Iterator<Item = usize>,
        counts: &[usize],
    ) -> Option<Vec<f32>> {
        let mut groups = vec![Vec::new(); counts.len()];
        for (point, label) in points.chunks_exact(self.dimension).zip(labels) {
            groups[label].push(point);
        }
        let groups = groups.par_iter().zip(counts);
        let trained = groups.map(|(group, count)| self.train(&group.concat(), *count));
        Some(trained.collect::<Option<Vec<_>>>()?.concat())
    }

    /// The number of each point's nearest centroid.
    pub fn label(&self, points: &[f32], centroids: &[f32]) -> Option<Vec<u32>> {
        let centroids = Centroids::new(centroids, self.dimension, self.metric);
        let labels = self.chunks(points).map(|chunk| {
            let tiles = (!(self.stop)()).then(|| self.tiles(chunk))?;
            Some(centroids.nearest(&tiles).map(|found| found.0).collect())
        });
        Some(labels.collect::<Option<Vec<Vec<u32>>>>()?.concat())
    }

    fn chunks<'a>(&self, points: &'a [f32]) -> rayon::slice::Chunks<'a, f32> {
        points.par_chunks(CHUNK_POINTS * self.dimension)
    }

    fn tiles(&self, points: &[f32]) -> Tiles {
        Tiles::new(points, self.dimension, 0..self.dimension)
    }

    fn flat(&self, points: &[f32], count: usize) -> Option<Vec<f32>> {
        if count == 0 {
            return Some(Vec::new());
        }
        let pieces = points.par_chunks(PIECE_POINTS * self.dimension);
        let tiles: Vec<Tiles> = pieces.map(|piece| self.tiles(piece)).collect();
        let run = |seed| self.iterate(points, &tiles, count, SmallRng::seed_from_u64(seed));
        let runs: Vec<_> = (0..self.redos as u64).map(run).collect::<Option<_>>()?;
        Some(runs.into_iter().min_by(|a, b| a.1.total_cmp(&b.1))?.0)
    }

    fn iterate(
        &self,
        points: &[f32],
        tiles: &[Tiles],
        count: usize,
        mut random: SmallRng,
    ) -> Option<(Vec<f32>, f64)> {
        let dimension = self.dimension;
        let point = |at: usize| &points[at * dimension..][..dimension];
        let total = points.len() / dimension;
        let first = sample(&mut random, total, count).into_iter();
        let mut centroids: Vec<f32> = first.flat_map(point).copied().collect();
        self.normalize(&mut centroids);
        let mut loss = f64::INFINITY;
        for iteration in 0..self.max_iters {
            let prepared = Centroids::new(&centroids, dimension, self.metric);
            // One at a time, so that no thread waits long for the iteration's last.
            let chunks = self.chunks(points).zip(tiles.par_chunks(CHUNK_PIECES));
            let sums = chunks.with_max_len(1).map(|(chunk, pieces)| {
                let search = |piece| prepared.nearest(piece).collect::<Vec<_>>();
                let found = pieces.par_iter().with_max_len(1).map(search);
                let found = (!(self.stop)()).then(|| found.collect::<Vec<_>>())?;
                Some(self.sum(chunk, found.into_iter().flatten(), count))
            });
            // Added in order, so that the threads' timing does not change the result.
            let sums = sums.collect::<Option<Vec<_>>>()?.into_iter();
            let sums = sums.reduce(Sums::plus)?;
            let totals = sums.coordinates.chunks(dimension).zip(&sums.counts);
            for (centroid, (totals, &members)) in centroids.chunks_mut(dimension).zip(totals) {
                if members == 0 {
                    centroid.copy_from_slice(point(random.random_range(0..total)));
                    continue;
                }
                for (coordinate, total) in centroid.iter_mut().zip(totals) {
                    *coordinate = (total / members as f64) as f32;
                }
            }
            let moves = match self.balances && iteration < BALANCING_ITERS.min(self.max_iters / 2) {
                true => balancing_moves(&sums.counts),
                false => Vec::new(),
            };
            for (small, crowded) in &moves {
                // Just beside the other centroid, it takes about half of the points.
                const STEP: f32 = 1.0 / 64.0;
                for (nth, towards) in point(random.random_range(0..total)).iter().enumerate() {
                    let beside = centroids[crowded * dimension + nth];
                    centroids[small * dimension + nth] = (1.0 - STEP) * beside + STEP * towards;
                }
            }
            self.normalize(&mut centroids);
            let before = std::mem::replace(&mut loss, sums.loss);
            if moves.is_empty() && (before - loss).abs() <= TOLERANCE * loss.abs() {
                break;
            }
        }
        Some((centroids, loss))
    }

    fn sum(&self, points: &[f32], found: impl Iterator<Item = (u32, f32)>, count: usize) -> Sums {
        let mut sums = Sums {
            coordinates: vec![0.0; count * self.dimension],
            counts: vec![0; count],
            loss: 0.0,
        };
        let mut points = points.chunks_exact(self.dimension);
        found.for_each(|(label, distance)| {
            sums.loss += f64::from(distance);
            sums.counts[label as usize] += 1;
            let totals = &mut sums.coordinates[label as usize * self.dimension..];
            for (total, coordinate) in totals.iter_mut().zip(points.next().unwrap_or(&[])) {
                *total += f64::from(*coordinate);
            }
        });
        sums
    }

    /// Under the dot product, the longest centroid would otherwise draw nearly every point.
    fn normalize(&self, centroids: &mut [f32]) {
        if self.metric != Metric::Dot {
            return;
        }
        for centroid in centroids.chunks_mut(self.dimension) {
            let squares = centroid.iter().map(|x| f64::from(*x).powi(2));
            let length = squares.sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
            (centroid.iter_mut()).for_each(|x| *x = (f64::from(*x) / length) as f32);
        }
    }
}

impl Sums {
    fn plus(mut self, other: Self) -> Self {
        let coordinates = self.coordinates.iter_mut().zip(other.coordinates);
        coordinates.for_each(|(own, other)| *own += other);
        let counts = self.counts.iter_mut().zip(other.counts);
        counts.for_each(|(own, other)| *own += other);
        self.loss += other.loss;
        self
    }
}

/// Which points are far from nearly all the others.
pub fn outliers(points: &[f32], dimension: usize) -> Vec<bool> {
    const POINTS_FOR_MEDIAN: usize = 31;
    let total = points.len() / dimension;
    if total <= OUTLIER_RATIO {
        return vec![false; total];
    }
    let mut random = SmallRng::seed_from_u64(0);
    let few = sample(&mut random, total, total.min(POINTS_FOR_MEDIAN)).into_vec();
    let median = |column: usize| {
        let mut values: Vec<f32> = (few.iter().map(|at| points[at * dimension + column])).collect();
        *values
            .select_nth_unstable_by(few.len() / 2, f32::total_cmp)
            .1
    };
    let middle: Vec<f32> = (0..dimension).map(median).collect();
    let squares = points.par_chunks(dimension);
    let squares: Vec<f32> = (squares.map(|p| distance(p, &middle, Metric::L2))).collect();
    // Where most points are one and the same, the others are not outliers for that.
    let mut apart: Vec<f32> = squares.iter().copied().filter(|d| *d > 0.0).collect();
    let Some(rank) = (apart.len() - apart.len() / OUTLIER_RATIO).checked_sub(1) else {
        return vec![false; total];
    };
    let limit = *apart.select_nth_unstable_by(rank, f32::total_cmp).1 * OUTLIER_DISTANCE.powi(2);
    squares.iter().map(|square| *square > limit).collect()
}

/// Pairs clusters of under half the mean size with those of over three times it, extremes first.
fn balancing_moves(sizes: &[usize]) -> Vec<(usize, usize)> {
    let (count, total) = (sizes.len(), sizes.iter().sum::<usize>());
    let mut order: Vec<usize> = (0..count).collect();
    order.sort_by_key(|cluster| sizes[*cluster]);
    let small = (order.iter()).take_while(|cluster| 2 * sizes[**cluster] * count < total);
    let crowded = (order.iter().rev()).take_while(|cluster| sizes[**cluster] * count > 3 * total);
    small.copied().zip(crowded.copied()).collect()
}

/// Divides `count` centroids among groups by their sizes. None gets more than it has points.
pub fn apportion(sizes: &[usize], count: usize) -> Vec<usize> {
    let total = sizes.iter().sum::<usize>().max(1);
    let (mut seen, mut given) = (0, 0);
    let portion = |size: &usize| {
        seen += size;
        let due = (seen * count + total / 2) / total;
        due - std::mem::replace(&mut given, due)
    };
    sizes.iter().map(portion).collect()
}
