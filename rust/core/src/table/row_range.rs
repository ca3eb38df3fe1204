//! The rows that one task reads, so that tasks can share a large fragment.

use std::ops::Range;

use lance::Dataset;
use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::table::fragments;

/// Below this, a task spends more on opening a fragment than on its piece of it.
const FEWEST_PIECE_ROWS: u64 = 1 << 14;
/// Tasks then differ in size by about an eighth at most.
const PIECES_PER_TASK: u64 = 8;
/// Cuts fall between Lance's default zones, which so stay whole.
const CUT_MULTIPLE: u64 = 8192;

/// A run of fragments, from an offset in the first to an offset in the last. Offsets count deleted
/// rows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(crate) struct RowRange {
    fragments: Vec<u32>,
    start: u32,
    /// `None` for the end of the fragment.
    end: Option<u32>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stored {
    Whole(Vec<u32>),
    Cut {
        fragments: Vec<u32>,
        start: u32,
        end: Option<u32>,
    },
}

impl RowRange {
    /// Cuts the fragments `ids` into `count` ranges of about as many live rows each, or fewer if
    /// there are too few. Each row is in exactly one.
    pub fn balanced(dataset: &Dataset, ids: &[u32], count: usize) -> Result<Vec<Self>> {
        let share = fragments::live_rows(dataset, ids)? / count.max(1) as u64;
        let piece_rows = FEWEST_PIECE_ROWS.max(share / PIECES_PER_TASK);
        let (mut pieces, mut sizes) = (Vec::new(), Vec::new());
        for fragment in fragments::find(dataset, ids)? {
            let (live, physical) = (fragments::size(fragment), fragment.physical_rows);
            let count = (live / piece_rows).max(1);
            let cut = |nth: u64| {
                let offset = nth * physical.unwrap_or(0) as u64 / count;
                (offset - offset % CUT_MULTIPLE) as u32
            };
            for nth in 0..count {
                let end = (nth + 1 < count).then(|| cut(nth + 1));
                pieces.push((fragment.id as u32, cut(nth), end));
                sizes.push(live / count);
            }
        }
        let join = |run: Range<usize>| {
            let mut fragments = Vec::from_iter(pieces[run.clone()].iter().map(|piece| piece.0));
            fragments.dedup();
            Self {
                fragments,
                start: pieces[run.start].1,
                end: pieces[run.end - 1].2,
            }
        };
        let runs = fragments::balance(&sizes, count);
        Ok(runs.into_iter().map(join).collect())
    }

    /// The fragments that it has any rows of.
    pub fn fragments(&self) -> &[u32] {
        &self.fragments
    }

    /// Whether the range before it has the first rows of its first fragment.
    pub fn begins_within_fragment(&self) -> bool {
        self.start > 0
    }

    /// Each fragment with its offsets, which may go on past its end.
    pub fn pieces(&self) -> impl Iterator<Item = (u32, Range<u32>)> + '_ {
        self.fragments.iter().enumerate().map(|(nth, id)| {
            let start = if nth == 0 { self.start } else { 0 };
            let end = self.end.filter(|_| nth + 1 == self.fragments.len());
            (*id, start..end.unwrap_or(u32::MAX))
        })
    }

    /// About how many live rows it has.
    pub fn size(&self, dataset: &Dataset) -> Result<u64> {
        let found = fragments::find(dataset, &self.fragments)?.into_iter();
        let sizes = found.zip(self.pieces()).map(|(fragment, (_, offsets))| {
            let physical = fragment.physical_rows.unwrap_or(1).max(1) as u64;
            let own = (physical.min(offsets.end.into())).saturating_sub(offsets.start.into());
            fragments::size(fragment) * own / physical
        });
        Ok(sizes.sum())
    }
}

impl From<&[u32]> for RowRange {
    fn from(fragments: &[u32]) -> Self {
        Stored::Whole(fragments.to_vec()).into()
    }
}

impl From<&Vec<u32>> for RowRange {
    fn from(fragments: &Vec<u32>) -> Self {
        fragments.as_slice().into()
    }
}

impl From<&Self> for RowRange {
    fn from(range: &Self) -> Self {
        range.clone()
    }
}

impl From<Stored> for RowRange {
    fn from(stored: Stored) -> Self {
        let (fragments, start, end) = match stored {
            Stored::Whole(fragments) => (fragments, 0, None),
            Stored::Cut {
                fragments,
                start,
                end,
            } => (fragments, start, end),
        };
        Self {
            fragments,
            start,
            end,
        }
    }
}

impl From<RowRange> for Stored {
    fn from(range: RowRange) -> Self {
        match (range.fragments, range.start, range.end) {
            (fragments, 0, None) => Self::Whole(fragments),
            (fragments, start, end) => Self::Cut {
                fragments,
                start,
                end,
            },
        }
    }
}
