//! The distance between two points, to the same bits on every processor.
//!
//! The order of the sums is fixed and no multiplication is fused, so the width of the registers
//! changes only the speed.

use crate::nearest::Metric;

const LANES: usize = 32;

/// How far apart two points of one dimension are.
pub fn distance(a: &[f32], b: &[f32], metric: Metric) -> f32 {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2")]
        fn with_avx2(a: &[f32], b: &[f32], metric: Metric) -> f32 {
            inline_distance(a, b, metric)
        }

        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has the feature.
            return unsafe { with_avx2(a, b, metric) };
        }
    }
    inline_distance(a, b, metric)
}

#[inline(always)]
fn inline_distance(a: &[f32], b: &[f32], metric: Metric) -> f32 {
    match metric {
        Metric::L2 => sum(a, b, |a, b| (a - b) * (a - b)),
        Metric::Dot => 1.0 - sum(a, b, |a, b| a * b),
    }
}

/// Sums `term` over pairs of coordinates, in independent sums.
#[inline(always)]
fn sum(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            sums[lane] += term(a[lane], b[lane]);
        }
    }
    let mut total = 0.0;
    // Adding these as a tree makes the compiler split the loop above into pairs of lanes.
    sums.into_iter().for_each(|sum| total += sum);
    (a_rest.iter().zip(b_rest)).for_each(|(a, b)| total += term(*a, *b));
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_instruction_set_gives_the_same_bits() {
        let numbers: Vec<f32> = (0..1536).map(|n| (n as f32).sin()).collect();
        for dimension in [1, 7, 33, 100, 768] {
            let (a, b) = (&numbers[..dimension], &numbers[768..][..dimension]);
            for metric in [Metric::L2, Metric::Dot] {
                assert_eq!(distance(a, b, metric), inline_distance(a, b, metric));
            }
        }
    }
}
