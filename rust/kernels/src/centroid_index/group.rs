//! Centroids that are compared with a point together, and the floors under their distances.

use crate::nearest::Metric;
use crate::points::Points;
use crate::products::{PANEL, Panels};

/// The numbers fill whole panels.
pub(super) struct Group {
    pub members: Vec<u32>,
    pub heads: Panels,
    bases: Vec<f32>,
    scales: Vec<f32>,
    doubts: Vec<f32>,
}

impl Metric {
    /// A distance is the bases of both points, less this times their dot product.
    pub(super) fn weight(self) -> f32 {
        match self {
            Self::L2 => 2.0,
            Self::Dot => 1.0,
        }
    }

    /// What a distance owes to one point alone, whose squared length is `norm`.
    pub(super) fn base(self, norm: f32) -> f32 {
        match self {
            Self::L2 => norm,
            Self::Dot => 0.5,
        }
    }
}

impl Group {
    pub fn new(all: &Points, members: Vec<u32>, metric: Metric) -> Self {
        let heads = Panels::new(all.heads(), &members);
        let each = |padding: f32, number: &dyn Fn(usize) -> f32| {
            let mut numbers: Vec<f32> = members.iter().map(|at| number(*at as usize)).collect();
            numbers.resize(heads.stride(), padding);
            numbers
        };
        Self {
            bases: each(f32::INFINITY, &|at| metric.base(all.whole.norms()[at])),
            scales: each(0.0, &|at| metric.weight() * all.heads().scales()[at]),
            doubts: each(0.0, &|at| metric.weight() * all.doubts[at]),
            members,
            heads,
        }
    }

    /// Sets the floors for a point with these products, scale and doubt, and gives the least.
    /// They leave out the point's base.
    #[inline(always)]
    pub fn floors(
        &self,
        products: &[i32],
        (scale, doubt): (f32, f32),
        floors: &mut Vec<[f32; PANEL]>,
    ) -> f32 {
        let count = products.len() / PANEL;
        floors.resize(count, [0.0; PANEL]);
        let [bases, scales, doubts] = [&self.bases, &self.scales, &self.doubts]
            .map(|numbers| &numbers.as_chunks::<PANEL>().0[..count]);
        let (products, mut least) = (&products.as_chunks::<PANEL>().0[..count], [f32::MAX; PANEL]);
        let lesser = |a: f32, b: f32| if b < a { b } else { a };
        for at in 0..count {
            let mut own = [0.0; PANEL];
            for lane in 0..PANEL {
                let product = products[at][lane] as f32 * scales[at][lane] * scale;
                own[lane] = bases[at][lane] - (product + doubts[at][lane] * doubt);
                least[lane] = lesser(least[lane], own[lane]);
            }
            floors[at] = own;
        }
        let least = std::hint::black_box(least);
        let pair = |n: usize| lesser(least[n], least[n + 8]);
        let fours: [f32; 4] = std::array::from_fn(|n| lesser(pair(n), pair(n + 4)));
        lesser(lesser(fours[0], fours[2]), lesser(fours[1], fours[3]))
    }
}
