//! Deals a long run of words into ranges as it is read, so that each can be sorted within the cache.

use super::key::Keys;
use super::rows::KeyedRows;
use super::sort::extremes;
use crate::base::cores::prefetch_for_write;

/// A processor can follow this many streams of writes through memory.
const GROUPS: usize = 32;
const AHEAD_ROWS: usize = 8;
/// So many of the latest rows show whether the keys spread out, or only move on.
const LATEST_ROWS: usize = 1024;

/// Keys and addresses in the order in which they came. Each group's keys are below the next one's.
pub(super) struct Groups {
    low: u64,
    /// Turns a key's distance from `low` into its group, as a fraction of 2^64.
    scale: u64,
    groups: [Vec<(u64, u64)>; GROUPS],
}

impl Groups {
    /// For a run of about `run_rows` that begins with these. `None` if its keys are not words, or
    /// would crowd into a few groups.
    pub fn for_run(first: &KeyedRows, run_rows: usize) -> Option<Self> {
        let Keys::Words(keys) = &first.keys else {
            return None;
        };
        let latest = keys.last_chunk::<LATEST_ROWS>()?;
        let (low, high) = extremes(keys);
        let scale = ((GROUPS as u128) << 64) / (u128::from(high - low) + 1);
        let mut this = Self {
            low,
            scale: scale.try_into().ok()?,
            groups: Default::default(),
        };
        let mut counts = [0; GROUPS];
        latest.iter().for_each(|key| counts[this.group(*key)] += 1);
        if counts.iter().any(|count| *count > LATEST_ROWS / 4) {
            return None;
        }
        let share = run_rows / GROUPS;
        (this.groups.iter_mut()).for_each(|group| group.reserve(share + share / 8));
        Some(this)
    }

    /// Keys beyond those of the first rows go to the group at that end.
    #[inline]
    fn group(&self, key: u64) -> usize {
        let scaled = u128::from(key.saturating_sub(self.low)) * u128::from(self.scale);
        (scaled >> 64).min(GROUPS as u128 - 1) as usize
    }

    /// Takes the rows that have keys, and leaves the nulls.
    pub fn take(&mut self, rows: &mut KeyedRows) {
        if let Keys::Words(keys) = &mut rows.keys {
            for row in keys.iter().copied().zip(rows.addresses.iter().copied()) {
                let group = &mut self.groups[self.group(row.0)];
                prefetch_for_write(group.as_ptr().wrapping_add(group.len() + AHEAD_ROWS));
                group.push(row);
            }
            keys.clear();
            rows.addresses.clear();
        }
    }

    /// Appends the lowest group that has rows left, if any.
    pub fn give_next(&mut self, rows: &mut KeyedRows) {
        if let Keys::Words(keys) = &mut rows.keys
            && let Some(group) = self.groups.iter_mut().find(|group| !group.is_empty())
        {
            let group = std::mem::take(group);
            keys.extend(group.iter().map(|(key, _)| *key));
            (rows.addresses).extend(group.iter().map(|(_, address)| *address));
        }
    }
}
