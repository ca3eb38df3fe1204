//! The vectors that a model learns from. The same table always gives the same sample.

use arrow::array::{Array, AsArray, BooleanArray, FixedSizeListArray};
use arrow::compute::{concat, filter};
use lance::index::vector::utils::maybe_sample_training_data;
use lance_linalg::distance::DistanceType;
use xxhash_rust::xxh3::xxh3_64;

use super::vectors::{self, Shape};
use crate::error::Result;
use crate::family::Target;
use crate::fragments::{self, read_each};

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

    /// Some ascending members of a sample of `size` rows, which has one from each of as many equal
    /// stretches. Gives those that an index would hold, and which ones they are.
    pub async fn read(
        &self,
        size: usize,
        members: impl Iterator<Item = usize>,
    ) -> Result<(FixedSizeListArray, BooleanArray)> {
        let (dataset, column) = (&self.target.dataset, &self.target.column);
        let total = self.rows()? as u128;
        let start = |member: usize| (member as u128 * total / size as u128) as u64;
        let row = |member: usize| {
            let length = (start(member + 1) - start(member)).max(1);
            start(member) + xxh3_64(&(member as u64).to_le_bytes()) % length
        };
        let (mut rows, mut first, mut takes) = (members.map(row).peekable(), 0, Vec::new());
        for fragment in fragments::open(dataset, self.fragments)? {
            let end = first + fragments::size(fragment.metadata());
            let own = std::iter::from_fn(|| rows.next_if(|row| *row < end));
            let offsets: Vec<u32> = own.map(|row| (row - first) as u32).collect();
            takes.extend((!offsets.is_empty()).then_some((fragment, offsets)));
            first = end;
        }
        let projection = &dataset.schema().project_by_ids(&[column.id], true);
        let taken = read_each(takes, |(fragment, offsets)| async move {
            let batch = Box::pin(fragment.take(&offsets, projection)).await?;
            Ok(column.values_in(&batch)?.1.clone())
        });
        match taken.await?.as_slice() {
            [] => self.usable(&Shape::of(self.target)?.zeros(0)?),
            taken => {
                let all = concat(&taken.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
                self.usable(all.as_fixed_size_list())
            }
        }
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
