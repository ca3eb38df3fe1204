//! The stages that workers run: split and build. `merging.rs` has the rest.

use std::future::Future;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use lance::Dataset;
use uuid::Uuid;

use crate::base::concurrent::read_each;
use crate::base::error::{Error, ErrorKind, Result};
use crate::build::journal::{Journal, partition_receipt};
use crate::build::notes;
use crate::build::plan::{Plan, SegmentPlan};
use crate::build::results::PartitionResult;
use crate::build::resume::Receipt;
use crate::family::{Family, PartitionInput, Rows, Task, not_sorted};
use crate::format::output::Output;
use crate::job::{Context, Usage};
use crate::kinds::Kind;
use crate::shuffle::exchange::{Block, Exchange};
use crate::table::{Target, data_files};

/// Where a partition's rows come from.
#[non_exhaustive]
pub enum Input<'a> {
    /// The task reads its own fragments. For plans without splits.
    Fragments,
    /// The blocks that the splits cut for the partition.
    Runs(&'a Exchange),
    /// Rows that an outside engine sorted, nulls first, and cut into ascending ranges of its choice.
    ///
    /// The first column is the value, or the `key` of [`crate::DistributedIndexBuilder::scan_keys`]. The
    /// second is the row's address, as a 64-bit integer. No batch is kept past the next poll.
    Sorted {
        /// The schema of every batch.
        schema: SchemaRef,
        /// The rows.
        batches: BoxStream<'a, Result<RecordBatch>>,
    },
}

/// One segment of a plan, opened on a worker.
pub(super) struct Opened<'a> {
    plan: &'a Plan,
    pub segment: usize,
    pub planned: &'a SegmentPlan,
    pub family: &'static dyn Family,
    pub target: Target,
    fragments: Vec<u32>,
    pub journal: Journal,
}

impl Opened<'_> {
    pub fn task(&self) -> Task<'_> {
        Task {
            target: &self.target,
            settings: &self.plan.0.settings,
            layout: &self.planned.layout,
            fragments: &self.fragments,
            segment_id: self.planned.id,
            first_partition: self.plan.partitions_of(self.segment).start,
        }
    }

    pub async fn explain<T>(&self, context: &Context, outcome: Result<T>) -> Result<T> {
        let version = self.planned.version;
        explain(context, &self.target, &self.fragments, version, outcome).await
    }

    /// Runs one attempt at a task that reads the folders of `inputs`.
    pub async fn attempt<F>(
        &self,
        inputs: &[Output],
        write: impl FnOnce(Uuid) -> F,
    ) -> Result<Receipt>
    where
        F: Future<Output = Result<Output>>,
    {
        let dataset = &self.target.dataset;
        let check_inputs = || read_each(inputs, |input| input.check_files(dataset));
        check_inputs().await?;
        let run = |folder| async move {
            let output = write(folder).await?;
            // A merge of one partition may pass that on as the segment.
            if output.uuid != folder && inputs.iter().all(|input| input.uuid != output.uuid) {
                return Err(Error::internal("a task wrote outside its attempt's folder"));
            }
            Receipt::new(dataset, output).await
        };
        let receipt = self.journal.attempt(run).await;
        // Inputs that were discarded meanwhile explain a failure, and spoil a success.
        match check_inputs().await {
            Err(error) if error.kind() == ErrorKind::Stale || receipt.is_ok() => Err(error),
            _ => receipt,
        }
    }
}

/// Reads and sorts one split's fragments, and cuts them into blocks for the partitions.
pub(crate) async fn split(
    context: &Context,
    plan: &Plan,
    split: usize,
) -> Result<BoxStream<'static, Result<Block>>> {
    let start = async {
        let (segment, within) = plan.locate_split(split)?;
        let opened = open(context, plan, segment).await?;
        let blocks = opened.family.split(opened.task(), within).await;
        let blocks = opened.explain(context, blocks).await?;
        Ok(streamed(context, opened, blocks))
    };
    context.table().reporting(start).await
}

/// Reads one split's rows for an engine to sort, by `key` with nulls first and then `_rowaddr`.
pub(crate) async fn scan_keys(
    context: &Context,
    plan: &Plan,
    split: usize,
) -> Result<BoxStream<'static, Result<RecordBatch>>> {
    let start = async {
        let (segment, within) = plan.locate_split(split)?;
        let opened = open(context, plan, segment).await?;
        let batches = opened.family.scan_keys(opened.task(), within).await;
        let batches = opened.explain(context, batches).await?;
        Ok(streamed(context, opened, batches))
    };
    context.table().reporting(start).await
}

/// The schema of [`scan_keys`]: a nullable Int64 or Binary, and an Int64.
pub(crate) async fn key_schema(context: &Context, plan: &Plan) -> Result<SchemaRef> {
    let find = async {
        let opened = open(context, plan, 0).await?;
        opened.family.key_schema(&opened.target)
    };
    context.table().reporting(find).await
}

/// Builds one partition.
pub(crate) async fn build_distributed_index(
    context: &Context,
    plan: &Plan,
    partition: usize,
    input: Input<'_>,
) -> Result<PartitionResult> {
    let run = async {
        let (segment, within) = plan.locate_partition(partition)?;
        let opened = open(context, plan, segment).await?;
        let built = build(&opened, partition, within, input).await;
        let output = opened.explain(context, built).await;
        let output = output.inspect(|output| count_written(context, output));
        Ok(PartitionResult {
            segment_id: opened.planned.id,
            partition,
            output: output.map_err(|error| error.at(format_args!("partition {partition}")))?,
        })
    };
    context.table().reporting(run).await
}

fn count_written(context: &Context, output: &Output) {
    context.count(Usage {
        bytes_written: output.files.iter().map(|(_, size)| size).sum(),
        ..Usage::default()
    });
}

pub(super) async fn open<'a>(
    context: &Context,
    plan: &'a Plan,
    segment: usize,
) -> Result<Opened<'a>> {
    context.table().check_is(&plan.0.table)?;
    let planned = plan.segment(segment)?;
    let pinned = Box::pin(open_pinned(context, planned.version));
    let dataset = context
        .table()
        .pinned(planned.version_key(), pinned)
        .await?;
    let kind = Kind::named(&plan.0.kind)?;
    let column = plan.0.column.find_in(&dataset)?;
    if !planned.is_planned_on(&dataset) && !planned.is_unchanged_in(&dataset, &column) {
        return Err(version_gone(planned.version));
    }
    Ok(Opened {
        plan,
        segment,
        planned,
        family: kind.family,
        fragments: planned.fragment_ids(),
        journal: Journal::open(&dataset, plan.0.journal).await?,
        target: context.target(dataset, column, &plan.0.name, kind.name),
    })
}

/// The planned version or, if that was cleaned up, a later one that may have the very same rows.
async fn open_pinned(context: &Context, version: u64) -> Result<Arc<Dataset>> {
    match context.table().version(version).await? {
        Some(dataset) => Ok(dataset),
        None => context.table().latest().await,
    }
}

/// A task whose output the engine pulls: it beats as it goes, and its errors are reported.
fn streamed<T: Send + 'static>(
    context: &Context,
    opened: Opened<'_>,
    items: BoxStream<'static, Result<T>>,
) -> BoxStream<'static, Result<T>> {
    let shared = Arc::new((context.clone(), opened.target, opened.fragments));
    let version = opened.planned.version;
    let reported = move |item: Result<T>| {
        let shared = shared.clone();
        async move {
            let (context, target, fragments) = &*shared;
            let item = explain(context, target, fragments, version, item).await;
            item.map_err(|error| context.table().report(error))
        }
    };
    opened.journal.beating(items).then(reported).boxed()
}

/// Names the cause of a task's failure, if that is a damaged data file or a cleanup.
async fn explain<T>(
    context: &Context,
    target: &Target,
    fragments: &[u32],
    version: u64,
    outcome: Result<T>,
) -> Result<T> {
    if outcome.is_ok() {
        return outcome;
    }
    let outcome = Box::pin(data_files::explain(target, fragments, outcome)).await;
    context.table().stale_if_gone(version, outcome).await
}

fn version_gone(version: u64) -> Error {
    Error::stale(format!(
        "version {version}, which the build reads, was cleaned up after its rows had changed"
    ))
}

async fn build(
    opened: &Opened<'_>,
    partition: usize,
    within: usize,
    input: Input<'_>,
) -> Result<Output> {
    let rows = match (&opened.planned.layout.partitions[within], input) {
        (PartitionInput::Fragments(fragments), Input::Fragments) => Rows::Fragments(fragments),
        (PartitionInput::Fragments(_), _) => return Err(not_sorted(&opened.target)),
        (PartitionInput::Range(_), Input::Fragments) => {
            return Err(Error::invalid(
                "it is a range of values, so it needs the splits' blocks or a sorted stream",
            ));
        }
        (PartitionInput::Range(_), Input::Runs(exchange)) => Rows::Runs {
            runs: exchange.runs(opened.planned.id, partition),
        },
        (PartitionInput::Range(_), Input::Sorted { schema, batches }) => {
            // The empty batch has the schema checked even where no row follows.
            let first = stream::iter([Ok(RecordBatch::new_empty(schema))]);
            Rows::Sorted(first.chain(batches).boxed())
        }
    };
    // An outside engine cuts other ranges in each run, so one of its partitions fits no other run.
    let resumable = !matches!(rows, Rows::Sorted(_));
    let receipt = opened
        .attempt(&[], |attempt| async move {
            let mut output = opened.family.build(opened.task(), rows, attempt).await?;
            notes::store(&opened.journal, &mut output).await?;
            Ok(output)
        })
        .await?;
    if resumable {
        let name = partition_receipt(opened.planned.id, within);
        opened.journal.write(&name, &receipt).await?;
    }
    Ok(receipt.output)
}
