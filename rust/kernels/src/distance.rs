//! The distance between two points, to the same bits on every processor.
//!
//! The order of the sums is fixed and no multiplication is fused, so the width of the registers
//! changes only the speed.

use crate::nearest::Metric;

/// An element type of vectors. A `u8` is eight bits, whose distance is Hamming's under any metric.
pub trait Coordinate: Copy + Send + Sync {
    /// [`distance`], for the instruction set of the caller.
    fn inline_distance(a: &[Self], b: &[Self], metric: Metric) -> f32;
}

/// How far apart two points of one dimension are.
pub fn distance<T: Coordinate>(a: &[T], b: &[T], metric: Metric) -> f32 {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,popcnt")]
        fn with_avx2<T: Coordinate>(a: &[T], b: &[T], metric: Metric) -> f32 {
            T::inline_distance(a, b, metric)
        }

        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt") {
            // SAFETY: the processor has both features.
            return unsafe { with_avx2(a, b, metric) };
        }
    }
    T::inline_distance(a, b, metric)
}

/// Sums `term` over pairs of coordinates, in `LANES` independent sums.
#[inline(always)]
fn sum<T, const LANES: usize>(a: &[T], b: &[T], term: impl Fn(T, T) -> T) -> T
where
    T: Copy + Default + std::ops::AddAssign,
{
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [T::default(); LANES];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            sums[lane] += term(a[lane], b[lane]);
        }
    }
    let mut total = T::default();
    sums.into_iter().for_each(|sum| total += sum);
    (a_rest.iter().zip(b_rest)).for_each(|(a, b)| total += term(*a, *b));
    total
}

impl Coordinate for f32 {
    #[inline(always)]
    fn inline_distance(a: &[Self], b: &[Self], metric: Metric) -> f32 {
        match metric {
            Metric::L2 => sum::<_, 32>(a, b, |a, b| (a - b) * (a - b)),
            Metric::Dot => 1.0 - sum::<_, 32>(a, b, |a, b| a * b),
        }
    }
}

impl Coordinate for f64 {
    #[inline(always)]
    fn inline_distance(a: &[Self], b: &[Self], metric: Metric) -> f32 {
        match metric {
            Metric::L2 => sum::<_, 16>(a, b, |a, b| (a - b) * (a - b)) as f32,
            Metric::Dot => (1.0 - sum::<_, 16>(a, b, |a, b| a * b)) as f32,
        }
    }
}

impl Coordinate for u8 {
    #[inline(always)]
    fn inline_distance(a: &[Self], b: &[Self], _: Metric) -> f32 {
        let ((a, a_rest), (b, b_rest)) = (a.as_chunks(), b.as_chunks());
        let mut bits = 0;
        for (a, b) in a.iter().zip(b) {
            bits += (u64::from_ne_bytes(*a) ^ u64::from_ne_bytes(*b)).count_ones();
        }
        for (a, b) in a_rest.iter().zip(b_rest) {
            bits += (a ^ b).count_ones();
        }
        bits as f32
    }
}
