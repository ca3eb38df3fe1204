//! Counts the rows that partitions wrote, so that a merge can prove that each is there once.

use lance_core::utils::address::RowAddress;
use prost::encoding::{decode_varint, encode_varint};
use serde::{Deserialize, Serialize};

use crate::base::concurrent::read_each;
use crate::base::document::base64_bytes;
use crate::base::error::{Error, Result};
use crate::family::Task;
use crate::table::fragments;

/// The widest span of fragment ids for which a table beats a search.
const WIDEST_TABLE: u32 = 1 << 20;

/// Counts by fragment, and sums that tell a row given twice from the row that it displaced.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Tally {
    /// A varint for each of the segment's fragments.
    #[serde(with = "base64_bytes")]
    counts: Vec<u8>,
    sums: Sums,
}

/// The wrapping sums of addresses and of their squares. Both have a closed form for a fragment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Sums(u64, u64);

impl Sums {
    fn of(addresses: impl Iterator<Item = u64>) -> Self {
        addresses.fold(Self::default(), |sums, a| {
            sums.plus(Self(a, a.wrapping_mul(a)))
        })
    }

    fn of_fragment(id: u32, rows: u64) -> Self {
        let (first, n) = (u64::from(id) << 32, u128::from(rows));
        let offsets = (n * n.saturating_sub(1) / 2) as u64;
        let squares = (n * n.saturating_sub(1) * (2 * n).saturating_sub(1) / 6) as u64;
        // The square of `first` is a multiple of 2^64.
        let mixed = first.wrapping_mul(offsets).wrapping_mul(2);
        Self(
            first.wrapping_mul(rows).wrapping_add(offsets),
            mixed.wrapping_add(squares),
        )
    }

    fn plus(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0), self.1.wrapping_add(other.1))
    }
}

pub(super) struct Counter {
    ids: Vec<u32>,
    /// For each id from the first on, its place in `ids`. Empty if they are too far apart.
    places: Vec<u32>,
    physical_rows: Vec<u64>,
    counts: Vec<u64>,
    sums: Sums,
}

impl Counter {
    pub async fn new(task: Task<'_>) -> Result<Self> {
        let ids = task.fragments.to_vec();
        let mut places = Vec::new();
        if let (Some(first), Some(last)) = (ids.first(), ids.last())
            && last - first < WIDEST_TABLE
        {
            places = vec![u32::MAX; (last - first + 1) as usize];
            for (place, id) in (0..).zip(&ids) {
                places[(id - first) as usize] = place;
            }
        }
        Ok(Self {
            physical_rows: fragments::physical_rows(&task.target.dataset, task.fragments).await?,
            counts: vec![0; ids.len()],
            ids,
            places,
            sums: Sums::default(),
        })
    }

    /// Fails with the index of an address that is no row of the segment.
    pub fn count(&mut self, addresses: &[u64]) -> Result<(), usize> {
        let first = self.ids.first().copied().unwrap_or(0);
        for (at, address) in addresses.iter().enumerate() {
            let (id, offset) = ((address >> 32) as u32, address & u64::from(u32::MAX));
            let place = match self.places.get(id.wrapping_sub(first) as usize) {
                Some(place) => *place as usize,
                None => self.ids.binary_search(&id).unwrap_or(usize::MAX),
            };
            match self.physical_rows.get(place) {
                Some(rows) if offset < *rows => self.counts[place] += 1,
                _ => return Err(at),
            }
        }
        self.sums = self.sums.plus(Sums::of(addresses.iter().copied()));
        Ok(())
    }

    pub fn finish(self) -> Tally {
        let mut counts = Vec::new();
        for count in self.counts {
            encode_varint(count, &mut counts);
        }
        Tally {
            counts,
            sums: self.sums,
        }
    }
}

/// Checks that the tallies together have each live row of the segment once.
pub(super) async fn check(task: Task<'_>, tallies: Vec<&Tally>) -> Result<()> {
    let mut counts = vec![0_u64; task.fragments.len()];
    let mut found = Sums::default();
    for tally in tallies {
        let mut encoded = tally.counts.as_slice();
        for count in &mut counts {
            *count = count.saturating_add(decode_varint(&mut encoded)?);
        }
        found = found.plus(tally.sums);
    }
    let dataset = &task.target.dataset;
    let deleted = read_each(
        fragments::select(dataset, task.fragments)?,
        |f| async move {
            let rows = fragments::deleted_rows(dataset, &f).await?;
            let address = |offset| RowAddress::new_from_parts(f.id as u32, offset).into();
            Ok((rows.len(), Sums::of(rows.iter().map(address))))
        },
    );
    let (deleted, physical_rows) = (
        deleted.await?,
        fragments::physical_rows(&task.target.dataset, task.fragments).await?,
    );
    let mut expected = Sums::default();
    for (place, id) in task.fragments.iter().enumerate() {
        let (count, live) = (counts[place], physical_rows[place] - deleted[place].0);
        if count != live {
            return Err(Error::invalid(format!(
                "the partitions have {count} rows of fragment {id}, which has {live}; \
                 each live row must be in exactly one partition"
            )));
        }
        expected = expected.plus(Sums::of_fragment(*id, physical_rows[place]));
        found = found.plus(deleted[place].1);
    }
    if found != expected {
        return Err(Error::invalid(
            "the partitions have the right number of rows but not the right ones: \
             some are there twice or were deleted, and others are missing",
        ));
    }
    Ok(())
}
