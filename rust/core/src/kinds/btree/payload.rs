//! What a block of a B-tree's run holds.
//!
//! Little-endian: a count of earlier rows (u64), then lists of the addresses of nulls, of the other
//! addresses, and of the keys. For words that is the delta to each but the first, which comes last
//! (u64). For other keys it is their lengths, and their bytes come last.
//!
//! A list is its length (u32) and, unless that is 0, its first number (u64), a count of low bits
//! (u8), a width (u8), that many bytes for each number, and eight of padding. Those bytes hold the
//! number's XOR with the first: the low bits of its lower half, and then its upper half.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};

use super::key::Keys;
use super::rows::KeyedRows;
use crate::base::cores;
use crate::base::error::{Error, Result};
use crate::shuffle::exchange::{Block, Label};

/// Lets every number of a list be moved as a whole word.
const PADDING: usize = 8;
/// A list's first number, count of low bits and width.
const HEADER_BYTES: usize = 10;

/// A block of some of the rows, counting the nulls first.
pub(super) fn of_rows(label: Label, rows: &KeyedRows, range: Range<usize>) -> Block {
    let (nulls, keyed) = rows.split(range);
    let first_word;
    let (keys, rest): (Vec<u64>, &[u8]) = match &rows.keys {
        Keys::Words(words) => {
            let words = &words[keyed.clone()];
            let deltas = words.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]));
            first_word = words.first().map(|first| first.to_le_bytes());
            (deltas.collect(), first_word.as_slice().as_flattened())
        }
        Keys::Bytes(keys) => {
            let offsets = &keys.offsets[keyed.start..=keyed.end];
            let lengths = offsets.windows(2).map(|ends| (ends[1] - ends[0]) as u64);
            let bytes = offsets[0] as usize..offsets[keyed.len()] as usize;
            (lengths.collect(), &keys.data[bytes])
        }
    };
    let lists = [&rows.null_addresses[nulls], &rows.addresses[keyed], &keys];
    block(label, 0, lists, rest)
}

/// A block without rows, which says how many rows its split has for earlier partitions.
pub(super) fn of_earlier_rows(label: Label, count: u64) -> Block {
    block(label, count, [&[]; 3], &[])
}

/// Takes just the memory that it needs: what a block gave back would be a hole between others.
fn block(label: Label, earlier_rows: u64, lists: [&[u64]; 3], rest: &[u8]) -> Block {
    let lists = lists.map(Packing::new);
    let size = size_of::<u64>() + lists.iter().map(Packing::size).sum::<usize>() + rest.len();
    Block::new(label, size, |out| {
        out.put_u64_le(earlier_rows);
        lists.iter().for_each(|list| list.put(out));
        out.put_slice(rest);
    })
}

/// Gives a block's rows a few at a time, so that they are decoded into the processor's cache.
#[derive(Default)]
pub(super) struct Reader {
    /// The rows that its split has for earlier partitions.
    pub earlier_rows: u64,
    /// All its rows, read or not.
    pub rows: usize,
    nulls: List,
    addresses: List,
    /// The deltas between words, or the lengths of other keys.
    keys: List,
    /// The first word, or the bytes of the other keys.
    rest: Bytes,
    last_word: u64,
}

impl Reader {
    pub fn new(mut payload: Bytes) -> Result<Self> {
        let earlier_rows = payload.try_get_u64_le().map_err(|_| malformed())?;
        let (nulls, addresses) = (List::take(&mut payload)?, List::take(&mut payload)?);
        Ok(Self {
            earlier_rows,
            rows: nulls.left + addresses.left,
            nulls,
            addresses,
            keys: List::take(&mut payload)?,
            rest: payload,
            last_word: 0,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.nulls.left + self.addresses.left == 0
    }

    /// Appends all nulls that are left, and up to `most` other rows.
    pub fn read(&mut self, most: usize, rows: &mut KeyedRows) -> Result<()> {
        let count = most.min(self.addresses.left);
        rows.null_addresses.extend(self.nulls.next(usize::MAX));
        rows.addresses.extend(self.addresses.next(count));
        match &mut rows.keys {
            Keys::Words(words) => {
                if count > 0 && self.rest.len() == size_of::<u64>() {
                    self.last_word = self.rest.get_u64_le();
                    words.push(self.last_word);
                }
                let mut word = self.last_word;
                let deltas = self.keys.next(rows.addresses.len() - words.len());
                words.extend(deltas.map(move |delta| {
                    word = word.wrapping_add(delta);
                    word
                }));
                self.last_word = words.last().copied().unwrap_or(0);
            }
            Keys::Bytes(keys) => {
                let mut end = keys.data.len() as u64;
                keys.offsets.extend(self.keys.next(count).map(|length| {
                    end = end.saturating_add(length);
                    end as i32
                }));
                let size = end as usize - keys.data.len();
                let data = self.rest.get(..size).ok_or_else(malformed)?;
                keys.check_room(size)?;
                keys.data.extend_from_slice(data);
                self.rest.advance(size);
                prefetch(&self.rest, size);
            }
        }
        let has_surplus = self.is_empty() && self.keys.left + self.rest.len() > 0;
        match !has_surplus && rows.keys.len() == rows.addresses.len() {
            true => Ok(()),
            false => Err(malformed()),
        }
    }
}

/// Numbers, and how they will be stored.
struct Packing<'a> {
    numbers: &'a [u64],
    low_bits: u32,
    width: usize,
}

impl<'a> Packing<'a> {
    fn new(numbers: &'a [u64]) -> Self {
        let first = numbers.first().copied().unwrap_or(0);
        let differing = numbers.iter().fold(0, |bits, n| bits | (n ^ first));
        let bits = |half: u64| u32::BITS - (half as u32).leading_zeros();
        Self {
            numbers,
            low_bits: bits(differing),
            width: (bits(differing) + bits(differing >> 32)).div_ceil(8) as usize,
        }
    }

    fn size(&self) -> usize {
        match self.numbers.len() {
            0 => size_of::<u32>(),
            count => size_of::<u32>() + HEADER_BYTES + self.width * count + PADDING,
        }
    }

    fn put(&self, out: &mut Vec<u8>) {
        let (numbers, low_bits, width) = (self.numbers, self.low_bits, self.width);
        out.put_u32_le(numbers.len() as u32);
        let Some(&first) = numbers.first() else {
            return;
        };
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
}

/// The numbers of a list that have not been read.
#[derive(Default)]
struct List {
    left: usize,
    first: u64,
    low_bits: u8,
    width: u8,
    stored: Bytes,
    start: usize,
}

impl List {
    fn take(input: &mut Bytes) -> Result<Self> {
        let left = input.try_get_u32_le().map_err(|_| malformed())? as usize;
        if left == 0 {
            return Ok(Self::default());
        }
        let mut header = input.get(..HEADER_BYTES).ok_or_else(malformed)?;
        let (first, low_bits, width) = (header.get_u64_le(), header.get_u8(), header.get_u8());
        let size = HEADER_BYTES + usize::from(width) * left + PADDING;
        if low_bits > 32 || width > 8 || input.len() < size {
            return Err(malformed());
        }
        Ok(Self {
            left,
            first,
            low_bits,
            width,
            stored: input.split_to(size),
            start: HEADER_BYTES,
        })
    }

    fn next(&mut self, most: usize) -> impl Iterator<Item = u64> {
        let mask = |bits: u8| u64::MAX.unbounded_shr(u32::from(64 - bits));
        let (first, low_bits, width) = (self.first, self.low_bits, usize::from(self.width));
        let (low, whole) = (mask(low_bits), mask(8 * self.width));
        let (count, stored) = (most.min(self.left), &self.stored[self.start..]);
        self.left -= count;
        self.start += count * width;
        prefetch(&stored[count * width..], count * width);
        (0..count).map(move |nth| {
            let mut word = [0; PADDING];
            word.copy_from_slice(&stored[nth * width..][..PADDING]);
            let packed = u64::from_le_bytes(word) & whole;
            first ^ (packed & low | packed >> low_bits << 32)
        })
    }
}

/// Prefetches up to `size` bytes. The processor does not follow the reads of hundreds of runs.
fn prefetch(bytes: &[u8], size: usize) {
    const MOST_BYTES: usize = 4096;
    let bytes = &bytes[..bytes.len().min(size).min(MOST_BYTES)];
    bytes.iter().step_by(64).for_each(cores::prefetch);
}

fn malformed() -> Error {
    Error::invalid("a block is malformed")
}
