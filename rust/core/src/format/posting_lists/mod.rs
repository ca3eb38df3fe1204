//! Encodes posting lists as the rows of a part's postings file.
//!
//! It knows versions 2 and 3 of Lance's full-text format, with blocks of 128 postings.
//! Lance's encoder makes some twenty allocations for each list, and every part pays that for its
//! whole vocabulary. This one reuses its buffers. A test requires that both give the same bytes.

mod impacts;

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Float32Builder, LargeBinaryBuilder, ListBuilder, RecordBatch, UInt32Builder,
};
use arrow::datatypes::SchemaRef;
use lance_bitpacking::{BitPacker, BitPacker4x};
use lance_index::scalar::inverted::builder::inverted_list_schema_for_version;
use lance_index::scalar::inverted::{DocSet, InvertedIndexParams, InvertedListFormatVersion};

use self::impacts::Impacts;
use crate::base::error::{Error, Result};

/// The postings in a block.
pub(crate) const BLOCK: usize = 128;
/// BM25's parameters, which Lance fixes.
const K1: f32 = 1.2;
const B: f32 = 0.75;
/// After its blocks' impacts, a list has those of each group of so many blocks.
const BLOCKS_IN_GROUP: usize = 32;

/// Up to [`BLOCK`] postings.
#[derive(Default)]
pub(crate) struct Block {
    pub documents: Vec<u32>,
    pub frequencies: Vec<u32>,
    /// For each document, its first position and then the distance to each next one.
    pub gaps: Vec<u32>,
}

/// The schema of the postings file, if this module can encode its rows.
pub(crate) fn schema(params: &InvertedIndexParams) -> Option<SchemaRef> {
    use InvertedListFormatVersion::{V2, V3};
    let version = params.resolved_format_version();
    (matches!(version, V2 | V3) && params.posting_block_size() == BLOCK)
        .then(|| inverted_list_schema_for_version(params.has_positions(), version))
}

/// Makes one row of each list.
#[derive(Default)]
pub(crate) struct Encoder {
    postings: ListBuilder<LargeBinaryBuilder>,
    best_scores: Float32Builder,
    lengths: UInt32Builder,
    impacts: ListBuilder<LargeBinaryBuilder>,
    positions: LargeBinaryBuilder,
    position_starts: ListBuilder<UInt32Builder>,
    open: OpenList,
    block: Block,
    /// The terms in each document of the current block.
    document_lengths: Vec<u32>,
    block_impacts: Impacts,
    bytes: Vec<u8>,
}

/// What a list's row gets only at its end.
#[derive(Default)]
struct OpenList {
    blocks: usize,
    group: Impacts,
    full_groups: Vec<Impacts>,
    positions: Vec<u8>,
}

impl Encoder {
    /// Adds a list of `length` postings. `read` replaces a block's with the next, while there are any.
    pub fn add(
        &mut self,
        length: u32,
        documents: &DocSet,
        with_positions: bool,
        mut read: impl FnMut(&mut Block) -> Result<bool>,
    ) -> Result<()> {
        let (all, having) = (documents.len() as f32, length as f32);
        let idf = ((all - having + 0.5) / (having + 0.5) + 1.0).ln();
        let (mut block, mut best) = (std::mem::take(&mut self.block), f32::MIN);
        while read(&mut block)? {
            let score = self.max_term_weight(&block, documents) * (idf * (K1 + 1.0));
            best = best.max(score);
            self.add_postings(&block, score);
            self.add_impacts(&block);
            if with_positions {
                self.add_positions(&block)?;
            }
        }
        self.block = block;
        self.end_list(length, best);
        Ok(())
    }

    /// BM25's factor of term frequency and document length, where it is greatest in the block.
    fn max_term_weight(&mut self, block: &Block, documents: &DocSet) -> f32 {
        let lengths = block.documents.iter().map(|id| documents.num_tokens(*id));
        self.document_lengths.clear();
        self.document_lengths.extend(lengths);
        let mean = documents.average_length();
        let weight = |(frequency, length): (&u32, &u32)| {
            let frequency = *frequency as f32;
            frequency / (frequency + K1 * (1.0 - B + B * *length as f32 / mean))
        };
        let postings = block.frequencies.iter().zip(&self.document_lengths);
        postings.map(weight).fold(f32::MIN, f32::max)
    }

    fn add_postings(&mut self, block: &Block, score: f32) {
        let bytes = &mut self.bytes;
        bytes.clear();
        bytes.extend(score.to_le_bytes());
        if let Ok(documents) = <&[u32; BLOCK]>::try_from(&block.documents[..]) {
            let (packer, first) = (BitPacker4x::new(), documents[0]);
            let width = packer.num_bits_sorted(first, documents);
            bytes.extend(first.to_le_bytes());
            packer.compress_sorted(first, documents, room_for(bytes, width), width);
            pack(bytes, &block.frequencies);
        } else {
            let mut last = 0;
            for document in &block.documents {
                let distance = document - std::mem::replace(&mut last, *document);
                put_varint(bytes, distance.into());
            }
            (block.frequencies.iter()).for_each(|count| put_varint(bytes, (*count).into()));
        }
        self.postings.values().append_value(bytes);
    }

    fn add_impacts(&mut self, block: &Block) {
        let postings = block.documents.iter().zip(&block.frequencies);
        for ((document, frequency), length) in postings.zip(&self.document_lengths) {
            self.block_impacts.add(*document, *frequency, *length);
        }
        let open = &mut self.open;
        open.group.join(&self.block_impacts);
        open.blocks += 1;
        if open.blocks.is_multiple_of(BLOCKS_IN_GROUP) {
            open.full_groups.push(std::mem::take(&mut open.group));
        }
        self.bytes.clear();
        self.block_impacts.drain_into(&mut self.bytes);
        self.impacts.values().append_value(&self.bytes);
    }

    fn add_positions(&mut self, block: &Block) -> Result<()> {
        let bytes = &mut self.open.positions;
        let start = u32::try_from(bytes.len()).map_err(|_| {
            Error::invalid("one term's positions pass 4 GiB in one part; lower memory_limit")
        })?;
        self.position_starts.values().append_value(start);
        let (whole, rest) = block.gaps.as_chunks::<BLOCK>();
        whole.iter().for_each(|gaps| pack(bytes, gaps));
        rest.iter().for_each(|gap| put_varint(bytes, (*gap).into()));
        Ok(())
    }

    fn end_list(&mut self, length: u32, best_score: f32) {
        let open = &mut self.open;
        let groups = open.full_groups.iter_mut().chain([&mut open.group]);
        for group in groups.filter(|group| !group.is_empty()) {
            self.bytes.clear();
            group.drain_into(&mut self.bytes);
            self.impacts.values().append_value(&self.bytes);
        }
        self.postings.append(true);
        self.best_scores.append_value(best_score);
        self.lengths.append_value(length);
        self.impacts.append(true);
        self.positions.append_value(&open.positions);
        self.position_starts.append(true);
        open.blocks = 0;
        open.full_groups.clear();
        open.positions.clear();
    }

    pub fn finish(mut self, schema: SchemaRef) -> Result<RecordBatch> {
        let mut columns: Vec<ArrayRef> = vec![
            Arc::new(self.postings.finish()),
            Arc::new(self.best_scores.finish()),
            Arc::new(self.lengths.finish()),
            Arc::new(self.impacts.finish()),
            Arc::new(self.positions.finish()),
            Arc::new(self.position_starts.finish()),
        ];
        // A file without positions lacks the last two.
        columns.truncate(schema.fields().len());
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}

/// Appends a block's worth of numbers, in as many bits each as the largest needs.
fn pack(bytes: &mut Vec<u8>, numbers: &[u32]) {
    let packer = BitPacker4x::new();
    let width = packer.num_bits(numbers);
    packer.compress(numbers, room_for(bytes, width), width);
}

/// Appends the width in bits of a block's numbers, and room for them.
fn room_for(bytes: &mut Vec<u8>, width: u8) -> &mut [u8] {
    bytes.push(width);
    let start = bytes.len();
    bytes.resize(start + BitPacker4x::compressed_block_size(width), 0);
    &mut bytes[start..]
}

/// Seven bits to a byte, the lowest first.
#[inline]
pub(crate) fn put_varint(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

#[inline]
pub(crate) fn take_varint(bytes: &mut std::slice::Iter<'_, u8>) -> u64 {
    let (mut value, mut shift) = (0, 0);
    for byte in bytes {
        value |= u64::from(byte & 0x7f) << shift;
        if *byte < 0x80 {
            break;
        }
        shift += 7;
    }
    value
}

#[cfg(test)]
mod tests {
    use arrow::array::AsArray;

    use super::*;

    #[test]
    fn varints_of_every_width_read_back() {
        let values = Vec::from_iter(
            (0..64)
                .flat_map(|bit| [1 << bit, u64::MAX >> bit])
                .chain([0]),
        );
        let mut bytes = Vec::new();
        values
            .iter()
            .for_each(|value| put_varint(&mut bytes, *value));
        let mut bytes = bytes.iter();
        assert!(values.iter().all(|value| take_varint(&mut bytes) == *value));
        assert!(bytes.as_slice().is_empty());
    }

    #[test]
    fn a_full_block_is_bit_packed_and_the_rest_are_varints() {
        let mut documents = DocSet::default();
        for row in 0..400 {
            documents.append(row, 5);
        }
        let ids = Vec::from_iter((0..130_u32).map(|nth| 3 * nth + 1));
        let (mut encoder, mut chunks) = (Encoder::default(), ids.chunks(BLOCK));
        let read = |block: &mut Block| {
            block.documents = chunks.next().unwrap_or_default().to_vec();
            block.frequencies = vec![2; block.documents.len()];
            Ok(!block.documents.is_empty())
        };
        encoder.add(130, &documents, false, read).unwrap();
        let schema = inverted_list_schema_for_version(false, InvertedListFormatVersion::V2);
        let blocks = encoder
            .finish(schema)
            .unwrap()
            .column(0)
            .as_list::<i32>()
            .value(0);
        let blocks = blocks.as_binary::<i64>();

        // After the score come the first id and the width of the distances.
        let (full, mut unpacked) = (blocks.value(0), [0; BLOCK]);
        assert_eq!(full[4..9], [1, 0, 0, 0, 2]);
        BitPacker4x::new().decompress_sorted(1, &full[9..], &mut unpacked, 2);
        assert_eq!(unpacked[..], ids[..BLOCK]);
        assert_eq!(blocks.value(1)[4..], [0x81, 0x03, 3, 2, 2]);
    }
}
