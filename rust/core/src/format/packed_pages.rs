//! Bit-packs 64-bit values into Lance's mini-block pages as they arrive, on the caller's thread.
//!
//! Lance's encoder first collects a page's values. Another thread then joins, measures, packs and
//! frames them, each in a pass through main memory. Here one pass does it, while they are cached.
//!
//! A page has two buffers, both little-endian. The first has a number for each chunk of 1,024
//! values: its size in words less one, then four bits for the logarithm of its count of values, or
//! 0 in the last chunk. The second has the chunks. Each is a word with the size of the rest in
//! bytes, from bit 16 up; a word with the values' width in bits; and the packed values.

use arrow::array::{Array, ArrayRef};
use arrow::buffer::ScalarBuffer;
use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use lance_bitpacking::BitPackingUninit;
use lance_encoding::buffer::LanceBuffer;
use lance_encoding::decoder::PageEncoding;
use lance_encoding::encoder::{
    EncodeTask, EncodedColumn, EncodedPage, EncodingOptions, FieldEncoder, OutOfLineBuffers,
};
use lance_encoding::format::EncodingUtils;
use lance_encoding::repdef::{DefinitionInterpretation, RepDefBuilder};
use lance_file::version::ConcreteFileVersion;

const CHUNK_ROWS: usize = 1024;
const HEADER_WORDS: usize = 2;
/// A page's last chunk is padded, so fewer values than this are better off in one of Lance's.
const FEWEST_FIRST_ROWS: usize = 8 * CHUNK_ROWS;

/// The encoder of a top-level column whose equal values are neighbours.
///
/// It leaves nulls and repeats to Lance, which has smaller forms for them.
pub(crate) struct PackingEncoder {
    lance: Box<dyn FieldEncoder>,
    /// Lance ends its own pages, so values of changing kinds at most double the pages' number.
    is_lances_turn: bool,
    page: Option<Page>,
    page_rows: usize,
    column: u32,
    has_wide_sizes: bool,
}

impl PackingEncoder {
    /// Puts one in front of Lance's encoder, if the format has such pages and is stable.
    pub fn around(
        lance: Box<dyn FieldEncoder>,
        column: u32,
        version: ConcreteFileVersion,
        options: &EncodingOptions,
    ) -> Box<dyn FieldEncoder> {
        let has_wide_sizes = match version {
            ConcreteFileVersion::V2_1 => false,
            ConcreteFileVersion::V2_2 => true,
            _ => return lance,
        };
        Box::new(Self {
            lance,
            is_lances_turn: false,
            page: None,
            page_rows: options.cache_bytes_per_column as usize / size_of::<u64>(),
            column,
            has_wide_sizes,
        })
    }

    fn words_to_pack(&self, array: &dyn Array) -> Option<ScalarBuffer<u64>> {
        let may_begin = !self.is_lances_turn && array.len() >= FEWEST_FIRST_ROWS;
        let are_words = array.data_type().primitive_width() == Some(size_of::<u64>());
        if !are_words || array.null_count() > 0 || (self.page.is_none() && !may_begin) {
            return None;
        }
        let data = array.to_data();
        let words = ScalarBuffer::<u64>::new(data.buffers()[0].clone(), data.offset(), data.len());
        let repeats = words.windows(2).filter(|pair| pair[0] == pair[1]).count();
        (2 * repeats <= words.len()).then_some(words)
    }

    fn end_page(&mut self) -> Option<EncodeTask> {
        let page = self.page.take()?.end(self.column, self.has_wide_sizes);
        Some(ready(Ok(page)).boxed())
    }
}

impl FieldEncoder for PackingEncoder {
    fn maybe_encode(
        &mut self,
        array: ArrayRef,
        outside: &mut OutOfLineBuffers,
        levels: RepDefBuilder,
        first_row: u64,
        rows: u64,
    ) -> lance::Result<Vec<EncodeTask>> {
        let Some(words) = self.words_to_pack(&array) else {
            let own = self.end_page();
            let lances = (self.lance).maybe_encode(array, outside, levels, first_row, rows)?;
            self.is_lances_turn = lances.is_empty();
            return Ok(own.into_iter().chain(lances).collect());
        };
        let mut pages = self.lance.flush(outside)?;
        let most_rows = self.page_rows + 2 * words.len();
        let page = (self.page).get_or_insert_with(|| Page::new(first_row, most_rows));
        page.extend(&words);
        if page.rows >= self.page_rows {
            pages.extend(self.end_page());
        }
        Ok(pages)
    }

    fn flush(&mut self, outside: &mut OutOfLineBuffers) -> lance::Result<Vec<EncodeTask>> {
        self.is_lances_turn = false;
        let lances = self.lance.flush(outside)?;
        Ok(lances.into_iter().chain(self.end_page()).collect())
    }

    fn finish(
        &mut self,
        outside: &mut OutOfLineBuffers,
    ) -> BoxFuture<'_, lance::Result<Vec<EncodedColumn>>> {
        self.lance.finish(outside)
    }

    fn num_columns(&self) -> u32 {
        self.lance.num_columns()
    }
}

struct Page {
    first_row: u64,
    rows: usize,
    sizes: Vec<u16>,
    chunks: Vec<u64>,
    /// Fewer than make a chunk.
    unpacked: Vec<u64>,
}

impl Page {
    fn new(first_row: u64, likely_rows: usize) -> Self {
        let chunks = likely_rows.div_ceil(CHUNK_ROWS);
        Self {
            first_row,
            rows: 0,
            sizes: Vec::with_capacity(chunks),
            chunks: Vec::with_capacity(chunks * (HEADER_WORDS + CHUNK_ROWS)),
            unpacked: Vec::with_capacity(CHUNK_ROWS),
        }
    }

    fn extend(&mut self, words: &[u64]) {
        self.rows += words.len();
        let missing = (CHUNK_ROWS - self.unpacked.len()) % CHUNK_ROWS;
        let (head, words) = words.split_at(missing.min(words.len()));
        self.unpacked.extend_from_slice(head);
        if let Ok(whole) = self.unpacked.as_slice().try_into() {
            self.sizes.push(pack(whole, &mut self.chunks));
            self.unpacked.clear();
        }
        let (wholes, rest) = words.as_chunks();
        (self.sizes).extend(wholes.iter().map(|whole| pack(whole, &mut self.chunks)));
        self.unpacked.extend_from_slice(rest);
    }

    fn end(mut self, column: u32, has_wide_sizes: bool) -> EncodedPage {
        let num_rows = self.rows as u64;
        let padding = self.rows.next_multiple_of(CHUNK_ROWS) - self.rows;
        self.extend(&[0; CHUNK_ROWS][..padding]);
        if let Some(last) = self.sizes.last_mut() {
            *last &= !0xf;
        }
        let sizes = match has_wide_sizes {
            true => LanceBuffer::reinterpret_vec(self.sizes.into_iter().map(u32::from).collect()),
            false => LanceBuffer::reinterpret_vec(self.sizes),
        };
        let layout = EncodingUtils::miniblock_layout(
            None,
            None,
            EncodingUtils::inline_bitpacking(u64::BITS.into(), None),
            0,
            1,
            None,
            &[DefinitionInterpretation::AllValidItem],
            num_rows,
            has_wide_sizes,
        );
        EncodedPage {
            data: vec![sizes, LanceBuffer::reinterpret_vec(self.chunks)],
            description: PageEncoding::Structural(layout),
            num_rows,
            row_number: self.first_row,
            column_idx: column,
        }
    }
}

/// Appends a chunk, and gives its number for the page's first buffer.
fn pack(values: &[u64; CHUNK_ROWS], chunks: &mut Vec<u64>) -> u16 {
    let used = values.iter().fold(0, |bits, value| bits | value);
    let width = (u64::BITS - used.leading_zeros()) as usize;
    let words = width * CHUNK_ROWS / u64::BITS as usize;
    let bytes = (1 + words) * size_of::<u64>();
    let header: [u64; HEADER_WORDS] = [(bytes as u64) << 16, width as u64];
    chunks.extend_from_slice(&header);
    chunks.reserve(words);
    // SAFETY: the input has 1,024 values, the width is at most 64, and the output has the size
    // that they take, all of which the call writes.
    unsafe {
        u64::unchecked_pack_uninit(width, values, &mut chunks.spare_capacity_mut()[..words]);
        chunks.set_len(chunks.len() + words);
    }
    ((HEADER_WORDS + words - 1) << 4) as u16 | CHUNK_ROWS.ilog2() as u16
}
