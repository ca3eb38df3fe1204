//! Graphs against brute force, on seeded points.

use std::collections::HashSet;

use lance_indexer_kernels::Stop;
use lance_indexer_kernels::distance::distance;
use lance_indexer_kernels::graph::{self, Codes, Graph, Options, Space};
use lance_indexer_kernels::nearest::Metric;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

const DIMENSION: usize = 8;
const OPTIONS: Options = Options {
    m: 6,
    ef_construction: 40,
    max_level: 4,
};

fn random(seed: u64, points: usize) -> Vec<f32> {
    let mut random = SmallRng::seed_from_u64(seed);
    let coordinate = |_| random.random_range(-1.0..1.0);
    (0..points * DIMENSION).map(coordinate).collect()
}

fn between(points: &[f32], metric: Metric, a: u32, b: u32) -> f32 {
    let point = |node: u32| &points[node as usize * DIMENSION..][..DIMENSION];
    distance(point(a), point(b), metric)
}

fn of_codes(points: &[f32], codes: Codes<'_>, metric: Metric, stop: Stop<'_>) -> Option<Graph> {
    let space = Space {
        count: points.len() / DIMENSION,
        dimension: DIMENSION,
        codes,
        metric,
        between: &|a, b| between(points, metric, a, b),
    };
    graph::build(&space, OPTIONS, stop)
}

fn build(points: &[f32], metric: Metric) -> Graph {
    of_codes(points, Codes::Floats(points), metric, &|| false).unwrap()
}

fn reachable(graph: &Graph) -> usize {
    let (mut met, mut open) = (HashSet::new(), vec![graph.entry]);
    while let Some(node) = open.pop() {
        if met.insert(node) {
            open.extend(graph.levels[0][node as usize].1.iter().map(|edge| edge.to));
        }
    }
    met.len()
}

/// The share of some nodes whose first edge is to their nearest.
fn share_linked_to_nearest(points: &[f32], metric: Metric, graph: &Graph) -> f64 {
    let count = graph.levels[0].len();
    let linked = (graph.levels[0].iter().step_by(count / 500)).filter(|(node, edges)| {
        let others = (0..count as u32).filter(|other| other != node);
        let distances = others.map(|other| between(points, metric, *node, other));
        edges[0].distance == distances.fold(f32::INFINITY, f32::min)
    });
    linked.count() as f64 / 500.0
}

#[test]
fn a_graph_links_nodes_to_their_nearest_within_their_levels() {
    // The second has several windows of ranks.
    for count in [2000, 20_000] {
        let points = random(2, count);
        let graph = build(&points, Metric::L2);

        assert_eq!(reachable(&graph), count);
        assert!(share_linked_to_nearest(&points, Metric::L2, &graph) > 0.95);
        for level in &graph.levels {
            let has = |node| level.binary_search_by_key(&node, |entry| entry.0).is_ok();
            assert!(has(graph.entry));
            for (node, edges) in level {
                let neighbours: HashSet<u32> = edges.iter().map(|edge| edge.to).collect();
                assert!(neighbours.len() == edges.len() && edges.len() <= 2 * OPTIONS.m + 1);
                assert!(neighbours.iter().all(|to| to != node && has(*to)));
            }
        }
    }
}

#[test]
fn tight_clusters_that_lie_far_apart_are_linked_as_well() {
    let (mut points, centres) = (random(5, 2000), random(6, 4));
    (points.iter_mut().zip(centres.iter().cycle())).for_each(|(x, centre)| *x += 1e4 * centre);
    points[3] = 1e12;
    let graph = build(&points, Metric::L2);

    assert_eq!(reachable(&graph), 2000);
    assert!(share_linked_to_nearest(&points, Metric::L2, &graph) > 0.95);
}

#[test]
fn the_dot_product_links_unit_vectors_to_their_nearest() {
    let mut points = random(7, 2000);
    for point in points.chunks_mut(DIMENSION) {
        point[0] += 2.0;
        let length = point.iter().map(|x| x * x).sum::<f32>().sqrt();
        point.iter_mut().for_each(|x| *x /= length);
    }
    let graph = build(&points, Metric::Dot);

    assert!(share_linked_to_nearest(&points, Metric::Dot, &graph) > 0.95);
}

#[test]
fn codes_give_the_graph_of_the_points_that_they_stand_for() {
    let mut seeded = SmallRng::seed_from_u64(8);
    let bytes: Vec<u8> = (0..600 * DIMENSION).map(|_| seeded.random()).collect();
    let codebook = random(9, 256);
    let product = |bits| Codes::Product {
        codes: &bytes,
        bits,
        codebook: &codebook,
        width: 2,
    };
    let decode = |numbers: Vec<u8>, codewords: usize| -> Vec<f32> {
        let codeword = |(place, number): (usize, u8)| {
            let first = 2 * (place % 4 * codewords + usize::from(number));
            [codebook[first], codebook[first + 1]]
        };
        let numbers = numbers.into_iter().take(600 * 4);
        numbers.enumerate().flat_map(codeword).collect()
    };
    let scalar = Codes::Scalar {
        codes: &bytes,
        least: -3.0,
        step: 0.5,
    };
    let steps = bytes.iter().map(|code| -3.0 + 0.5 * f32::from(*code));
    let bits = |byte: &u8| [0, 1, 2, 3, 4, 5, 6, 7].map(|bit| f32::from(byte >> bit & 1));
    let halves = bytes.iter().flat_map(|byte| [byte & 15, byte >> 4]);

    for (codes, points) in [
        (scalar, steps.collect()),
        (Codes::Bits(&bytes), bytes.iter().flat_map(bits).collect()),
        (product(8), decode(bytes.clone(), 256)),
        (product(4), decode(halves.collect(), 16)),
    ] {
        let graph = of_codes(&points, codes, Metric::L2, &|| false).unwrap();
        assert!(graph == build(&points, Metric::L2));
    }
}

#[test]
fn a_graph_is_the_same_on_any_number_of_threads() {
    let points = random(10, 3000);
    let [one, many] = [1, 5].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        pool.unwrap().install(|| build(&points, Metric::L2))
    });
    assert!(one == many);
}

#[test]
fn every_one_of_many_equal_nodes_can_be_reached() {
    for count in [1, 2, 41, 5000] {
        let graph = build(&vec![1.0; count * DIMENSION], Metric::L2);
        assert_eq!(reachable(&graph), count);
    }
}

#[test]
fn nodes_whose_distances_overflow_can_be_reached() {
    let points: Vec<f32> = random(11, 300).iter().map(|x| x * f32::MAX).collect();
    for metric in [Metric::L2, Metric::Dot] {
        assert_eq!(reachable(&build(&points, metric)), 300);
    }
}

#[test]
fn equal_nodes_keep_edges_to_other_nodes() {
    let mut points = random(4, 500);
    points.extend([0.0; 20 * DIMENSION]);
    let graph = build(&points, Metric::L2);

    let twins = graph.levels[0][500..].iter();
    let open = twins.filter(|(_, edges)| edges.iter().any(|edge| edge.to < 500));
    assert_eq!(open.count(), 20);
}

#[test]
fn a_build_that_is_stopped_gives_nothing() {
    let points = random(3, 100);
    assert!(of_codes(&points, Codes::Floats(&points), Metric::L2, &|| true).is_none());
}
