//! Finds the directions in which vectors differ most, by subspace iteration.

use rayon::prelude::*;

use crate::products::{Panels, Rows};
use crate::simd::{dot, widest};

const ITERATIONS: usize = 3;
/// One vector in this many is kept back to judge the axes, which flatter those that gave them.
const JUDGE_EVERY: usize = 16;

/// `count` orthonormal axes for `vectors` less `centre`, and the share of a vector's squared length
/// that lies along them. Where the vectors span fewer dimensions, some axes are zero.
pub fn find(vectors: &[&[f32]], centre: &[f32], count: usize) -> (Rows, f32) {
    let dimension = centre.len();
    let (mut seen, mut judges) = (Vec::new(), Vec::new());
    for (nth, vector) in vectors.iter().enumerate() {
        let to: &mut Vec<f32> = match nth % JUDGE_EVERY {
            0 => &mut judges,
            _ => &mut seen,
        };
        let first = to.len();
        to.extend(vector.iter().zip(centre).map(|(x, centre)| x - centre));
        // Outliers then count no more than other vectors.
        if !normalize(&mut to[first..], 0.0) {
            to.truncate(first);
        }
    }
    let total = seen.len() / dimension;
    if total < count || judges.is_empty() {
        return (Rows::with_capacity(dimension, 0), 0.0);
    }
    let (by_vector, by_coordinate) = rayon::join(
        || rows(&seen, dimension),
        || rows(&transposed(&seen, dimension), total),
    );
    let first = seen.chunks(dimension).step_by(total / count).take(count);
    let mut axes = rows(&first.collect::<Vec<_>>().concat(), dimension);
    for _ in 0..ITERATIONS {
        let weights = rows(&dot_products(&axes, &by_vector), total);
        let mut sums = dot_products(&weights, &by_coordinate);
        orthonormalize(&mut sums, dimension);
        axes = rows(&sums, dimension);
    }
    let judges = rows(&judges, dimension);
    let along = dot_products(&judges, &axes);
    let share = dot(&along, &along) / judges.count() as f32;
    (axes, share)
}

fn rows(numbers: &[f32], dimension: usize) -> Rows {
    let mut rows = Rows::with_capacity(dimension, numbers.len() / dimension);
    let origin = vec![0.0; dimension];
    (numbers.chunks(dimension)).for_each(|row| rows.push(row, &origin));
    rows
}

fn transposed(numbers: &[f32], width: usize) -> Vec<f32> {
    const BAND: usize = 16;
    let (mut out, height) = (vec![0.0; numbers.len()], numbers.len() / width);
    for (first, band) in (0..).step_by(BAND).zip(numbers.chunks(BAND * width)) {
        for (column, out) in out.chunks_mut(height).enumerate() {
            let own = band.chunks_exact(width).map(|row| row[column]);
            out[first..].iter_mut().zip(own).for_each(|(to, x)| *to = x);
        }
    }
    out
}

/// Those of each of `left` with all of `right`.
fn dot_products(left: &Rows, right: &Rows) -> Vec<f32> {
    let all = |rows: &Rows| (0..rows.count() as u32).collect::<Vec<_>>();
    let panels = Panels::new(right, &all(right));
    let some = |members: &[u32]| {
        let (mut products, mut out) = (Vec::new(), Vec::new());
        panels.products(left, members, &mut products);
        for (member, products) in members.iter().zip(products.chunks(panels.stride())) {
            let own = left.scales()[*member as usize];
            let pairs = products.iter().zip(right.scales());
            out.extend(pairs.map(|(product, scale)| *product as f32 * scale * own));
        }
        out
    };
    let parts: Vec<Vec<f32>> = all(left).par_chunks(32).map(some).collect();
    parts.concat()
}

/// Gives a vector length 1, or else 0 if it is no longer than `least`.
#[inline(always)]
fn normalize(vector: &mut [f32], least: f32) -> bool {
    let length = dot(vector, vector).sqrt();
    let is_usable = length > least && length.is_normal();
    match is_usable {
        true => vector.iter_mut().for_each(|x| *x /= length),
        false => vector.fill(0.0),
    }
    is_usable
}

/// Gram-Schmidt.
fn orthonormalize(axes: &mut [f32], dimension: usize) {
    widest(
        #[inline(always)]
        || {
            for first in (0..axes.len()).step_by(dimension) {
                let (done, axis) = axes[..first + dimension].split_at_mut(first);
                let length = dot(axis, axis).sqrt();
                for other in done.chunks(dimension) {
                    let along = dot(axis, other);
                    (axis.iter_mut().zip(other)).for_each(|(x, other)| *x -= along * other);
                }
                normalize(axis, length * 1e-4);
            }
        },
    );
}
