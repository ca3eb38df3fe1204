//! The kernels against brute force, on seeded points.

use lance_indexer_kernels::centroid_index::CentroidIndex;
use lance_indexer_kernels::distance::{self, Coordinate};
use lance_indexer_kernels::graph::{self, Graph, Options, Space};
use lance_indexer_kernels::kmeans::{KMeans, apportion, outliers};
use lance_indexer_kernels::nearest::{Centroids, Metric, Tiles};
use lance_indexer_kernels::sq_bounds;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

fn random(seed: u64, count: usize) -> Vec<f32> {
    let mut random = SmallRng::seed_from_u64(seed);
    (0..count).map(|_| random.random_range(-1.0..1.0)).collect()
}

fn distance(a: &[f32], b: &[f32], metric: Metric) -> f32 {
    let pairs = a.iter().zip(b);
    match metric {
        Metric::L2 => pairs.map(|(a, b)| (a - b).powi(2)).sum(),
        Metric::Dot => 1.0 - pairs.map(|(a, b)| a * b).sum::<f32>(),
    }
}

fn kmeans(dimension: usize) -> KMeans<'static> {
    KMeans {
        dimension,
        metric: Metric::L2,
        max_iters: 50,
        redos: 1,
        balances: true,
        isolates_outliers: true,
        stop: &|| false,
    }
}

#[test]
fn the_nearest_centroid_is_that_of_brute_force() {
    for seed in 0..200 {
        let mut sizes = SmallRng::seed_from_u64(seed);
        let [dimension, skipped, count, points] =
            [40, 3, 30, 100].map(|n| sizes.random_range(1..n));
        let (metric, offset) =
            [(Metric::L2, 0.0), (Metric::Dot, 0.0), (Metric::L2, 1e4)][count % 3];
        let moved = |values: Vec<f32>| values.iter().map(|x| x + offset).collect::<Vec<_>>();
        let width = skipped + dimension;
        let rows = moved(random(seed, points * width));
        let centroids = moved(random(!seed, count * dimension));

        let tiles = Tiles::new(&rows, width, skipped..width);
        let prepared = Centroids::new(&centroids, dimension, metric);
        let found: Vec<_> = prepared.nearest(&tiles).collect();

        assert_eq!(found.len(), points);
        for (row, (number, reported)) in rows.chunks(width).zip(found) {
            let all = centroids.chunks(dimension);
            let all: Vec<_> = all.map(|c| distance(&row[skipped..], c, metric)).collect();
            let least = all.iter().copied().fold(f32::INFINITY, f32::min);
            assert!((all[number as usize] - least).abs() < 1e-4, "seed {seed}");
            assert!((reported - least).abs() < 1e-4, "seed {seed}");
        }
    }
}

#[test]
fn kmeans_comes_near_the_least_loss_of_a_uniform_square() {
    let points = random(1, 2 * 30_000);
    for count in [16, 256, 400] {
        let centroids = kmeans(2).train(&points, count).unwrap();
        assert_eq!(centroids.len(), 2 * count);
        let tiles = Tiles::new(&points, 2, 0..2);
        let prepared = Centroids::new(&centroids, 2, Metric::L2);
        let loss = prepared.nearest(&tiles).map(|found| found.1).sum::<f32>() / 30_000.0;
        // What square cells of equal size would give.
        let ideal = 4.0 / count as f32 / 6.0;
        assert!(loss < 1.1 * ideal, "{count}: {loss} against {ideal}");
        assert_eq!(kmeans(2).train(&points, count).unwrap(), centroids);
    }
}

#[test]
fn kmeans_splits_the_clusters_that_common_topics_would_crowd() {
    const WIDTH: usize = 32;
    const CLUSTERS: usize = 64;
    const TOPICS: usize = 200;
    let largest = |seed: u64, balances| {
        let topics = random(!seed, TOPICS * WIDTH);
        let mut points = random(seed, 256 * CLUSTERS * WIDTH);
        let mut draws = SmallRng::seed_from_u64(seed + 100);
        for point in points.chunks_mut(WIDTH) {
            let topic = (TOPICS as f64).powf(draws.random::<f64>().powi(2)) as usize - 1;
            let middle = &topics[topic * WIDTH..];
            (point.iter_mut().zip(middle)).for_each(|(x, middle)| *x += 2.0 * middle);
        }
        let kmeans = KMeans {
            balances,
            ..kmeans(WIDTH)
        };
        let centroids = kmeans.train(&points, CLUSTERS).unwrap();
        let mut sizes = [0; CLUSTERS];
        let labels = kmeans.label(&points, &centroids).unwrap();
        labels.iter().for_each(|label| sizes[*label as usize] += 1);
        sizes.into_iter().max().unwrap()
    };
    let plain: Vec<_> = (0..6).map(|seed| largest(seed, false)).collect();
    let evened: Vec<_> = (0..6).map(|seed| largest(seed, true)).collect();
    let is_even = |size: &usize| *size <= 3 * 256;
    assert!(!plain.iter().all(is_even), "{plain:?}");
    assert!(evened.iter().all(is_even), "{evened:?}");
}

#[test]
fn kmeans_gives_every_centroid_for_few_distinct_or_huge_points() {
    for values in [&[1.0][..], &[1.0, 2.0, 3.0], &[f32::MAX, f32::MIN]] {
        let points: Vec<f32> = values.iter().copied().cycle().take(600).collect();
        for count in [1, 8, 300, 600] {
            let centroids = kmeans(1).train(&points, count).unwrap();
            assert_eq!(centroids.len(), count);
            assert!(centroids.iter().all(|x| x.is_finite()));
        }
    }
}

#[test]
fn centroids_of_equal_points_have_length_1_under_the_dot_product() {
    let kmeans = KMeans {
        metric: Metric::Dot,
        ..kmeans(1)
    };
    assert_eq!(kmeans.train(&[5.0; 600], 300).unwrap(), [1.0; 300]);
}

#[test]
fn apportioned_centroids_add_up_and_fit_their_groups() {
    let mut random = SmallRng::seed_from_u64(0);
    for _ in 0..1000 {
        let sizes: Vec<usize> = (0..6).map(|_| random.random_range(0..9)).collect();
        let count = random.random_range(0..=sizes.iter().sum());
        let shares = apportion(&sizes, count);
        assert_eq!(shares.iter().sum::<usize>(), count);
        assert!(shares.iter().zip(&sizes).all(|(share, size)| share <= size));
    }
}

#[test]
fn outliers_neither_take_the_other_points_centroids_nor_move_them() {
    let clean = random(5, 4000 * DIMENSION);
    let mut spoilt = clean.clone();
    for point in spoilt.chunks_mut(DIMENSION).step_by(50) {
        point.iter_mut().for_each(|x| *x *= 1e5);
    }
    let mut found = outliers(&spoilt, DIMENSION).into_iter().enumerate();
    assert!(found.all(|(at, found)| found == (at % 50 == 0)));
    for count in [1, 16, 300] {
        let loss = |points: &[f32]| {
            let centroids = kmeans(DIMENSION).train(points, count).unwrap();
            assert_eq!(centroids.len(), count * DIMENSION);
            let index = CentroidIndex::exact(centroids, DIMENSION, Metric::L2);
            index.nearest(&clean).iter().map(|f| f.1).sum::<f32>()
        };
        assert!(loss(&spoilt) < 1.1 * loss(&clean), "{count}");
    }
    let every_point = kmeans(DIMENSION).train(&spoilt[..200 * DIMENSION], 200);
    assert_eq!(every_point.unwrap().len(), 200 * DIMENSION);
}

#[test]
fn the_few_points_that_are_not_zero_are_no_outliers() {
    let mut points = vec![0.0; 5000 * DIMENSION];
    points.extend(random(6, 100 * DIMENSION));
    assert!(!outliers(&points, DIMENSION).contains(&true));
}

#[test]
fn distances_are_those_of_their_definitions_on_every_instruction_set() {
    for dimension in [1, 7, 16, 33, 100, 768] {
        let (a, b) = (random(7, dimension), random(8, dimension));
        let wide = |v: &[f32]| v.iter().map(|x| f64::from(*x)).collect::<Vec<_>>();
        for metric in [Metric::L2, Metric::Dot] {
            let single = distance::distance(&a, &b, metric);
            let double = distance::distance(&wide(&a), &wide(&b), metric);
            assert_eq!(single, f32::inline_distance(&a, &b, metric));
            assert_eq!(double, f64::inline_distance(&wide(&a), &wide(&b), metric));
            let right = distance(&a, &b, metric);
            assert!((single - right).abs() < 1e-2 && (double - right).abs() < 1e-2);
        }
        let bits = |v: &[f32]| v.iter().map(|x| x.to_bits() as u8).collect::<Vec<_>>();
        let (a, b) = (bits(&a), bits(&b));
        let right: u32 = a.iter().zip(&b).map(|(a, b)| (a ^ b).count_ones()).sum();
        assert_eq!(distance::distance(&a, &b, Metric::L2), right as f32);
    }
}

#[test]
fn a_graph_of_centroids_finds_the_nearest_and_the_same_on_any_number_of_threads() {
    let (centroids, points) = (random(9, 3000 * DIMENSION), random(10, 1000 * DIMENSION));
    for metric in [Metric::L2, Metric::Dot] {
        let exact = || CentroidIndex::exact(centroids.clone(), DIMENSION, metric);
        let [one, four] = [1, 4].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
            let index = pool.unwrap().install(|| exact().with_graph(&|| false));
            index.unwrap().nearest(&points)
        });
        assert_eq!(one, four);
        let right = exact().nearest(&points);
        let hits = one.iter().zip(&right).filter(|(a, b)| a == b).count();
        assert!(hits >= 950, "{metric:?}: {hits}");
    }
}

fn sq_bounds_of(points: &[f32], metric: Metric) -> (f64, f64) {
    let extents: Vec<_> = points.chunks(DIMENSION).map(extent).collect();
    sq_bounds::choose(&extents, metric)
}

fn extent(numbers: &[f32]) -> (f64, f64) {
    sq_bounds::extent(&numbers.iter().map(|x| f64::from(*x)).collect::<Vec<_>>())
}

#[test]
fn sq_bounds_leave_out_outliers_at_either_end() {
    for (step, factor) in [(1000, 1e5), (1000, 1e30), (100, 1e3), (20, 1e3)] {
        let mut points = random(11, 4000 * DIMENSION);
        for point in points.chunks_mut(DIMENSION).step_by(step) {
            point.iter_mut().for_each(|x| *x *= factor);
        }
        let (least, most) = sq_bounds_of(&points, Metric::L2);
        assert!(
            least < -0.99 && most > 0.99 && most - least < 15.0,
            "{step}"
        );
    }
    let mut points = random(12, 4000 * DIMENSION);
    points[77] = -9999.0;
    for metric in [Metric::L2, Metric::Dot] {
        assert_eq!(sq_bounds_of(&points, metric).1, extent(&points).1);
        assert!(sq_bounds_of(&points, metric).0 >= -1.0);
    }
}

#[test]
fn sq_bounds_are_the_whole_range_where_that_blurs_little() {
    let plain = random(13, 4000 * DIMENSION);
    let changed = |change: fn(usize, f32) -> f32| -> Vec<f32> {
        (plain.iter().enumerate().map(|(at, x)| change(at, *x))).collect()
    };
    for points in [
        changed(|_, x| x),
        changed(|_, x| x + 1000.0),
        changed(|_, _| 3.0),
        changed(|at, x| if at % 500 == 0 { x.abs() } else { 0.0 }),
        changed(|at, x| if at < 40 * DIMENSION { 5.0 * x } else { x }),
        plain[..DIMENSION].to_vec(),
    ] {
        for metric in [Metric::L2, Metric::Dot] {
            assert_eq!(sq_bounds_of(&points, metric), extent(&points));
        }
    }
}

struct Points(Vec<f32>);

const DIMENSION: usize = 8;
const OPTIONS: Options = Options {
    m: 6,
    ef_construction: 40,
    max_level: 4,
};

impl Space for Points {
    fn count(&self) -> usize {
        self.0.len() / DIMENSION
    }

    fn between(&self, a: u32, b: u32) -> f32 {
        let point = |at: u32| &self.0[at as usize * DIMENSION..][..DIMENSION];
        distance(point(a), point(b), Metric::L2)
    }

    fn around(&self, node: u32) -> impl Fn(&[u32], &mut Vec<f32>) {
        move |others, out| out.extend(others.iter().map(|other| self.between(node, *other)))
    }
}

fn reachable(graph: &Graph) -> usize {
    let (mut met, mut open) = (std::collections::HashSet::new(), vec![graph.entry]);
    while let Some(node) = open.pop() {
        if met.insert(node) {
            open.extend(graph.levels[0][node as usize].1.iter().map(|edge| edge.to));
        }
    }
    met.len()
}

#[test]
fn a_graph_links_nodes_to_their_nearest_within_their_levels() {
    let points = Points(random(2, 2000 * DIMENSION));
    let graph = graph::build(&points, OPTIONS, &|| false).unwrap();

    assert_eq!(reachable(&graph), 2000);
    for level in &graph.levels {
        let has = |node| level.binary_search_by_key(&node, |entry| entry.0).is_ok();
        assert!(has(graph.entry));
        for (node, edges) in level {
            assert!(edges.len() <= 2 * OPTIONS.m + 1);
            assert!(edges.iter().all(|edge| edge.to != *node && has(edge.to)));
        }
    }
    let linked = graph.levels[0].iter().filter(|(node, edges)| {
        let others = (0..2000).filter(|other| other != node);
        let distances = others.map(|other| points.between(*node, other));
        edges[0].distance == distances.fold(f32::INFINITY, f32::min)
    });
    assert!(linked.count() > 1900);
}

#[test]
fn every_one_of_many_equal_nodes_can_be_reached() {
    for count in [1, 2, 500] {
        let graph = graph::build(&Points(vec![1.0; count * DIMENSION]), OPTIONS, &|| false);
        assert_eq!(reachable(&graph.unwrap()), count);
    }
}

#[test]
fn equal_nodes_keep_edges_to_other_nodes() {
    let mut coordinates = random(4, 500 * DIMENSION);
    coordinates.extend([0.0; 20 * DIMENSION]);
    let graph = graph::build(&Points(coordinates), OPTIONS, &|| false).unwrap();

    let twins = graph.levels[0][500..].iter();
    let open = twins.filter(|(_, edges)| edges.iter().any(|edge| edge.to < 500));
    assert_eq!(open.count(), 20);
}

#[test]
fn work_that_is_stopped_gives_nothing() {
    let points = Points(random(3, 100 * DIMENSION));
    assert!(graph::build(&points, OPTIONS, &|| true).is_none());
    let stopped = KMeans {
        stop: &|| true,
        ..kmeans(DIMENSION)
    };
    assert!(stopped.train(&points.0, 4).is_none());
}
