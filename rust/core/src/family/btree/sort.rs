//! A stable radix sort on keys. Stable, so rows read in address order end in the index's order.

use super::key::{ByteKeys, Keys};

/// Up to this many entries, moving each into place is faster than counting them.
const FEW: usize = 24;
const MOST_DIGIT_BITS: u32 = 11;
/// The bytes of a key that one prefix holds.
const PREFIX_BYTES: usize = 7;

/// A word or a prefix, and which row it belongs to.
#[derive(Clone, Copy, Default)]
pub(super) struct Entry {
    pub key: u64,
    pub row: u64,
}

/// A key's first seven bytes and then its length, up to eight. Prefixes that differ compare as
/// their keys do, and equal ones mean equal keys unless [`is_cut`].
#[inline]
pub(super) fn prefix(key: &[u8]) -> u64 {
    match key.first_chunk() {
        Some(first) => u64::from_be_bytes(*first) & !0xff | 8,
        None => {
            let mut bytes = [0; 8];
            bytes[..key.len()].copy_from_slice(key);
            u64::from_be_bytes(bytes) | key.len() as u64
        }
    }
}

#[inline]
pub(super) fn is_cut(prefix: u64) -> bool {
    prefix & 0xff == 8
}

/// The rows in order. For words, an entry's `row` is its address, and else its index in `keys`.
pub(super) fn sorted(keys: &Keys, addresses: &[u64]) -> Vec<Entry> {
    let mut scratch = vec![Entry::default(); addresses.len()];
    match keys {
        Keys::Words(words) => {
            let rows = words.iter().zip(addresses);
            let mut entries: Vec<_> = rows.map(|(&key, &row)| Entry { key, row }).collect();
            by_word(&mut entries, &mut scratch);
            entries
        }
        Keys::Bytes(keys) => by_bytes(keys, &mut scratch),
    }
}

/// Sorts by prefix, and then each group that its prefix did not settle by the next bytes.
fn by_bytes(keys: &ByteKeys, scratch: &mut [Entry]) -> Vec<Entry> {
    let rows = 0..keys.len() as u64;
    let mut entries: Vec<_> = rows.map(|row| Entry { key: 0, row }).collect();
    let mut unsettled = vec![(0..entries.len(), 0)];
    while let Some((range, depth)) = unsettled.pop() {
        let rest = |entry: &Entry| &keys.get(entry.row as usize)[depth..];
        let mut start = range.start;
        let group = &mut entries[range];
        if group.len() <= FEW {
            group.sort_by(|a, b| rest(a).cmp(rest(b)));
            continue;
        }
        for entry in group.iter_mut() {
            entry.key = prefix(rest(entry));
        }
        by_word(group, scratch);
        for equal in group.chunk_by(|a, b| a.key == b.key) {
            if equal.len() > 1 && is_cut(equal[0].key) {
                unsettled.push((start..start + equal.len(), depth + PREFIX_BYTES));
            }
            start += equal.len();
        }
    }
    entries
}

/// Deals entries into buckets by the top bits of their span, and sorts each large bucket alike.
fn by_word(entries: &mut [Entry], scratch: &mut [Entry]) {
    if entries.is_sorted_by_key(|entry| entry.key) {
        return;
    }
    if entries.len() <= FEW {
        return insert_each(entries);
    }
    let span = |(low, high): (u64, u64), entry: &Entry| (low.min(entry.key), high.max(entry.key));
    let (low, high) = entries.iter().fold((u64::MAX, 0), span);
    let span_bits = (high - low).ilog2() + 1;
    let digit_bits = MOST_DIGIT_BITS
        .min(entries.len().ilog2() + 1)
        .min(span_bits);
    let shift = span_bits - digit_bits;
    let digit = |entry: &Entry| ((entry.key - low) >> shift) as usize;

    let mut ends = vec![0_u32; 1 << digit_bits];
    for entry in entries.iter() {
        ends[digit(entry)] += 1;
    }
    let (mut total, mut largest) = (0, 0);
    for end in &mut ends {
        largest = largest.max(*end);
        total += std::mem::replace(end, total);
    }
    let dealt = &mut scratch[..entries.len()];
    for entry in entries.iter() {
        let end = &mut ends[digit(entry)];
        dealt[*end as usize] = *entry;
        *end += 1;
    }
    entries.copy_from_slice(dealt);

    if shift == 0 {
        return;
    }
    if largest as usize <= FEW {
        return insert_each(entries);
    }
    let mut start = 0;
    for end in ends {
        by_word(&mut entries[start..end as usize], scratch);
        start = end as usize;
    }
}

fn insert_each(entries: &mut [Entry]) {
    for next in 1..entries.len() {
        let entry = entries[next];
        let mut at = next;
        while at > 0 && entries[at - 1].key > entry.key {
            entries[at] = entries[at - 1];
            at -= 1;
        }
        entries[at] = entry;
    }
}
