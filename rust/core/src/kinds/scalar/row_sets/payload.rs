//! What the blocks of a split hold: keys with pieces of their lists, and at last its counts.

use bytes::{Buf, BufMut, Bytes};

use crate::base::error::{Error, Result};
use crate::shuffle::exchange::{Block, Label};

pub(super) const PIECES: u8 = 0;
const COUNTS: u8 = 1;

/// How many postings, which are pairs of a key and a row, a split sent.
#[derive(Clone, Copy, Default)]
pub(super) struct Sent {
    pub to_partition: u64,
    pub to_all: u64,
}

impl Sent {
    pub fn block(self, label: Label) -> Block {
        Block::new(label.last(), 17, |out| {
            out.put_u8(COUNTS);
            out.put_u64_le(self.to_partition);
            out.put_u64_le(self.to_all);
        })
    }
}

/// Goes on a payload that begins with [`PIECES`].
pub(super) fn put_piece(out: &mut Vec<u8>, key: &[u8], containers: &[u8]) {
    for bytes in [key, containers] {
        out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
        out.extend_from_slice(bytes);
    }
}

pub(super) enum Payload {
    Pieces(Pieces),
    Counts(Sent),
}

impl Payload {
    pub fn read(mut bytes: Bytes) -> Result<Self> {
        match (bytes.try_get_u8(), bytes.len()) {
            (Ok(PIECES), _) => Ok(Self::Pieces(Pieces(bytes))),
            (Ok(COUNTS), 16) => Ok(Self::Counts(Sent {
                to_partition: bytes.get_u64_le(),
                to_all: bytes.get_u64_le(),
            })),
            _ => Err(Error::invalid("a block is not one of this kind of index")),
        }
    }
}

/// Ascending keys, each with some containers.
#[derive(Default)]
pub(super) struct Pieces(Bytes);

impl Iterator for Pieces {
    type Item = (Bytes, Bytes);

    fn next(&mut self) -> Option<Self::Item> {
        let mut take = || {
            let size = self.0.try_get_u32_le().ok()? as usize;
            (size <= self.0.len()).then(|| self.0.split_to(size))
        };
        Some((take()?, take()?))
    }
}
