//! What a search costs, in the bytes that it compares and reads. Times would differ from run to run.

use lance_table::format::IndexMetadata;
use serde::{Deserialize, Serialize};

use super::sample::READ_COSTS_BYTES;
use super::vectors::Shape;
use super::{has_model, open};
use crate::base::error::{Error, Result};
use crate::table::{Target, fragments};

/// About how many codes a graph search compares for each unit of `ef`.
const CODES_PER_EF: u64 = 16;

/// The sizes of an index that decide what a search of it costs.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct CostModel {
    pub has_graphs: bool,
    vector_bytes: u64,
    segments: Vec<Segment>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Segment {
    partitions: u64,
    rows: u64,
    bytes_per_row: u64,
}

impl CostModel {
    pub async fn of(target: &Target, segments: &[IndexMetadata]) -> Result<Self> {
        let vector_bytes = Shape::of(target)?.vector_bytes() as u64;
        let mut sizes = Vec::new();
        for segment in segments.iter().filter(|segment| has_model(segment)) {
            let index = open(target, segment).await?.ok_or_else(|| {
                Error::invalid(format!(
                    "index {} has Lance's legacy vector format; optimize it with retrain=true",
                    target.name
                ))
            })?;
            let covered = fragments::covered(&target.dataset, [segment]);
            let rows = fragments::live_rows(&target.dataset, &covered)?.max(1);
            sizes.push(Segment {
                partitions: index.total_partitions().max(1) as u64,
                rows,
                bytes_per_row: (segment.total_size_bytes())
                    .map_or(vector_bytes, |bytes| bytes.div_ceil(rows)),
            });
        }
        Ok(Self {
            has_graphs: target.kind.contains("hnsw"),
            vector_bytes,
            segments: sizes,
        })
    }

    /// The `nprobes` that visits every partition.
    pub fn most_probes(&self) -> usize {
        let partitions = self.segments.iter().map(|segment| segment.partitions);
        partitions.max().unwrap_or(1) as usize
    }

    /// Of finding candidates. `ef` is for graphs.
    pub fn of_probing(&self, nprobes: usize, ef: Option<usize>) -> u64 {
        let of_segment = |segment: &Segment| {
            let codes = segment.rows.div_ceil(segment.partitions);
            let compared = ef.map_or(codes, |ef| CODES_PER_EF * ef as u64);
            segment.partitions.min(nprobes as u64) * compared * segment.bytes_per_row
        };
        self.segments.iter().map(of_segment).sum()
    }

    /// Of reading the vectors of so many candidates from the table.
    pub fn of_refining(&self, candidates: usize) -> u64 {
        candidates as u64 * (READ_COSTS_BYTES as u64 + self.vector_bytes)
    }
}
