//! How many segments and tasks some rows are worth.

use crate::base::error::Result;
use crate::kinds::Kind;
use crate::table::{Target, fragments, values};

const SEGMENT_ROWS: u64 = 1_000_000_000;
const SEGMENT_BYTES: u64 = 256 << 30;
/// A store takes a file in at most this many parts, of at least this size.
const UPLOAD_PARTS: u64 = 10_000;
const LEAST_PART_BYTES: u64 = 5 << 20;
/// A task that copies a part holds it.
const PARTS_IN_BUDGET: u64 = 4;
/// Lance writes a partition in parts that do not grow on R2, where a file so ends at 48.8 GiB.
const PARTITION_BYTES: u64 = 16 << 30;
/// With fewer bytes of values, a task on a cluster spends more on starting than on its rows.
const TASK_BYTES: u64 = 8 << 20;
/// So many tasks cost little, however small they are.
const FREE_WORKERS: usize = 16;
/// Each split sends every partition a block, so their number grows with the square of this.
const MOST_WORKERS: usize = 1024;
/// No values that Lance can batch make so few rows reach a limit.
const UNMEASURED_ROWS: u64 = 1 << 14;
const LEAST_VALUE_BYTES: u64 = 8;

/// Estimates for one index, from the metadata of a few data files.
#[derive(Debug, Clone, Copy)]
pub(super) struct Sizing {
    value_bytes: u64,
    row_bytes: u64,
    /// The most rows that a segment gets, unless the user chooses the segments.
    pub segment_rows: u64,
}

impl Sizing {
    pub async fn of(kind: Kind, target: &Target) -> Result<Self> {
        let all = Vec::from_iter(target.dataset.fragment_bitmap().iter());
        let measured = match fragments::live_rows(&target.dataset, &all)? {
            0..UNMEASURED_ROWS => 0,
            _ => values::value_bytes(target, &all).await?,
        };
        let value_bytes = measured.max(LEAST_VALUE_BYTES);
        let row_bytes = kind.family.row_bytes(target, value_bytes)?.max(1);
        let part_bytes = (target.memory_budget as u64 / PARTS_IN_BUDGET).max(LEAST_PART_BYTES);
        let segment_bytes = SEGMENT_BYTES.min(part_bytes.saturating_mul(UPLOAD_PARTS));
        let segment_rows = (segment_bytes / row_bytes).min(kind.family.most_segment_rows(target));
        Ok(Self {
            value_bytes,
            row_bytes,
            segment_rows: segment_rows.clamp(1, SEGMENT_ROWS),
        })
    }

    /// Cuts fragments into `count` segments, or into as few as their size allows.
    pub fn segments(
        &self,
        target: &Target,
        ids: &[u32],
        count: Option<usize>,
    ) -> Result<Vec<Vec<u32>>> {
        let dataset = &target.dataset;
        if let Some(count) = count {
            return fragments::balanced_runs(dataset, ids, count);
        }
        let mut count = fragments::live_rows(dataset, ids)?.div_ceil(self.segment_rows) as usize;
        let is_too_large = |run: &Vec<u32>| {
            let rows = fragments::live_rows(dataset, run);
            run.len() > 1 && rows.is_ok_and(|rows| rows > self.segment_rows)
        };
        loop {
            // Runs end where fragments do, so some are above the average.
            let runs = fragments::balanced_runs(dataset, ids, count)?;
            if !runs.iter().any(is_too_large) {
                return Ok(runs);
            }
            count += count.div_ceil(8);
        }
    }

    /// How many of the `offered` workers `rows` keep busy, or more if their files need that. A
    /// planner's own `cores` are always worth using.
    pub fn workers(&self, rows: u64, offered: usize, cores: usize) -> usize {
        let busy = (rows.saturating_mul(self.value_bytes) / TASK_BYTES) as usize;
        let useful = busy.clamp(FREE_WORKERS, MOST_WORKERS).max(cores);
        let needed = rows.saturating_mul(self.row_bytes) / PARTITION_BYTES + 1;
        offered.min(useful).max(needed as usize)
    }
}
