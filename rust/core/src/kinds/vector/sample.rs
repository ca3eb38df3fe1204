//! The vectors that a model learns from. The same table always gives the same sample.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, FixedSizeListArray};
use arrow::compute::{concat, filter};
use futures::TryStreamExt;
use lance::dataset::fragment::FileFragment;
use lance::index::vector::utils::maybe_sample_training_data;
use lance_linalg::distance::DistanceType;
use tokio_util::task::AbortOnDropHandle;
use xxhash_rust::xxh3::xxh3_64;

use super::vectors::{self, Shape};
use crate::base::concurrent::read_each;
use crate::base::error::Result;
use crate::table::values::{self, VALUE};
use crate::table::{Target, fragments};

/// Reading one row by itself costs about as much as scanning this many bytes.
const READ_COSTS_BYTES: usize = 16 << 10;

/// A fragment, and some ascending offsets among its live rows.
type Take = (FileFragment, Vec<u32>);

pub(super) struct Source<'a> {
    pub target: &'a Target,
    pub fragments: &'a [u32],
    pub metric: DistanceType,
}

impl Source<'_> {
    pub fn rows(&self) -> Result<usize> {
        Ok(fragments::live_rows(&self.target.dataset, self.fragments)? as usize)
    }

    /// `None` for the whole table, which Lance samples faster.
    pub fn subset(&self) -> Option<&[u32]> {
        (self.fragments.len() < self.target.dataset.count_fragments()).then_some(self.fragments)
    }

    /// About `size` vectors that an index would hold, normalised under the cosine metric, and
    /// no fewer than `least` if there are that many.
    pub async fn draw(&self, least: usize, size: usize) -> Result<FixedSizeListArray> {
        let (dataset, rows) = (&self.target.dataset, self.rows()?);
        if self.can_read()? {
            let size = size.min(rows);
            let (sample, _) = self.read(size, 0..size).await?;
            if size == rows || sample.len() >= least.max(size / 2) {
                return Ok(sample);
            }
        }
        // Lance searches for vectors where rows have many, or most have none.
        let path = &self.target.column.path;
        let sample = maybe_sample_training_data(dataset, path, size, self.subset()).await?;
        Ok(self.usable(&sample)?.0)
    }

    /// Whether a row is one vector, and the manifest counts the rows, as very old ones do not.
    pub fn can_read(&self) -> Result<bool> {
        let fragments = self.target.dataset.fragments();
        Ok(!Shape::of(self.target)?.multiple && fragments.iter().all(|f| f.num_rows().is_some()))
    }

    /// Some ascending members of a sample of `size` rows. Gives those that an index would hold,
    /// and which ones they are.
    pub async fn read(
        &self,
        size: usize,
        members: impl Iterator<Item = usize>,
    ) -> Result<(FixedSizeListArray, BooleanArray)> {
        let total = self.rows()? as u64;
        let row = |member| row_of(member, size, total);
        let (mut rows, mut first, mut takes) = (members.map(row).peekable(), 0, Vec::new());
        let (mut wanted, mut among) = (0, 0);
        for fragment in fragments::open(&self.target.dataset, self.fragments)? {
            let size = fragments::size(fragment.metadata());
            let own = std::iter::from_fn(|| rows.next_if(|row| *row < first + size));
            let offsets: Vec<u32> = own.map(|row| (row - first) as u32).collect();
            first += size;
            if !offsets.is_empty() {
                (wanted, among) = (wanted + offsets.len(), among + size as usize);
                takes.push((fragment, offsets));
            }
        }
        let shape = Shape::of(self.target)?;
        let read = match among * shape.vector_bytes() < wanted * READ_COSTS_BYTES {
            true => {
                let each = takes.len().div_ceil(self.target.cores.count).max(1);
                let scans = read_each(takes.chunks(each), |takes| self.scan_for(takes));
                scans.await?.concat()
            }
            false => self.take(takes).await?,
        };
        if read.is_empty() {
            return self.usable(&shape.zeros(0)?);
        }
        let all = concat(&read.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        self.usable(all.as_fixed_size_list())
    }

    async fn take(&self, takes: Vec<Take>) -> Result<Vec<ArrayRef>> {
        let (dataset, column) = (&self.target.dataset, &self.target.column);
        let projection = &dataset.schema().project_by_ids(&[column.id], true);
        let taken = read_each(takes, |(fragment, offsets)| async move {
            let batch = Box::pin(fragment.take(&offsets, projection)).await?;
            Ok(column.values_in(&batch)?.1.clone())
        });
        taken.await
    }

    /// Gives what [`Self::take`] gives, by reading the whole of each fragment on one core.
    async fn scan_for(&self, takes: &[Take]) -> Result<Vec<ArrayRef>> {
        let (mut ids, mut rows, mut first) = (Vec::new(), Vec::new(), 0);
        for (fragment, offsets) in takes {
            ids.push(fragment.id() as u32);
            rows.extend(offsets.iter().map(|offset| first + u64::from(*offset)));
            first += fragments::size(fragment.metadata());
        }
        let mut scanner = values::scan(self.target, &ids)?;
        scanner.io_buffer_size(values::read_ahead_bytes(self.target));
        let mut batches = scanner.try_into_stream().await?;
        let scan = async move {
            let (mut rows, mut first, mut picked) = (rows.into_iter().peekable(), 0, Vec::new());
            while let Some(batch) = batches.try_next().await? {
                let end = first + batch.num_rows() as u64;
                let own = std::iter::from_fn(|| rows.next_if(|row| *row < end));
                picked.push(pick(&batch[VALUE], own.map(|row| row - first))?);
                first = end;
            }
            Ok(picked)
        };
        AbortOnDropHandle::new(tokio::spawn(scan)).await?
    }

    fn usable(&self, read: &FixedSizeListArray) -> Result<(FixedSizeListArray, BooleanArray)> {
        let kept = vectors::have_distances(read, self.metric)?;
        let sample = filter(read, &kept)?;
        Ok((
            vectors::normalized(sample.as_fixed_size_list(), self.metric)?,
            kept,
        ))
    }
}

/// At most `size` of a sample's vectors, from all parts of it.
pub(super) fn thinned(sample: FixedSizeListArray, size: usize) -> Result<FixedSizeListArray> {
    if sample.len() <= size {
        return Ok(sample);
    }
    let kept = (0..size).map(|member| row_of(member, size, sample.len() as u64));
    Ok(pick(&sample, kept)?.as_fixed_size_list().clone())
}

/// Some distinct rows. Arrow's `take` would copy a vector number by number.
fn pick(vectors: &dyn Array, rows: impl Iterator<Item = u64>) -> Result<ArrayRef> {
    let mut kept = vec![false; vectors.len()];
    rows.for_each(|row| kept[row as usize] = true);
    Ok(filter(vectors, &kept.into())?)
}

/// A sample of `size` among `total` rows has one from each of as many equal stretches.
fn row_of(member: usize, size: usize, total: u64) -> u64 {
    let start = |member: usize| (member as u128 * u128::from(total) / size as u128) as u64;
    let length = (start(member + 1) - start(member)).max(1);
    start(member) + xxh3_64(&(member as u64).to_le_bytes()) % length
}
