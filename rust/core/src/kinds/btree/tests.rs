//! The sorts and codecs, against plain models on seeded rows.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, BooleanArray, StringArray, make_array, make_comparator,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use futures::executor::block_on;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use uuid::Uuid;

use super::buckets::Buckets;
use super::codec::Codec;
use super::key::Keys;
use super::lengths::KeyLengths;
use super::payload;
use super::rows::{KeyedRows, Position};
use super::runs::Merger;
use super::sort::Sorter;
use crate::shuffle::exchange::{Exchange, Label};

fn codec(has_words: bool) -> Codec {
    let types = [DataType::Binary, DataType::UInt64];
    Codec::new(&types[usize::from(has_words)]).unwrap()
}

/// Words that are even, few, skewed or nearly sorted, by the seed.
fn word(seed: u64, row: usize, random: &mut SmallRng) -> u64 {
    match seed / 2 % 4 {
        0 => random.random(),
        1 => u64::MAX - random.random_range(0..5),
        2 => random.random::<u64>() >> random.random_range(0..64),
        _ => 1000 * row as u64 + random.random_range(0..5000),
    }
}

/// Bytes with shared prefixes, zeros, and lengths around those of the sort's prefixes.
fn bytes(seed: u64, random: &mut SmallRng) -> Vec<u8> {
    let mut key = vec![7; [0, 6, 7, 50][seed as usize / 2 % 4]];
    let length = random.random_range(0..17);
    key.extend((0..length).map(|_| [0, 1, 255][random.random_range(0..3)]));
    key
}

/// Rows in the order of their addresses: words for an even seed, and bytes for an odd one.
fn rows(seed: u64, count: usize) -> KeyedRows {
    let random = &mut SmallRng::seed_from_u64(seed);
    let mut rows = KeyedRows::new(&codec(seed.is_multiple_of(2)));
    let nulls = [0.0, 0.0, 0.3][seed as usize % 3];
    for row in 0..count {
        let address = ((row as u64 / 1000) << 32) + row as u64 % 1000;
        if random.random_bool(nulls) {
            rows.null_addresses.push(address);
            continue;
        }
        rows.addresses.push(address);
        match &mut rows.keys {
            Keys::Words(words) => words.push(word(seed, row, random)),
            Keys::Bytes(keys) => keys.push(&bytes(seed, random)),
        }
    }
    rows
}

fn positions(rows: &KeyedRows) -> Vec<Position> {
    (0..rows.len()).map(|at| rows.position(at)).collect()
}

fn sorted_positions(rows: &KeyedRows) -> Vec<Position> {
    let mut positions = positions(rows);
    positions.sort();
    positions
}

#[test]
fn the_radix_sort_orders_by_key_and_then_by_address() {
    let mut sorter = Sorter::default();
    for seed in 0..8 {
        for count in [0, 1, 24, 25, 3000, 400_000, 100] {
            let mut rows = rows(seed, count);
            let expected = sorted_positions(&rows);
            sorter.sort(&mut rows);
            assert!(positions(&rows) == expected, "seed {seed}, {count} rows");
        }
    }
}

#[test]
fn sorted_buckets_follow_each_other_even_with_keys_beyond_the_sample() {
    let mut all = rows(0, 50_000);
    let Keys::Words(words) = &mut all.keys else {
        unreachable!()
    };
    for word in &mut words[..5000] {
        *word = (*word >> 2) + (1 << 62);
    }
    let mut some = KeyedRows::new(&codec(true));
    some.extend(&all, 0..5000).unwrap();
    let mut buckets = Buckets::for_run(&some, all.len()).unwrap();
    buckets.scatter(&mut some);
    some.extend(&all, 5000..all.len()).unwrap();
    buckets.scatter(&mut some);

    let mut found = Vec::new();
    buckets.pop_into(&mut some);
    while some.len() > 0 {
        Sorter::default().sort(&mut some);
        found.extend(positions(&some));
        some.discard(some.len());
        buckets.pop_into(&mut some);
    }
    assert!(found == sorted_positions(&all));
}

#[test]
fn keys_that_would_crowd_into_few_buckets_get_none() {
    for seed in [1, 2, 4, 6] {
        let first = rows(seed, 40_000);
        assert!(Buckets::for_run(&first, 1 << 20).is_none(), "seed {seed}");
    }
}

/// Any bit patterns, among them the least and the greatest, and NaNs of both signs.
fn values(data_type: &DataType, count: usize, random: &mut SmallRng) -> ArrayRef {
    let width = match data_type {
        DataType::Boolean => {
            let bits: Vec<bool> = (0..count).map(|_| random.random()).collect();
            return Arc::new(BooleanArray::from(bits));
        }
        DataType::FixedSizeBinary(width) => Some(*width as usize),
        _ => data_type.primitive_width(),
    };
    let Some(width) = width else {
        let pieces = ["", "\0", "a", "é", "\u{ffff}", "😀"];
        let mut text = || String::from_iter((0..3).map(|_| pieces[random.random_range(0..6)]));
        let texts = StringArray::from_iter_values((0..count).map(|_| text()));
        return cast(&texts, data_type).unwrap();
    };
    let mut byte = || [0, 0x7f, 0x80, 0xff, random.random()][random.random_range(0..5)];
    let bytes: Vec<u8> = (0..count * width).map(|_| byte()).collect();
    let data = ArrayData::builder(data_type.clone()).len(count);
    let data = data.add_buffer(bytes.into()).align_buffers(true);
    make_array(data.build().unwrap())
}

#[test]
fn keys_compare_as_arrow_compares_their_values_and_decode_to_them() {
    use DataType::*;
    let numbers = [Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64];
    let fractions = [
        Float16,
        Float32,
        Float64,
        Decimal128(38, 2),
        Decimal256(76, 2),
    ];
    let bytes = [
        Utf8,
        LargeUtf8,
        Utf8View,
        Binary,
        LargeBinary,
        FixedSizeBinary(3),
    ];
    let others = [Boolean, Date32, Timestamp(TimeUnit::Nanosecond, None)];
    for (seed, data_type) in (0..).zip([&numbers[..], &fractions, &bytes, &others].concat()) {
        let values = values(&data_type, 203, &mut SmallRng::seed_from_u64(seed)).slice(3, 200);
        let codec = Codec::new(&data_type).unwrap();
        let mut keys = codec.no_keys();
        codec.encode(&values, &mut keys).unwrap();

        let compare = make_comparator(&values, &values, Default::default()).unwrap();
        for (a, b) in (0..200).flat_map(|a| (0..200).map(move |b| (a, b))) {
            let order = keys.compare(a, &keys.to_bytes(b));
            assert_eq!(order, compare(a, b), "{data_type}: rows {a} and {b}");
        }
        let decoded = codec.decode(keys).unwrap();
        assert_eq!(decoded.to_data(), values.to_data(), "{data_type}");
    }
}

#[test]
fn a_payload_reads_back_in_steps_of_any_size() {
    for seed in 0..48 {
        let random = &mut SmallRng::seed_from_u64(seed);
        let mut rows = rows(seed, 2500);
        Sorter::default().sort(&mut rows);
        let start = random.random_range(0..rows.len());
        let range = start..random.random_range(start..=rows.len());
        let block = payload::of_rows(Label::default(), &rows, range.clone());

        let mut reader = payload::Reader::new(block.payload()).unwrap();
        let mut read = KeyedRows::new(&codec(seed.is_multiple_of(2)));
        while !reader.is_empty() {
            reader.read(random.random_range(1..300), &mut read).unwrap();
        }
        assert!(positions(&read) == positions(&rows)[range], "seed {seed}");
    }
}

#[test]
fn a_truncated_payload_is_refused() {
    for seed in 0..6 {
        let mut rows = rows(seed, 20);
        Sorter::default().sort(&mut rows);
        let whole = payload::of_rows(Label::default(), &rows, 0..20).payload();
        for length in 0..whole.len() {
            let mut read = KeyedRows::new(&codec(seed.is_multiple_of(2)));
            let reader = payload::Reader::new(whole.slice(..length));
            let outcome = reader.and_then(|mut reader| reader.read(usize::MAX, &mut read));
            assert!(outcome.is_err(), "seed {seed}, {length} bytes");
        }
    }
}

#[test]
fn runs_merge_into_one_order_in_one_pass_or_in_many() {
    for (seed, budget) in (0..12).flat_map(|seed| [(seed, 1 << 30), (seed, 4 << 10)]) {
        let random = &mut SmallRng::seed_from_u64(seed);
        let (all, codec) = (rows(seed, 13_000), codec(seed.is_multiple_of(2)));
        let (exchange, mut label) = (Exchange::new(20 << 10, None), Label::default());
        // A split for each fragment.
        for split in 0..13 {
            let mut run = KeyedRows::new(&codec);
            for at in (0..all.len()).filter(|at| all.position(*at).1 >> 32 == split) {
                run.extend(&all, at..at + 1).unwrap();
            }
            Sorter::default().sort(&mut run);
            label.split = split as u32;
            let mut start = 0;
            while start < run.len() {
                let end = run.end_within(start..run.len(), random.random_range(1..8000));
                label.sequence += 1;
                let block = payload::of_rows(label, &run, start..end);
                exchange.put(block).unwrap();
                start = end;
            }
            let count = payload::of_earlier_rows(label.last(), 3);
            exchange.put(count).unwrap();
        }

        let runs = exchange.runs(Uuid::nil(), 0);
        let mut merger = block_on(Merger::within(codec, runs, budget, &None)).unwrap();
        let mut merged = Vec::new();
        while let Some(rows) = merger.next_batch().unwrap() {
            merged.extend(positions(&rows));
        }
        assert_eq!(merger.earlier_rows(), 39);
        assert!(merged == sorted_positions(&all), "seed {seed}, {budget}");
    }
}

#[test]
fn the_rows_said_to_fit_do_and_twice_the_bytes_hold_all_that_could() {
    for seed in 0..20 {
        let random = &mut SmallRng::seed_from_u64(seed);
        let (mut lengths, mut model) = (KeyLengths::default(), Vec::new());
        for _ in 0..3 {
            let (mut keys, mut own) = (codec(false).no_keys(), KeyLengths::default());
            if let Keys::Bytes(keys) = &mut keys {
                for _ in 0..200 {
                    let length = random.random_range(0..1 << 14) >> random.random_range(0..14);
                    keys.push(&vec![0; length]);
                    model.push(length as u64);
                }
            }
            own.add(&keys);
            lengths.merge(&own);
        }
        model.sort_unstable_by(|a, b| b.cmp(a));
        let longest = |rows: u64| model.iter().take(rows as usize).sum::<u64>();
        for rows in [0, 1, 10, 300, 600] {
            let bytes = longest(rows);
            assert!(longest(lengths.rows_within(bytes)) <= bytes, "seed {seed}");
            assert!(lengths.rows_within(2 * bytes) >= rows, "seed {seed}");
        }
    }
}
