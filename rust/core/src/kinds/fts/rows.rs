//! Encodes posting lists as the rows of a part's postings file, in Lance's default layout.
//!
//! Lance's encoder makes some twenty allocations for each list, and every part pays that for its
//! whole vocabulary. This one reuses its buffers. A test requires that both give the same bytes.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Float32Builder, LargeBinaryBuilder, ListBuilder, RecordBatch, UInt32Builder,
};
use arrow::datatypes::SchemaRef;
use lance_bitpacking::{BitPacker, BitPacker4x};
use lance_index::scalar::inverted::builder::inverted_list_schema_for_version;
use lance_index::scalar::inverted::{DocSet, InvertedIndexParams, InvertedListFormatVersion};
use lance_indexer_kernels::Stop;

use super::impacts::Impacts;
use super::list::{BLOCK, Block, List, put_varint};
use crate::base::cores::stopped;
use crate::base::error::{Error, Result};

/// BM25's parameters, which Lance fixes.
const K1: f32 = 1.2;
const B: f32 = 0.75;
/// After its blocks' impacts, a list has those of each group of so many blocks.
const BLOCKS_IN_GROUP: usize = 32;

/// The schema of the postings file, if this module can encode its rows.
pub(super) fn schema(params: &InvertedIndexParams) -> Option<SchemaRef> {
    let version = params.resolved_format_version();
    (version != InvertedListFormatVersion::V1 && params.posting_block_size() == BLOCK)
        .then(|| inverted_list_schema_for_version(params.has_positions(), version))
}

/// One row for each list.
pub(super) fn encode(
    lists: Vec<List>,
    documents: &DocSet,
    (schema, with_positions): (SchemaRef, bool),
    stop: Stop<'_>,
) -> Result<RecordBatch> {
    let (mut rows, mut block) = (Rows::default(), Block::default());
    for list in lists {
        let (all, having) = (documents.len() as f32, list.len() as f32);
        let rarity = ((all - having + 0.5) / (having + 0.5) + 1.0).ln();
        let (mut reader, mut best) = (list.reader(with_positions), f32::MIN);
        while reader.read(&mut block) {
            if stop() {
                return Err(stopped());
            }
            let score = rows.weigh(&block, documents) * (rarity * (K1 + 1.0));
            best = best.max(score);
            rows.add_postings(&block, score);
            rows.add_impacts(&block);
            if with_positions {
                rows.add_positions(&block)?;
            }
        }
        rows.end_list(list.len(), best);
    }
    rows.finish(schema)
}

#[derive(Default)]
struct Rows {
    postings: ListBuilder<LargeBinaryBuilder>,
    best_scores: Float32Builder,
    lengths: UInt32Builder,
    impacts: ListBuilder<LargeBinaryBuilder>,
    positions: LargeBinaryBuilder,
    position_starts: ListBuilder<UInt32Builder>,
    open: OpenList,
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

impl Rows {
    /// The most that a document of the block gains from its frequency and length.
    fn weigh(&mut self, block: &Block, documents: &DocSet) -> f32 {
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

    fn finish(mut self, schema: SchemaRef) -> Result<RecordBatch> {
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
