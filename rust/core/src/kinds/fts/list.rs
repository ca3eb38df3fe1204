//! One term's postings, compact in memory until its part is written.

/// The postings in a block of Lance's default layout.
pub(super) const BLOCK: usize = 128;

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

/// Up to [`BLOCK`] postings.
#[derive(Default)]
pub(super) struct Block {
    pub documents: Vec<u32>,
    pub frequencies: Vec<u32>,
    /// For each document, its first position and then the distance to each next one.
    pub gaps: Vec<u32>,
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
        let (mut value, mut shift) = (0, 0);
        for byte in &mut self.bytes {
            value |= u64::from(byte & 0x7f) << shift;
            if *byte < 0x80 {
                break;
            }
            shift += 7;
        }
        value
    }
}

/// Seven bits to a byte, the lowest first, as in Lance's files.
#[inline]
pub(super) fn put_varint(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}
