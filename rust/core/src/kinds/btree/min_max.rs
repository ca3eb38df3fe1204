//! The least and the greatest value of each page, of which a segment's lookup is made.
//!
//! Partitions do not end where pages do. One that knows how many rows precede it records the first
//! and last row of its part of each page as it writes. For any other, the merge has to decode them
//! from the pages.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array, new_null_array};
use arrow::compute::{concat, take};
use lance_index::scalar::{IndexReader, IndexStore};
use uuid::Uuid;

use super::codec::Codec;
use super::files::{self, PAGES, VALUES};
use super::partition::Summary;
use super::payload;
use super::rows::KeyedRows;
use crate::base::error::{Error, Result};
use crate::format::output::folder_of;
use crate::shuffle::exchange::{Block, Label};
use crate::table::Target;

/// A partition's file of recorded rows: one block.
pub(super) const MIN_MAX: &str = "min_max.bin";

pub(super) struct Recorder {
    /// The row of the segment at which the partition starts. `None` once the recorded rows have
    /// outgrown `most_bytes`; only the partition's first and last row are kept then.
    pub start: Option<u64>,
    page_rows: usize,
    most_bytes: usize,
    /// Two rows for each finished page, and the first of the current one.
    recorded: KeyedRows,
    last_row: KeyedRows,
}

impl Recorder {
    pub fn new(codec: &Codec, page_rows: usize, most_bytes: usize) -> Self {
        Self {
            start: Some(0),
            page_rows,
            most_bytes,
            recorded: KeyedRows::new(codec),
            last_row: KeyedRows::new(codec),
        }
    }

    /// Takes the rows that follow the partition's first `written`.
    pub fn record(&mut self, written: u64, rows: &KeyedRows) -> Result<()> {
        let Some(last) = rows.len().checked_sub(1) else {
            return Ok(());
        };
        self.last_row.discard(self.last_row.len());
        self.last_row.extend(rows, last..last + 1)?;
        let Some(start) = self.start else {
            return Ok(());
        };
        let (recorded, mut at) = (&mut self.recorded, 0);
        while at <= last {
            if recorded.len().is_multiple_of(2) {
                recorded.extend(rows, at..at + 1)?;
            }
            let row = start.wrapping_add(written + at as u64) as usize;
            at += self.page_rows - row % self.page_rows;
            if at <= rows.len() {
                recorded.extend(rows, at - 1..at)?;
            }
        }
        if recorded.bytes_in(0..recorded.len()) > self.most_bytes {
            let mut first = self.last_row.clone();
            first.discard(1);
            first.extend(recorded, 0..1)?;
            (self.recorded, self.start) = (first, None);
        }
        Ok(())
    }

    /// Returns the file's size.
    pub async fn write(mut self, target: &Target, folder: Uuid) -> Result<u64> {
        let missing = self.recorded.len() % 2;
        self.recorded.extend(&self.last_row, 0..missing)?;
        let block = payload::of_rows(Label::default(), &self.recorded, 0..self.recorded.len());
        let path = folder_of(&target.dataset, folder).join(MIN_MAX);
        let store = target.dataset.object_store(None).await?;
        store.put(&path, block.as_bytes()).await?;
        Ok(block.as_bytes().len() as u64)
    }
}

/// What a [`Recorder`] wrote: two rows or more.
pub(super) async fn read(target: &Target, codec: &Codec, folder: Uuid) -> Result<KeyedRows> {
    let path = folder_of(&target.dataset, folder).join(MIN_MAX);
    let store = target.dataset.object_store(None).await?;
    let block = Block::from_bytes(store.read_one_all(&path).await?)?;
    let mut recorded = KeyedRows::new(codec);
    payload::Reader::new(block.payload())?.read(usize::MAX, &mut recorded)?;
    match recorded.len() {
        0 | 1 => Err(Error::invalid(format!("{path} is malformed"))),
        _ => Ok(recorded),
    }
}

/// Two values for each of a segment's pages, if each of its partitions recorded them from where it
/// really starts.
pub(super) fn join<'a>(
    codec: &Codec,
    page_rows: usize,
    parts: impl ExactSizeIterator<Item = (&'a Summary, &'a KeyedRows)>,
) -> Result<Option<ArrayRef>> {
    let (mut all, mut row, count) = (KeyedRows::new(codec), 0, parts.len());
    let is_within_page = |row: u64| !row.is_multiple_of(page_rows as u64);
    for (number, (summary, recorded)) in parts.enumerate() {
        if summary.start != Some(row) {
            return Ok(None);
        }
        let first = usize::from(is_within_page(row));
        row += summary.rows;
        let continued = usize::from(is_within_page(row) && number + 1 < count);
        all.extend(recorded, first..recorded.len() - continued)?;
    }
    let nulls = new_null_array(codec.data_type(), all.null_addresses.len());
    Ok(Some(concat(&[&nulls, &codec.decode(all.keys)?])?))
}

/// Decodes values from the pages of a segment's partitions, in ascending order.
pub(super) struct Decoder<'a> {
    target: &'a Target,
    /// The folder and the rows of each partition from the current one on.
    partitions: VecDeque<(Uuid, usize)>,
    /// The row of the segment at which the current partition starts.
    start: usize,
    pages: Option<Arc<dyn IndexReader>>,
}

impl<'a> Decoder<'a> {
    pub fn new(target: &'a Target, partitions: VecDeque<(Uuid, usize)>) -> Self {
        Self {
            target,
            partitions,
            start: 0,
            pages: None,
        }
    }

    /// The first and the last value of each of the next ranges of the segment's rows.
    pub async fn decode(&mut self, spans: &[Range<usize>]) -> Result<ArrayRef> {
        let (mut rows, mut places) = (Vec::new(), Vec::new());
        for row in spans.iter().flat_map(|span| [span.start, span.end - 1]) {
            if rows.last() != Some(&row) {
                rows.push(row);
            }
            places.push(rows.len() as u32 - 1);
        }
        let (mut left, mut values) = (rows.as_slice(), Vec::new());
        while !left.is_empty() {
            let current = self.partitions.front().copied();
            let (folder, count) = current.ok_or_else(|| Error::internal("no partition is left"))?;
            let own;
            (own, left) = left.split_at(left.partition_point(|row| *row < self.start + count));
            if !own.is_empty() {
                values.push(self.read(folder, own).await?);
            }
            if !left.is_empty() {
                self.partitions.pop_front();
                (self.start, self.pages) = (self.start + count, None);
            }
        }
        let values: Vec<_> = values.iter().map(AsRef::as_ref).collect();
        Ok(take(&concat(&values)?, &UInt32Array::from(places), None)?)
    }

    async fn read(&mut self, folder: Uuid, rows: &[usize]) -> Result<ArrayRef> {
        let pages = match self.pages.take() {
            Some(pages) => pages,
            None => (files::store(self.target, folder)?.open_index_file(PAGES)).await?,
        };
        let runs = rows.chunk_by(|row, next| row + 1 == *next);
        let within = |run: &[usize]| run[0] - self.start..run[0] - self.start + run.len();
        let ranges: Vec<_> = runs.map(within).collect();
        let read = self
            .pages
            .insert(pages)
            .read_ranges(&ranges, Some(&[VALUES]));
        Ok(read.await?.column(0).clone())
    }
}
