//! One term's postings, compact in memory until its part is written.

use crate::format::posting_lists::{BLOCK, Block, put_varint, take_varint};

#[derive(Clone, Copy, Default)]
pub(super) struct Occurrence {
    pub document: u32,
    pub position: u32,
}

/// Varints. A posting is twice its distance from the last document, plus one if a frequency above
/// one follows, and then perhaps the gap before each position.
#[derive(Default)]
pub(super) struct List {
    bytes: Vec<u8>,
    last_document: u32,
    len: u32,
}

impl List {
    /// The documents that have the term.
    pub fn len(&self) -> u32 {
        self.len
    }

    pub fn heap_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    /// Takes whole documents, in order.
    pub fn extend(&mut self, occurrences: &[Occurrence], with_positions: bool) {
        self.bytes.reserve(occurrences.len());
        for within in occurrences.chunk_by(|a, b| a.document == b.document) {
            let (document, repeats) = (within[0].document, within.len() > 1);
            let distance = document - std::mem::replace(&mut self.last_document, document);
            self.len += 1;
            put_varint(
                &mut self.bytes,
                u64::from(distance) << 1 | u64::from(repeats),
            );
            if repeats {
                put_varint(&mut self.bytes, within.len() as u64);
            }
            if with_positions {
                let mut last = 0;
                for Occurrence { position, .. } in within {
                    let gap = position - std::mem::replace(&mut last, *position);
                    put_varint(&mut self.bytes, gap.into());
                }
            }
        }
    }

    pub fn reader(&self, with_positions: bool) -> Reader<'_> {
        Reader {
            bytes: self.bytes.iter(),
            document: 0,
            left: self.len as usize,
            with_positions,
        }
    }
}

pub(super) struct Reader<'a> {
    bytes: std::slice::Iter<'a, u8>,
    document: u32,
    left: usize,
    with_positions: bool,
}

impl Reader<'_> {
    /// Replaces the block's postings with the next, and says whether there were any.
    pub fn read(&mut self, block: &mut Block) -> bool {
        let count = self.left.min(BLOCK);
        self.left -= count;
        block.documents.resize(count, 0);
        block.frequencies.resize(count, 0);
        block.gaps.clear();
        for (document, frequency) in block.documents.iter_mut().zip(&mut block.frequencies) {
            let head = self.varint();
            self.document += (head >> 1) as u32;
            *document = self.document;
            *frequency = if head & 1 == 0 {
                1
            } else {
                self.varint() as u32
            };
            if self.with_positions {
                (block.gaps).extend((0..*frequency).map(|_| self.varint() as u32));
            }
        }
        count > 0
    }

    #[inline]
    fn varint(&mut self) -> u64 {
        take_varint(&mut self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_reads_back_in_blocks() {
        let positions = |document: u32| (0..=document % 3).map(move |nth| nth * 200 + 1);
        let documents = Vec::from_iter((0..300_u32).map(|nth| nth * nth * nth));
        let occurrences = |document: &u32| {
            let document = *document;
            positions(document).map(move |position| Occurrence { document, position })
        };
        for with_positions in [false, true] {
            let mut list = List::default();
            for chunk in documents.chunks(7) {
                list.extend(
                    &Vec::from_iter(chunk.iter().flat_map(occurrences)),
                    with_positions,
                );
            }
            let (mut reader, mut block) = (list.reader(with_positions), Block::default());
            for chunk in documents.chunks(BLOCK) {
                assert!(reader.read(&mut block));
                assert_eq!(block.documents, chunk);
                assert!(
                    block
                        .frequencies
                        .iter()
                        .copied()
                        .eq(chunk.iter().map(|d| d % 3 + 1))
                );
                let gaps = chunk.iter().flat_map(|d| positions(*d).map(|p| p.min(200)));
                assert_eq!(block.gaps, Vec::from_iter(gaps.filter(|_| with_positions)));
            }
            assert!(!reader.read(&mut block));
        }
    }
}
