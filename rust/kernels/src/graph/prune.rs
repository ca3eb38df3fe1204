//! HNSW's neighbour-selection heuristic.

use super::space::Subset;
use super::{Edge, Ranked};

/// Distances that differ by no more than this fraction differ by rounding.
const TIE: f32 = 1e-5;

/// One thread's buffers for cutting lists of edges down to a length.
pub(super) struct Pruner<'a> {
    ranked: &'a Ranked<'a>,
    most: usize,
    /// The node and its neighbours. The edges below lead to places in it.
    near: Subset<'a>,
    measured: Vec<Edge>,
    selected: Vec<Edge>,
    others: Vec<Edge>,
}

impl<'a> Pruner<'a> {
    pub fn new(ranked: &'a Ranked<'a>, most: usize) -> Self {
        Self {
            ranked,
            most,
            near: Subset::new(ranked.space),
            measured: Vec::new(),
            selected: Vec::new(),
            others: Vec::new(),
        }
    }

    /// Of a rank's neighbours, keeps the nearest that are no nearer to one that is kept, and fills
    /// spare slots with the nearest of the others.
    pub fn prune(&mut self, rank: u32, mut neighbours: Vec<u32>) -> Vec<u32> {
        if neighbours.len() <= self.most {
            return neighbours;
        }
        // Ties then fall the same way, in whatever order the threads found the neighbours.
        neighbours.sort_unstable();
        let ranks = neighbours.iter().chain([&rank]);
        (self.near).load(ranks.map(|rank| self.ranked.nodes[*rank as usize]));
        let own = neighbours.len() as u32;
        self.measured.extend((0..own).map(|to| Edge {
            to,
            distance: self.near.between(own, to),
        }));
        self.measured.sort_unstable_by(Edge::order);
        for edge in self.measured.drain(..) {
            let is_selected = self.selected.iter().all(|other| {
                let gain = edge.distance - self.near.between(edge.to, other.to);
                // A node's duplicate is as far from everything as the node is. If that pruned an
                // edge, equal codes would keep edges only to each other, and trap searches.
                gain < 0.0 || (other.distance < edge.distance && gain <= TIE * edge.distance.abs())
            });
            match is_selected {
                true => self.selected.push(edge),
                false => self.others.push(edge),
            }
            if self.selected.len() == self.most {
                break;
            }
        }
        let kept = self.selected.drain(..).chain(self.others.drain(..));
        let kept = kept.take(self.most);
        kept.map(|edge| neighbours[edge.to as usize]).collect()
    }
}
