//! The sizes past which a request is refused at once. `docs/operations.md` lists them.

use std::fmt::Display;

use crate::base::error::{Error, Result};

const MIB: usize = 1 << 20;

pub(crate) struct Limit {
    pub most: usize,
    unit: &'static str,
}

impl Limit {
    const fn bytes(most: usize) -> Self {
        Self {
            most,
            unit: "bytes",
        }
    }

    pub fn check(&self, size: usize, what: impl Display) -> Result<()> {
        if size <= self.most {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "{what} has {size} {}, and the limit is {}",
            self.unit, self.most
        )))
    }
}

/// An encoded plan, result or saved build. It must fit one Java array.
pub(crate) const DOCUMENT_BYTES: Limit = Limit::bytes(1024 * MIB);
/// One option's value. A user's centroids come as one.
pub(crate) const OPTION_BYTES: Limit = Limit::bytes(256 * MIB);
/// One value of a B-tree's column.
pub(crate) const KEY_BYTES: Limit = Limit::bytes(16 * MIB);
/// The IVF centroids of a vector index, which a plan holds.
pub(crate) const CENTROID_BYTES: Limit = Limit::bytes(512 * MIB);
/// The least, or the greatest, values of all pages of a B-tree's segment. Lance reads them into one
/// array, whose offsets have 32 bits.
pub(crate) const LOOKUP_BYTES: Limit = Limit::bytes(i32::MAX as usize);
/// One zone's filter in a `bloomfilter` index. Each fragment has at least one.
pub(crate) const BLOOM_FILTER_BYTES: Limit = Limit::bytes(16 * MIB);
/// Every segment of a full-text index stores them, and every query sets them up.
pub(crate) const STOP_WORDS: Limit = Limit {
    most: 100_000,
    unit: "words",
};
/// How many n-grams begin at each character of a text.
pub(crate) const NGRAM_LENGTHS: Limit = Limit {
    most: 32,
    unit: "lengths",
};
pub(crate) const NAME_BYTES: Limit = Limit::bytes(1024);
pub(crate) const PARTITIONS: Limit = Limit {
    most: 100_000,
    unit: "partitions",
};
pub(crate) const INDEXES: Limit = Limit {
    most: 100,
    unit: "indexes",
};
/// The rows that one query returns, or refines.
pub(crate) const SEARCH_ROWS: Limit = Limit {
    most: 100_000,
    unit: "rows",
};
/// The keys of one lookup by a user or a join.
pub(crate) const LOOKUP_KEYS: Limit = Limit {
    most: 1_000_000,
    unit: "keys",
};
/// The rows that one batch of keys finds. Their addresses are held at once.
pub(crate) const LOOKUP_ROWS: Limit = Limit {
    most: 100_000_000,
    unit: "rows or more",
};
pub(crate) const SEGMENTS: usize = 10_000;
/// A filter's text.
pub(crate) const FILTER_BYTES: Limit = Limit::bytes(MIB);
/// The conditions that AND and OR join in a filter.
pub(crate) const FILTER_CONDITIONS: Limit = Limit {
    most: 2048,
    unit: "conditions",
};
/// The values of an engine's IN lists.
pub(crate) const FILTER_VALUES: Limit = Limit {
    most: 100_000,
    unit: "values",
};
/// The depth of a filter's expression tree, through which Lance recurses.
pub(crate) const FILTER_DEPTH: Limit = Limit {
    most: 256,
    unit: "operators above one another",
};
/// The SQL parser's recursion. It allows 50 levels, and Lance's statement takes a few.
pub(crate) const FILTER_NESTING: usize = 46;
/// A full-text query's words or JSON.
pub(crate) const QUERY_BYTES: Limit = Limit::bytes(64 << 10);
pub(crate) const QUERY_CLAUSES: Limit = Limit {
    most: 1024,
    unit: "match and phrase clauses",
};
pub(crate) const QUERY_DEPTH: Limit = Limit {
    most: 20,
    unit: "levels",
};
