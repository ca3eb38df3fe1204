//! The products of a few rows with one panel, in the registers of x86-64.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{PANEL, PanelRun, RUN, Row};

const AVX2_ROWS: usize = 4;
const VNNI_ROWS: usize = 8;

#[inline(always)]
fn word(run: &[i8; RUN], step: usize) -> i32 {
    i32::from_le_bytes(run.as_chunks::<4>().0[step].map(|byte| byte as u8))
}

#[target_feature(enable = "avx2")]
pub(super) fn tile_avx2(rows: &[Row; AVX2_ROWS], panel: &[PanelRun]) -> [[i32; PANEL]; AVX2_ROWS] {
    let mut totals = [[_mm256_setzero_si256(); 2]; AVX2_ROWS];
    for (nth, steps) in panel.iter().enumerate() {
        let runs: [_; AVX2_ROWS] = std::array::from_fn(|row| &rows[row].runs[nth]);
        let mut sums = [[_mm256_setzero_si256(); 2]; AVX2_ROWS];
        for (sums, row) in sums.iter_mut().zip(rows) {
            // SAFETY: all bit patterns are valid in both types.
            let both = unsafe { transmute::<[i16; 2], i32>(row.corrections[nth]) };
            *sums = [_mm256_set1_epi32(both); 2];
        }
        // Unrolled, the sums would be reordered until they no longer fit the registers.
        for (at, step) in steps.iter().enumerate().take(std::hint::black_box(RUN / 4)) {
            // SAFETY: as above.
            let halves = unsafe { transmute::<[[u8; 4]; PANEL], [__m256i; 2]>(step.0) };
            for row in 0..AVX2_ROWS {
                let four = _mm256_set1_epi32(word(runs[row], at));
                for half in 0..2 {
                    let pairs = _mm256_maddubs_epi16(halves[half], four);
                    sums[row][half] = _mm256_add_epi16(sums[row][half], pairs);
                }
            }
        }
        for (total, sums) in (totals.as_flattened_mut().iter_mut()).zip(sums.as_flattened()) {
            *total = _mm256_add_epi32(*total, _mm256_madd_epi16(*sums, _mm256_set1_epi16(1)));
        }
    }
    // SAFETY: as above.
    unsafe { transmute(totals) }
}

#[target_feature(enable = "avx512f,avx512vnni")]
pub(super) fn tile_vnni(rows: &[Row; VNNI_ROWS], panel: &[PanelRun]) -> [[i32; PANEL]; VNNI_ROWS] {
    let mut totals = [_mm512_setzero_si512(); VNNI_ROWS];
    for (total, row) in totals.iter_mut().zip(rows) {
        *total = _mm512_set1_epi32(row.correction);
    }
    for (nth, steps) in panel.iter().enumerate() {
        let runs: [_; VNNI_ROWS] = std::array::from_fn(|row| &rows[row].runs[nth]);
        for (at, step) in steps.iter().enumerate() {
            // SAFETY: all bit patterns are valid in both types.
            let columns = unsafe { transmute::<[[u8; 4]; PANEL], __m512i>(step.0) };
            for row in 0..VNNI_ROWS {
                let four = _mm512_set1_epi32(word(runs[row], at));
                totals[row] = _mm512_dpbusd_epi32(totals[row], columns, four);
            }
        }
    }
    // SAFETY: as above.
    unsafe { transmute(totals) }
}

#[target_feature(enable = "avx2")]
pub(super) fn pair_avx2(a: Row, b: Row) -> i32 {
    let mut totals = _mm256_setzero_si256();
    for (a, b) in a.runs.iter().zip(b.runs) {
        // SAFETY: all bit patterns are valid in both types.
        let [a, b] = unsafe { transmute::<[[i8; RUN]; 2], [[__m256i; 2]; 2]>([*a, *b]) };
        let pairs =
            |n: usize| _mm256_maddubs_epi16(_mm256_abs_epi8(a[n]), _mm256_sign_epi8(b[n], a[n]));
        let sums = _mm256_add_epi16(pairs(0), pairs(1));
        totals = _mm256_add_epi32(totals, _mm256_madd_epi16(sums, _mm256_set1_epi16(1)));
    }
    // SAFETY: as above.
    unsafe { transmute::<__m256i, [i32; 8]>(totals) }
        .iter()
        .sum()
}
