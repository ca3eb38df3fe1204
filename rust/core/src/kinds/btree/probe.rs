//! Finds the pages of a committed segment that can hold some keys, and reads them.
//!
//! Lance's own search sorts each page by id and tests all its rows against the whole list of keys.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::datatypes::UInt32Type;
use lance_core::deepsize::{Context, DeepSizeOf};
use lance_index::scalar::IndexReader;
use lance_table::format::IndexMetadata;

use super::BTree;
use super::committed::{self, Segment};
pub(crate) use super::committed::{Translation, translation};
use super::files;
use super::key::Keys;
pub(crate) use super::sorted_keys::{SortedKeys, Visit, key_type};
use super::sorted_keys::{encoded, seek};
use crate::base::error::{Error, Result};
use crate::family::Family;
use crate::kinds::Kind;
use crate::table::Target;

/// About what one read of pages decodes.
const READ_BYTES: usize = 4 << 20;

/// Whether the segment is of a kind that gives exactly the rows with a value.
pub(crate) fn finds_values(segment: &IndexMetadata) -> bool {
    // The oldest releases record no kind, and had only these two for plain values.
    segment.index_details.is_none()
        || Kind::of(segment).is_some_and(|kind| matches!(kind.name, "btree" | "bitmap"))
}

/// Whether the segment is of the kind that has a [`Directory`].
pub(crate) fn has_pages(segment: &IndexMetadata) -> bool {
    BTree.kind_of(segment).is_some()
}

/// The bounds of those pages of a segment that hold more than nulls.
pub(crate) struct Directory {
    /// The number of the first such page.
    first: usize,
    /// The least value of each but the first, which may begin with nulls.
    least: Keys,
    greatest: Keys,
    page_rows: usize,
}

/// A page, and the places of the wanted keys that it may hold.
pub(crate) struct Touched {
    pub page: u64,
    pub keys: Range<usize>,
}

impl Directory {
    /// `None` for a layout other than the ordinary one.
    pub async fn read(target: &Target, metadata: &IndexMetadata) -> Result<Option<Self>> {
        let mut listed = metadata.files.iter().flatten();
        if metadata.files.is_some() && !listed.any(|file| file.path == files::PAGES) {
            return Ok(None);
        }
        let segment = Segment::open(target, metadata).await?;
        if files::is_range_partitioned(segment.lookup.as_ref()) {
            return Ok(None);
        }
        let count = segment.lookup.num_rows();
        let lookup = segment.lookup.read_range(0..count, None).await?;
        let [least, greatest, _, numbers] = lookup.columns() else {
            return Ok(None);
        };
        let (first, own) = (greatest.logical_null_count(), &target.column.data_type);
        let second = count.min(first + 1);
        let least = least.slice(second, count - second);
        let greatest = greatest.slice(first, count - first);
        let numbers = numbers.as_primitive_opt::<UInt32Type>();
        let is_plain = |bounds: &dyn Array| {
            key_type(bounds.data_type()) == key_type(own) && bounds.logical_null_count() == 0
        };
        if !numbers.is_some_and(|numbers| numbers.values().iter().copied().eq(0..count as u32))
            || !is_plain(least.as_ref())
            || !is_plain(greatest.as_ref())
        {
            return Ok(None);
        }
        let directory = Self {
            first,
            least: encoded(&least)?,
            greatest: encoded(&greatest)?,
            page_rows: segment.page_rows(),
        };
        Ok(directory.is_in_order().then_some(directory))
    }

    fn is_in_order(&self) -> bool {
        let Self {
            least, greatest, ..
        } = self;
        (0..least.len()).all(|at| !greatest.exceeds(at, least, at))
            && (0..least.len()).all(|at| !least.exceeds(at, greatest, at + 1))
    }

    /// In the order of the pages.
    pub fn touched(&self, wanted: &SortedKeys) -> Vec<Touched> {
        let (keys, greatest) = (&wanted.keys, &self.greatest);
        let (mut left, mut pages, mut touched) = (wanted.all(), 0..greatest.len(), Vec::new());
        while !left.is_empty() {
            let is_passed = |page| keys.exceeds(left.start, greatest, page);
            let page = seek(pages.clone(), pages.len() / left.len(), is_passed);
            if page == pages.end {
                break;
            }
            let is_below = |at| page > 0 && self.least.exceeds(page - 1, keys, at);
            let start = seek(left.clone(), 1, is_below);
            let end = seek(start..left.end, 1, |at| !keys.exceeds(at, greatest, page));
            touched.extend((start < end).then(|| Touched {
                page: (self.first + page) as u64,
                keys: start..end,
            }));
            // A page's last value may go on in the next.
            left.start = seek(start..end, 1, |at| greatest.exceeds(page, keys, at));
            pages.start = page + 1;
        }
        touched
    }

    /// About how many rows repeat a wanted key: one of N rows crosses N / `page_rows` page ends.
    pub fn repeats(&self, touched: &[Touched]) -> u64 {
        let pairs = touched.windows(2);
        let crossings = pairs.filter(|pair| pair[1].keys.start < pair[0].keys.end);
        (crossings.count() * self.page_rows) as u64
    }

    /// How many pages to read at once.
    pub fn pages_in_a_read(&self) -> usize {
        let count = self.greatest.len();
        let row_bytes = 8 + self.greatest.bytes_in(0..count) / count.max(1);
        (READ_BYTES / (row_bytes * self.page_rows)).max(1)
    }
}

impl DeepSizeOf for Directory {
    fn deep_size_of_children(&self, _: &mut Context) -> usize {
        2 * self.greatest.bytes_in(0..self.greatest.len())
    }
}

/// The open file of a segment that has a [`Directory`].
pub(crate) struct Pages {
    file: Arc<dyn IndexReader>,
    page_rows: usize,
}

impl Pages {
    pub async fn open(target: &Target, metadata: &IndexMetadata) -> Result<Self> {
        let segment = Segment::open(target, metadata).await?;
        let file = segment.pages().await?;
        Ok(Self {
            file: file.ok_or_else(|| Error::internal("the segment has no file of pages"))?,
            page_rows: segment.page_rows(),
        })
    }

    /// The pages with these ascending numbers. Their ids are as stored: see [`translation`].
    pub async fn read(&self, numbers: &[u64]) -> Result<Vec<SortedKeys>> {
        let batches = (self.file).read_record_batches(numbers, self.page_rows as u64);
        let mut pages = Vec::new();
        for batch in batches.await? {
            let (values, ids) = committed::columns(&batch)?;
            pages.push(SortedKeys::of(std::slice::from_ref(values), ids)?);
        }
        Ok(pages)
    }
}
