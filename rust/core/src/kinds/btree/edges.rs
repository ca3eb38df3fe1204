//! The first and the last value of each page, of which a segment's lookup is made.
//!
//! Partitions do not end where pages do. One that knows how many rows precede it notes the edges of
//! its share of each page as it writes. For any other, the merge has to decode them from the pages.

use std::ops::Range;

use arrow::array::{ArrayRef, UInt32Array, new_empty_array, new_null_array};
use arrow::compute::{concat, take};
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::scalar::{IndexReader, IndexStore};
use uuid::Uuid;

use super::codec::Codec;
use super::files::{PAGES, VALUES};
use super::partition::Summary;
use super::payload;
use super::rows::KeyedRows;
use crate::base::error::{Error, Result};
use crate::format::output::folder_of;
use crate::shuffle::exchange::{Block, Label};
use crate::table::Target;

/// A partition's file of edges: one block.
pub(super) const EDGES: &str = "edges.bin";
const PAGES_READ_AT_ONCE: usize = 1024;

pub(super) struct Recorder {
    /// The row of the segment at which the partition starts.
    pub start: u64,
    page_rows: usize,
    /// Two rows for each finished page, and the first of the current one.
    edges: KeyedRows,
    last_row: KeyedRows,
}

impl Recorder {
    pub fn new(codec: &Codec, page_rows: usize) -> Self {
        Self {
            start: 0,
            page_rows,
            edges: KeyedRows::new(codec),
            last_row: KeyedRows::new(codec),
        }
    }

    /// Takes the rows that follow the partition's first `written`.
    pub fn record(&mut self, written: u64, rows: &KeyedRows) -> Result<()> {
        let mut at = 0;
        while at < rows.len() {
            if self.edges.len().is_multiple_of(2) {
                self.edges.extend(rows, at..at + 1)?;
            }
            let row = self.start.wrapping_add(written + at as u64) as usize;
            at += self.page_rows - row % self.page_rows;
            if at <= rows.len() {
                self.edges.extend(rows, at - 1..at)?;
            } else {
                self.last_row.discard(self.last_row.len());
                self.last_row.extend(rows, rows.len() - 1..rows.len())?;
            }
        }
        Ok(())
    }

    /// Returns the file's size.
    pub async fn write(mut self, target: &Target, folder: Uuid) -> Result<u64> {
        let missing = self.edges.len() % 2;
        self.edges.extend(&self.last_row, 0..missing)?;
        let block = payload::of_rows(Label::default(), &self.edges, 0..self.edges.len());
        let path = folder_of(&target.dataset, folder).join(EDGES);
        let store = target.dataset.object_store(None).await?;
        store.put(&path, block.as_bytes()).await?;
        Ok(block.as_bytes().len() as u64)
    }
}

/// What a [`Recorder`] wrote: two rows or more.
pub(super) async fn read(target: &Target, codec: &Codec, folder: Uuid) -> Result<KeyedRows> {
    let path = folder_of(&target.dataset, folder).join(EDGES);
    let store = target.dataset.object_store(None).await?;
    let block = Block::from_bytes(store.read_one_all(&path).await?)?;
    let mut edges = KeyedRows::new(codec);
    payload::Reader::new(block.payload())?.read(usize::MAX, &mut edges)?;
    match edges.len() {
        0 | 1 => Err(Error::invalid(format!("{path} is malformed"))),
        _ => Ok(edges),
    }
}

/// The edges of a segment's pages, if each of its partitions knew where it would start.
pub(super) fn join<'a>(
    codec: &Codec,
    page_rows: usize,
    parts: impl ExactSizeIterator<Item = (&'a Summary, &'a KeyedRows)>,
) -> Result<Option<ArrayRef>> {
    let (mut all, mut row, count) = (KeyedRows::new(codec), 0, parts.len());
    let is_within_page = |row: u64| !row.is_multiple_of(page_rows as u64);
    for (number, (summary, edges)) in parts.enumerate() {
        if summary.start != row {
            return Ok(None);
        }
        let first = usize::from(is_within_page(row));
        row += summary.rows;
        let continued = usize::from(is_within_page(row) && number + 1 < count);
        all.extend(edges, first..edges.len() - continued)?;
    }
    let nulls = new_null_array(codec.data_type(), all.null_addresses.len());
    Ok(Some(concat(&[&nulls, &codec.decode(all.keys)?])?))
}

/// Decodes the edges from a stitched file.
pub(super) async fn of_pages(store: &LanceIndexStore, page_rows: usize) -> Result<ArrayRef> {
    let pages = store.open_index_file(PAGES).await?;
    let rows = pages.num_rows();
    let spans = (0..rows).step_by(page_rows);
    let spans: Vec<_> = spans.map(|row| row..rows.min(row + page_rows)).collect();
    let mut edges = vec![new_empty_array(&pages.schema().fields[0].data_type())];
    for spans in spans.chunks(PAGES_READ_AT_ONCE) {
        edges.push(first_and_last(pages.as_ref(), spans).await?);
    }
    Ok(concat(
        &edges.iter().map(AsRef::as_ref).collect::<Vec<_>>(),
    )?)
}

async fn first_and_last(pages: &dyn IndexReader, spans: &[Range<usize>]) -> Result<ArrayRef> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    let mut wanted = 0;
    let place_of = |row: usize| {
        match ranges.last_mut() {
            Some(last) if last.end > row => return wanted - 1,
            Some(last) if last.end == row => last.end += 1,
            _ => ranges.push(row..row + 1),
        }
        wanted += 1;
        wanted - 1
    };
    let rows = spans.iter().flat_map(|span| [span.start, span.end - 1]);
    let places = UInt32Array::from(rows.map(place_of).collect::<Vec<u32>>());
    let read = pages.read_ranges(&ranges, Some(&[VALUES])).await?;
    Ok(take(read.column(0), &places, None)?)
}
