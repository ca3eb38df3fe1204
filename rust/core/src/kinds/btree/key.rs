//! Keys: values in a form whose plain order is Lance's order.

use std::cmp::Ordering;
use std::ops::Range;

use crate::base::error::{Error, Result};

/// Some keys, none of them null.
#[derive(Debug, Clone)]
pub(super) enum Keys {
    /// For values of up to 64 bits. They compare as unsigned numbers.
    Words(Vec<u64>),
    /// For all others. They compare byte by byte.
    Bytes(ByteKeys),
}

#[derive(Debug, Clone)]
pub(super) struct ByteKeys {
    /// Where each key starts in `data`, and where the last one ends.
    pub offsets: Vec<i32>,
    pub data: Vec<u8>,
}

impl ByteKeys {
    pub fn with_capacity(keys: usize, bytes: usize) -> Self {
        let mut offsets = Vec::with_capacity(keys + 1);
        offsets.push(0);
        Self {
            offsets,
            data: Vec::with_capacity(bytes),
        }
    }

    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    #[inline]
    pub fn get(&self, at: usize) -> &[u8] {
        &self.data[self.offsets[at] as usize..self.offsets[at + 1] as usize]
    }

    /// Callers keep `data` under 2 GiB.
    #[inline]
    pub fn push(&mut self, key: &[u8]) {
        self.data.extend_from_slice(key);
        self.offsets.push(self.data.len() as i32);
    }

    /// The keys at these places, each of which comes once.
    pub fn in_order(&self, places: &[u64]) -> Self {
        // A copy of a fixed size is no call, and the next key overwrites what it has too much.
        const SHORT: usize = 48;
        let (mut data, mut end) = (vec![0; self.data.len() + SHORT], 0);
        let ends = places.iter().map(|place| {
            let (start, stop) = (
                self.offsets[*place as usize],
                self.offsets[*place as usize + 1],
            );
            let (from, length) = (&self.data[start as usize..], (stop - start) as usize);
            match from.first_chunk::<SHORT>().filter(|_| length <= SHORT) {
                Some(chunk) => data[end..end + SHORT].copy_from_slice(chunk),
                None => data[end..end + length].copy_from_slice(&from[..length]),
            }
            end += length;
            end as i32
        });
        let offsets = std::iter::once(0).chain(ends).collect();
        data.truncate(end);
        Self { offsets, data }
    }

    pub fn check_room(&self, more: usize) -> Result<()> {
        match i32::try_from(self.data.len() + more) {
            Ok(_) => Ok(()),
            Err(_) => Err(Error::invalid("one batch of values has more than 2 GiB")),
        }
    }
}

impl Keys {
    pub fn len(&self) -> usize {
        match self {
            Self::Words(words) => words.len(),
            Self::Bytes(keys) => keys.len(),
        }
    }

    /// One key as bytes that compare as it does.
    pub fn to_bytes(&self, at: usize) -> Vec<u8> {
        match self {
            Self::Words(words) => words[at].to_be_bytes().into(),
            Self::Bytes(keys) => keys.get(at).into(),
        }
    }

    /// How one key stands to what [`to_bytes`](Self::to_bytes) gave.
    #[inline]
    pub fn compare(&self, at: usize, other: &[u8]) -> Ordering {
        match self {
            Self::Words(words) => match other.try_into() {
                Ok(word) => words[at].cmp(&u64::from_be_bytes(word)),
                Err(_) => words[at].to_be_bytes().as_slice().cmp(other),
            },
            Self::Bytes(keys) => keys.get(at).cmp(other),
        }
    }

    /// Whether one key is greater than one of `other`, which has the same form.
    #[inline]
    pub fn exceeds(&self, at: usize, other: &Self, other_at: usize) -> bool {
        match other {
            Self::Words(words) => self.compare(at, &words[other_at].to_be_bytes()).is_gt(),
            Self::Bytes(keys) => self.compare(at, keys.get(other_at)).is_gt(),
        }
    }

    pub fn bytes_in(&self, range: Range<usize>) -> usize {
        match self {
            Self::Words(_) => 8 * range.len(),
            Self::Bytes(keys) => {
                4 * range.len() + (keys.offsets[range.end] - keys.offsets[range.start]) as usize
            }
        }
    }

    pub fn extend(&mut self, other: &Self, range: Range<usize>) -> Result<()> {
        match (self, other) {
            (Self::Words(words), Self::Words(other)) => words.extend_from_slice(&other[range]),
            (Self::Bytes(keys), Self::Bytes(other)) => {
                let (start, end) = (other.offsets[range.start], other.offsets[range.end]);
                keys.check_room((end - start) as usize)?;
                let shift = keys.data.len() as i32 - start;
                let ends = other.offsets[range.start + 1..range.end + 1].iter();
                keys.offsets.extend(ends.map(|end| end + shift));
                (keys.data).extend_from_slice(&other.data[start as usize..end as usize]);
            }
            _ => return Err(Error::internal("keys of two forms met")),
        }
        Ok(())
    }

    /// Removes the first `count` keys.
    pub fn discard(&mut self, count: usize) {
        match self {
            Self::Words(words) => drop(words.drain(..count)),
            Self::Bytes(keys) => {
                let start = keys.offsets[count];
                keys.data.drain(..start as usize);
                keys.offsets.drain(..count);
                keys.offsets.iter_mut().for_each(|offset| *offset -= start);
            }
        }
    }

    /// The first key that is less than the one before it.
    pub fn first_descent(&self) -> Option<usize> {
        match self {
            Self::Words(words) if words.is_sorted() => None,
            Self::Words(words) => (1..words.len()).find(|&at| words[at] < words[at - 1]),
            Self::Bytes(keys) => {
                (1..keys.len()).find(|&at| is_less(keys.get(at), keys.get(at - 1)))
            }
        }
    }
}

/// Most keys differ early, and calling `memcmp` costs more than looking.
#[inline]
fn is_less(a: &[u8], b: &[u8]) -> bool {
    match (a.first_chunk(), b.first_chunk()) {
        (Some(x), Some(y)) if x != y => u64::from_be_bytes(*x) < u64::from_be_bytes(*y),
        _ => a < b,
    }
}
