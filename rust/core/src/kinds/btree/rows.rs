//! Rows as keys and addresses.

use std::ops::Range;

use arrow::array::Array;
use arrow::compute::filter;

use super::codec::Codec;
use super::key::Keys;
use crate::base::error::Result;

/// Rows in memory. Those with a null come first in Lance's order, and need no key.
#[derive(Debug, Clone)]
pub(super) struct KeyedRows {
    pub null_addresses: Vec<u64>,
    pub keys: Keys,
    pub addresses: Vec<u64>,
}

/// A row's key as bytes, `None` for a null, and its address. These compare in the index's order.
pub(super) type Position = (Option<Vec<u8>>, u64);

impl KeyedRows {
    pub fn new(codec: &Codec) -> Self {
        Self {
            null_addresses: Vec::new(),
            keys: codec.no_keys(),
            addresses: Vec::new(),
        }
    }

    pub fn of(codec: &Codec, values: &dyn Array, addresses: &[u64]) -> Result<Self> {
        let mut rows = Self::new(codec);
        rows.append(codec, values, addresses)?;
        Ok(rows)
    }

    pub fn append(&mut self, codec: &Codec, values: &dyn Array, addresses: &[u64]) -> Result<()> {
        let Some(nulls) = values.nulls().filter(|nulls| nulls.null_count() > 0) else {
            self.addresses.extend_from_slice(addresses);
            return codec.encode(values, &mut self.keys);
        };
        let at = |row: usize| addresses[row];
        self.addresses.extend(nulls.valid_indices().map(at));
        (self.null_addresses).extend((!nulls.inner()).set_indices().map(at));
        let valid = filter(values, &nulls.inner().clone().into())?;
        codec.encode(&valid, &mut self.keys)
    }

    pub fn len(&self) -> usize {
        self.null_addresses.len() + self.addresses.len()
    }

    /// The row at `at`, counting the nulls first.
    pub fn position(&self, at: usize) -> Position {
        match at.checked_sub(self.null_addresses.len()) {
            None => (None, self.null_addresses[at]),
            Some(at) => (Some(self.keys.to_bytes(at)), self.addresses[at]),
        }
    }

    pub fn is_before(&self, at: usize, (key, address): &Position) -> bool {
        match (at.checked_sub(self.null_addresses.len()), key) {
            (None, None) => self.null_addresses[at] < *address,
            (Some(at), Some(key)) => {
                let by_address = self.addresses[at].cmp(address);
                self.keys.compare(at, key).then(by_address).is_lt()
            }
            (keyed, _) => keyed.is_none(),
        }
    }

    /// A range of rows, as a range of the nulls and a range of the others.
    pub fn split(&self, range: Range<usize>) -> (Range<usize>, Range<usize>) {
        let nulls = self.null_addresses.len();
        (
            range.start.min(nulls)..range.end.min(nulls),
            range.start.saturating_sub(nulls)..range.end.saturating_sub(nulls),
        )
    }

    /// The memory that some rows take.
    pub fn bytes_in(&self, range: Range<usize>) -> usize {
        8 * range.len() + self.keys.bytes_in(self.split(range).1)
    }

    /// Where the first rows of a range reach `bytes`, or else its end. That leaves at least one row.
    pub fn end_within(&self, range: Range<usize>, bytes: usize) -> usize {
        let ends = range.start + 1..range.end;
        partition_point(ends, |end| self.bytes_in(range.start..end) < bytes)
    }

    pub fn reserve(&mut self, keyed: usize) {
        self.addresses.reserve(keyed);
        match &mut self.keys {
            Keys::Words(words) => words.reserve(keyed),
            Keys::Bytes(keys) => keys.offsets.reserve(keyed),
        }
    }

    pub fn extend(&mut self, other: &Self, range: Range<usize>) -> Result<()> {
        let (nulls, keyed) = other.split(range);
        (self.null_addresses).extend_from_slice(&other.null_addresses[nulls]);
        (self.addresses).extend_from_slice(&other.addresses[keyed.clone()]);
        self.keys.extend(&other.keys, keyed)
    }

    /// Removes the first `count` rows.
    pub fn discard(&mut self, count: usize) {
        let (nulls, keyed) = self.split(0..count);
        self.null_addresses.drain(nulls);
        self.keys.discard(keyed.end);
        self.addresses.drain(keyed);
    }
}

/// The first number in `range` for which `holds` is false, where it is true of all before that.
pub(super) fn partition_point(mut range: Range<usize>, holds: impl Fn(usize) -> bool) -> usize {
    while !range.is_empty() {
        let middle = range.start + range.len() / 2;
        match holds(middle) {
            true => range.start = middle + 1,
            false => range.end = middle,
        }
    }
    range.start
}
