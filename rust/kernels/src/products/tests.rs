use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::*;

/// Random vectors, and those that come nearest to an overflow or have no usable length.
fn vectors(dimension: usize) -> Vec<Vec<f32>> {
    let mut random = SmallRng::seed_from_u64(dimension as u64);
    let mut draw = |size: f32| -> Vec<f32> {
        let coordinates = (0..dimension).map(|_| size * random.random_range(-1.0..1.0));
        coordinates.collect()
    };
    let mut vectors: Vec<_> = (0..110).map(|n| draw(2_f32.powi(n - 70))).collect();
    for x in [1.0, -1.0, 0.0, f32::MAX, f32::NAN] {
        for every in [1, 2, 7, 16, 64] {
            let spaced = (0..dimension).map(|n| if n % every < 2 { x } else { 0.0 });
            vectors.push(spaced.collect());
        }
    }
    vectors
}

#[test]
fn every_instruction_set_gives_the_exact_products_of_the_steps() {
    for dimension in [1, 5, 64, 100, 768] {
        let (vectors, centre) = (vectors(dimension), vec![0.0; dimension]);
        let mut rows = Rows::with_capacity(dimension, 0);
        vectors.iter().for_each(|row| rows.push(row, &centre));
        let all: Vec<u32> = (0..rows.count() as u32).rev().collect();
        let panels = Panels::new(&rows, &all[1..]);
        let (mut chosen, mut portable) = (Vec::new(), Vec::new());
        panels.products(&rows, &all, &mut chosen);
        panels.by_tiles(&rows, &all, &mut portable, tile_portable);
        assert_eq!(chosen, portable);
        for (a, products) in all.iter().zip(chosen.chunks(panels.stride())) {
            for (b, product) in all[1..].iter().zip(products) {
                let pairs = rows.steps(*a).iter().zip(rows.steps(*b));
                let right: i32 = pairs.map(|(a, b)| i32::from(*a) * i32::from(*b)).sum();
                assert_eq!((*product, rows.product(*a, *b)), (right, right));
            }
        }
    }
}

#[test]
fn scaled_products_are_near_the_dot_products_of_the_centred_vectors() {
    let (vectors, centre) = (&vectors(768)[65..75], vec![0.25; 768]);
    let mut rows = Rows::with_capacity(768, 0);
    vectors.iter().for_each(|row| rows.push(row, &centre));
    for (a, b) in (0..10).flat_map(|a| (0..a).map(move |b| (a, b))) {
        let pairs = vectors[a].iter().zip(&vectors[b]);
        let right: f32 = pairs.map(|(a, b)| (a - 0.25) * (b - 0.25)).sum();
        let found = rows.product(a as u32, b as u32) as f32 * rows.scales()[a] * rows.scales()[b];
        assert!((found - right).abs() < 0.005 * (rows.norms()[a] * rows.norms()[b]).sqrt());
    }
}
