//! Keys in order with their ids, as a page holds them, and the join of two such lists.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, filter};
use arrow::datatypes::DataType;
use lance_core::deepsize::{Context, DeepSizeOf};

use super::codec::Codec;
use super::key::{ByteKeys, Keys};
use super::rows::{KeyedRows, partition_point};
use super::sort::Sorter;
use crate::base::error::{Error, Result};

/// Keys of one column or several, in order, each with an id. Equal ones keep the order given.
pub(crate) struct SortedKeys {
    pub(super) keys: Keys,
    ids: Vec<u64>,
}

/// The type in which a column's values are keys, unless they cannot be.
pub(crate) fn key_type(own: &DataType) -> Option<&DataType> {
    match own {
        DataType::Dictionary(_, values) => key_type(values),
        plain => Codec::new(plain).map(|_| plain),
    }
}

impl SortedKeys {
    /// Leaves out the rows with a null.
    pub fn of(columns: &[ArrayRef], ids: &[u64]) -> Result<Self> {
        let nulls = columns.iter().fold(None, |nulls, column| {
            NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref())
        });
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        let valid = (nulls.as_ref()).map(|nulls| BooleanArray::from(nulls.inner().clone()));
        let encode = |column: &ArrayRef| match &valid {
            Some(valid) => encoded(&filter(column, valid)?),
            None => encoded(column),
        };
        let mut rows = KeyedRows {
            null_addresses: Vec::new(),
            keys: match columns {
                [only] => encode(only)?,
                _ => concatenated(&columns.iter().map(encode).collect::<Result<Vec<_>>>()?)?,
            },
            addresses: match &nulls {
                Some(nulls) => nulls.valid_indices().map(|row| ids[row]).collect(),
                None => ids.to_vec(),
            },
        };
        Sorter::default().sort(&mut rows);
        Ok(Self {
            keys: rows.keys,
            ids: rows.addresses,
        })
    }

    /// The places of all keys.
    pub fn all(&self) -> Range<usize> {
        0..self.ids.len()
    }

    /// The first id of each distinct key.
    pub fn distinct(&self) -> Result<Vec<u64>> {
        let mut first = Vec::new();
        self.join(self, self.all(), &mut |ids, _| {
            first.push(ids[0]);
            Ok(())
        })?;
        Ok(first)
    }

    /// Visits each key that is both here and at the places `among` of `wanted`.
    pub fn join(&self, wanted: &Self, among: Range<usize>, visit: Visit<'_>) -> Result<()> {
        let mut visit =
            |own: Range<usize>, theirs: Range<usize>| visit(&self.ids[own], &wanted.ids[theirs]);
        match (&self.keys, &wanted.keys) {
            (Keys::Words(a), Keys::Words(b)) => {
                join(|at| a[at], self.all(), |at| b[at], among, &mut visit)
            }
            (Keys::Bytes(a), Keys::Bytes(b)) => join(
                |at| a.get(at),
                self.all(),
                |at| b.get(at),
                among,
                &mut visit,
            ),
            _ => Err(Error::internal("keys of two forms met")),
        }
    }
}

/// Gets the ids of the rows that hold a key, and those of the wanted keys that equal it.
pub(crate) type Visit<'a> = &'a mut (dyn FnMut(&[u64], &[u64]) -> Result<()> + Send);

impl DeepSizeOf for SortedKeys {
    fn deep_size_of_children(&self, _: &mut Context) -> usize {
        8 * self.ids.capacity() + self.keys.bytes_in(self.all())
    }
}

/// `values` has no nulls.
pub(super) fn encoded(values: &ArrayRef) -> Result<Keys> {
    let own = values.data_type();
    let codec = key_type(own).and_then(Codec::new);
    let codec = codec.ok_or_else(|| Error::internal(format!("a {own} is no key")))?;
    let mut keys = codec.no_keys();
    match codec.data_type() == own {
        true => codec.encode(values, &mut keys)?,
        false => codec.encode(&cast(values, codec.data_type())?, &mut keys)?,
    }
    Ok(keys)
}

/// Keys that are equal only where all their parts are. Their order means nothing.
fn concatenated(parts: &[Keys]) -> Result<Keys> {
    let rows = parts.first().map_or(0, Keys::len);
    let bytes = parts.iter().map(|part| part.bytes_in(0..rows)).sum();
    ByteKeys::with_capacity(0, 0).check_room(bytes)?;
    let mut whole = ByteKeys::with_capacity(rows, bytes);
    for row in 0..rows {
        for part in parts {
            match part {
                // The bytes that differ most come first, which settles a sort sooner.
                Keys::Words(words) => whole.data.extend(words[row].to_le_bytes()),
                Keys::Bytes(keys) => {
                    whole.data.extend_from_slice(keys.get(row));
                    whole
                        .data
                        .extend((keys.get(row).len() as u32).to_le_bytes());
                }
            }
        }
        whole.offsets.push(whole.data.len() as i32);
    }
    Ok(Keys::Bytes(whole))
}

/// Each side leaps to the other's next key, so the time follows the shorter one.
fn join<K: Ord>(
    a: impl Fn(usize) -> K,
    mut a_left: Range<usize>,
    b: impl Fn(usize) -> K,
    mut b_left: Range<usize>,
    visit: &mut impl FnMut(Range<usize>, Range<usize>) -> Result<()>,
) -> Result<()> {
    while !a_left.is_empty() && !b_left.is_empty() {
        let wanted = b(b_left.start);
        let stride = a_left.len() / b_left.len();
        a_left.start = seek(a_left.clone(), stride, |at| a(at) < wanted);
        if a_left.is_empty() {
            break;
        }
        let found = a(a_left.start);
        if found == wanted {
            let a_end = seek(a_left.clone(), 1, |at| a(at) == found);
            let b_end = seek(b_left.clone(), 1, |at| b(at) == found);
            visit(a_left.start..a_end, b_left.start..b_end)?;
            (a_left.start, b_left.start) = (a_end, b_end);
        } else {
            b_left.start = seek(b_left.clone(), 1, |at| b(at) < found);
        }
    }
    Ok(())
}

/// As [`partition_point`], for a point that is expected within `stride` of the start.
pub(super) fn seek(mut range: Range<usize>, stride: usize, holds: impl Fn(usize) -> bool) -> usize {
    let mut stride = stride.max(1);
    while stride < range.len() && holds(range.start + stride) {
        range.start += stride + 1;
        stride *= 2;
    }
    partition_point(range.start..range.end.min(range.start + stride), holds)
}
