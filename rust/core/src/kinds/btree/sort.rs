//! A stable radix sort on keys. Stable, so rows read in address order end in the index's order.

use super::key::{ByteKeys, Keys};
use super::rows::KeyedRows;
use crate::base::cores::prefetch_for_write;

/// Up to this many keys, an insertion sort is faster than a radix sort.
const FEW: usize = 24;
/// Sorting on this many bits more than the rows need leaves few that the bits do not settle.
const SPARE_BITS: u32 = 4;
const MOST_BITS: u32 = 24;
/// The bytes of a key that one prefix holds.
const PREFIX_BYTES: usize = 7;

/// Both passes over more rows than this would leave the processor's cache, and miss it at every row.
const CACHED_ROWS: usize = 1 << 18;
/// A processor prefetches this many streams of writes by itself.
const TOP_BITS: u32 = 5;

/// Keeps its scratch space from one sort to the next.
#[derive(Default)]
pub(super) struct Sorter {
    scratch: Vec<(u64, u64)>,
}

impl Sorter {
    pub fn sort(&mut self, rows: &mut KeyedRows) {
        if rows.keys.first_descent().is_none() {
            return;
        }
        let count = rows.addresses.len();
        if self.scratch.len() < count {
            // Room for the longest that these rows can be, so that it need not move again.
            (self.scratch).reserve_exact(rows.addresses.capacity() - self.scratch.len());
            self.scratch.resize(count, (0, 0));
        }
        match &mut rows.keys {
            Keys::Words(words) => by_word(words, &mut rows.addresses, &mut self.scratch),
            Keys::Bytes(keys) => {
                let mut order = by_bytes(keys, &mut self.scratch);
                *keys = keys.in_order(&order);
                (order.iter_mut()).for_each(|place| *place = rows.addresses[*place as usize]);
                rows.addresses = order;
            }
        }
    }
}

/// A key's first seven bytes and then its length, up to eight. Prefixes that differ compare as
/// their keys do, and equal ones mean equal keys unless [`is_truncated`].
#[inline]
fn prefix(key: &[u8]) -> u64 {
    match key.first_chunk() {
        Some(first) => u64::from_be_bytes(*first) & !0xff | 8,
        None => {
            let mut bytes = [0; 8];
            bytes[..key.len()].copy_from_slice(key);
            u64::from_be_bytes(bytes) | key.len() as u64
        }
    }
}

fn is_truncated(prefix: u64) -> bool {
    prefix & 0xff == 8
}

/// The keys' places in sorted order: by prefix, and then each unsettled group by its next bytes.
fn by_bytes(keys: &ByteKeys, scratch: &mut [(u64, u64)]) -> Vec<u64> {
    let mut order: Vec<u64> = (0..keys.len() as u64).collect();
    let mut prefixes = vec![0; keys.len()];
    let mut unsettled = vec![(0..keys.len(), 0)];
    while let Some((range, depth)) = unsettled.pop() {
        let mut start = range.start;
        let (places, prefixes) = (&mut order[range.clone()], &mut prefixes[range]);
        let depth = depth + shared_bytes(places.iter().map(|at| &keys.get(*at as usize)[depth..]));
        let rest = |place: &u64| &keys.get(*place as usize)[depth..];
        for (slot, place) in prefixes.iter_mut().zip(places.iter()) {
            *slot = prefix(rest(place));
        }
        by_word(prefixes, places, scratch);
        for equal in prefixes.chunk_by(|a, b| a == b) {
            if equal.len() > 1 && is_truncated(equal[0]) {
                unsettled.push((start..start + equal.len(), depth + PREFIX_BYTES));
            }
            start += equal.len();
        }
    }
    order
}

/// How many first bytes all the keys have in common. Sorting by those would order nothing.
#[inline]
fn shared_bytes<'a>(mut keys: impl Iterator<Item = &'a [u8]>) -> usize {
    let mut shared = keys.next().unwrap_or_default();
    for key in keys {
        let (words, mut count) = (shared.as_chunks::<8>().0, 0);
        for (own, other) in words.iter().zip(key.as_chunks::<8>().0) {
            let differing = u64::from_le_bytes(*own) ^ u64::from_le_bytes(*other);
            count += differing.trailing_zeros() as usize / 8;
            if differing != 0 {
                break;
            }
        }
        // Whole words are compared, so a shorter start is given up.
        if count < 8 {
            return 0;
        }
        shared = &shared[..count];
    }
    shared.len()
}

/// The least and the greatest of some keys, of which there is at least one.
#[inline]
pub(super) fn extremes(keys: &[u64]) -> (u64, u64) {
    let widen = |(low, high): (u64, u64), key: &u64| (low.min(*key), high.max(*key));
    keys.iter().fold((u64::MAX, 0), widen)
}

/// Sorts on the top bits of the keys' span in two passes, and then the groups left out of order.
fn by_word(keys: &mut [u64], rows: &mut [u64], scratch: &mut [(u64, u64)]) {
    if keys.len() <= FEW {
        return insertion_sort(keys, rows);
    }
    if keys.is_sorted() {
        return;
    }
    let (low, high) = extremes(keys);
    let span_bits = (high - low).ilog2() + 1;
    if keys.len() > CACHED_ROWS && by_top_bits(keys, rows, scratch, low, span_bits) {
        return;
    }
    let bits = (keys.len().ilog2() + SPARE_BITS)
        .min(MOST_BITS)
        .min(span_bits);
    let (shift, low_bits) = (span_bits - bits, bits / 2);
    let digits = |key: u64| ((key - low) >> shift) as usize;
    let low_digit = |key| digits(key) & ((1 << low_bits) - 1);
    let high_digit = |key| digits(key) >> low_bits;

    let mut counts = vec![0_u32; (1 << low_bits) + (1 << (bits - low_bits))];
    let (low_starts, high_starts) = counts.split_at_mut(1 << low_bits);
    for key in keys.iter() {
        low_starts[low_digit(*key)] += 1;
        high_starts[high_digit(*key)] += 1;
    }
    into_starts(low_starts);
    into_starts(high_starts);
    let scattered = &mut scratch[..keys.len()];
    for (key, row) in keys.iter().zip(rows.iter()) {
        let place = next_place(&mut low_starts[low_digit(*key)]);
        put(scattered, place, (*key, *row));
    }
    for (key, row) in scattered.iter() {
        let place = next_place(&mut high_starts[high_digit(*key)]);
        put(keys, place, *key);
        put(rows, place, *row);
    }

    let mut at = if shift == 0 { keys.len() } else { 1 };
    while at < keys.len() {
        if keys[at - 1] > keys[at] {
            let group = digits(keys[at]);
            let differs = |key: &u64| digits(*key) != group;
            let start = keys[..at].iter().rposition(differs).map_or(0, |at| at + 1);
            at = (keys[at..].iter().position(differs)).map_or(keys.len(), |more| at + more);
            by_word(&mut keys[start..at], &mut rows[start..at], scratch);
        }
        at += 1;
    }
}

/// Scatters the rows into a few buckets by the top bits of the keys' span, and sorts each of those.
/// Declines if most rows would be in one.
fn by_top_bits(
    keys: &mut [u64],
    rows: &mut [u64],
    scratch: &mut [(u64, u64)],
    low: u64,
    span_bits: u32,
) -> bool {
    let shift = span_bits.saturating_sub(TOP_BITS);
    let group = |key: u64| ((key - low) >> shift) as usize % (1 << TOP_BITS);
    let mut places = [0_u32; 1 << TOP_BITS];
    keys.iter().for_each(|key| places[group(*key)] += 1);
    if places.iter().any(|count| *count as usize > keys.len() / 2) {
        return false;
    }
    into_starts(&mut places);
    for (key, row) in keys.iter().zip(rows.iter()) {
        put(scratch, next_place(&mut places[group(*key)]), (*key, *row));
    }
    let mut start = 0;
    for end in places.map(|end| end as usize) {
        let (keys, rows) = (&mut keys[start..end], &mut rows[start..end]);
        for ((key, row), scattered) in keys.iter_mut().zip(rows.iter_mut()).zip(&scratch[start..]) {
            (*key, *row) = *scattered;
        }
        by_word(keys, rows, &mut scratch[start..end]);
        start = end;
    }
    true
}

fn into_starts(counts: &mut [u32]) {
    let mut total = 0;
    for count in counts {
        total += std::mem::replace(count, total);
    }
}

#[inline]
fn next_place(start: &mut u32) -> usize {
    *start += 1;
    *start as usize - 1
}

/// Writes to one of more streams than the processor prefetches by itself, so prefetches ahead.
#[inline]
fn put<T>(values: &mut [T], place: usize, value: T) {
    const AHEAD_BYTES: usize = 32;
    values[place] = value;
    let soon = place + AHEAD_BYTES / size_of::<T>();
    prefetch_for_write(values.as_ptr().wrapping_add(soon));
}

#[inline]
fn insertion_sort(keys: &mut [u64], rows: &mut [u64]) {
    for next in 1..keys.len() {
        let (key, row) = (keys[next], rows[next]);
        let mut at = next;
        while at > 0 && keys[at - 1] > key {
            (keys[at], rows[at]) = (keys[at - 1], rows[at - 1]);
            at -= 1;
        }
        (keys[at], rows[at]) = (key, row);
    }
}
