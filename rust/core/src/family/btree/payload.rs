//! What a block of a B-tree's run holds.
//!
//! Little-endian: a count of earlier rows (u64), then lists of the addresses of nulls, of the other
//! addresses, and of the words or else the lengths of the keys, whose bytes come last.
//!
//! A list is its length (u32) and, unless that is 0, its first number (u64), a byte with a bit for
//! each 16-bit quarter in which its numbers differ, and then each such quarter of every number.

use std::ops::Range;

use bytes::{Buf, BufMut};

use super::key::Keys;
use super::rows::KeyedRows;
use crate::error::{Error, Result};
use crate::exchange::{Block, Label};

const QUARTERS: Range<u32> = 0..4;

/// A block of some of the rows, counting the nulls first.
pub(super) fn of_rows(label: Label, rows: &KeyedRows, range: Range<usize>) -> Block {
    let size = rows.bytes_in(range.clone());
    let (nulls, keyed) = rows.split(range);
    Block::new(label, size + 64, |out| {
        out.put_u64_le(0);
        put_list(out, &rows.null_addresses[nulls]);
        put_list(out, &rows.addresses[keyed.clone()]);
        match &rows.keys {
            Keys::Words(words) => put_list(out, &words[keyed]),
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
        Keys::Words(words) => get_list(input, words)?,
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
    let kept = QUARTERS.filter(|quarter| (differing >> (16 * quarter)) as u16 != 0);
    out.put_u64_le(first);
    out.put_u8(kept.clone().map(|quarter| 1 << quarter).sum());
    for quarter in kept {
        let start = out.len();
        out.resize(start + 2 * numbers.len(), 0);
        for (slot, number) in out[start..].as_chunks_mut().0.iter_mut().zip(numbers) {
            *slot = ((number >> (16 * quarter)) as u16).to_le_bytes();
        }
    }
}

fn get_list(input: &mut &[u8], numbers: &mut Vec<u64>) -> Result<()> {
    let count = input.try_get_u32_le().map_err(|_| malformed())? as usize;
    if count == 0 {
        return Ok(());
    }
    let mut header = input.split_off(..9).ok_or_else(malformed)?;
    let (first, flags) = (header.get_u64_le(), header.get_u8());
    let kept = QUARTERS.filter(|quarter| flags >> quarter & 1 == 1);
    let shared = (kept.clone()).fold(first, |bits, quarter| bits & !(0xffff << (16 * quarter)));
    let start = numbers.len();
    numbers.resize(start + count, shared);
    for quarter in kept {
        let stored = input.split_off(..2 * count).ok_or_else(malformed)?;
        for (number, bits) in numbers[start..].iter_mut().zip(stored.as_chunks().0) {
            *number |= u64::from(u16::from_le_bytes(*bits)) << (16 * quarter);
        }
    }
    Ok(())
}

fn malformed() -> Error {
    Error::invalid("a block is malformed")
}
