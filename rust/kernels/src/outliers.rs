//! Tells the points that are far from nearly all the others. Among those they would each take a
//! centroid, or drag one far from its cluster.

/// Outliers get at most one in this many centroids, and are at most one in this many points.
const RATIO: usize = 16;
/// An outlier is this many times as far from the middle as all other points.
const DISTANCE: f32 = 16.0;

/// Which points are outliers, from the square of each one's distance to their middle.
pub fn by_squares(squares: &[f32]) -> Vec<bool> {
    // Where most points are one and the same, the others are not outliers for that.
    let mut apart: Vec<f32> = squares.iter().copied().filter(|d| *d > 0.0).collect();
    if squares.len() <= RATIO || apart.is_empty() {
        return vec![false; squares.len()];
    }
    let rank = apart.len() - apart.len() / RATIO - 1;
    let limit = *apart.select_nth_unstable_by(rank, f32::total_cmp).1 * DISTANCE.powi(2);
    squares.iter().map(|square| *square > limit).collect()
}

/// The other points and the outliers, each by their numbers and with their share of `count`
/// centroids.
pub(crate) fn divide(outliers: &[bool], count: usize) -> [(Vec<u32>, usize); 2] {
    let (far, near): (Vec<u32>, Vec<u32>) =
        (0..outliers.len() as u32).partition(|at| outliers[*at as usize]);
    let own = (count / RATIO).max(usize::from(count > 1)).min(far.len());
    let own = own.max(count.saturating_sub(near.len()));
    [(near, count - own), (far, own)]
}
