//! The `fst` crate reads an encoded map as it reads its own.

use std::collections::{BTreeMap, BTreeSet};

use fst::{IntoStreamer, Map};
use lance_indexer_kernels::term_map;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// Gives the terms numbers of every width, and returns the map's size as a share of the crate's.
fn assert_holds(terms: impl IntoIterator<Item = Vec<u8>>, seed: u64) -> f64 {
    let mut random = SmallRng::seed_from_u64(seed);
    let number = |term| {
        (
            term,
            (random.random::<u64>() >> 32 >> random.random_range(0..=32)) as u32,
        )
    };
    let right: BTreeMap<_, _> = terms.into_iter().map(number).collect();
    let found = Map::new(term_map::encode(right.iter().map(|(t, n)| (&t[..], *n)))).unwrap();
    let stock = Map::from_iter(right.iter().map(|(term, n)| (term, u64::from(*n)))).unwrap();

    found.as_fst().verify().unwrap();
    assert_eq!(found.len(), right.len(), "seed {seed}");
    let listed =
        |map: &Map<Vec<u8>>, from: &[u8]| map.range().ge(from).into_stream().into_byte_vec();
    for from in [&b""[..], b"ab", b"\x80"] {
        assert_eq!(listed(&found, from), listed(&stock, from), "seed {seed}");
    }
    for term in right.keys() {
        let shorter = &term[..term.len().saturating_sub(1)];
        let changed = [shorter, &[random.random()]].concat();
        for asked in [term, shorter, &changed, &[term, &b"a"[..]].concat()] {
            assert_eq!(found.get(asked), stock.get(asked), "{asked:?}, seed {seed}");
        }
    }
    found.as_fst().size() as f64 / stock.as_fst().size() as f64
}

#[test]
fn random_terms_are_all_found() {
    for seed in 0..2000 {
        let mut random = SmallRng::seed_from_u64(seed);
        let letters = [1, 2, 3, 26, 40, 70, 256][random.random_range(0..7)];
        let longest = random.random_range(0..12);
        let count = random.random_range(0..1 << (seed % 10));
        let term = |_| {
            let length = random.random_range(0..=longest);
            let letter = |_| b'a'.wrapping_add(random.random_range(0..letters) as u8);
            Vec::from_iter((0..length).map(letter))
        };
        assert_holds(BTreeSet::from_iter((0..count).map(term)), seed);
    }
}

#[test]
fn every_byte_labels_an_edge() {
    assert_holds((0..=u8::MAX).map(|byte| vec![byte; 4]), 0);
}

#[test]
fn a_node_has_any_number_of_edges() {
    for edges in 0..=256 {
        let longer = (0..edges).map(|byte| vec![b'x', (255 - byte) as u8]);
        assert_holds(longer.clone(), edges);
        assert_holds(longer.chain([b"x".to_vec()]), edges);
    }
}

#[test]
fn long_and_nested_terms_need_no_stack() {
    let long = vec![b'a'; 200_000];
    assert_holds([[&long[..], b"b"].concat(), [&long[..], b"c"].concat()], 0);
    assert_holds((0..2000).map(|length| long[..length].to_vec()), 1);
}

#[test]
fn a_large_map_is_about_as_small_as_the_crates() {
    let mut random = SmallRng::seed_from_u64(0);
    for ending in ["", "hausen", "город"] {
        let letters = |_| Vec::from_iter((0..7).map(|_| random.random_range(b'a'..=b'z')));
        let terms = (0..50_000).map(letters);
        let share = assert_holds(terms.map(|term| [&term, ending.as_bytes()].concat()), 0);
        assert!(share < 1.1, "{share} with the ending {ending:?}");
    }
}

#[test]
#[should_panic(expected = "terms must ascend")]
fn terms_out_of_order_are_refused() {
    term_map::encode([(&b"b"[..], 0), (b"a", 1)]);
}
