//! Finds the work that an earlier run of the same request finished.

use std::sync::Arc;

use lance::Dataset;
use serde::{Deserialize, Serialize};

use crate::base::concurrent::read_each;
use crate::base::error::{ErrorKind, Result};
use crate::build::decision::Decisions;
use crate::build::journal::{Journal, Listing, partition_receipt, segment_receipt};
use crate::build::plan::{Plan, SegmentPlan};
use crate::build::results::{PartitionResult, SegmentResult};
use crate::format::output::Output;
use crate::job::Context;
use crate::table::Table;

/// The tasks of a plan that are left to run, and the results of the others.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Remaining {
    /// Splits to run. Their blocks for partitions not in `partitions` can be dropped.
    pub splits: Vec<usize>,
    /// Partitions to build.
    pub partitions: Vec<usize>,
    /// Segments to merge.
    pub segments: Vec<usize>,
    /// The finished partitions of those segments.
    pub built: Vec<PartitionResult>,
    /// The finished segments.
    pub merged: Vec<SegmentResult>,
}

/// A finished task's output, with the state that its files were in.
#[derive(Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub output: Output,
    files_digest: u64,
    pub finished_at_millis: i64,
}

impl Receipt {
    pub async fn new(dataset: &Dataset, output: Output) -> Result<Self> {
        Ok(Self {
            files_digest: output.check_files(dataset).await?,
            output,
            finished_at_millis: chrono::Utc::now().timestamp_millis(),
        })
    }

    pub fn into_segment_result(self, planned: &SegmentPlan, segment: usize) -> SegmentResult {
        SegmentResult {
            segment_id: planned.id,
            segment,
            output: self.output,
            created_at_millis: self.finished_at_millis,
            files_digest: Some(self.files_digest),
        }
    }
}

/// Whether the journal has any receipt for the segment.
pub(crate) fn has_progress(segment: &SegmentPlan, journal: &Listing) -> bool {
    journal.has(&segment_receipt(segment.id))
        || (0..segment.layout.partitions.len())
            .any(|partition| journal.has(&partition_receipt(segment.id, partition)))
}

pub(super) struct Receipts<'a> {
    dataset: &'a Dataset,
    journal: &'a Journal,
    decisions: Decisions<'a>,
}

impl<'a> Receipts<'a> {
    pub async fn read(
        table: &'a Table,
        latest: &'a Arc<Dataset>,
        journal: &'a Journal,
    ) -> Result<Self> {
        Ok(Self {
            dataset: latest,
            journal,
            decisions: Decisions::read(table, latest, journal).await?,
        })
    }

    pub fn listing(&self) -> &Listing {
        &self.decisions.listing
    }

    /// The receipt, if there is one and its files are untouched and not discarded.
    pub async fn intact(&self, name: String) -> Result<Option<Receipt>> {
        if !self.decisions.listing.has(&name) {
            return Ok(None);
        }
        let Some(receipt) = self.journal.read::<Receipt>(&name).await? else {
            return Ok(None);
        };
        if !self.decisions.is_usable(receipt.output.uuid).await? {
            return Ok(None);
        }
        match receipt.output.check_files(self.dataset).await {
            Ok(digest) => Ok((digest == receipt.files_digest).then_some(receipt)),
            Err(error) if error.kind() == ErrorKind::Stale => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// Says which of a plan's tasks an earlier run finished, after checking their files.
pub(crate) async fn remaining(context: &Context, plan: &Plan) -> Result<Remaining> {
    context
        .table()
        .reporting(find_remaining(context, plan))
        .await
}

async fn find_remaining(context: &Context, plan: &Plan) -> Result<Remaining> {
    let dataset = context.table().latest().await?;
    let journal = Journal::open(&dataset, plan.0.journal).await?;
    let receipts = Receipts::read(context.table(), &dataset, &journal).await?;
    let mut remaining = Remaining::default();
    for (segment, planned) in plan.0.segments.iter().enumerate() {
        if let Some(receipt) = receipts.intact(segment_receipt(planned.id)).await? {
            let result = receipt.into_segment_result(planned, segment);
            remaining.merged.push(result);
            continue;
        }
        remaining.segments.push(segment);
        let partitions = plan.partitions_of(segment);
        let found = read_each(0..partitions.len(), |within| {
            receipts.intact(partition_receipt(planned.id, within))
        })
        .await?;
        if found.iter().any(Option::is_none) {
            remaining.splits.extend(plan.splits_of(segment));
        }
        for (partition, receipt) in partitions.zip(found) {
            match receipt {
                None => remaining.partitions.push(partition),
                Some(receipt) => remaining.built.push(PartitionResult {
                    segment_id: planned.id,
                    partition,
                    output: receipt.output,
                }),
            }
        }
    }
    let (built, merged) = (remaining.built.len(), remaining.merged.len());
    if built + merged > 0 {
        let name = plan.index_name();
        log::info!("resuming index {name} with {built} partitions and {merged} segments done");
    }
    Ok(remaining)
}
