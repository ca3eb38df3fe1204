//! One search, for a chunk of points. Each group is multiplied with all its visitors at once.

use super::group::Group;
use super::{CentroidIndex, Found};
use crate::distance::distance;
use crate::points::Points;
use crate::products::PANEL;
use crate::simd::{at_most, widest};

/// The points whose products with a group are held at once.
const BLOCK: usize = 24;
/// So many of a shortlist are measured first, which mostly rules the others out.
const FAVOURITES: usize = 12;

/// A floor and whose it is, in the order of the floors.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate(i64);

impl Candidate {
    /// Between the bits of a float and an integer of the same order, either way.
    fn flip(bits: i32) -> i32 {
        bits ^ ((bits >> 31) & i32::MAX)
    }

    fn new(floor: f32, number: u32) -> Self {
        Self(i64::from(Self::flip(floor.to_bits() as i32)) << 32 | i64::from(number))
    }

    fn floor(self) -> f32 {
        f32::from_bits(Self::flip((self.0 >> 32) as i32) as u32)
    }

    fn number(self) -> u32 {
        self.0 as u32
    }
}

/// How far the search has come for one point.
struct Progress {
    point: usize,
    base: f32,
    best: Found,
    /// The least floor so far. Its centroid has been measured.
    least: f32,
    /// A higher floor is of no use.
    limit: f32,
    waiting: Vec<Candidate>,
}

struct Search<'a> {
    index: &'a CentroidIndex,
    points: &'a Points,
    vectors: &'a [f32],
}

#[derive(Default)]
struct Buffers {
    products: Vec<i32>,
    floors: Vec<[f32; PANEL]>,
}

impl CentroidIndex {
    /// For some `members` of `points`. Without the `vectors` of all, 8 bits decide.
    pub(crate) fn search(&self, points: &Points, members: &[u32], vectors: &[f32]) -> Vec<Found> {
        let start = |point: &u32| Progress {
            point: *point as usize,
            base: (self.frame.metric).base(points.whole.norms()[*point as usize]),
            best: (0, f32::INFINITY),
            least: f32::MAX,
            limit: f32::MAX,
            waiting: Vec::new(),
        };
        let (mut all, mut buffers) = (
            Vec::from_iter(members.iter().map(start)),
            Buffers::default(),
        );
        let search = Search {
            index: self,
            points,
            vectors,
        };
        let visitors = match &self.middles {
            None => vec![vec![(0..members.len()).collect()]],
            Some(middles) => search.visitors(middles, members, &mut buffers),
        };
        for (group, places) in visitors
            .iter()
            .flat_map(|each| self.groups.iter().zip(each))
        {
            for places in places.chunks(BLOCK) {
                let block: Vec<u32> = places.iter().map(|place| members[*place]).collect();
                (group.heads).products(points.heads(), &block, &mut buffers.products);
                let products = buffers.products.chunks(group.heads.stride());
                widest(
                    #[inline(always)]
                    || {
                        for (place, products) in places.iter().zip(products) {
                            search.visit(&mut all[*place], group, products, &mut buffers.floors);
                        }
                    },
                );
            }
        }
        all.into_iter().map(|one| search.finish(one)).collect()
    }
}

impl Search<'_> {
    /// For each group, the places in `members` of the points that it is nearest to; and then of
    /// those that it is near. After its nearest group, a point finds few floors that are low enough.
    fn visitors(
        &self,
        middles: &Group,
        members: &[u32],
        buffers: &mut Buffers,
    ) -> Vec<Vec<Vec<usize>>> {
        let (count, heads) = (middles.members.len(), self.points.heads());
        let (mut visitors, mut order) = (vec![vec![Vec::new(); count]; 2], Vec::new());
        for (first, block) in (0..).step_by(BLOCK).zip(members.chunks(BLOCK)) {
            middles.heads.products(heads, block, &mut buffers.products);
            for (place, products) in (first..).zip(buffers.products.chunks(middles.heads.stride()))
            {
                let scale = heads.scales()[members[place] as usize];
                widest(
                    #[inline(always)]
                    || middles.floors(products, (scale, 0.0), &mut buffers.floors),
                );
                // A NaN's sign depends on the processor.
                let floors = buffers.floors.as_flattened()[..count].iter().zip(0..);
                order.clear();
                order.extend(floors.map(|(floor, nth)| Candidate::new(floor.min(f32::MAX), nth)));
                keep_least(&mut order, self.index.visited);
                let nearest = order.iter().min();
                for group in &order {
                    visitors[usize::from(Some(group) != nearest)][group.number() as usize]
                        .push(place);
                }
            }
        }
        visitors
    }

    #[inline(always)]
    fn visit(
        &self,
        own: &mut Progress,
        group: &Group,
        products: &[i32],
        floors: &mut Vec<[f32; PANEL]>,
    ) {
        let (scale, doubt) = (self.points.heads().scales(), &self.points.doubts);
        let least = group.floors(products, (scale[own.point], doubt[own.point]), floors);
        if least > own.limit {
            return;
        }
        let mut measured = usize::MAX;
        if least < own.least {
            for (nth, floors) in floors.iter().enumerate() {
                let lanes = at_most(floors, least);
                if lanes != 0 {
                    measured = nth * PANEL + lanes.trailing_zeros() as usize;
                    break;
                }
            }
            own.least = least;
            self.measure(own, group.members[measured]);
        }
        for (nth, floors) in floors.iter().enumerate() {
            let mut lanes = at_most(floors, own.limit);
            while lanes != 0 {
                let lane = lanes.trailing_zeros() as usize;
                if nth * PANEL + lane != measured {
                    let centroid = group.members[nth * PANEL + lane];
                    own.waiting.push(Candidate::new(floors[lane], centroid));
                }
                lanes &= lanes - 1;
            }
            if own.waiting.len() >= 2 * self.index.shortlist {
                self.shorten(own);
            }
        }
    }

    fn shorten(&self, own: &mut Progress) {
        if !self.points.are_projected() {
            return self.measure_waiting(own);
        }
        own.waiting
            .retain(|candidate| candidate.floor() <= own.limit);
        if let Some(dropped) = keep_least(&mut own.waiting, self.index.shortlist) {
            own.limit = dropped.floor();
        }
    }

    fn measure_waiting(&self, own: &mut Progress) {
        let mut waiting = std::mem::take(&mut own.waiting);
        if waiting.len() > FAVOURITES {
            waiting.select_nth_unstable(FAVOURITES);
        }
        for candidate in waiting {
            if candidate.floor() <= own.limit {
                self.measure(own, candidate.number());
            }
        }
    }

    fn measure(&self, own: &mut Progress, centroid: u32) {
        let (metric, at, column) = (self.index.frame.metric, own.point, centroid as usize);
        let (points, centroids) = (&self.points.whole, &self.index.centroids.whole);
        let rounded = || {
            let product = points.product_with(at as u32, centroids, centroid) as f32;
            let product = product * points.scales()[at] * centroids.scales()[column];
            own.base + metric.base(centroids.norms()[column]) - metric.weight() * product
        };
        let is_ruled_out = || {
            let doubt = points.errors()[at] * centroids.norms()[column].sqrt()
                + centroids.errors()[column] * points.norms()[at].sqrt();
            own.best.1.is_finite() && rounded() - doubt > own.best.1
        };
        let distance = match self.vectors.is_empty() {
            true => rounded(),
            false if self.points.are_projected() && is_ruled_out() => return,
            false => self.exact(at, centroid),
        };
        if (distance, centroid) < (own.best.1, own.best.0) {
            own.best = (centroid, distance);
            own.limit = own.limit.min(distance - own.base);
        }
    }

    fn exact(&self, point: usize, centroid: u32) -> f32 {
        let (dimension, metric) = (self.index.frame.dimension(), self.index.frame.metric);
        let centroid = &self.index.values[centroid as usize * dimension..][..dimension];
        distance(
            &self.vectors[point * dimension..][..dimension],
            centroid,
            metric,
        )
    }

    fn finish(&self, mut own: Progress) -> Found {
        self.shorten(&mut own);
        self.measure_waiting(&mut own);
        let norm = self.points.whole.norms()[own.point];
        if (own.best.1 + norm).is_finite() || self.vectors.is_empty() {
            return own.best;
        }
        // Where squares overflow there are no floors.
        let all = 0..self.index.centroids.count() as u32;
        let all = all.map(|centroid| (centroid, self.exact(own.point, centroid)));
        all.fold((0, f32::INFINITY), |a, b| if b.1 < a.1 { b } else { a })
    }
}

/// Gives the least of those that it drops.
fn keep_least(candidates: &mut Vec<Candidate>, count: usize) -> Option<Candidate> {
    let dropped = (candidates.len() > count).then(|| *candidates.select_nth_unstable(count).1);
    candidates.truncate(count);
    dropped
}
