//! A part's distinct terms, and the one row of its terms file.

use std::sync::Arc;

use ahash::RandomState;
use arrow::array::{ArrayRef, LargeBinaryArray, RecordBatch, UInt32Array, UInt64Array};
use hashbrown::HashTable;
use lance_index::scalar::inverted::{
    TOKEN_FST_BYTES_COL, TOKEN_NEXT_ID_COL, TOKEN_TOTAL_LENGTH_COL, TokenSet,
};

use crate::base::error::{Error, Result};

/// About what a term takes in memory beside its text, with room for vectors that grow by doubling.
const TERM_BYTES: usize = 56;

/// They count up from 0, in the order in which they were met. Unlike Lance's `TokenSet`, this
/// makes no allocation for each.
#[derive(Default)]
pub(super) struct Terms {
    texts: Texts,
    /// Each term, after the part of its hash that places it.
    numbers: HashTable<(u32, u32)>,
    hasher: RandomState,
}

#[derive(Default)]
struct Texts {
    joined: String,
    ends: Vec<usize>,
}

impl Texts {
    fn push(&mut self, text: &str) {
        self.joined.push_str(text);
        self.ends.push(self.joined.len());
    }

    fn get(&self, term: u32) -> &str {
        let before = (term as usize).checked_sub(1);
        &self.joined[before.map_or(0, |at| self.ends[at])..self.ends[term as usize]]
    }
}

impl Terms {
    pub fn len(&self) -> usize {
        self.texts.ends.len()
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.texts.joined.capacity() + TERM_BYTES * self.len()
    }

    /// The number of a term, which may be new.
    pub fn add(&mut self, text: &str) -> u32 {
        let (hash, texts) = (self.hasher.hash_one(text) as u32, &mut self.texts);
        let widened = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let is_it = |known: &(u32, u32)| known.0 == hash && texts.get(known.1) == text;
        let entry = (self.numbers).entry(widened(hash), is_it, |known| widened(known.0));
        let new = || {
            texts.push(text);
            (hash, texts.ends.len() as u32 - 1)
        };
        entry.or_insert_with(new).get().1
    }

    pub fn into_token_set(self) -> TokenSet {
        let mut set = TokenSet::default();
        for term in 0..self.len() as u32 {
            set.add(self.texts.get(term).into());
        }
        set
    }

    /// In the default format of `TokenSet::to_batch`.
    pub fn into_batch(self) -> Result<RecordBatch> {
        let (count, texts) = (self.len() as u32, self.texts);
        let mut order = Vec::from_iter((0..count).map(|term| (prefix(texts.get(term)), term)));
        order.sort_unstable_by(|a, b| {
            (a.0.cmp(&b.0)).then_with(|| texts.get(a.1).cmp(texts.get(b.1)))
        });
        // In a loop of its own, the cache misses of fetching them overlap.
        let mut sorted = Texts::default();
        (order.iter()).for_each(|(_, term)| sorted.push(texts.get(*term)));
        let sorted = (0..)
            .zip(order)
            .map(|(nth, (_, term))| (sorted.get(nth), u64::from(term)));
        let map =
            fst::Map::from_iter(sorted).map_err(|error| Error::internal(error.to_string()))?;
        let map = map.into_fst().into_inner();
        let length = texts.joined.len() as u64;
        let columns: [(_, ArrayRef); 3] = [
            (
                TOKEN_FST_BYTES_COL,
                Arc::new(LargeBinaryArray::from_iter_values([map])),
            ),
            (TOKEN_NEXT_ID_COL, Arc::new(UInt32Array::from(vec![count]))),
            (
                TOKEN_TOTAL_LENGTH_COL,
                Arc::new(UInt64Array::from(vec![length])),
            ),
        ];
        let columns = columns.map(|(name, column)| (name, column, false));
        Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
    }
}

/// A text's first eight bytes, as a number that sorts as they do.
fn prefix(text: &str) -> u64 {
    let (mut bytes, length) = ([0; 8], text.len().min(8));
    bytes[..length].copy_from_slice(&text.as_bytes()[..length]);
    u64::from_be_bytes(bytes)
}
