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
