//! Finds a near centroid of one point at a time, for any element type and any number of centroids.
//!
//! The answer follows from the centroids and the point alone: not from the threads, the processor,
//! or the other points. Tasks that assign the same vector must agree on its partition.

use crate::Stop;
use crate::distance::{Coordinate, distance};
use crate::graph::{self, Graph, Options, Search, Space};
use crate::nearest::Metric;

/// Lance assigns through a graph with this `m` and about this `ef`, which it builds in parallel.
const GRAPH: Options = Options {
    m: 12,
    ef_construction: 32,
    max_level: 7,
};
const EF: usize = 16;

/// Centroids, and perhaps an HNSW graph of them.
pub struct CentroidIndex<T> {
    values: Vec<T>,
    dimension: usize,
    metric: Metric,
    graph: Option<Graph>,
}

impl<T: Coordinate> CentroidIndex<T> {
    /// Measures every centroid. `values` holds one or more, end to end.
    pub fn exact(values: Vec<T>, dimension: usize, metric: Metric) -> Self {
        Self {
            values,
            dimension,
            metric,
            graph: None,
        }
    }

    /// Measures a few hundred centroids for a point, and may miss the nearest.
    pub fn with_graph(mut self, stop: Stop<'_>) -> Option<Self> {
        self.graph = Some(graph::build_in_order(&self, GRAPH, stop)?);
        Some(self)
    }

    /// The number of each point's centroid, and its distance.
    pub fn nearest(&self, points: &[T]) -> Vec<(u32, f32)> {
        let mut search = Search::new(self.count());
        let nearest = |point: &[T]| match &self.graph {
            Some(graph) => graph.nearest(EF, &mut search, &self.distances_from(point)),
            None => {
                let all = (0..self.count() as u32).map(|id| (id, self.distance_to(point, id)));
                let nearer = |a: (u32, f32), b: (u32, f32)| if b.1 < a.1 { b } else { a };
                all.fold((0, f32::INFINITY), nearer)
            }
        };
        points.chunks_exact(self.dimension).map(nearest).collect()
    }

    fn centroid(&self, id: u32) -> &[T] {
        &self.values[id as usize * self.dimension..][..self.dimension]
    }

    fn distance_to(&self, point: &[T], id: u32) -> f32 {
        distance(point, self.centroid(id), self.metric)
    }

    fn distances_from(&self, point: &[T]) -> impl Fn(&[u32], &mut Vec<f32>) {
        move |ids, out| out.extend(ids.iter().map(|id| self.distance_to(point, *id)))
    }
}

impl<T: Coordinate> Space for CentroidIndex<T> {
    fn count(&self) -> usize {
        self.values.len() / self.dimension
    }

    fn between(&self, a: u32, b: u32) -> f32 {
        self.distance_to(self.centroid(a), b)
    }

    fn around(&self, node: u32) -> impl Fn(&[u32], &mut Vec<f32>) {
        self.distances_from(self.centroid(node))
    }
}
