//! The kernels against brute force, on seeded points.

use std::sync::Arc;

use lance_indexer_kernels::centroid_index::{CentroidIndex, Found};
use lance_indexer_kernels::codebook::Trainer;
use lance_indexer_kernels::distance;
use lance_indexer_kernels::kmeans::KMeans;
use lance_indexer_kernels::nearest::{Centroids, Metric, Tiles};
use lance_indexer_kernels::points::Frame;
use lance_indexer_kernels::sample::Sample;
use lance_indexer_kernels::{outliers, sq_bounds};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

const DIMENSION: usize = 8;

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

const KMEANS: KMeans = KMeans {
    max_iters: 50,
    stop: &|| false,
};

fn sample(points: &[f32], dimension: usize, metric: Metric, count: usize) -> Sample {
    Sample::of(
        &Arc::new(Frame::new(points, dimension, metric, count)),
        points,
    )
}

fn kmeans(points: &[f32], dimension: usize, count: usize) -> Vec<f32> {
    let sample = sample(points, dimension, Metric::L2, count);
    KMEANS.train(&sample, count).unwrap()
}

fn index(centroids: &[f32], dimension: usize, metric: Metric) -> CentroidIndex {
    CentroidIndex::new(centroids.to_vec(), dimension, metric, &|| false).unwrap()
}

fn brute_force(points: &[f32], centroids: &[f32], dimension: usize, metric: Metric) -> Vec<Found> {
    let nearest = |point| {
        let all = centroids.chunks(dimension);
        let all = (0..).zip(all.map(|centroid| distance::distance(point, centroid, metric)));
        all.fold((0, f32::INFINITY), |a, b| if b.1 < a.1 { b } else { a })
    };
    points.chunks(dimension).map(nearest).collect()
}

fn loss(points: &[f32], centroids: &[f32], dimension: usize) -> f32 {
    let found = index(centroids, dimension, Metric::L2).nearest(points);
    found.iter().map(|found| found.1).sum::<f32>() / found.len() as f32
}

fn outliers_among(points: &[f32]) -> Vec<bool> {
    let square = |point| distance(point, &[0.0; DIMENSION], Metric::L2);
    outliers::by_squares(&Vec::from_iter(points.chunks(DIMENSION).map(square)))
}

/// Points around 300 topics, whose later coordinates vary less, as an embedding's do.
fn embeddings(seed: u64, count: usize, dimension: usize) -> Vec<f32> {
    let (topics, mut points) = (random(0, 300 * dimension), random(seed, count * dimension));
    for (point, topic) in points
        .chunks_mut(dimension)
        .zip(topics.chunks(dimension).cycle())
    {
        for (nth, (x, topic)) in point.iter_mut().zip(topic).enumerate() {
            *x = (*x + topic) / (nth as f32 + 1.0).sqrt() + 0.05;
        }
    }
    points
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
        let centroids = kmeans(&points, 2, count);
        assert_eq!(centroids.len(), 2 * count);
        let loss = loss(&points, &centroids, 2);
        // What square cells of equal size would give.
        let ideal = 4.0 / count as f32 / 6.0;
        assert!(loss < 1.1 * ideal, "{count}: {loss} against {ideal}");
        assert_eq!(kmeans(&points, 2, count), centroids);
    }
}

#[test]
fn kmeans_splits_the_clusters_that_common_topics_would_crowd() {
    const WIDTH: usize = 32;
    const CLUSTERS: usize = 64;
    const TOPICS: usize = 200;
    let largest = |seed: u64| {
        let topics = random(!seed, TOPICS * WIDTH);
        let mut points = random(seed, 256 * CLUSTERS * WIDTH);
        let mut draws = SmallRng::seed_from_u64(seed + 100);
        for point in points.chunks_mut(WIDTH) {
            let topic = (TOPICS as f64).powf(draws.random::<f64>().powi(2)) as usize - 1;
            let middle = &topics[topic * WIDTH..];
            (point.iter_mut().zip(middle)).for_each(|(x, middle)| *x += 2.0 * middle);
        }
        let (centroids, mut sizes) = (kmeans(&points, WIDTH, CLUSTERS), [0; CLUSTERS]);
        let found = index(&centroids, WIDTH, Metric::L2).nearest(&points);
        found.iter().for_each(|found| sizes[found.0 as usize] += 1);
        sizes.into_iter().max().unwrap()
    };
    let sizes: Vec<_> = (0..6).map(largest).collect();
    assert!(sizes.iter().all(|size| *size <= 3 * 256), "{sizes:?}");
}

#[test]
fn kmeans_gives_every_centroid_for_few_distinct_or_huge_points() {
    for values in [&[1.0][..], &[1.0, 2.0, 3.0], &[f32::MAX, f32::MIN]] {
        for (dimension, count) in [(1, 1), (1, 8), (1, 300), (1, 600), (64, 8), (64, 300)] {
            let points = values.iter().cycle().take(600);
            let points: Vec<f32> = points.flat_map(|x| vec![*x; dimension]).collect();
            let centroids = kmeans(&points, dimension, count);
            assert_eq!(centroids.len(), count * dimension);
            assert!(centroids.iter().all(|x| x.is_finite()));
        }
    }
}

#[test]
fn centroids_of_equal_points_have_length_1_under_the_dot_product() {
    let sample = sample(&[5.0; 600], 1, Metric::Dot, 300);
    assert_eq!(KMEANS.train(&sample, 300).unwrap(), [1.0; 300]);
}

#[test]
fn kmeans_on_rounded_and_projected_points_finds_their_topics() {
    let (points, others) = (embeddings(1, 12_000, 384), embeddings(2, 900, 384));
    let [one, four] = [1, 4].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        pool.unwrap().install(|| kmeans(&points, 384, 600))
    });
    assert_eq!(one, four);
    // The variance around a topic.
    let least: f32 = (1..=384).map(|nth| 1.0 / 3.0 / nth as f32).sum();
    let found = loss(&others, &one, 384);
    assert!(found < 1.1 * least, "{found} against {least}");
}

#[test]
fn a_larger_sample_refines_the_centroids_of_a_small_one() {
    let (points, others) = (embeddings(1, 12_000, 64), embeddings(2, 3000, 64));
    let rough = kmeans(&points[..600 * 64], 64, 200);
    let refined = KMEANS.refine(&sample(&points, 64, Metric::L2, 200), rough.clone());
    let [rough, refined, anew] =
        [rough, refined.unwrap(), kmeans(&points, 64, 200)].map(|them| loss(&others, &them, 64));
    assert!(
        refined < 0.95 * rough && refined < 1.02 * anew,
        "{rough}, {refined}, {anew}"
    );
}

#[test]
fn a_codebook_comes_near_the_least_loss_of_a_uniform_square() {
    let points = random(1, 2 * 30_000);
    let trainer = Trainer {
        dimension: 2,
        max_iters: 50,
        redos: 1,
        stop: &|| false,
    };
    for count in [16, 256] {
        let codewords = trainer.train(&points, &[false; 30_000], count).unwrap();
        let (loss, ideal) = (loss(&points, &codewords, 2), 4.0 / count as f32 / 6.0);
        assert!(loss < 1.05 * ideal, "{count}: {loss} against {ideal}");
    }
    let stopped = Trainer {
        stop: &|| true,
        ..trainer
    };
    assert!(stopped.train(&points, &[false; 30_000], 16).is_none());
}

#[test]
fn kmeans_that_is_stopped_gives_nothing() {
    let stopped = KMeans {
        stop: &|| true,
        ..KMEANS
    };
    let sample = sample(&random(3, 800), DIMENSION, Metric::L2, 4);
    assert!(stopped.train(&sample, 4).is_none());
}

#[test]
fn outliers_neither_take_the_other_points_centroids_nor_move_them() {
    let clean = random(5, 4000 * DIMENSION);
    let mut spoilt = clean.clone();
    for point in spoilt.chunks_mut(DIMENSION).step_by(50) {
        point.iter_mut().for_each(|x| *x *= 1e5);
    }
    let mut found = outliers_among(&spoilt).into_iter().enumerate();
    assert!(found.all(|(at, found)| found == (at % 50 == 0)));
    for count in [1, 16, 300] {
        let loss = |points: &[f32]| {
            let centroids = kmeans(points, DIMENSION, count);
            assert_eq!(centroids.len(), count * DIMENSION);
            loss(&clean, &centroids, DIMENSION)
        };
        assert!(loss(&spoilt) < 1.1 * loss(&clean), "{count}");
    }
    let every_point = kmeans(&spoilt[..200 * DIMENSION], DIMENSION, 200);
    assert_eq!(every_point.len(), 200 * DIMENSION);
}

#[test]
fn the_few_points_that_are_not_zero_are_no_outliers() {
    let mut points = vec![0.0; 5000 * DIMENSION];
    points.extend(random(6, 100 * DIMENSION));
    assert!(!outliers_among(&points).contains(&true));
}

#[test]
fn distances_are_those_of_their_definitions() {
    for dimension in [1, 7, 16, 33, 100, 768] {
        let (a, b) = (random(1, dimension), random(2, dimension));
        for metric in [Metric::L2, Metric::Dot] {
            let error = distance::distance(&a, &b, metric) - distance(&a, &b, metric);
            assert!(error.abs() < 1e-2);
        }
    }
}

#[test]
fn an_index_of_few_centroids_finds_the_nearest_whatever_the_points_are_like() {
    let changes: [fn(usize, f32) -> f32; 7] = [
        |_, x| x,
        |_, x| x + 1e4,
        |at, x| x + if at % 2 == 0 { 1e3 } else { 0.0 },
        |at, x| x * if at % 9 == 0 { 1e5 } else { 1.0 },
        |at, x| x * if at % 9 == 0 { 1e25 } else { 1.0 },
        |at, _| (at as f32).sqrt(),
        |_, x| f32::from(x > 0.8),
    ];
    for (seed, change) in (0..140).zip(changes.iter().cycle()) {
        let mut sizes = SmallRng::seed_from_u64(seed);
        let [dimension, count] = [200, 400].map(|most| sizes.random_range(1..most));
        let [points, centroids] = [(seed, 50), (!seed, count)].map(|(seed, count)| {
            let numbers = random(seed, count * dimension).into_iter().enumerate();
            Vec::from_iter(numbers.map(|(at, x)| change(at / dimension, x)))
        });
        for metric in [Metric::L2, Metric::Dot] {
            let found = index(&centroids, dimension, metric).nearest(&points);
            let right = brute_force(&points, &centroids, dimension, metric);
            let overflows = metric == Metric::Dot && seed % 7 == 4;
            assert!(overflows || found == right, "seed {seed}, {metric:?}");
        }
    }
}

#[test]
fn an_index_of_many_centroids_seldom_misses_and_answers_each_point_alone() {
    for (dimension, count) in [(8, 20_000), (384, 1000), (384, 7000)] {
        let (centroids, points) = (
            embeddings(9, count, dimension),
            embeddings(10, 200, dimension),
        );
        for metric in [Metric::L2, Metric::Dot] {
            let on = |threads| {
                let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
                pool.unwrap()
                    .install(|| index(&centroids, dimension, metric))
            };
            let (found, other) = (on(1).nearest(&points), on(4));
            let alone = points
                .chunks(dimension)
                .flat_map(|point| other.nearest(point));
            assert_eq!(found, alone.collect::<Vec<_>>());
            let right = brute_force(&points, &centroids, dimension, metric);
            let hits = found.iter().zip(&right).filter(|(a, b)| a == b).count();
            assert!(hits >= 194, "{count} under {metric:?}: {hits}");
        }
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
