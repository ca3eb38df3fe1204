//! What a block of a B-tree's run holds: rows in order, all with nulls or all with keys.
//!
//! Little-endian: the form (u32), the row count (u32) and the addresses (u64 each). Then the words
//! (u64 each), or else the offsets (u32 each, one more than rows) and the bytes of the keys.

use bytes::{Buf, BufMut, Bytes};

use super::key::ByteKeys;
use super::sort::Entry;
use crate::error::{Error, Result};
use crate::exchange::{Block, Label};

const HEADER: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Form {
    Nulls = 0,
    Words = 1,
    Bytes = 2,
}

fn block(
    label: Label,
    form: Form,
    rows: usize,
    more: usize,
    fill: impl FnOnce(&mut Vec<u8>),
) -> Block {
    Block::new(label, HEADER + 8 * rows + more, |out| {
        out.put_u32_le(form as u32);
        out.put_u32_le(rows as u32);
        fill(out);
    })
}

fn put_words(out: &mut Vec<u8>, words: impl ExactSizeIterator<Item = u64>) {
    let start = out.len();
    out.resize(start + 8 * words.len(), 0);
    for (slot, word) in out[start..].as_chunks_mut().0.iter_mut().zip(words) {
        *slot = word.to_le_bytes();
    }
}

pub(super) fn of_nulls(label: Label, addresses: &[u64]) -> Block {
    block(label, Form::Nulls, addresses.len(), 0, |out| {
        put_words(out, addresses.iter().copied());
    })
}

pub(super) fn of_words(label: Label, entries: &[Entry]) -> Block {
    block(
        label,
        Form::Words,
        entries.len(),
        8 * entries.len(),
        |out| {
            put_words(out, entries.iter().map(|entry| entry.row));
            put_words(out, entries.iter().map(|entry| entry.key));
        },
    )
}

/// The keys of `entries` have `key_bytes` in all.
pub(super) fn of_bytes(
    label: Label,
    entries: &[Entry],
    key_bytes: usize,
    keys: &ByteKeys,
    addresses: &[u64],
) -> Block {
    let more = 4 * (entries.len() + 1) + key_bytes;
    let rows = || entries.iter().map(|entry| entry.row as usize);
    block(label, Form::Bytes, entries.len(), more, |out| {
        put_words(out, rows().map(|row| addresses[row]));
        let mut end = 0;
        out.put_u32_le(end);
        for row in rows() {
            end += keys.get(row).len() as u32;
            out.extend_from_slice(&end.to_le_bytes());
        }
        for row in rows() {
            out.extend_from_slice(keys.get(row));
        }
    })
}

/// A block's rows, read in place.
pub(super) struct Payload {
    pub form: Form,
    pub rows: usize,
    bytes: Bytes,
}

impl Payload {
    pub fn new(bytes: Bytes) -> Result<Self> {
        let malformed = || Error::invalid("a block is malformed");
        let mut header = bytes.get(..HEADER).ok_or_else(malformed)?;
        let (form, rows) = (header.get_u32_le(), header.get_u32_le() as usize);
        let (form, least) = match form {
            0 => (Form::Nulls, 8 * rows),
            1 => (Form::Words, 16 * rows),
            2 => (Form::Bytes, 12 * rows + 4),
            _ => return Err(malformed()),
        };
        if rows == 0 || bytes.len() < HEADER + least {
            return Err(malformed());
        }
        Ok(Self { form, rows, bytes })
    }

    #[inline]
    fn read<const N: usize>(&self, at: usize) -> [u8; N] {
        let mut bytes = [0; N];
        bytes.copy_from_slice(&self.bytes[HEADER + at..HEADER + at + N]);
        bytes
    }

    #[inline]
    pub fn address(&self, row: usize) -> u64 {
        u64::from_le_bytes(self.read(8 * row))
    }

    #[inline]
    pub fn word(&self, row: usize) -> u64 {
        u64::from_le_bytes(self.read(8 * (self.rows + row)))
    }

    #[inline]
    pub fn key(&self, row: usize) -> &[u8] {
        let offsets = u64::from_le_bytes(self.read(8 * self.rows + 4 * row));
        let data = HEADER + 12 * self.rows + 4;
        &self.bytes[data + offsets as u32 as usize..data + (offsets >> 32) as usize]
    }
}
