//! A product quantizer: trains the codewords of a sub-vector, and gives vectors their codes.
//!
//! Codewords in a few dimensions creep towards their places over dozens of Lloyd's iterations. So
//! each step here overshoots, and the first ones see only a part of the sample.

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use crate::nearest::{Centroids, Metric, Tiles};
use crate::{Stop, outliers};

/// The sample is laid out in this many parts.
const PARTS: usize = 8;
/// A part is used alone only if it has this many points for each codeword.
const MIN_POINTS_PER_CODEWORD: usize = 16;

/// The iterations on a half and on a quarter of the parts. Three times as many take an eighth.
const ITERS_PER_SIZE: usize = 3;
const RAMP: usize = 5 * ITERS_PER_SIZE;
/// A codeword moves this many times the way to its points' mean. From 2 on it would never settle.
const OVERSHOOT: f64 = 1.9;
/// It has settled when an iteration gains less than this share of the loss.
const TOLERANCE: f64 = 5e-3;

/// How to train.
#[derive(Clone, Copy)]
pub struct Trainer<'a> {
    /// The coordinates of a sub-vector.
    pub dimension: usize,
    /// The most iterations.
    pub max_iters: usize,
    /// How often to start anew. The least loss wins.
    pub redos: usize,
    /// Asked between iterations.
    pub stop: Stop<'a>,
}

impl Trainer<'_> {
    /// `count` codewords, end to end, for at least as many points. Outliers get a few of their own.
    pub fn train(&self, points: &[f32], outliers: &[bool], count: usize) -> Option<Vec<f32>> {
        let mut codewords = Vec::new();
        for (mut members, count) in outliers::divide(outliers, count) {
            let mut run = |seed: usize| {
                let mut random = SmallRng::seed_from_u64(seed as u64);
                members.shuffle(&mut random);
                let mut own = Vec::with_capacity(members.len() * self.dimension);
                for at in &members {
                    own.extend_from_slice(self.point(points, *at as usize));
                }
                self.iterate(&own, count, random)
            };
            if count > 0 {
                let runs: Vec<_> = (0..self.redos).map(&mut run).collect::<Option<_>>()?;
                codewords.extend(runs.into_iter().min_by(|a, b| a.1.total_cmp(&b.1))?.0);
            }
        }
        Some(codewords)
    }

    fn point<'a>(&self, points: &'a [f32], at: usize) -> &'a [f32] {
        &points[at * self.dimension..][..self.dimension]
    }

    /// The codewords and their loss, for points in random order.
    fn iterate(
        &self,
        points: &[f32],
        count: usize,
        mut random: SmallRng,
    ) -> Option<(Vec<f32>, f64)> {
        let (dimension, total) = (self.dimension, points.len() / self.dimension);
        let part = total.div_ceil(PARTS).max(count * MIN_POINTS_PER_CODEWORD);
        let parts: Vec<(&[f32], Tiles)> = (points.chunks(part * dimension))
            .map(|part| (part, Tiles::new(part, dimension, 0..dimension)))
            .collect();
        let mut codewords = points[(total - count) * dimension..].to_vec();
        let (mut coming, mut loss) = (parts.iter().cycle(), f64::INFINITY);
        let ramp = RAMP.min(self.max_iters * 2 / 3);
        for iteration in 0..self.max_iters {
            if (self.stop)() {
                return None;
            }
            let halvings = ramp
                .saturating_sub(iteration)
                .div_ceil(ITERS_PER_SIZE)
                .min(PARTS.ilog2() as usize);
            let batch = coming.by_ref().take((parts.len() >> halvings).max(1));
            let (sums, sizes, now) = self.sums(batch, &codewords);
            let gain = std::mem::replace(&mut loss, now) - now;
            let is_last = iteration + 1 == self.max_iters
                || iteration > ramp && gain.abs() <= TOLERANCE * now;
            let step = if is_last || iteration == 0 {
                1.0
            } else {
                OVERSHOOT
            };
            let each = codewords.chunks_mut(dimension).zip(sums.chunks(dimension));
            for ((codeword, sums), size) in each.zip(sizes) {
                if size == 0 {
                    codeword.copy_from_slice(self.point(points, random.random_range(0..total)));
                    continue;
                }
                for (x, sum) in codeword.iter_mut().zip(sums) {
                    let moved = (1.0 - step) * f64::from(*x) + step * sum / f64::from(size);
                    *x = (moved as f32).clamp(f32::MIN, f32::MAX);
                }
            }
            if is_last {
                break;
            }
        }
        Some((codewords, loss))
    }

    /// The sum and the number of each codeword's points, and their mean distance.
    fn sums<'a>(
        &self,
        parts: impl Iterator<Item = &'a (&'a [f32], Tiles)>,
        codewords: &[f32],
    ) -> (Vec<f64>, Vec<u32>, f64) {
        let prepared = Centroids::new(codewords, self.dimension, Metric::L2);
        let (mut sums, mut loss) = (vec![0.0; codewords.len()], 0.0);
        let mut sizes = vec![0; codewords.len() / self.dimension];
        for (points, tiles) in parts {
            let mut points = points.chunks_exact(self.dimension);
            prepared.nearest(tiles).for_each(|(label, distance)| {
                loss += f64::from(distance);
                sizes[label as usize] += 1;
                let sums = sums[label as usize * self.dimension..].iter_mut();
                (sums.zip(points.next().unwrap_or(&[]))).for_each(|(sum, x)| *sum += f64::from(*x));
            });
        }
        let loss = loss / f64::from(sizes.iter().sum::<u32>());
        (sums, sizes, loss)
    }
}

/// Gives the codes that Lance's product quantizer gives.
pub struct Coder {
    codebooks: Vec<Centroids>,
    width: usize,
    bits: usize,
}

impl Coder {
    /// `codewords` has those of one sub-vector of `width` coordinates after another's.
    pub fn new(codewords: &[f32], width: usize, bits: usize) -> Self {
        let prepare = |own| Centroids::new(own, width, Metric::L2);
        Self {
            codebooks: codewords.chunks(width << bits).map(prepare).collect(),
            width,
            bits,
        }
    }

    /// `vectors` are end to end, and so are their codes.
    pub fn encode(&self, vectors: &[f32]) -> Vec<u8> {
        /// So many vectors are laid out at a time, which keeps them in the cache.
        const CHUNK: usize = 64;
        let (width, bits) = (self.width, self.bits);
        let (dimension, size) = (
            self.codebooks.len() * width,
            self.codebooks.len() * bits / 8,
        );
        let mut codes = vec![0_u8; vectors.len() / dimension * size];
        for (rows, codes) in (vectors.chunks(CHUNK * dimension)).zip(codes.chunks_mut(CHUNK * size))
        {
            for (nth, codebook) in self.codebooks.iter().enumerate() {
                // Of two codes of four bits, the first is the lower half of their byte.
                let (mut at, shift) = (nth * bits / 8, nth * bits % 8);
                let tiles = Tiles::new(rows, dimension, nth * width..(nth + 1) * width);
                codebook.nearest(&tiles).for_each(|(codeword, _)| {
                    codes[at] |= (codeword as u8) << shift;
                    at += size;
                });
            }
        }
        codes
    }
}
