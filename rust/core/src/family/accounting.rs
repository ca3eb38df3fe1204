//! Proves that a segment holds each live row of its fragments once, or leaves it out for a reason.
//!
//! A partition reads back which rows its files hold, reads the values of the other rows, and
//! records why they are absent. The merge reads back the segment's files and compares the counts.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use futures::{FutureExt, TryStreamExt};
use lance::dataset::rowids::load_row_id_sequence;
use lance_core::{ROW_ADDR, ROW_ID};
use lance_index::scalar::IndexReader;
use lance_table::format::Fragment;
use roaring::{RoaringBitmap, RoaringTreemap};
use serde::{Deserialize, Serialize};

use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::table::column::Column;
use crate::table::values::Scan;
use crate::table::{RowRange, Target, fragments};

/// The rows in an index's files.
#[derive(Default)]
pub(crate) struct Held {
    pub rows: RoaringTreemap,
    /// How often a row came again, in files that must have each once.
    pub repeats: u64,
    /// Whether they are addresses even on a table with stable row ids.
    pub are_addresses: bool,
    /// Whether they are ranges, which take in the deleted rows between live ones.
    pub spans_deleted: bool,
}

impl Held {
    /// Adds rows that must be new.
    pub fn add(&mut self, ids: &[u64]) {
        let expected = self.rows.len() + ids.len() as u64;
        if let [first, .., last] = ids
            && ids.is_sorted_by(|a, b| a.checked_add(1) == Some(*b))
        {
            self.rows.insert_range(*first..=*last);
        } else {
            // Inserting in order is several times faster than at random.
            let mut ids = ids.to_vec();
            ids.sort_unstable();
            self.rows |= RoaringTreemap::from_iter(ids);
        }
        self.repeats += expected - self.rows.len();
    }

    /// Adds the ids in the first `count` rows of a file's column.
    pub async fn read(&mut self, file: &dyn IndexReader, column: &str, count: usize) -> Result<()> {
        const IDS_AT_ONCE: usize = 1 << 20;
        for start in (0..count).step_by(IDS_AT_ONCE) {
            let (rows, columns) = (start..count.min(start + IDS_AT_ONCE), [column]);
            let batch = file.read_range(rows, Some(&columns)).await?;
            let ids = batch.column(0).as_primitive_opt::<UInt64Type>();
            let ids = ids.ok_or_else(|| Error::internal(format!("{column} holds no row ids")))?;
            self.add(ids.values());
        }
        Ok(())
    }

    /// The live rows of `range` that are not held. Fails if any other row is, or one twice.
    async fn absent(&self, target: &Target, range: &RowRange) -> Result<RoaringTreemap> {
        let live = live_rows(target, range, self.are_addresses).await?;
        if self.repeats > 0 {
            return Err(unsound(
                target,
                format!("holds {} rows twice", self.repeats),
            ));
        }
        if !self.spans_deleted
            && let Some(first) = (&self.rows - &live).min()
        {
            let fault = format!("holds row id {first}, which is no live row of its fragments");
            return Err(unsound(target, fault));
        }
        Ok(live - &self.rows)
    }

    /// Fails unless it holds each live row of `range` once, and no other.
    pub async fn require_all(&self, target: &Target, range: &RowRange) -> Result<()> {
        require_none(target, &self.absent(target, range).await?)
    }

    /// Says why each live row of `range` that is not held was left out, or fails.
    pub async fn account(
        &self,
        target: &Target,
        range: &RowRange,
        omissions: impl FnOnce() -> Result<Omissions>,
    ) -> Result<LeftOut> {
        let absent = self.absent(target, range).await?;
        if absent.is_empty() {
            return Ok(LeftOut::default());
        }
        let mut omissions = omissions()?;
        let explained = omissions.explain(target, range, absent, self.are_addresses);
        let (left_out, lost) = explained.await?;
        require_none(target, &lost).map(|()| left_out)
    }

    /// Fails unless the live rows of `fragments` that are not held are as many as the partitions
    /// left out. If those did not say, this accounts for the rows itself.
    pub async fn confirm(
        &self,
        target: &Target,
        fragments: &[u32],
        left_out: Option<LeftOut>,
        omissions: impl FnOnce() -> Result<Omissions>,
    ) -> Result<()> {
        let range = &RowRange::from(fragments);
        let Some(left_out) = left_out else {
            return self.account(target, range, omissions).await.map(drop);
        };
        let absent = self.absent(target, range).await?.len();
        let explained: u64 = left_out.0.values().sum();
        if absent != explained {
            let fault = format!("lacks {absent} rows, but its partitions left out {explained}");
            return Err(unsound(target, fault));
        }
        log::debug!("index {} leaves out {:?}", target.name, left_out.0);
        Ok(())
    }
}

fn require_none(target: &Target, lost: &RoaringTreemap) -> Result<()> {
    let Some(first) = lost.min() else {
        return Ok(());
    };
    let fault = format!("lacks {} rows, the first with row id {first}", lost.len());
    Err(unsound(target, fault))
}

fn unsound(target: &Target, fault: String) -> Error {
    // As bad input, so that a later run does not resume from these partitions.
    Error::invalid(format!(
        "what was built for index {} {fault}, so it is not committed",
        target.name
    ))
}

/// How many rows were left out for each reason.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct LeftOut(BTreeMap<String, u64>);

impl FromIterator<LeftOut> for LeftOut {
    fn from_iter<I: IntoIterator<Item = LeftOut>>(parts: I) -> Self {
        let mut sum = Self::default();
        for (reason, rows) in parts.into_iter().flat_map(|part| part.0) {
            *sum.0.entry(reason).or_default() += rows;
        }
        sum
    }
}

/// Why a kind leaves out a row of a scanned batch, if it does.
pub(crate) type Reason = Box<dyn FnMut(&RecordBatch, usize) -> Option<&'static str> + Send>;

/// Which values of a column a kind leaves out.
pub(crate) struct Omissions {
    pub column: Column,
    pub reason: Reason,
}

impl Omissions {
    /// Reads the `absent` rows of `range`. Returns the reasons, and the rows that have none.
    pub async fn explain(
        &mut self,
        target: &Target,
        range: &RowRange,
        mut absent: RoaringTreemap,
        are_addresses: bool,
    ) -> Result<(LeftOut, RoaringTreemap)> {
        /// Fetching a row costs about as much as scanning this many.
        const SCANNED_FOR_ONE: u64 = 32;
        if absent.is_empty() {
            return Ok((LeftOut::default(), absent));
        }
        let by_address = are_addresses || !target.dataset.manifest().uses_stable_row_ids();
        let rows = range.size(&target.dataset)?;
        let scan = if by_address && absent.len() * SCANNED_FOR_ONE < rows {
            let offsets = absent
                .bitmaps()
                .map(|(id, rows)| (id, rows.iter().collect()));
            Scan::of_rows(target, offsets.collect())
        } else {
            Scan::new(target, range)
        };
        let (scan, ids) = match by_address {
            true => (scan.with_row_address(), ROW_ADDR),
            false => (scan.with_row_id(), ROW_ID),
        };
        let mut batches = scan.column(&self.column).stream()?;
        let mut counts = BTreeMap::<&str, u64>::new();
        let mut explained = RoaringTreemap::new();
        while let Some(batch) = batches.try_next().await? {
            let ids = batch[ids].as_primitive::<UInt64Type>().values();
            for (row, id) in ids.iter().enumerate() {
                if absent.contains(*id)
                    && let Some(reason) = (self.reason)(&batch, row)
                {
                    explained.insert(*id);
                    *counts.entry(reason).or_default() += 1;
                }
            }
        }
        absent -= explained;
        let counts = counts
            .into_iter()
            .map(|(reason, rows)| (reason.into(), rows));
        Ok((LeftOut(counts.collect()), absent))
    }
}

/// The ids or the addresses of the live rows of `range`, without reading a data file.
pub(crate) async fn live_rows(
    target: &Target,
    range: &RowRange,
    as_addresses: bool,
) -> Result<RoaringTreemap> {
    let (dataset, fragments) = (&target.dataset, range.fragments());
    let as_addresses = as_addresses || !dataset.manifest().uses_stable_row_ids();
    let counts = fragments::physical_rows(dataset, fragments).await?;
    let offsets = (range.pieces().zip(counts))
        .map(|((_, offsets), rows)| offsets.start..offsets.end.min(rows as u32));
    let counted: Vec<_> = fragments::select(dataset, fragments)?
        .into_iter()
        .zip(offsets)
        .collect();
    let read = |(fragment, own): (Fragment, Range<u32>)| {
        async move {
            let deleted = fragments::deleted_rows(dataset, &fragment).await?;
            if as_addresses {
                let mut offsets = RoaringBitmap::new();
                offsets.insert_range(own);
                let live = [(fragment.id as u32, offsets - deleted)].into_iter();
                return Ok(RoaringTreemap::from_bitmaps(
                    live.filter(|(_, rows)| !rows.is_empty()),
                ));
            }
            let ids = load_row_id_sequence(dataset, &fragment).await?;
            let ids = ids.slice(own.start as usize, own.len());
            let live = own
                .zip(ids.iter())
                .filter(|(offset, _)| !deleted.contains(*offset));
            Ok(live.map(|(_, id)| id).collect())
        }
        .boxed()
    };
    let sets: Vec<RoaringTreemap> = read_each(counted, read).await?;
    let mut live = RoaringTreemap::new();
    for set in &sets {
        live |= set;
    }
    Ok(live)
}
