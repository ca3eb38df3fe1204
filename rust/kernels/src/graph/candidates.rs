//! Finds near nodes among those that come before each node.
//!
//! A node is compared with the members of its nearest groups, and all the nodes that probe one
//! group make one matrix product with it.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;

use super::groups::{self, Group};
use super::{Edge, Lists, Options, Ranked};
use crate::Stop;
use crate::distance::distance;
use crate::nearest::Metric;
use crate::products::{Panels, Rows};

/// Early nodes have few nodes before them, which lie farther off. So each stage serves all ranks but
/// the first of this many parts, and leaves those to a stage with wider groups.
const STAGE_RATIO: u32 = 4;
/// With this many, recall is that of a search of the graph with the same `ef_construction`.
const CANDIDATES_PER_PROBE: usize = 5;
const FEWEST_PROBES: usize = 8;
/// Candidates take several times the memory of edges, so only a window of ranks has them at once.
const WINDOWS: u32 = 16;
const SMALLEST_WINDOW: u32 = 1 << 13;
/// The rows of one product.
const BLOCK: usize = 96;
/// The columns of one product. Those that no row of a block comes after are skipped.
const COLUMNS: usize = 32;
/// A node meets at most twice this many times the mean group's members in one group. Equal vectors
/// all join one group, whose product would grow as their square.
const CROWDED: usize = 8;

/// For each rank, those that `choose` keeps of the near ranks before it. It is given the first of
/// some ranks, and their candidates.
pub(super) fn nearest_earlier(
    ranked: &Ranked<'_>,
    options: Options,
    stop: Stop<'_>,
    choose: impl Fn(u32, Lists) -> Option<Lists>,
) -> Option<Lists> {
    let width = options.ef_construction.max(options.m);
    let probes = width.div_ceil(CANDIDATES_PER_PROBE).max(FEWEST_PROBES);
    let (mut lists, mut end) = (Lists::new(), ranked.nodes.len() as u32);
    lists.resize(end as usize, Vec::new());
    let window = SMALLEST_WINDOW.max(end / WINDOWS);
    while end as usize > width {
        let start = (end / STAGE_RATIO).max(width as u32);
        let groups = groups::divide(ranked, start..end, probes, stop)?;
        for first in (start..end).step_by(window as usize) {
            let seekers = first..end.min(first.saturating_add(window));
            let mut chosen = choose(first, search(ranked, &groups, seekers, width, stop)?)?;
            lists[first as usize..][..chosen.len()].swap_with_slice(&mut chosen);
        }
        end = start;
    }
    let all_before = |rank| (0..rank).collect();
    let mut chosen = choose(0, (0..end).map(all_before).collect())?;
    lists[..chosen.len()].swap_with_slice(&mut chosen);
    Some(lists)
}

/// Up to `width` near ranks for each seeker.
fn search(
    ranked: &Ranked<'_>,
    groups: &[Group],
    seekers: Range<u32>,
    width: usize,
    stop: Stop<'_>,
) -> Option<Lists> {
    let found: Vec<_> = (seekers.clone().map(|_| Mutex::new(Shortest::new(width)))).collect();
    let offer = |rank: u32, members: &[u32], distances: &[f32]| {
        let own = found[(rank - seekers.start) as usize].lock();
        own.unwrap_or_else(PoisonError::into_inner)
            .offer(members, distances);
    };
    let grouped: usize = groups.iter().map(|group| group.members.len()).sum();
    let most = CROWDED * grouped / groups.len();
    // After its nearest group, a seeker turns most others down with one comparison.
    for turn in 0..2 {
        groups.par_iter().try_for_each(|group| {
            let members = within(&group.members, 0..seekers.end);
            let probers = within(&group.probers[turn], seekers.clone());
            let firsts = (0..members.len()).into_par_iter().step_by(most);
            firsts.try_for_each(|first| {
                // A crowded group is cut by rank. Probers meet the last two pieces before them.
                let piece = &members[first..members.len().min(first + most)];
                let until = members.get(first + 2 * most).map_or(u32::MAX, |rank| *rank);
                match within(probers, piece[0] + 1..until) {
                    [] => Some(()),
                    probers => compare(ranked, &group.centre, piece, probers, &offer, stop),
                }
            })
        })?;
    }
    let into_ranks = |found: Mutex<Shortest>| {
        let mut found = found.into_inner().unwrap_or_else(PoisonError::into_inner);
        found.cut();
        found.edges.iter().map(|edge| edge.to).collect()
    };
    Some(found.into_par_iter().map(into_ranks).collect())
}

fn within(ascending: &[u32], range: Range<u32>) -> &[u32] {
    let place = |bound| ascending.partition_point(|rank| *rank < bound);
    &ascending[place(range.start)..place(range.end)]
}

/// Offers each prober its distances to the members before it.
fn compare(
    ranked: &Ranked<'_>,
    centre: &[f32],
    members: &[u32],
    probers: &[u32],
    offer: &(impl Fn(u32, &[u32], &[f32]) + Sync),
    stop: Stop<'_>,
) -> Option<()> {
    let mut columns = Centred::new(ranked, centre, members.len());
    columns.load(members);
    let places: Vec<u32> = (0..members.len().max(BLOCK) as u32).collect();
    let panels = places[..members.len()].chunks(COLUMNS);
    let panels: Vec<_> = (panels.map(|some| Panels::new(&columns.rows, some))).collect();
    let factor = match ranked.space.metric {
        Metric::L2 => 2.0,
        Metric::Dot => 1.0,
    };
    let earlier = |rank: u32| members.partition_point(|member| *member < rank);
    let buffers = || (Centred::new(ranked, centre, BLOCK), Vec::new(), Vec::new());
    let compare = |buffers: &mut (Centred<'_>, Vec<i32>, Vec<f32>), block: &[u32]| {
        let (own, products, distances) = buffers;
        own.load(block);
        let count = earlier(block[block.len() - 1]);
        distances.resize(block.len() * count, 0.0);
        for (first, panels) in (0..count).step_by(COLUMNS).zip(&panels) {
            panels.products(&own.rows, &places[..block.len()], products);
            let others = columns.offsets[first..]
                .iter()
                .zip(&columns.rows.scales()[first..]);
            let rows = distances
                .chunks_mut(count)
                .zip(products.chunks(panels.stride()));
            for (row, (distances, products)) in rows.enumerate() {
                let (offset, scale) = (own.offsets[row], factor * own.rows.scales()[row]);
                let each = distances[first..]
                    .iter_mut()
                    .zip(products)
                    .zip(others.clone());
                for ((distance, product), (other_offset, other_scale)) in each {
                    *distance = offset + other_offset - scale * other_scale * *product as f32;
                }
            }
        }
        for (rank, distances) in block.iter().zip(distances.chunks(count)) {
            let earlier = earlier(*rank);
            offer(*rank, &members[..earlier], &distances[..earlier]);
        }
        (!stop()).then_some(())
    };
    (probers.par_chunks(BLOCK).with_min_len(4)).try_for_each_init(buffers, compare)
}

/// Nodes in 8 bits, as seen from a group's centre, so that the rounding is small beside the group.
struct Centred<'a> {
    ranked: &'a Ranked<'a>,
    centre: &'a [f32],
    rows: Rows,
    /// What each adds to its distances, which otherwise follow from the product of two rows.
    offsets: Vec<f32>,
    point: Vec<f32>,
}

impl<'a> Centred<'a> {
    fn new(ranked: &'a Ranked<'a>, centre: &'a [f32], capacity: usize) -> Self {
        Self {
            ranked,
            centre,
            rows: Rows::with_capacity(centre.len(), capacity),
            offsets: Vec::with_capacity(capacity),
            point: vec![0.0; centre.len()],
        }
    }

    fn load(&mut self, ranks: &[u32]) {
        self.rows.clear();
        self.offsets.clear();
        let half = distance(self.centre, self.centre, Metric::Dot) / 2.0;
        for (row, rank) in (0..).zip(ranks) {
            self.ranked.decode(*rank, &mut self.point);
            self.rows.push(&self.point, self.centre);
            self.offsets.push(match self.ranked.space.metric {
                // The rounded length, since the errors then cancel between near nodes.
                Metric::L2 => {
                    self.rows.scales()[row as usize].powi(2) * self.rows.product(row, row) as f32
                }
                Metric::Dot => distance(&self.point, self.centre, Metric::Dot) - half,
            });
        }
    }
}

/// The shortest edges so far, whatever the order in which they came.
struct Shortest {
    width: usize,
    /// Up to half as many again as are wanted.
    edges: Vec<Edge>,
    /// No longer edge is wanted.
    limit: f32,
}

impl Shortest {
    fn new(width: usize) -> Self {
        Self {
            width,
            edges: Vec::with_capacity(width + width.div_ceil(2)),
            limit: f32::INFINITY,
        }
    }

    fn offer(&mut self, ranks: &[u32], distances: &[f32]) {
        for (&to, &distance) in ranks.iter().zip(distances) {
            if distance <= self.limit {
                self.edges.push(Edge { to, distance });
                if self.edges.len() == self.edges.capacity() {
                    self.cut();
                }
            }
        }
    }

    fn cut(&mut self) {
        if self.edges.len() > self.width {
            let (_, longest, _) = (self.edges).select_nth_unstable_by(self.width - 1, Edge::order);
            self.limit = longest.distance;
            self.edges.truncate(self.width);
        }
    }
}
