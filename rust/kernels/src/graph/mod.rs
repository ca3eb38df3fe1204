//! Builds an HNSW graph in bulk.
//!
//! HNSW inserts nodes in a random order, and links each to near ones that came before it. Nearly
//! all of its time goes into finding those, one distance at a time, by searching the graph so far.
//! Here they come from matrix products within groups of near nodes, as in PiPNN (arXiv 2602.21247).
//! The edges then follow HNSW's rules, except among duplicate vectors.

mod candidates;
mod groups;
mod prune;
mod space;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;

use self::prune::Pruner;
pub use self::space::{Codes, Space};
use crate::Stop;

/// The options that Lance's HNSW has under these names.
#[derive(Clone, Copy)]
pub struct Options {
    /// A new node's edges in each level. A node keeps as many, or twice that in level 0.
    pub m: usize,
    /// How hard to look for the near nodes that those are chosen from.
    pub ef_construction: usize,
    /// The most levels.
    pub max_level: usize,
}

impl Options {
    /// The memory that a build takes for each node besides its code, the graph included.
    pub fn bytes_per_node(&self) -> usize {
        28 * self.m + 3 * self.ef_construction + 128
    }
}

/// A directed edge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Edge {
    /// The neighbour.
    pub to: u32,
    /// How far it is.
    pub distance: f32,
}

impl Edge {
    /// Shortest first, and then by neighbour.
    fn order(&self, other: &Self) -> std::cmp::Ordering {
        (self.distance.total_cmp(&other.distance)).then(self.to.cmp(&other.to))
    }
}

/// A finished graph. In level 0, every node can be reached from the entry.
#[derive(Debug, PartialEq)]
pub struct Graph {
    /// A node that is in every level.
    pub entry: u32,
    /// The nodes of each level, ascending, with their edges.
    pub levels: Vec<Vec<(u32, Vec<Edge>)>>,
}

/// The neighbours of consecutive ranks, as ranks.
type Lists = Vec<Vec<u32>>;

/// The nodes by *rank*, their place in a random order of insertion. A level holds the first ranks,
/// so a node's edges to earlier nodes serve in all its levels.
struct Ranked<'a> {
    space: &'a Space<'a>,
    nodes: Vec<u32>,
}

impl Ranked<'_> {
    fn decode(&self, rank: u32, point: &mut [f32]) {
        self.space.decode(self.nodes[rank as usize], point);
    }
}

/// Builds the graph of all nodes, on all threads. It is the same on any number of them.
pub fn build(space: &Space<'_>, options: Options, stop: Stop<'_>) -> Option<Graph> {
    let (nodes, level_sizes) = draw_levels(space.count, options);
    let ranked = Ranked { space, nodes };
    let choose = |first, lists| prune_all(&ranked, first, lists, options.m, stop);
    let chosen = candidates::nearest_earlier(&ranked, options, stop, choose)?;
    let mut levels = Vec::new();
    for (level, size) in level_sizes.into_iter().enumerate() {
        let most = options.m * if level == 0 { 2 } else { 1 };
        let edges = prune_all(&ranked, 0, both_ways(&chosen[..size]), most, stop)?;
        levels.push(by_node(&ranked, edges, stop)?);
    }
    let entry = ranked.nodes[0];
    connect(space, entry, &mut levels[0]);
    Some(Graph { entry, levels })
}

/// The nodes, highest first, and how many of them are in each level.
fn draw_levels(count: usize, options: Options) -> (Vec<u32>, Vec<usize>) {
    let mut random = SmallRng::seed_from_u64(0);
    let height = |node| (-random.random::<f64>().ln() / (options.m as f64).ln(), node);
    let mut heights: Vec<(f64, u32)> = (0..count as u32).map(height).collect();
    heights.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
    let size = |level| heights.partition_point(|(height, _)| *height >= level as f64);
    let sizes = (0..options.max_level)
        .map(size)
        .take_while(|size| *size > 0);
    (
        heights.iter().map(|(_, node)| *node).collect(),
        sizes.collect(),
    )
}

/// Cuts the neighbours of the ranks from `first` on.
fn prune_all(
    ranked: &Ranked<'_>,
    first: u32,
    lists: Lists,
    most: usize,
    stop: Stop<'_>,
) -> Option<Lists> {
    let prune = |pruner: &mut Pruner<'_>, (place, neighbours)| {
        (!stop()).then(|| pruner.prune(first + place as u32, neighbours))
    };
    let lists = lists.into_par_iter().enumerate();
    (lists.map_init(|| Pruner::new(ranked, most), prune)).collect()
}

/// Each rank's neighbours, and the ranks whose neighbour it is.
fn both_ways(lists: &[Vec<u32>]) -> Lists {
    let mut sizes: Vec<usize> = lists.iter().map(Vec::len).collect();
    (lists.iter().flatten()).for_each(|to| sizes[*to as usize] += 1);
    let mut all: Lists = sizes.into_iter().map(Vec::with_capacity).collect();
    for (from, neighbours) in (0..).zip(lists) {
        all[from as usize].extend(neighbours);
        (neighbours.iter()).for_each(|to| all[*to as usize].push(from));
    }
    all
}

/// A level with nodes in place of ranks, and with the space's own distances.
fn by_node(ranked: &Ranked<'_>, lists: Lists, stop: Stop<'_>) -> Option<Vec<(u32, Vec<Edge>)>> {
    let rename = |(neighbours, node): (Vec<u32>, &u32)| {
        let edge = |rank: &u32| {
            let to = ranked.nodes[*rank as usize];
            let distance = (ranked.space.between)(*node, to);
            Edge { to, distance }
        };
        let mut edges: Vec<Edge> = neighbours.iter().map(edge).collect();
        edges.sort_unstable_by(Edge::order);
        (!stop()).then_some((*node, edges))
    };
    let level = lists.into_par_iter().zip(&ranked.nodes).map(rename);
    let mut level: Vec<_> = level.collect::<Option<_>>()?;
    level.sort_unstable_by_key(|(node, _)| *node);
    Some(level)
}

/// Pruning can take every edge that leads to a node, above all among equal vectors. Each such node
/// gets one, from a neighbour that has given none yet, or else from the last node that got one.
fn connect(space: &Space<'_>, entry: u32, nodes: &mut [(u32, Vec<Edge>)]) {
    let (mut reached, mut has_given) = (vec![false; nodes.len()], vec![false; nodes.len()]);
    let mut last = entry;
    for node in std::iter::once(entry).chain(0..nodes.len() as u32) {
        if std::mem::replace(&mut reached[node as usize], true) {
            continue;
        }
        if node != entry {
            let mut near = nodes[node as usize].1.iter().map(|edge| edge.to);
            let free = near.find(|near| reached[*near as usize] && !has_given[*near as usize]);
            let from = free.unwrap_or(last);
            nodes[from as usize].1.push(Edge {
                to: node,
                distance: (space.between)(from, node),
            });
            (has_given[from as usize], last) = (true, node);
        }
        let mut open = vec![node];
        while let Some(node) = open.pop() {
            let next = nodes[node as usize].1.iter().map(|edge| edge.to);
            open.extend(next.filter(|next| !std::mem::replace(&mut reached[*next as usize], true)));
        }
    }
}
