//! Finds the nearest of a few centroids in a few dimensions, such as codewords, for many points.
//!
//! Points lie across the lanes of a vector register, so one kernel serves every dimension and needs
//! no sum across lanes. Distances come from differences: the shortcut through dot products loses
//! all precision on points that are far from the origin.
//!
//! Every instruction set adds the same terms in the same order, with fused multiplications, so
//! workers with different processors assign a point to the same centroid.

use std::ops::Range;

/// The points in a tile.
const TILE: usize = 32;
/// The centroids in a group.
const GROUP: usize = 8;

/// How far a point is from a centroid.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Metric {
    /// The square of the Euclidean distance.
    L2,
    /// One less the dot product.
    Dot,
}

/// Points, laid out for [`Centroids::nearest`].
pub struct Tiles {
    dimension: usize,
    count: usize,
    /// For each tile, a coordinate of all its points, and then the next coordinate.
    lanes: Vec<Lanes>,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Lanes([f32; TILE]);

impl Tiles {
    /// The points that some `columns` make of rows with `width` values.
    pub fn new(rows: &[f32], width: usize, columns: Range<usize>) -> Self {
        let (dimension, count) = (columns.len(), rows.len() / width);
        let mut lanes = vec![Lanes([0.0; TILE]); count.div_ceil(TILE) * dimension];
        for (tile, rows) in lanes.chunks_mut(dimension).zip(rows.chunks(TILE * width)) {
            for (lane, row) in (0..TILE).zip(rows.chunks_exact(width)) {
                for (lanes, value) in tile.iter_mut().zip(&row[columns.clone()]) {
                    lanes.0[lane] = *value;
                }
            }
        }
        Self {
            dimension,
            count,
            lanes,
        }
    }
}

/// Centroids, laid out for the search.
pub struct Centroids {
    metric: Metric,
    dimension: usize,
    /// As [`Tiles::lanes`]. Copies of the last centroid fill the last group, and lose every tie.
    groups: Vec<[f32; GROUP]>,
}

type Found = ([u32; TILE], [f32; TILE]);

impl Centroids {
    /// `values` holds one centroid or more, end to end.
    pub fn new(values: &[f32], dimension: usize, metric: Metric) -> Self {
        let count = values.len() / dimension;
        let group = |first: usize| {
            let at = move |member: usize| (first + member).min(count - 1) * dimension;
            (0..dimension).map(move |d| std::array::from_fn(|member| values[at(member) + d]))
        };
        Self {
            metric,
            dimension,
            groups: (0..count).step_by(GROUP).flat_map(group).collect(),
        }
    }

    /// The number of each point's nearest centroid, the first of equals, and its distance.
    pub fn nearest<'a>(&'a self, points: &'a Tiles) -> impl Iterator<Item = (u32, f32)> + 'a {
        assert_eq!(points.dimension, self.dimension);
        let found = points.lanes.chunks(self.dimension).flat_map(|tile| {
            let (numbers, distances) = match self.metric {
                Metric::L2 => self.dispatch::<false>(tile),
                Metric::Dot => self.dispatch::<true>(tile),
            };
            numbers.into_iter().zip(distances)
        });
        found.take(points.count)
    }

    fn dispatch<const DOT: bool>(&self, tile: &[Lanes]) -> Found {
        #[cfg(target_arch = "x86_64")]
        {
            #[target_feature(enable = "avx512f")]
            fn with_avx512<const DOT: bool>(centroids: &Centroids, tile: &[Lanes]) -> Found {
                centroids.search::<DOT, true, 32, 8>(tile)
            }

            #[target_feature(enable = "avx2,fma")]
            fn with_avx2<const DOT: bool>(centroids: &Centroids, tile: &[Lanes]) -> Found {
                centroids.search::<DOT, true, 16, 4>(tile)
            }

            if is_x86_feature_detected!("avx512f") {
                // SAFETY: the processor has the feature.
                return unsafe { with_avx512::<DOT>(self, tile) };
            }
            if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
                // SAFETY: the processor has both features.
                return unsafe { with_avx2::<DOT>(self, tile) };
            }
        }
        self.search::<DOT, { cfg!(target_arch = "aarch64") }, 8, 4>(tile)
    }

    /// `LANES` points against `MEMBERS` centroids at a time: as many sums as fit the registers.
    #[inline(always)]
    fn search<const DOT: bool, const HAS_FMA: bool, const LANES: usize, const MEMBERS: usize>(
        &self,
        tile: &[Lanes],
    ) -> Found {
        let mut found = ([0; TILE], [0.0; TILE]);
        for part in 0..TILE / LANES {
            let (mut numbers, mut least) = ([0_u32; LANES], [f32::INFINITY; LANES]);
            for (first, group) in (0..).step_by(GROUP).zip(self.groups.chunks(self.dimension)) {
                for some in 0..GROUP / MEMBERS {
                    let mut sums = [[if DOT { 1.0_f32 } else { 0.0 }; LANES]; MEMBERS];
                    for (lanes, members) in tile.iter().zip(group) {
                        let points = &lanes.0.as_chunks::<LANES>().0[part];
                        let members = &members.as_chunks::<MEMBERS>().0[some];
                        for (sums, centroid) in sums.iter_mut().zip(members) {
                            *sums = add_terms::<DOT, HAS_FMA, LANES>(*sums, points, *centroid);
                        }
                    }
                    for (number, sums) in (first + (some * MEMBERS) as u32..).zip(sums) {
                        for lane in 0..LANES {
                            let is_nearer = sums[lane] < least[lane];
                            numbers[lane] = if is_nearer { number } else { numbers[lane] };
                            least[lane] = if is_nearer { sums[lane] } else { least[lane] };
                        }
                    }
                }
            }
            found.0.as_chunks_mut().0[part] = numbers;
            found.1.as_chunks_mut().0[part] = least;
        }
        found
    }
}

#[inline(always)]
fn add_terms<const DOT: bool, const HAS_FMA: bool, const LANES: usize>(
    mut sums: [f32; LANES],
    points: &[f32; LANES],
    centroid: f32,
) -> [f32; LANES] {
    for lane in 0..LANES {
        let difference = points[lane] - centroid;
        let (a, b) = match DOT {
            true => (points[lane], -centroid),
            false => (difference, difference),
        };
        sums[lane] = match HAS_FMA {
            true => a.mul_add(b, sums[lane]),
            // The product is exact in 64 bits. Rounding twice changes one result in 2^29 by a bit.
            false => (f64::from(a) * f64::from(b) + f64::from(sums[lane])) as f32,
        };
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processors_without_fma_find_the_same_centroids_at_the_same_distances() {
        let numbers = |first: u32, count: u32| -> Vec<f32> {
            (first..first + count).map(|n| (n as f32).sin()).collect()
        };
        let tiles = Tiles::new(&numbers(0, 96 * TILE as u32), 96, 0..96);
        let centroids = Centroids::new(&numbers(5000, 96 * 50), 96, Metric::L2);
        assert_eq!(
            centroids.search::<false, false, 8, 4>(&tiles.lanes),
            centroids.dispatch::<false>(&tiles.lanes)
        );
        assert_eq!(
            centroids.search::<true, false, 8, 4>(&tiles.lanes),
            centroids.dispatch::<true>(&tiles.lanes)
        );
    }
}
