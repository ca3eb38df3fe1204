//! RaBitQ codes and the factors by which Lance estimates distances from them.
//!
//! A code is the rotated residual on a grid, whose scale is free. Lance finds the best scale by
//! sorting all at which a coordinate changes its step. The best of a few is nearly as good, once
//! there are too many dimensions for any to be lucky.

mod rotation;

use self::rotation::Rotation;
use crate::nearest::Metric;
use crate::simd::{dot, round, total, widest};

/// Below this, Lance's search is cheap and finds noticeably better scales.
pub const MIN_DIMENSION: usize = 64;
/// For 2 to 9 bits, the step that rounds a standard normal variable best (Max, 1960).
const NORMAL_STEPS: [f32; 8] = [0.996, 0.586, 0.335, 0.188, 0.104, 0.0569, 0.0308, 0.0165];
/// Lance's width of the confidence interval.
const CONFIDENCE: f32 = 1.9;

/// A model with a fast rotation.
pub struct Coder {
    rotation: Rotation,
    /// Rotated.
    centroids: Vec<f32>,
    /// Those of a coordinate beside its sign.
    extra_bits: u8,
    metric: Metric,
}

/// The columns of some vectors' codes.
#[derive(Default)]
pub struct Codes {
    /// A bit for each coordinate.
    pub signs: Vec<u8>,
    /// What an estimate from the signs adds, what it multiplies by, and how far it may be off.
    pub factors: [Vec<f32>; 3],
    /// A byte for each coordinate, if there are extra bits.
    pub extra: Vec<u8>,
    /// What an estimate from all bits adds, and what it multiplies by.
    pub extra_factors: [Vec<f32>; 2],
}

impl Coder {
    /// `signs` are those of Lance's model, and `centroids` are end to end.
    pub fn new(signs: &[u8], bits: u8, metric: Metric, mut centroids: Vec<f32>) -> Self {
        let rotation = Rotation::new(signs);
        widest(
            #[inline(always)]
            || {
                for centroid in centroids.chunks_exact_mut(rotation.dimension()) {
                    rotation.apply(centroid);
                }
            },
        );
        Self {
            rotation,
            centroids,
            extra_bits: bits - 1,
            metric,
        }
    }

    /// `residuals` are end to end, each from the centroid of its partition.
    pub fn encode(&self, residuals: &[f32], partitions: &[u32]) -> Codes {
        let (dimension, mut codes) = (self.rotation.dimension(), Codes::default());
        codes.extra = vec![0; residuals.len() * usize::from(self.extra_bits > 0)];
        let (mut rotated, mut grid) = (vec![0.0; dimension], vec![0.0; dimension]);
        for (residual, partition) in residuals.chunks_exact(dimension).zip(partitions) {
            let centroid = &self.centroids[*partition as usize * dimension..][..dimension];
            rotated.copy_from_slice(residual);
            widest(
                #[inline(always)]
                || {
                    self.rotation.apply(&mut rotated);
                    self.push(&rotated, centroid, &mut grid, &mut codes);
                },
            );
        }
        codes
    }

    #[inline(always)]
    fn push(&self, rotated: &[f32], centroid: &[f32], grid: &mut [f32], codes: &mut Codes) {
        let (dimension, norm) = (rotated.len(), dot(rotated, rotated));
        let (base, weight) = match self.metric {
            Metric::L2 => (norm, 2.0),
            Metric::Dot => (1.0 - dot(rotated, centroid), 1.0),
        };
        let over = |a: f32, b: f32| if b == 0.0 { 0.0 } else { a / b };
        let first = codes.signs.len();
        codes.signs.resize(first + dimension / 8, 0);
        for (byte, eight) in codes.signs[first..]
            .iter_mut()
            .zip(rotated.as_chunks::<8>().0)
        {
            (0..8).for_each(|n| *byte |= u8::from(eight[n].is_sign_positive()) << n);
            std::hint::black_box(());
        }
        (grid.iter_mut().zip(rotated)).for_each(|(to, x)| *to = 0.5_f32.copysign(*x));
        let ratio = over(norm, dot(rotated, grid));
        let tangent = (over(ratio * ratio, norm) * dimension as f32 / 4.0 - 1.0).max(0.0);
        let error = CONFIDENCE * (norm * tangent / (dimension - 1) as f32).sqrt();
        codes.factors[0].push(base + weight * ratio * dot(centroid, grid));
        codes.factors[1].push(-weight * ratio);
        codes.factors[2].push(weight * error);
        if self.extra_bits == 0 {
            return;
        }

        let top = (1 << self.extra_bits) - 1;
        let scale = match norm.is_normal() {
            true => self.best_scale(rotated, norm, grid),
            false => 0.0,
        };
        let extra = &mut codes.extra[8 * first..][..dimension];
        for ((code, to), x) in extra.iter_mut().zip(grid.iter_mut()).zip(rotated) {
            let step = step(x.abs() * scale - 0.5, top as f32);
            *code = if x.is_sign_positive() {
                step
            } else {
                top - step
            } as u8;
            *to = (step as f32 + 0.5).copysign(*x);
        }
        let ratio = over(norm, dot(rotated, grid));
        codes.extra_factors[0].push(base + weight * ratio * dot(centroid, grid));
        codes.extra_factors[1].push(-weight * ratio);
    }

    /// The scale at which the grid comes nearest to the vector's direction.
    #[inline(always)]
    fn best_scale(&self, rotated: &[f32], norm: f32, sizes: &mut [f32]) -> f32 {
        (sizes.iter_mut().zip(rotated)).for_each(|(size, x)| *size = x.abs());
        let largest = f32::from_bits(sizes.iter().fold(0, |most, x| x.to_bits().max(most)));
        let (dimension, levels) = (rotated.len() as f32, (1 << self.extra_bits) as f32);
        let normal = (dimension / norm).sqrt() / NORMAL_STEPS[usize::from(self.extra_bits) - 1];
        // Between the best scale for a normal variable and that which just clips nothing.
        let unclipped = levels / largest;
        let pull = (levels / 40.0).min(1.0);
        let middle = (normal + pull * (unclipped - normal)).max(unclipped);
        let (count, spread) = (
            (6144 / rotated.len()).max(8),
            (2.4 / levels).clamp(0.02, 0.2),
        );
        let (mut best, sizes) = ((middle, f32::INFINITY), sizes.as_chunks::<16>().0);
        for nth in 0..count {
            let scale = middle * (1.0 + spread * (2.0 * nth as f32 / (count - 1) as f32 - 1.0));
            let (mut squares, mut along) = ([0.0; 16], [0.0; 16]);
            for sizes in sizes {
                for lane in 0..16 {
                    let place = sizes[lane] * scale - 0.5;
                    let miss = place - step(place, levels - 1.0) as f32;
                    squares[lane] += miss * miss;
                    along[lane] += miss * sizes[lane];
                }
            }
            // What is missed along the vector only changes its length, which the factors restore.
            let (squares, along) = (total(squares), total(along));
            let loss = (squares - along * along / norm) / (scale * scale);
            if loss < best.1 {
                best = (scale, loss);
            }
        }
        best.0
    }
}

/// The nearest step from 0 to `top`, for a place of at least -0.5.
#[inline(always)]
fn step(place: f32, top: f32) -> i32 {
    round(if place < top { place } else { top })
}
