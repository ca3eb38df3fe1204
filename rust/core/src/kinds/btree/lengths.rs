//! A histogram of keys' lengths, which bounds the bytes in any number of rows.

use serde::{Deserialize, Serialize};

use super::key::Keys;

/// For each bit length, how many keys have such a length, and the longest of them. It has no words.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct KeyLengths(Vec<(u64, u64)>);

impl KeyLengths {
    pub fn add(&mut self, keys: &Keys) {
        if let Keys::Bytes(keys) = keys {
            for ends in keys.offsets.windows(2) {
                self.count(1, (ends[1] - ends[0]) as u64);
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for (count, longest) in &other.0 {
            self.count(*count, *longest);
        }
    }

    #[inline]
    fn count(&mut self, keys: u64, length: u64) {
        let bin = (u64::BITS - length.leading_zeros()) as usize;
        if bin >= self.0.len() {
            self.0.resize(bin + 1, (0, 0));
        }
        let (count, longest) = &mut self.0[bin];
        (*count, *longest) = (count.saturating_add(keys), length.max(*longest));
    }

    /// How many rows are sure to fit in `bytes`, whichever they are. Unbounded if all do.
    pub fn rows_within(&self, mut bytes: u64) -> u64 {
        let mut rows = 0;
        for (count, longest) in self.0.iter().rev().filter(|(_, longest)| *longest > 0) {
            if bytes / longest < *count {
                return rows + bytes / longest;
            }
            rows += count;
            bytes -= count * longest;
        }
        u64::MAX
    }
}
