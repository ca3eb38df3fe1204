//! Scatters a long run of words into buckets as it is read, so that each sorts within the cache.

use super::key::Keys;
use super::rows::KeyedRows;
use super::sort::extremes;
use crate::base::cores::prefetch_for_write;

/// A processor prefetches this many streams of writes by itself.
const BUCKETS: usize = 32;
const AHEAD_ROWS: usize = 8;
/// So many of the latest rows show whether the keys are spread over their range, or nearly sorted.
const LATEST_ROWS: usize = 1024;

/// Keys and addresses in the order in which they came. Each bucket's keys are below the next one's.
pub(super) struct Buckets {
    low: u64,
    /// Turns a key's distance from `low` into its bucket, as a fraction of 2^64.
    scale: u64,
    buckets: [Vec<(u64, u64)>; BUCKETS],
}

impl Buckets {
    /// For a run of about `run_rows` that begins with these. `None` if its keys are not words, or
    /// would crowd into a few buckets.
    pub fn for_run(first: &KeyedRows, run_rows: usize) -> Option<Self> {
        let Keys::Words(keys) = &first.keys else {
            return None;
        };
        let latest = keys.last_chunk::<LATEST_ROWS>()?;
        let (low, high) = extremes(keys);
        let scale = ((BUCKETS as u128) << 64) / (u128::from(high - low) + 1);
        let mut this = Self {
            low,
            scale: scale.try_into().ok()?,
            buckets: Default::default(),
        };
        let mut counts = [0; BUCKETS];
        latest.iter().for_each(|key| counts[this.bucket(*key)] += 1);
        if counts.iter().any(|count| *count > LATEST_ROWS / 4) {
            return None;
        }
        let share = run_rows / BUCKETS;
        (this.buckets.iter_mut()).for_each(|bucket| bucket.reserve(share + share / 8));
        Some(this)
    }

    /// Keys beyond those of the first rows go to the bucket at that end.
    #[inline]
    fn bucket(&self, key: u64) -> usize {
        let scaled = u128::from(key.saturating_sub(self.low)) * u128::from(self.scale);
        (scaled >> 64).min(BUCKETS as u128 - 1) as usize
    }

    /// Takes the rows that have keys, and leaves the nulls.
    pub fn scatter(&mut self, rows: &mut KeyedRows) {
        if let Keys::Words(keys) = &mut rows.keys {
            for row in keys.iter().copied().zip(rows.addresses.iter().copied()) {
                let bucket = &mut self.buckets[self.bucket(row.0)];
                prefetch_for_write(bucket.as_ptr().wrapping_add(bucket.len() + AHEAD_ROWS));
                bucket.push(row);
            }
            keys.clear();
            rows.addresses.clear();
        }
    }

    /// Appends the lowest bucket that has rows left, if any.
    pub fn pop_into(&mut self, rows: &mut KeyedRows) {
        if let Keys::Words(keys) = &mut rows.keys
            && let Some(bucket) = self.buckets.iter_mut().find(|bucket| !bucket.is_empty())
        {
            let bucket = std::mem::take(bucket);
            keys.extend(bucket.iter().map(|(key, _)| *key));
            (rows.addresses).extend(bucket.iter().map(|(_, address)| *address));
        }
    }
}
