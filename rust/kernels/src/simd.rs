//! Chooses the instruction set at run time for loops that the compiler vectorizes.

/// Runs `work`, compiled for the widest registers of this processor.
///
/// Only code that is inlined gains, so mark the closure and what it calls `#[inline(always)]`.
/// Rust neither reorders nor fuses arithmetic, so results are the same on every processor.
#[inline(always)]
pub fn widest<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f,avx512bw,avx512vl")]
        fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
            work()
        }

        #[target_feature(enable = "avx2")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }

        if is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vl") {
            // SAFETY: the processor has both features, and they imply the third.
            return unsafe { with_avx512(work) };
        }
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has the feature.
            return unsafe { with_avx2(work) };
        }
    }
    work()
}

/// The nearest integer to a number of less than 2²² in size. Unlike a cast, it vectorizes.
#[inline(always)]
pub fn round(x: f32) -> i32 {
    const SHIFT: f32 = (3 << 22) as f32;
    ((x + SHIFT).to_bits() as i32).wrapping_sub(SHIFT.to_bits() as i32)
}

/// The sum of 16 partial sums, in a fixed order.
#[inline(always)]
pub fn total(lanes: [f32; 16]) -> f32 {
    // Out of sight of the loop that made them, which would otherwise be vectorized in pairs.
    let lanes = std::hint::black_box(lanes);
    let fours: [f32; 4] =
        std::array::from_fn(|n| (lanes[n] + lanes[n + 8]) + (lanes[n + 4] + lanes[n + 12]));
    (fours[0] + fours[2]) + (fours[1] + fours[3])
}

/// The dot product, in a fixed order.
#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut sums = [0.0; 16];
    for (a, b) in a.iter().zip(b) {
        (0..16).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    let rest = a_rest.iter().zip(b_rest);
    rest.fold(total(sums), |sum, (a, b)| sum + a * b)
}

/// A bit for each number that is at most `limit`.
#[inline(always)]
pub fn at_most(numbers: &[f32; 16], limit: f32) -> u32 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE2, and all bit patterns are valid in both types.
    unsafe {
        use std::arch::x86_64::*;
        let fours = std::mem::transmute::<[f32; 16], [__m128; 4]>(*numbers);
        let under = |n: usize| _mm_castps_si128(_mm_cmple_ps(fours[n], _mm_set1_ps(limit)));
        let eight = |n: usize| _mm_packs_epi32(under(n), under(n + 1));
        _mm_movemask_epi8(_mm_packs_epi16(eight(0), eight(2))) as u32
    }
    #[cfg(not(target_arch = "x86_64"))]
    (0..16).fold(0, |bits, n| bits | u32::from(numbers[n] <= limit) << n)
}
