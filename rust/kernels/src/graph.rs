//! Builds an HNSW graph by Lance's rules, except for duplicate vectors.
//!
//! Most of Lance's time goes into pruning a node's edges from scratch whenever it gains one. Here
//! an edge records whether it passed HNSW's neighbour-selection heuristic, and only those that a
//! new edge can affect are tested again.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;

use crate::Stop;

/// Distances that differ by no more than this fraction differ by rounding.
const TIE: f32 = 1e-5;

/// The nodes, numbered from 0.
pub trait Space: Sync {
    /// How many there are. At least one.
    fn count(&self) -> usize;

    /// The distance between two.
    fn between(&self, a: u32, b: u32) -> f32;

    /// Measures many distances from one node: it gives those of some others, in their order.
    fn around(&self, node: u32) -> impl Fn(&[u32], &mut Vec<f32>);
}

/// The options that Lance's HNSW has under these names.
#[derive(Clone, Copy)]
pub struct Options {
    /// A new node's edges in each level. A node keeps as many, or twice that in level 0.
    pub m: usize,
    /// How many near nodes those are chosen from.
    pub ef_construction: usize,
    /// The most levels.
    pub max_level: usize,
}

/// A directed edge.
#[derive(Clone, Copy)]
pub struct Edge {
    /// The neighbour.
    pub to: u32,
    /// How far it is.
    pub distance: f32,
    /// Whether it passes the selection heuristic: no shorter selected edge leads nearer to the
    /// neighbour. The others only fill spare slots.
    is_selected: bool,
}

/// A finished graph. In level 0, every node can be reached from the entry.
pub struct Graph {
    /// A node that is in every level.
    pub entry: u32,
    /// The nodes of each level, ascending, with their edges.
    pub levels: Vec<Vec<(u32, Vec<Edge>)>>,
}

impl Graph {
    /// A near node to a point, and its distance. `measure` gives the point's distances to nodes.
    pub(crate) fn nearest(
        &self,
        ef: usize,
        search: &mut Search,
        measure: &impl Fn(&[u32], &mut Vec<f32>),
    ) -> (u32, f32) {
        let mut nearest = (self.entry, f32::INFINITY);
        for (level, nodes) in self.levels.iter().enumerate().rev() {
            let neighbours = |node: u32| {
                let place = match level {
                    0 => node as usize,
                    _ => nodes.partition_point(|(other, _)| *other < node),
                };
                nodes[place].1.iter().map(|edge| edge.to)
            };
            let width = if level == 0 { ef } else { 1 };
            let found = search.run(nearest.0, width, neighbours, measure)[0];
            nearest = (found.node, found.distance);
        }
        nearest
    }
}

/// Builds the graph of all nodes, on all threads. Its edges depend on their timing.
pub fn build(space: &impl Space, options: Options, stop: Stop<'_>) -> Option<Graph> {
    let builder = Builder::new(space, options);
    let nodes = (0..space.count() as u32).into_par_iter();
    let insert = |search: &mut Search, node| (!stop()).then(|| builder.insert(node, search));
    (nodes.filter(|node| *node != builder.entry))
        .try_for_each_init(|| Search::new(space.count()), insert)?;
    Some(builder.finish())
}

/// Builds the graph on one thread, so that it is the same each time.
pub(crate) fn build_in_order(
    space: &impl Space,
    options: Options,
    stop: Stop<'_>,
) -> Option<Graph> {
    let (builder, mut search) = (Builder::new(space, options), Search::new(space.count()));
    let mut nodes = (0..space.count() as u32).filter(|node| *node != builder.entry);
    nodes.try_for_each(|node| (!stop()).then(|| builder.insert(node, &mut search)))?;
    Some(builder.finish())
}

struct Builder<'a, S> {
    space: &'a S,
    options: Options,
    entry: u32,
    /// A node has a list of edges in each of its levels. These say where each node's lists start.
    first_lists: Vec<usize>,
    /// Shortest first.
    lists: Vec<Mutex<Vec<Edge>>>,
    /// Each list's length and neighbours again, for searches, which a half-written one cannot harm.
    copies: Vec<AtomicU32>,
}

impl<'a, S: Space> Builder<'a, S> {
    fn new(space: &'a S, options: Options) -> Self {
        let mut random = SmallRng::seed_from_u64(0);
        let (mut first_lists, mut entry, mut greatest, mut total) = (vec![0], 0, 0, 0);
        for node in 0..space.count() as u32 {
            let level = -random.random::<f64>().ln() / (options.m as f64).ln();
            let height = (level as usize).min(options.max_level - 1) + 1;
            if height > greatest {
                (entry, greatest) = (node, height);
            }
            total += height;
            first_lists.push(total);
        }
        let copied = total * (2 * options.m + 1);
        Self {
            space,
            options,
            entry,
            first_lists,
            lists: (0..total).map(|_| Mutex::default()).collect(),
            copies: (0..copied).map(|_| AtomicU32::new(0)).collect(),
        }
    }

    fn finish(&self) -> Graph {
        let entry = self.entry;
        let mut levels = vec![Vec::new(); self.height(entry)];
        for node in 0..self.space.count() as u32 {
            for (level, nodes) in levels.iter_mut().enumerate().take(self.height(node)) {
                nodes.push((node, std::mem::take(&mut *self.edges(node, level))));
            }
        }
        connect(self.space, entry, &mut levels[0]);
        Graph { entry, levels }
    }

    fn height(&self, node: u32) -> usize {
        self.first_lists[node as usize + 1] - self.first_lists[node as usize]
    }

    fn edges(&self, node: u32, level: usize) -> MutexGuard<'_, Vec<Edge>> {
        let list = &self.lists[self.first_lists[node as usize] + level];
        list.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn copy(&self, node: u32, level: usize) -> &[AtomicU32] {
        let size = 2 * self.options.m + 1;
        &self.copies[(self.first_lists[node as usize] + level) * size..][..size]
    }

    fn publish(&self, node: u32, level: usize, edges: &[Edge]) {
        let copy = self.copy(node, level);
        for (slot, edge) in copy[1..].iter().zip(edges) {
            slot.store(edge.to, Release);
        }
        copy[0].store(edges.len() as u32, Release);
    }

    fn insert(&self, node: u32, search: &mut Search) {
        let measure = self.space.around(node);
        let (mut start, mut chosen) = (self.entry, Vec::new());
        for level in (0..self.height(self.entry)).rev() {
            let is_own = level < self.height(node);
            let width = if is_own {
                self.options.ef_construction
            } else {
                1
            };
            let neighbours = |node| {
                let copy = self.copy(node, level);
                let ids = copy[1..].iter().take(copy[0].load(Acquire) as usize);
                ids.map(|id| id.load(Acquire))
            };
            let near = search.run(start, width, neighbours, &measure);
            start = near[0].node;
            if is_own {
                let edges = self.choose(near);
                self.publish(node, level, &edges);
                self.edges(node, level).clone_from(&edges);
                chosen.push((level, edges));
            }
        }
        // Others can find the node from here on, so its own edges had to come first.
        for (level, edges) in chosen.into_iter().rev() {
            for edge in edges {
                self.link(edge.to, level, Edge { to: node, ..edge });
            }
        }
    }

    /// The `m` nearest that pass the heuristic, and the nearest others where those are too few.
    fn choose(&self, near: &[Candidate]) -> Vec<Edge> {
        let (mut selected, mut others) = (Vec::with_capacity(2 * self.options.m + 1), Vec::new());
        for candidate in near {
            let mut edge = Edge {
                to: candidate.node,
                distance: candidate.distance,
                is_selected: false,
            };
            edge.is_selected = self.is_selected(&edge, &selected);
            if edge.is_selected {
                &mut selected
            } else {
                &mut others
            }
            .push(edge);
            if selected.len() == self.options.m {
                break;
            }
        }
        others.truncate(self.options.m - selected.len());
        selected.extend(others);
        selected.sort_by(|a, b| a.distance.total_cmp(&b.distance));
        selected
    }

    fn is_selected(&self, edge: &Edge, shorter: &[Edge]) -> bool {
        let mut selected = shorter.iter().filter(|other| other.is_selected);
        selected.all(|other| {
            let gain = edge.distance - self.space.between(edge.to, other.to);
            // A node's duplicate is as far from everything as the node is. If that pruned an
            // edge, equal codes would keep edges only to each other, and trap searches.
            gain < 0.0 || (other.distance < edge.distance && gain <= TIE * edge.distance.abs())
        })
    }

    fn link(&self, node: u32, level: usize, mut new: Edge) {
        let mut edges = self.edges(node, level);
        let place = edges.partition_point(|edge| edge.distance <= new.distance);
        new.is_selected = self.is_selected(&new, &edges[..place]);
        edges.insert(place, new);
        // Once an edge is pruned, a longer one that it had pruned may pass.
        let mut any_pruned = false;
        for at in (place + 1..edges.len()).filter(|_| new.is_selected) {
            if any_pruned {
                edges[at].is_selected = self.is_selected(&edges[at], &edges[..at]);
            } else if edges[at].is_selected && !self.is_selected(&edges[at], &[new]) {
                (edges[at].is_selected, any_pruned) = (false, true);
            }
        }
        if edges.len() > self.options.m * if level == 0 { 2 } else { 1 } {
            let spare = edges.iter().rposition(|edge| !edge.is_selected);
            let dropped = spare.unwrap_or(edges.len() - 1);
            edges.remove(dropped);
        }
        self.publish(node, level, &edges);
    }
}

/// Pruning can take every edge that leads to a node, above all among equal vectors. Each such node
/// gets one, from a neighbour that has given none yet, or else from the last node that got one.
fn connect(space: &impl Space, entry: u32, nodes: &mut [(u32, Vec<Edge>)]) {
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
                distance: space.between(from, node),
                is_selected: false,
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

#[derive(Clone, Copy)]
struct Candidate {
    distance: f32,
    node: u32,
    is_expanded: bool,
}

/// One thread's buffers for beam searches.
pub(crate) struct Search {
    /// For each node, the last run that visited it.
    visited: Vec<u16>,
    run: u16,
    /// Nearest first.
    found: Vec<Candidate>,
    unvisited: Vec<u32>,
    distances: Vec<f32>,
}

impl Search {
    pub(crate) fn new(nodes: usize) -> Self {
        Self {
            visited: vec![0; nodes],
            run: 0,
            found: Vec::new(),
            unvisited: Vec::new(),
            distances: Vec::new(),
        }
    }

    /// Up to `width` near nodes, and at least one.
    fn run<N: ExactSizeIterator<Item = u32>>(
        &mut self,
        start: u32,
        width: usize,
        neighbours: impl Fn(u32) -> N,
        measure: &impl Fn(&[u32], &mut Vec<f32>),
    ) -> &[Candidate] {
        if self.run == u16::MAX {
            self.visited.fill(0);
            self.run = 0;
        }
        self.run += 1;
        self.found.clear();
        self.visit([start].into_iter());
        let mut next = 0;
        loop {
            self.distances.clear();
            measure(&self.unvisited, &mut self.distances);
            for (&node, &distance) in self.unvisited.iter().zip(&self.distances) {
                if self.found.len() < width || distance < self.found[width - 1].distance {
                    let place = self.found.partition_point(|c| c.distance <= distance);
                    let candidate = Candidate {
                        distance,
                        node,
                        is_expanded: false,
                    };
                    self.found.insert(place, candidate);
                    self.found.truncate(width);
                    next = next.min(place);
                }
            }
            let Some(skipped) = self.found[next..].iter().position(|c| !c.is_expanded) else {
                return &self.found;
            };
            next += skipped;
            self.found[next].is_expanded = true;
            self.visit(neighbours(self.found[next].node));
        }
    }

    /// Keeps the nodes that this run has not visited. A branch on that could not be predicted.
    fn visit(&mut self, nodes: impl ExactSizeIterator<Item = u32>) {
        self.unvisited.resize(nodes.len(), 0);
        let mut count = 0;
        for node in nodes {
            self.unvisited[count] = node;
            let last = std::mem::replace(&mut self.visited[node as usize], self.run);
            count += usize::from(last != self.run);
        }
        self.unvisited.truncate(count);
    }
}
