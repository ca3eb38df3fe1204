//! Proves at the merge that a segment holds each vector of its live rows exactly once.
//!
//! The tasks that scan the table keep an [`Account`]. The merge compares the rows that they
//! scanned with the manifest's, and the vectors that they found with the codes that it wrote.
//! The second check catches tasks that assigned a vector to different IVF partitions.

use std::ops::AddAssign;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use futures::TryStreamExt;
use lance_core::ROW_ADDR;
use lance_core::utils::address::RowAddress;
use lance_linalg::distance::DistanceType;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::vectors::{self, Indexable};
use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::table::values::Scan;
use crate::table::{Target, fragments};

/// A hash of a multiset of ids. Unlike a count, it tells a doubled row from the one it displaced.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Checksum {
    count: u64,
    sum: u64,
}

impl Checksum {
    pub fn of(ids: impl IntoIterator<Item = u64>) -> Self {
        ids.into_iter().fold(Self::default(), |all, id| Self {
            count: all.count + 1,
            sum: all.sum.wrapping_add(xxh3_64(&id.to_le_bytes())),
        })
    }
}

impl AddAssign for Checksum {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.sum = self.sum.wrapping_add(other.sum);
    }
}

/// What became of some scanned rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Account {
    /// Their addresses.
    scanned: Checksum,
    /// The row id of each vector that the index must hold.
    vectors: Checksum,
    /// Rows that are null, or an empty list of vectors.
    null_rows: u64,
    /// Vectors that are not finite, or are zero under the cosine metric.
    without_distance: u64,
}

impl Account {
    /// `scanned` has row addresses.
    pub fn of(scanned: &RecordBatch, found: &Indexable) -> Self {
        let addresses = scanned[ROW_ADDR].as_primitive::<UInt64Type>().values();
        Self {
            scanned: Checksum::of(addresses.iter().copied()),
            vectors: Checksum::of(found.row_ids.values().iter().copied()),
            null_rows: found.null_rows as u64,
            without_distance: found.without_distance as u64,
        }
    }

    /// Reads the fragments again, for partitions of release 0.1.0, which kept no account.
    pub async fn by_scan(target: &Target, ids: &[u32], metric: DistanceType) -> Result<Self> {
        let (mut account, threads) = (Self::default(), target.cores.start()?);
        let scan = Scan::new(target, ids).with_row_id().with_row_address();
        let mut batches = scan.stream()?;
        while let Some(batch) = batches.try_next().await? {
            let counted = (threads.clone())
                .run(move |_| Ok(Self::of(&batch, &vectors::indexable(&batch, metric)?)));
            account += counted.await?;
        }
        Ok(account)
    }

    /// Checks a segment over the fragments `ids`, whose codes have the row ids `written`.
    ///
    /// The error is [stale](Error::stale), so that the partitions are dropped and built again.
    pub async fn check(&self, target: &Target, ids: &[u32], written: Checksum) -> Result<()> {
        let live = live_addresses(target, ids).await?;
        if self.scanned != live {
            return Err(Error::stale(format!(
                "the partitions did not read each live row once: they read {} rows of {}",
                self.scanned.count, live.count
            )));
        }
        if written != self.vectors {
            return Err(Error::stale(format!(
                "the partitions do not hold each vector once: they have {} codes for {} vectors, \
                 of which some are missing or doubled; build them again",
                written.count, self.vectors.count
            )));
        }
        if self.null_rows + self.without_distance > 0 {
            log::info!(
                "a segment of index {} leaves out {} rows without a vector, and {} vectors that \
                 are not finite or are zero under the cosine metric",
                target.name,
                self.null_rows,
                self.without_distance
            );
        }
        Ok(())
    }
}

impl AddAssign for Account {
    fn add_assign(&mut self, other: Self) {
        self.scanned += other.scanned;
        self.vectors += other.vectors;
        self.null_rows += other.null_rows;
        self.without_distance += other.without_distance;
    }
}

async fn live_addresses(target: &Target, ids: &[u32]) -> Result<Checksum> {
    let (dataset, threads) = (&target.dataset, &target.cores.start()?);
    let sizes = fragments::physical_rows(dataset, ids).await?;
    let sized: Vec<_> = (fragments::select(dataset, ids)?.into_iter().zip(sizes)).collect();
    let each = read_each(sized, |(fragment, rows)| async move {
        let deleted = fragments::deleted_rows(dataset, &fragment).await?;
        let address = move |offset| RowAddress::new_from_parts(fragment.id as u32, offset).into();
        let live = (0..rows as u32).filter(move |offset| !deleted.contains(*offset));
        let live = live.map(address);
        threads.clone().run(|_| Ok(Checksum::of(live))).await
    });
    let mut all = Checksum::default();
    each.await?.into_iter().for_each(|one| all += one);
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::Checksum;

    #[test]
    fn a_checksum_ignores_order_and_grouping() {
        let mut joined = Checksum::of((50..100).rev());
        joined += Checksum::of(0..50);
        assert_eq!(joined, Checksum::of(0..100));
    }

    #[test]
    fn doubled_rows_do_not_hide_lost_ones() {
        // These have the same count, sum and sum of squares.
        assert_ne!(Checksum::of([0, 3, 3]), Checksum::of([1, 1, 4]));
    }
}
