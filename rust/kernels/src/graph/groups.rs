//! Divides nodes into groups around centres, and says which groups each node is to probe.

use std::ops::Range;

use rayon::prelude::*;

use super::{Edge, Ranked};
use crate::Stop;
use crate::distance::distance;
use crate::nearest::Metric;

/// The nodes that are measured against a centre while it is in the cache.
const BLOCK: usize = 8;
/// The nodes for each centre from which the centres are averaged.
const SAMPLE_RATE: u32 = 32;
/// A group has this many members for each group that there is. A probe costs as much as a hundred
/// products, so few large groups find more in the same time than many small ones.
const SIZE_TO_COUNT: u32 = 6;

/// Ranks, ascending.
pub(super) struct Group {
    pub centre: Vec<f32>,
    pub members: Vec<u32>,
    /// Those whose nearest group this is, and those that probe it too.
    pub probers: [Vec<u32>; 2],
}

/// Groups of all ranks up to the last of the `seekers`, each of which probes up to `probes` of them.
pub(super) fn divide(
    ranked: &Ranked<'_>,
    seekers: Range<u32>,
    probes: usize,
    stop: Stop<'_>,
) -> Option<Vec<Group>> {
    let centres = centres(ranked, seekers.end, stop)?;
    let probes = probes.min(centres.len());
    // Members are near each other in space, also where nodes are ranked by the dot product.
    let nearest = |ranks, count, metric| nearest(ranked, &centres, ranks, count, metric, stop);
    let probed = nearest(seekers.clone(), probes, ranked.space.metric)?;
    let homes = match ranked.space.metric {
        Metric::L2 => {
            let mut homes = nearest(0..seekers.start, 1, Metric::L2)?;
            homes.extend(probed.iter().step_by(probes));
            homes
        }
        Metric::Dot => nearest(0..seekers.end, 1, Metric::L2)?,
    };
    let empty = |centre| Group {
        centre,
        members: Vec::new(),
        probers: Default::default(),
    };
    let mut groups: Vec<Group> = centres.into_iter().map(empty).collect();
    for (rank, home) in (0..).zip(homes) {
        groups[home as usize].members.push(rank);
    }
    for (rank, probed) in seekers.zip(probed.chunks(probes)) {
        for (place, group) in probed.iter().enumerate() {
            groups[*group as usize].probers[place.min(1)].push(rank);
        }
    }
    Some(groups)
}

/// The first ranks after one step of k-means, which evens the groups out.
fn centres(ranked: &Ranked<'_>, nodes: u32, stop: Stop<'_>) -> Option<Vec<Vec<f32>>> {
    let point = |rank| {
        let mut point = vec![0.0; ranked.space.dimension];
        ranked.decode(rank, &mut point);
        point
    };
    let count = (nodes / SIZE_TO_COUNT).isqrt().max(1);
    let mut centres: Vec<Vec<f32>> = (0..count).map(point).collect();
    let sample = count..nodes.min(count * SAMPLE_RATE);
    let homes = nearest(ranked, &centres, sample.clone(), 1, Metric::L2, stop)?;
    let mut sizes = vec![1.0; centres.len()];
    for (rank, home) in sample.zip(homes) {
        let (centre, size) = (&mut centres[home as usize], &mut sizes[home as usize]);
        *size += 1.0;
        let weight = 1.0 / *size;
        (centre.iter_mut().zip(point(rank))).for_each(|(mean, x)| *mean += (x - *mean) * weight);
    }
    Some(centres)
}

/// For each rank, the numbers of `count` centres, with the nearest first.
///
/// These distances are exact, since 8 bits cannot tell near centres apart where others are far.
fn nearest(
    ranked: &Ranked<'_>,
    centres: &[Vec<f32>],
    ranks: Range<u32>,
    count: usize,
    metric: Metric,
    stop: Stop<'_>,
) -> Option<Vec<u32>> {
    let dimension = ranked.space.dimension;
    let buffers = || (vec![0.0; BLOCK * dimension], vec![Vec::new(); BLOCK]);
    let choose = |(rows, edges): &mut (Vec<f32>, Vec<Vec<Edge>>),
                  (block, out): (u32, &mut [u32])| {
        let rows = &mut rows[..out.len() / count * dimension];
        for (rank, row) in (block..).zip(rows.chunks_exact_mut(dimension)) {
            ranked.decode(rank, row);
        }
        for (to, centre) in (0..).zip(centres) {
            for (row, edges) in rows.chunks_exact(dimension).zip(edges.iter_mut()) {
                let distance = distance(row, centre, metric);
                edges.push(Edge { to, distance });
            }
        }
        for (edges, out) in edges.iter_mut().zip(out.chunks_mut(count)) {
            edges.select_nth_unstable_by(count - 1, Edge::order);
            edges[..count].select_nth_unstable_by(0, Edge::order);
            (out.iter_mut().zip(edges.drain(..))).for_each(|(number, edge)| *number = edge.to);
        }
        (!stop()).then_some(())
    };
    let mut all = vec![0; ranks.len() * count];
    let blocks = ranks.into_par_iter().step_by(BLOCK);
    (blocks.zip(all.par_chunks_mut(BLOCK * count))).try_for_each_init(buffers, choose)?;
    Some(all)
}
