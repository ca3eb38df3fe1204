//! The dot products of many vectors with many others, in 8-bit integers.
//!
//! Integer sums are exact, so every instruction set gives the same products. Rounding to 8 bits
//! changes a product by about 1.5% of the product of the lengths, over the root of the dimension.
//!
//! AVX2 multiplies bytes into 16-bit sums, and widening each sum would halve its speed. So a row is
//! scaled until the coordinates that share a sum are shorter than the root of 2¹⁵. Their product
//! with any other row's then fits 16 bits, whatever wraps around on the way.

#[cfg(target_arch = "x86_64")]
mod x86;

use crate::simd::{round, total, widest};

/// The vectors in a panel.
pub const PANEL: usize = 16;
/// The coordinates that are summed in 16 bits, in two sums: of the first and last two of each four.
const RUN: usize = 64;
/// The size of the largest coordinate, which panels add to each to make it unsigned. Two products
/// of a signed and an unsigned one fit 16 bits.
const LARGEST: i8 = 90;
/// The length of the coordinates of one sum, with room for rounding.
const LONGEST: f32 = 178.0;
/// The rows that stay in the cache while all panels pass.
const BLOCK: usize = 96;

/// Vectors less a centre, each in steps of its own scale.
#[derive(Clone)]
pub struct Rows {
    dimension: usize,
    runs: Vec<[i8; RUN]>,
    /// For each run, what takes the panels' offset out of its two sums again, modulo 2¹⁶.
    corrections: Vec<[i16; 2]>,
    /// The same for each whole row, in 32 bits.
    row_corrections: Vec<i32>,
    scales: Vec<f32>,
    norms: Vec<f32>,
    errors: Vec<f32>,
    centred: Vec<[f32; RUN]>,
}

/// One of [`Rows`].
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
struct Row<'a> {
    runs: &'a [[i8; RUN]],
    corrections: &'a [[i16; 2]],
    correction: i32,
}

impl Rows {
    /// No rows yet, and room for `capacity`.
    pub fn with_capacity(dimension: usize, capacity: usize) -> Self {
        let runs = dimension.div_ceil(RUN);
        Self {
            dimension,
            runs: Vec::with_capacity(capacity * runs),
            corrections: Vec::with_capacity(capacity * runs),
            row_corrections: Vec::with_capacity(capacity),
            scales: Vec::with_capacity(capacity),
            norms: Vec::with_capacity(capacity),
            errors: Vec::with_capacity(capacity),
            centred: vec![[0.0; RUN]; runs],
        }
    }

    /// The memory that a row takes.
    pub fn bytes_per_row(dimension: usize) -> usize {
        dimension.div_ceil(RUN) * (RUN + 4) + 16
    }

    /// Adds `row - centre`. If its norm is not finite, its products are 0.
    pub fn push(&mut self, row: &[f32], centre: &[f32]) {
        assert!(row.len() == self.dimension && centre.len() == self.dimension);
        widest(
            #[inline(always)]
            || {
                let centred = self.centred.as_flattened_mut().iter_mut();
                (centred.zip(row).zip(centre)).for_each(|((out, x), centre)| *out = x - centre);
                self.push_centred();
            },
        );
    }

    #[inline(always)]
    fn push_centred(&mut self) {
        let greater = |a: f32, b: f32| if b > a { b } else { a };
        let (mut peaks, mut longest, mut norm) = ([0.0_f32; 16], 0.0, 0.0);
        for run in &self.centred {
            let mut sums = [0.0_f32; 16];
            for part in run.as_chunks::<16>().0 {
                for lane in 0..16 {
                    let square = part[lane] * part[lane];
                    sums[lane] += square;
                    peaks[lane] = greater(peaks[lane], square);
                }
            }
            let fours: [f32; 4] =
                std::array::from_fn(|n| (sums[n] + sums[n + 8]) + (sums[n + 4] + sums[n + 12]));
            let (first, last) = (fours[0] + fours[1], fours[2] + fours[3]);
            longest = greater(longest, greater(first, last));
            norm += first + last;
        }
        let peak = peaks.into_iter().fold(0.0, greater);
        let scale = greater(peak.sqrt() / f32::from(LARGEST), longest.sqrt() / LONGEST);
        // Squares that are smaller than this have lost their precision.
        let is_usable = norm.is_finite() && peak > 1e-35;
        self.scales.push(if is_usable { scale } else { 0.0 });
        self.norms.push(norm);
        if !is_usable {
            self.centred.fill([0.0; RUN]);
        }
        let inverse = if is_usable { 1.0 / scale } else { 0.0 };
        let (mut whole, mut lost) = (0, [0.0_f32; 16]);
        for run in &self.centred {
            let mut steps = [0_i32; RUN];
            (steps.iter_mut().zip(run)).for_each(|(step, x)| *step = round(x * inverse));
            for (steps, part) in steps
                .as_chunks::<16>()
                .0
                .iter()
                .zip(run.as_chunks::<16>().0)
            {
                for lane in 0..16 {
                    let rest = part[lane] * inverse - steps[lane] as f32;
                    lost[lane] += rest * rest;
                }
            }
            let mut fours = [0; 4];
            for four in steps.as_chunks::<4>().0 {
                (0..4).for_each(|n| fours[n] += four[n]);
            }
            let sums = [fours[0] + fours[1], fours[2] + fours[3]];
            let [first, last] = sums.map(|sum| sum * -i32::from(LARGEST));
            self.corrections.push([first as i16, last as i16]);
            whole += first + last;
            let mut bytes = [0; RUN];
            (bytes.iter_mut().zip(&steps)).for_each(|(byte, step)| *byte = *step as i8);
            self.runs.push(bytes);
        }
        self.row_corrections.push(whole);
        self.errors.push(match is_usable {
            true => total(lost).sqrt() * scale,
            false => norm.sqrt(),
        });
    }

    /// Adds all rows of another of the same dimension.
    pub fn append(&mut self, other: &Self) {
        assert_eq!(self.dimension, other.dimension);
        self.runs.extend_from_slice(&other.runs);
        self.corrections.extend_from_slice(&other.corrections);
        (self.row_corrections).extend_from_slice(&other.row_corrections);
        self.scales.extend_from_slice(&other.scales);
        self.norms.extend_from_slice(&other.norms);
        self.errors.extend_from_slice(&other.errors);
    }

    /// Removes all rows.
    pub fn clear(&mut self) {
        self.runs.clear();
        self.corrections.clear();
        self.row_corrections.clear();
        self.scales.clear();
        self.norms.clear();
        self.errors.clear();
    }

    /// The number of rows.
    pub fn count(&self) -> usize {
        self.scales.len()
    }

    /// Each row's step. A product times the scales of both rows is their dot product.
    pub fn scales(&self) -> &[f32] {
        &self.scales
    }

    /// The square of each row's length, before it was rounded.
    pub fn norms(&self) -> &[f32] {
        &self.norms
    }

    /// How far rounding moved each row.
    pub fn errors(&self) -> &[f32] {
        &self.errors
    }

    /// A row's coordinates, in steps.
    pub fn steps(&self, row: u32) -> &[i8] {
        &self.row(row).runs.as_flattened()[..self.dimension]
    }

    /// The product of two rows, as [`Panels::products`] gives it.
    pub fn product(&self, a: u32, b: u32) -> i32 {
        self.product_with(a, self, b)
    }

    /// The product of row `a` with row `b` of `others`.
    pub fn product_with(&self, a: u32, others: &Self, b: u32) -> i32 {
        let (a, b) = (self.row(a), others.row(b));
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has the feature.
            return unsafe { x86::pair_avx2(a, b) };
        }
        let pairs = a.runs.as_flattened().iter().zip(b.runs.as_flattened());
        pairs.map(|(a, b)| i32::from(*a) * i32::from(*b)).sum()
    }

    #[inline(always)]
    fn row(&self, row: u32) -> Row<'_> {
        let (count, first) = (self.centred.len(), row as usize * self.centred.len());
        Row {
            runs: &self.runs[first..][..count],
            corrections: &self.corrections[first..][..count],
            correction: self.row_corrections[row as usize],
        }
    }
}

/// Four coordinates of each vector of a panel, plus [`LARGEST`].
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Step([[u8; 4]; PANEL]);

type PanelRun = [Step; RUN / 4];

/// Some of [`Rows`], laid out as the columns of a product.
pub struct Panels {
    dimension: usize,
    count: usize,
    runs: Vec<PanelRun>,
}

impl Panels {
    /// The `members` of `rows`, in that order.
    pub fn new(rows: &Rows, members: &[u32]) -> Self {
        let per_panel = rows.centred.len();
        let zeros = [Step([[LARGEST as u8; 4]; PANEL]); RUN / 4];
        let mut runs = vec![zeros; members.len().div_ceil(PANEL) * per_panel];
        for (panel, members) in runs.chunks_mut(per_panel).zip(members.chunks(PANEL)) {
            for (column, member) in (0..PANEL).zip(members) {
                for (steps, run) in panel.iter_mut().zip(rows.row(*member).runs) {
                    let mut unsigned = [0; RUN];
                    (0..RUN).for_each(|n| unsigned[n] = run[n].wrapping_add(LARGEST) as u8);
                    for (step, four) in steps.iter_mut().zip(unsigned.as_chunks().0) {
                        step.0[column] = *four;
                    }
                }
            }
        }
        Self {
            dimension: rows.dimension,
            count: members.len(),
            runs,
        }
    }

    /// The number of columns, rounded up to whole panels. The added ones have products of 0.
    pub fn stride(&self) -> usize {
        self.count.next_multiple_of(PANEL)
    }

    /// Sets `out[i * stride + j]` to the product of row `members[i]` with column `j`.
    pub fn products(&self, rows: &Rows, members: &[u32], out: &mut Vec<i32>) {
        #[cfg(target_arch = "x86_64")]
        {
            if is_x86_feature_detected!("avx512vnni") {
                // SAFETY: the processor has the feature, which implies AVX-512F.
                let tile = |rows: &_, panel: &_| unsafe { x86::tile_vnni(rows, panel) };
                return self.by_tiles(rows, members, out, tile);
            }
            if is_x86_feature_detected!("avx2") {
                // SAFETY: the processor has the feature.
                let tile = |rows: &_, panel: &_| unsafe { x86::tile_avx2(rows, panel) };
                return self.by_tiles(rows, members, out, tile);
            }
        }
        self.by_tiles(rows, members, out, tile_portable);
    }

    fn by_tiles<'a, const N: usize>(
        &self,
        rows: &'a Rows,
        members: &[u32],
        out: &mut Vec<i32>,
        tile: impl Fn(&[Row<'a>; N], &[PanelRun]) -> [[i32; PANEL]; N],
    ) {
        assert_eq!(rows.dimension, self.dimension);
        let stride = self.stride();
        out.resize(members.len() * stride, 0);
        let blocks = out.chunks_mut(BLOCK * stride.max(1));
        for (members, out) in members.chunks(BLOCK).zip(blocks) {
            let group = |some: &[u32]| std::array::from_fn(|n| rows.row(some[n % some.len()]));
            let groups: Vec<[Row; N]> = members.chunks(N).map(group).collect();
            for (nth, panel) in self.runs.chunks(rows.centred.len()).enumerate() {
                for (first, group) in (0..).step_by(N).zip(&groups) {
                    for (row, sums) in (first..members.len()).zip(&tile(group, panel)) {
                        out[row * stride + nth * PANEL..][..PANEL].copy_from_slice(sums);
                    }
                }
            }
        }
    }
}

/// The 16-bit sums of AVX2, for any instruction set with multiplications of 16-bit lanes.
fn tile_portable(rows: &[Row; 1], panel: &[PanelRun]) -> [[i32; PANEL]; 1] {
    let mut totals = [0; PANEL];
    for (steps, run) in panel.iter().zip(rows[0].runs) {
        let mut sums = [[0_i16; 8]; PANEL / 2];
        for (step, four) in steps.iter().zip(run.as_chunks::<4>().0) {
            let twice: [i16; 8] = std::array::from_fn(|n| i16::from(four[n % 4]));
            for (sums, two) in sums
                .iter_mut()
                .zip(step.0.as_flattened().as_chunks::<8>().0)
            {
                for n in 0..8 {
                    let signed = (two[n] as i8).wrapping_sub(LARGEST);
                    sums[n] = sums[n].wrapping_add(i16::from(signed) * twice[n]);
                }
            }
        }
        for (total, four) in totals
            .iter_mut()
            .zip(sums.as_flattened().as_chunks::<4>().0)
        {
            *total += four.iter().map(|sum| i32::from(*sum)).sum::<i32>();
        }
    }
    [totals]
}

#[cfg(test)]
mod tests;
