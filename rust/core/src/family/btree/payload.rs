//! What a block of a B-tree's run holds.
//!
//! Little-endian: a count of earlier rows (u64), then lists of the addresses of nulls, of the other
//! addresses, and of the keys. For words that is the step to each but the first, which comes last
//! (u64). For other keys it is their lengths, and their bytes come last.
//!
//! A list is its length (u32) and, unless that is 0, its first number (u64), a count of low bits
//! (u8), a width (u8), that many bytes for each number, and eight of padding. Those bytes hold the
//! number's exclusive or with the first: the low bits of its lower half, and then its upper half.

use std::ops::Range;

use bytes::{Buf, BufMut};

use super::key::Keys;
use super::rows::KeyedRows;
use crate::error::{Error, Result};
use crate::exchange::{Block, Label};

/// Lets every number of a list be moved as a whole word.
const PADDING: usize = 8;

/// A block of some of the rows, counting the nulls first.
pub(super) fn of_rows(label: Label, rows: &KeyedRows, range: Range<usize>) -> Block {
    let size = rows.bytes_in(range.clone());
    let (nulls, keyed) = rows.split(range);
    Block::new(label, size + 128, |out| {
        out.put_u64_le(0);
        put_list(out, &rows.null_addresses[nulls]);
        put_list(out, &rows.addresses[keyed.clone()]);
        match &rows.keys {
            Keys::Words(words) => {
                let words = &words[keyed];
                let steps = words.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]));
                put_list(out, &steps.collect::<Vec<_>>());
                out.extend(words.iter().take(1).flat_map(|first| first.to_le_bytes()));
            }
            Keys::Bytes(keys) => {
                let offsets = &keys.offsets[keyed.start..=keyed.end];
                let lengths = offsets.windows(2).map(|ends| (ends[1] - ends[0]) as u64);
                put_list(out, &lengths.collect::<Vec<_>>());
                out.put_slice(&keys.data[offsets[0] as usize..offsets[keyed.len()] as usize]);
            }
        }
    })
}

/// A block without rows, which says how many rows its split has for earlier partitions.
pub(super) fn of_earlier_rows(label: Label, count: u64) -> Block {
    Block::new(label, 20, |out| {
        out.put_u64_le(count);
        (0..3).for_each(|_| put_list(out, &[]));
    })
}

/// Appends a block's rows, and gives its count of earlier rows.
pub(super) fn append(mut payload: &[u8], rows: &mut KeyedRows) -> Result<u64> {
    let input = &mut payload;
    let earlier = input.try_get_u64_le().map_err(|_| malformed())?;
    get_list(input, &mut rows.null_addresses)?;
    get_list(input, &mut rows.addresses)?;
    match &mut rows.keys {
        Keys::Words(words) => {
            let start = words.len();
            words.extend((start < rows.addresses.len()).then_some(0));
            get_list(input, words)?;
            if start < words.len() {
                let mut sum = input.try_get_u64_le().map_err(|_| malformed())?;
                for word in &mut words[start..] {
                    sum = sum.wrapping_add(*word);
                    *word = sum;
                }
            }
        }
        Keys::Bytes(keys) => {
            let mut lengths = Vec::new();
            get_list(input, &mut lengths)?;
            let total = lengths.iter().fold(0, |sum, n| n.saturating_add(sum));
            let data = (input.split_off(..total as usize)).ok_or_else(malformed)?;
            keys.check_room(data.len())?;
            let mut end = keys.data.len() as u64;
            keys.offsets.extend(lengths.iter().map(|length| {
                end += length;
                end as i32
            }));
            keys.data.extend_from_slice(data);
        }
    }
    match input.is_empty() && rows.keys.len() == rows.addresses.len() {
        true => Ok(earlier),
        false => Err(malformed()),
    }
}

fn put_list(out: &mut Vec<u8>, numbers: &[u64]) {
    out.put_u32_le(numbers.len() as u32);
    let Some(&first) = numbers.first() else {
        return;
    };
    let differing = numbers.iter().fold(0, |bits, n| bits | (n ^ first));
    let bits = |half: u64| u32::BITS - (half as u32).leading_zeros();
    let low_bits = bits(differing);
    let width = (low_bits + bits(differing >> 32)).div_ceil(8) as usize;
    out.put_u64_le(first);
    out.put_slice(&[low_bits as u8, width as u8]);
    let start = out.len();
    out.resize(start + width * numbers.len() + PADDING, 0);
    let stored = &mut out[start..];
    for (nth, number) in numbers.iter().enumerate() {
        let own = number ^ first;
        let packed = u64::from(own as u32) | own >> 32 << low_bits;
        stored[nth * width..][..PADDING].copy_from_slice(&packed.to_le_bytes());
    }
}

fn get_list(input: &mut &[u8], numbers: &mut Vec<u64>) -> Result<()> {
    let count = input.try_get_u32_le().map_err(|_| malformed())? as usize;
    if count == 0 {
        return Ok(());
    }
    let mut header = input.split_off(..10).ok_or_else(malformed)?;
    let (first, low_bits, width) = (header.get_u64_le(), header.get_u8(), header.get_u8());
    if low_bits > 32 || width > 8 {
        return Err(malformed());
    }
    let mask = |bits: u8| u64::MAX.unbounded_shr(u32::from(64 - bits));
    let (low, whole, width) = (mask(low_bits), mask(8 * width), usize::from(width));
    let stored = (input.split_off(..width * count + PADDING)).ok_or_else(malformed)?;
    numbers.extend((0..count).map(|nth| {
        let mut word = [0; PADDING];
        word.copy_from_slice(&stored[nth * width..][..PADDING]);
        let packed = u64::from_le_bytes(word) & whole;
        first ^ (packed & low | packed >> low_bits << 32)
    }));
    Ok(())
}

fn malformed() -> Error {
    Error::invalid("a block is malformed")
}
