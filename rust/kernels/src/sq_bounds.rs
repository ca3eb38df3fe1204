//! Chooses the range that a scalar quantizer divides into 255 steps.
//!
//! Lance takes the least and the greatest number of a sample, so one outlier can leave all other
//! vectors with the same code. Its quantizer clamps what lies outside the range. So a narrower
//! range blurs every vector less, and distorts those that it clips.

use crate::nearest::Metric;

/// The least and the greatest of some numbers.
pub type Extent = (f64, f64);

const STEPS: f64 = 255.0;
/// At each end, at most one vector in this many is clipped.
const MIN_VECTORS_PER_CLIPPED: usize = 8;
/// A clipped vector is hard to find even by refining, so a narrower range must save this much loss.
const MIN_GAIN: f64 = 0.05;

/// The extent of one vector, whose numbers are finite.
pub fn extent(numbers: &[f64]) -> Extent {
    let widen = |(least, most): Extent, x: &f64| {
        // Plain comparisons, which are faster than `min` and `max`.
        let least = if *x < least { *x } else { least };
        (least, if *x > most { *x } else { most })
    };
    numbers.iter().fold((f64::MAX, f64::MIN), widen)
}

/// The bounds for a sample of one vector or more, given each one's extent.
///
/// A vector's loss is its error relative to its size, and at most 1, which follows the recall that
/// it costs. The result is the widest range whose mean loss is near the least. For vectors of
/// similar sizes, that is the whole range.
pub fn choose(extents: &[Extent], metric: Metric) -> Extent {
    let lows = sorted(extents.iter().map(|extent| extent.0));
    let highs = sorted(extents.iter().map(|extent| extent.1));
    let middles = sorted(extents.iter().map(|(low, high)| low / 2.0 + high / 2.0));
    let middle = middles[middles.len() / 2];
    let size = |(low, high): &Extent| (high - middle).max(middle - low);
    let mut vectors: Vec<&Extent> = extents.iter().filter(|e| size(e) > 0.0).collect();
    vectors.sort_by(|a, b| size(b).total_cmp(&size(a)));
    // Under the dot product, the longest vectors are the answers to most queries.
    let weight = |rank: usize| match metric {
        Metric::L2 => 1.0,
        Metric::Dot => 1.0 / (rank + 1) as f64,
    };
    let total_weight: f64 = (0..vectors.len()).map(weight).sum();
    let loss = |(least, most): Extent| {
        let losses = vectors.iter().enumerate().map(|(rank, extent)| {
            let clipped = (extent.1 - most).max(0.0) + (least - extent.0).max(0.0);
            let error = (most - least) / STEPS + 2.0 * clipped;
            weight(rank) * (error / size(extent)).min(1.0)
        });
        losses.sum::<f64>() / total_weight
    };

    let range = |below: usize, above: usize| (lows[below], highs[highs.len() - 1 - above]);
    let whole = range(0, 0);
    if vectors.is_empty() || loss(whole) <= MIN_GAIN {
        return whole;
    }
    let doubling = std::iter::successors(Some(0), |count| Some((2 * count).max(1)));
    let clipped = doubling.take_while(|count| count * MIN_VECTORS_PER_CLIPPED <= vectors.len());
    let candidates: Vec<(Extent, f64)> = (clipped.clone())
        .flat_map(|below| clipped.clone().map(move |above| range(below, above)))
        .filter(|(least, most)| least < most)
        .map(|bounds| (bounds, loss(bounds)))
        .collect();
    let least_loss = candidates.iter().map(|c| c.1).fold(1.0, f64::min);
    let good = candidates.iter().filter(|c| c.1 <= least_loss + MIN_GAIN);
    let widest = (good.map(|c| c.0)).max_by(|a, b| (a.1 - a.0).total_cmp(&(b.1 - b.0)));
    widest.unwrap_or(whole)
}

fn sorted(numbers: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut numbers: Vec<f64> = numbers.collect();
    numbers.sort_unstable_by(f64::total_cmp);
    numbers
}
