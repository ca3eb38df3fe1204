//! The vectors that a model is trained on. The same table always gives the same sample.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, FixedSizeListArray, ListArray};
use arrow::compute::{concat, filter};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use lance_linalg::distance::DistanceType;
use lance_table::format::Fragment;
use xxhash_rust::xxh3::xxh3_64;

use super::vectors::{self, Shape};
use crate::base::concurrent::read_each;
use crate::base::error::Result;
use crate::table::values::{Scan, VALUE};
use crate::table::{Target, fragments};

/// Reading one row by itself costs about as much as scanning this many bytes.
pub(super) const READ_COSTS_BYTES: usize = 16 << 10;
const SCANS_AT_ONCE: usize = 4;
/// The driver trains while no task runs, so its sample need not shrink with a task's budget.
pub(super) const MIN_SAMPLE_BYTES: usize = 64 << 20;
/// A sample of multivectors has at least this many rows, and takes about this many vectors of each.
const MIN_MULTIVECTOR_ROWS: usize = 128;
const VECTORS_PER_ROW: usize = 32;

/// A fragment, and some ascending offsets among its live rows.
type Take = (Fragment, Vec<u32>);

/// Turns a batch of a sample into what the caller keeps of it. It gets the vectors that an index
/// would hold, normalised under the cosine metric, and which of those read they are.
pub(super) type Reducer<T> =
    Arc<dyn Fn(FixedSizeListArray, BooleanArray) -> Result<T> + Send + Sync>;

pub(super) struct Sampler<'a> {
    pub target: &'a Target,
    pub fragments: &'a [u32],
    pub metric: DistanceType,
}

impl Sampler<'_> {
    pub fn rows(&self) -> Result<usize> {
        Ok(fragments::live_rows(&self.target.dataset, self.fragments)? as usize)
    }

    /// About how many vectors the rows have. A null counts as one, unless the rows are lists.
    pub async fn estimated_vectors(&self) -> Result<usize> {
        match Shape::of(self.target)?.multiple {
            true => self.counted_vectors().await,
            false => self.rows(),
        }
    }

    /// About how many vectors an index of the rows would hold, by reading a few.
    pub async fn counted_vectors(&self) -> Result<usize> {
        let rows = self.rows()?;
        let size = rows.min(MIN_MULTIVECTOR_ROWS);
        let count: Reducer<usize> = Arc::new(|vectors, _| Ok(vectors.len()));
        let counts = self.read_with(size, (0..size).collect(), usize::MAX, count);
        Ok(counts.await?.iter().sum::<usize>() * rows / size.max(1))
    }

    /// How many vectors a quantizer's training may hold, in 32 bits.
    pub fn capacity(&self) -> Result<usize> {
        let shape = Shape::of(self.target)?;
        let bytes = (self.target.memory_budget / 2).max(MIN_SAMPLE_BYTES);
        Ok((bytes / (4 * shape.dimension)).max(1))
    }

    /// About `size` vectors, and no fewer than `least` if there are that many.
    pub async fn draw(&self, least: usize, size: usize) -> Result<FixedSizeListArray> {
        let keep: Reducer<_> = Arc::new(|vectors, _| Ok(vectors));
        let batches = self.draw_with(least, size, keep).await?;
        joined(batches, &Shape::of(self.target)?)
    }

    /// As [`Self::draw`], but holds only what `reduce` makes of each batch.
    pub async fn draw_with<T: Send + 'static>(
        &self,
        least: usize,
        size: usize,
        reduce: Reducer<T>,
    ) -> Result<Vec<T>> {
        let total = self.rows()?;
        let mut rows = match Shape::of(self.target)?.multiple {
            true => (size.div_ceil(VECTORS_PER_ROW)).max(size.min(MIN_MULTIVECTOR_ROWS)),
            false => size,
        };
        rows = rows.min(total);
        let mut per_row = size.div_ceil(rows.max(1));
        let counting: Reducer<(usize, T)> =
            Arc::new(move |vectors, kept| Ok((vectors.len(), reduce(vectors, kept)?)));
        loop {
            let read = self.read_with(rows, (0..rows).collect(), per_row, counting.clone());
            let (counts, batches): (Vec<usize>, Vec<T>) = read.await?.into_iter().unzip();
            let found: usize = counts.iter().sum();
            // Where most rows are null, or are short lists, more of them are read.
            if rows < total && found < least.max(size / 2) {
                rows = total.min(rows * (size / found.max(1)).clamp(2, 16));
            } else if found < least && per_row < size {
                per_row = size;
            } else {
                return Ok(batches);
            }
        }
    }

    /// Reads some ascending `members` of a sample of `size` rows, with up to `per_row` vectors each.
    pub async fn read_with<T: Send + 'static>(
        &self,
        size: usize,
        members: Vec<usize>,
        per_row: usize,
        reduce: Reducer<T>,
    ) -> Result<Vec<T>> {
        let (shape, wanted) = (Shape::of(self.target)?, members.len());
        let takes = self.takes(size, members)?;
        let among: u64 = takes.iter().map(|take| fragments::size(&take.0)).sum();
        let is_dense =
            !shape.multiple && among as usize * shape.vector_bytes() < wanted * READ_COSTS_BYTES;
        let (metric, threads) = (self.metric, &self.target.cores.start()?);
        let groups = takes.chunks(takes.len().div_ceil(SCANS_AT_ONCE).max(1));
        let (groups, reduce): (Vec<Vec<Take>>, _) = (groups.map(<[_]>::to_vec).collect(), &reduce);
        let read = read_each(groups, |takes| async move {
            let mut batches = match is_dense {
                true => self.scan_for(takes)?,
                false => self.take(takes).await?,
            };
            let mut reduced = Vec::new();
            while let Some(batch) = batches.try_next().await? {
                let reduce = reduce.clone();
                let one = threads.clone().run(move |_| {
                    let vectors = match batch.as_list_opt() {
                        Some(lists) => some_of_each(lists, per_row)?,
                        None => batch,
                    };
                    let (usable, kept) = vectors::usable(vectors.as_fixed_size_list(), metric)?;
                    reduce(usable, kept)
                });
                reduced.push(one.await?);
            }
            Ok(reduced)
        });
        Ok(read.await?.into_iter().flatten().collect())
    }

    fn takes(&self, size: usize, members: Vec<usize>) -> Result<Vec<Take>> {
        let total = self.rows()? as u64;
        let rows = members.into_iter().map(|nth| row_of(nth, size, total));
        let (mut rows, mut first, mut takes) = (rows.peekable(), 0, Vec::new());
        for fragment in fragments::select(&self.target.dataset, self.fragments)? {
            let end = first + fragments::size(&fragment);
            let own = std::iter::from_fn(|| rows.next_if(|row| *row < end));
            let offsets: Vec<u32> = own.map(|row| (row - first) as u32).collect();
            takes.extend((!offsets.is_empty()).then_some((fragment, offsets)));
            first = end;
        }
        Ok(takes)
    }

    /// The target with the memory of one of the scans, whose batches and read-ahead follow it.
    fn for_one_scan(&self) -> Target {
        Target {
            memory_budget: self.target.memory_budget / SCANS_AT_ONCE,
            ..self.target.clone()
        }
    }

    async fn take(&self, takes: Vec<Take>) -> Result<BoxStream<'static, Result<ArrayRef>>> {
        let dataset = &self.target.dataset;
        let rows = read_each(takes, |(fragment, mut offsets)| async move {
            let deleted = fragments::deleted_rows(dataset, &fragment).await?;
            let (mut deleted, mut skipped) = (deleted.into_iter().peekable(), 0);
            for offset in &mut offsets {
                while deleted.next_if(|row| *row <= *offset + skipped).is_some() {
                    skipped += 1;
                }
                *offset += skipped;
            }
            // An old manifest may not count the deleted rows.
            offsets.retain(|offset| (*offset as usize) < fragment.physical_rows.unwrap_or(1));
            Ok((fragment.id as u32, offsets))
        });
        let rows = rows.await?;
        let scan = Scan::of_rows(&self.for_one_scan(), rows);
        Ok(scan.stream()?.map_ok(|batch| batch[VALUE].clone()).boxed())
    }

    /// Gives what [`Self::take`] gives, by reading the whole of each fragment.
    fn scan_for(&self, takes: Vec<Take>) -> Result<BoxStream<'static, Result<ArrayRef>>> {
        let (mut ids, mut rows, mut first) = (Vec::new(), Vec::new(), 0);
        for (fragment, offsets) in takes {
            ids.push(fragment.id as u32);
            rows.extend(offsets.iter().map(|offset| first + u64::from(*offset)));
            first += fragments::size(&fragment);
        }
        let scan = Scan::new(&self.for_one_scan(), &ids);
        let (mut rows, mut end) = (rows.into_iter().peekable(), 0);
        let picked = scan.stream()?.map(move |batch| {
            let (batch, first) = (batch?, end);
            end += batch.num_rows() as u64;
            let own = std::iter::from_fn(|| rows.next_if(|row| *row < end));
            pick(&batch[VALUE], own.map(|row| row - first))
        });
        Ok(picked.boxed())
    }
}

/// Batches of vectors as one. `shape` is that of the result if there are none.
pub(super) fn joined(
    batches: Vec<FixedSizeListArray>,
    shape: &Shape,
) -> Result<FixedSizeListArray> {
    if batches.is_empty() {
        return shape.zeros(0);
    }
    let arrays: Vec<&dyn Array> = batches.iter().map(|batch| batch as _).collect();
    Ok(concat(&arrays)?.as_fixed_size_list().clone())
}

/// At most `count` vectors of each list, from all parts of it.
fn some_of_each(lists: &ListArray, count: usize) -> Result<ArrayRef> {
    let rows = (0..lists.len()).filter(|row| lists.is_valid(*row));
    let items = rows.flat_map(|row| {
        let (first, length) = (lists.value_offsets()[row], lists.value_length(row));
        let count = count.min(length as usize);
        (0..count).map(move |nth| first as u64 + row_of(nth, count, length as u64))
    });
    pick(lists.values(), items)
}

/// Some distinct rows. Arrow's `take` would copy a vector number by number.
fn pick(vectors: &dyn Array, rows: impl Iterator<Item = u64>) -> Result<ArrayRef> {
    let mut kept = vec![false; vectors.len()];
    rows.for_each(|row| kept[row as usize] = true);
    Ok(filter(vectors, &kept.into())?)
}

/// A stratified sample: `size` among `total` rows has one from each of as many equal ranges.
fn row_of(member: usize, size: usize, total: u64) -> u64 {
    let start = |member: usize| (member as u128 * u128::from(total) / size as u128) as u64;
    let length = (start(member + 1) - start(member)).max(1);
    start(member) + xxh3_64(&(member as u64).to_le_bytes()) % length
}
