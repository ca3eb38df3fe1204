//! Chooses the rows from which a plan's bounds are drawn.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// This many make partitions differ in size by about 6%.
const SAMPLES_PER_PARTITION: usize = 256;
const MOST_SAMPLES: usize = 1 << 18;
/// A read costs as much as indexing a thousand rows, so a small table gives several rows to each.
const ROWS_PER_READ: u64 = 1 << 17;
const MOST_SAMPLES_PER_READ: u64 = 8;

#[derive(Clone, Copy)]
pub(crate) struct SampleSize {
    pub rows: u64,
    pub reads: u64,
}

impl SampleSize {
    /// The sample that cuts `total` rows into so many partitions.
    pub fn of(total: u64, partitions: usize) -> Self {
        let wanted = match partitions {
            1 => 0,
            _ => (SAMPLES_PER_PARTITION * partitions).min(MOST_SAMPLES.max(partitions)),
        };
        let rows = total.min(wanted as u64);
        let reads = (total / ROWS_PER_READ).clamp(rows.div_ceil(MOST_SAMPLES_PER_READ), rows);
        Self { rows, reads }
    }

    /// A few neighbours at random from each of some equal strata of rows, as offsets by fragment.
    /// `sizes` are the fragments' physical rows.
    pub fn pick(&self, ids: &[u32], sizes: &[u64]) -> Vec<(u32, Vec<u32>)> {
        let (Self { rows, reads }, total) = (*self, sizes.iter().sum::<u64>());
        let mut random = SmallRng::seed_from_u64(total);
        let neighbours = |read: u64| {
            let (start, end) = (read * total / reads, (read + 1) * total / reads);
            let count = rows.div_ceil(reads).min(end - start);
            let first = random.random_range(start..=end - count);
            first..first + count
        };
        let picks: Vec<u64> = (0..reads).flat_map(neighbours).collect();

        let mut takes = Vec::new();
        let (mut picks, mut start) = (picks.as_slice(), 0);
        for (fragment, size) in ids.iter().copied().zip(sizes) {
            let within;
            (within, picks) = picks.split_at(picks.partition_point(|pick| *pick < start + size));
            let offsets: Vec<u32> = within.iter().map(|pick| (pick - start) as u32).collect();
            takes.extend((!offsets.is_empty()).then_some((fragment, offsets)));
            start += size;
        }
        takes
    }
}
