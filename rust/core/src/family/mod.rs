//! The trait that an index family implements, and the types in its signatures.

pub(crate) mod accounting;
pub(crate) mod coverage;
pub(crate) mod feed;
pub(crate) mod fetch;
mod findings;
pub(crate) mod search;

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use futures::stream::BoxStream;
use lance_indexer_macros::boxed_async;
use lance_table::format::IndexMetadata;
use roaring::{RoaringBitmap, RoaringTreemap};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub(crate) use self::findings::Findings;
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::base::options::Options;
use crate::format::concat::Concatenation;
use crate::format::output::Output;
use crate::shuffle::exchange::{Block, Label, Run};
use crate::table::{RowRange, Target};

/// How one segment's work is divided.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// The rows that each split reads. Empty unless rows move between workers.
    pub splits: Vec<RowRange>,
    pub partitions: Vec<PartitionInput>,
}

impl Layout {
    /// Partitions that are ranges of rows of about the same size.
    pub fn by_fragments(
        target: &Target,
        fragments: &[u32],
        parallelism: Parallelism,
    ) -> Result<Self> {
        let count = parallelism.partitions.unwrap_or(parallelism.workers);
        let runs = RowRange::balanced(&target.dataset, fragments, count)?;
        Ok(Self {
            splits: Vec::new(),
            partitions: runs.into_iter().map(PartitionInput::Fragments).collect(),
        })
    }
}

/// How far training has come.
pub(crate) enum Training {
    Done(Opaque),
    /// One task or more must run, each from the same state.
    Round {
        state: Opaque,
        tasks: usize,
    },
}

/// What one partition of a segment is built from.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PartitionInput {
    /// Rows that the worker reads itself.
    Fragments(RowRange),
    /// A range of values, which the family describes.
    Range(Opaque),
}

/// Into how many tasks the user wants a segment divided.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Parallelism {
    /// The number of tasks that can run at once.
    pub workers: usize,
    /// The number of partitions, if the user chose one.
    pub partitions: Option<usize>,
    /// Whether an outside engine will sort the rows, so that no bounds are needed.
    pub engine_sorts: bool,
}

/// What the tasks of one segment work from.
#[derive(Clone, Copy)]
pub(crate) struct Task<'a> {
    pub target: &'a Target,
    pub settings: &'a Opaque,
    pub layout: &'a Layout,
    /// The segment's fragments, ascending.
    pub fragments: &'a [u32],
    /// Names this segment of this plan, in blocks.
    pub segment_id: Uuid,
    /// The plan's number for the first of the layout's partitions.
    pub first_partition: usize,
}

impl Task<'_> {
    /// The label of a split's first block, were that for the segment's first partition.
    pub fn first_label(&self, split: usize) -> Label {
        Label {
            segment_id: self.segment_id,
            partition: self.first_partition as u32,
            split: split as u32,
            memory_budget: self.target.memory_budget as u64,
            ..Label::default()
        }
    }
}

/// The rows of one partition.
pub(crate) enum Rows<'a> {
    /// Its [`PartitionInput::Fragments`], in the table.
    Fragments(&'a RowRange),
    /// The runs that the splits cut for it, in the order of their row addresses.
    Runs { runs: Vec<Run> },
    /// Batches that an outside engine sorted.
    Sorted(BoxStream<'a, Result<RecordBatch>>),
}

/// What a merge makes of a segment's partitions.
pub(crate) struct Merged {
    /// With the files that the merge wrote itself.
    pub output: Output,
    /// The segment's other files, which tasks copy side by side if they are large.
    pub concatenations: Vec<Concatenation>,
}

impl From<Output> for Merged {
    fn from(output: Output) -> Self {
        Self {
            output,
            concatenations: Vec::new(),
        }
    }
}

/// All that differs between kinds of index.
///
/// *Settings* are the checked options and the trained model, which every worker shares. A task
/// writes only into the index folder `attempt`, or into folders that Lance names for it.
#[boxed_async]
pub(crate) trait Family: Send + Sync {
    /// The lower-case names of its kinds.
    fn kinds(&self) -> Vec<&'static str>;

    /// The kind's own name, given another one that it goes by.
    fn canonical<'a>(&self, name: &'a str) -> &'a str {
        name
    }

    /// The kind of a committed segment, if it is one of this family's.
    fn kind_of(&self, segment: &IndexMetadata) -> Option<&'static str>;

    /// Checks the column, and takes and checks the kind's options. Reads no rows.
    fn configure(&self, target: &Target, options: &mut Options) -> Result<Opaque>;

    /// Completes settings with what must be trained on the rows of `fragments`, if they lack it.
    async fn train(
        &self,
        _: &Target,
        settings: Opaque,
        _fragments: &[u32],
        _workers: usize,
    ) -> Result<Training> {
        Ok(Training::Done(settings))
    }

    /// Runs one task of a [`Training::Round`].
    async fn train_task(&self, target: &Target, _state: &Opaque, _: usize) -> Result<Opaque> {
        Err(no_rounds(target))
    }

    /// What follows from a round's results, which come in the order of its tasks.
    async fn advance(&self, target: &Target, _state: &Opaque, _: Vec<Opaque>) -> Result<Training> {
        Err(no_rounds(target))
    }

    /// The options of a committed segment, as [`Family::configure`] takes them.
    async fn options_of(
        &self,
        target: &Target,
        segment: &IndexMetadata,
    ) -> Result<BTreeMap<String, String>>;

    /// Those of the options that the manifest records, for a segment whose files are lost.
    fn recorded_options(&self, _: &Target, _: &IndexMetadata) -> Result<BTreeMap<String, String>> {
        Ok(BTreeMap::new())
    }

    /// The settings of a committed segment, for segments that will stand beside it.
    async fn adopt(&self, target: &Target, segment: &IndexMetadata) -> Result<Opaque> {
        let options = self.options_of(target, segment).await?;
        self.configure(target, &mut Options::new(options)?)
    }

    /// Whether a segment's model may be replaced without being asked. One that the user gave may not.
    async fn may_retrain(&self, _: &Target, _: &IndexMetadata) -> Result<bool> {
        Ok(true)
    }

    /// Whether the table has changed so since the segments' model was trained that a new one is
    /// worth rebuilding them all. It must not hold just after that.
    async fn has_drifted(&self, _: &Target, _segments: &[IndexMetadata]) -> Result<bool> {
        Ok(false)
    }

    /// What a training that nobody asked for keeps of a segment, beyond its recorded options.
    async fn unrecorded_options(
        &self,
        _: &Target,
        _: &IndexMetadata,
    ) -> Result<BTreeMap<String, String>> {
        Ok(BTreeMap::new())
    }

    /// Whether partitions of this kind can be merged. If not, each becomes a segment.
    fn merges(&self, _: &Target) -> bool {
        true
    }

    /// About how many bytes a segment takes for a row whose value has `value_bytes`, or more.
    fn row_bytes(&self, _: &Target, value_bytes: u64) -> Result<u64> {
        Ok(value_bytes + size_of::<u64>() as u64)
    }

    /// The most rows that a segment gets by default, where the kind has a limit of its own.
    fn most_segment_rows(&self, _: &Target) -> u64 {
        u64::MAX
    }

    /// Divides a segment into tasks, given the trained settings.
    async fn lay_out(
        &self,
        target: &Target,
        _settings: &Opaque,
        fragments: &[u32],
        parallelism: Parallelism,
    ) -> Result<Layout> {
        Layout::by_fragments(target, fragments, parallelism)
    }

    /// About how many reads of rows [`Family::lay_out`] makes.
    fn layout_reads(&self, _: &Target, _fragments: &[u32], _: Parallelism) -> Result<u64> {
        Ok(0)
    }

    /// Sorts the rows of one of the layout's splits, and cuts them into blocks for the partitions.
    async fn split(&self, task: Task<'_>, _: usize) -> Result<BoxStream<'static, Result<Block>>> {
        Err(not_sorted(task.target))
    }

    /// The rows of one of the layout's splits as `key` and `_rowaddr`, for an engine to sort.
    async fn scan_keys(
        &self,
        task: Task<'_>,
        _: usize,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        Err(not_sorted(task.target))
    }

    /// The schema of [`Family::scan_keys`], for a kind that is built from sorted rows.
    fn key_schema(&self, target: &Target) -> Result<arrow::datatypes::SchemaRef> {
        Err(not_sorted(target))
    }

    /// Builds one partition.
    async fn build(&self, task: Task<'_>, rows: Rows<'_>, attempt: Uuid) -> Result<Output>;

    /// Makes a segment of all its partitions' outputs, which come in order. May return the only
    /// one as it is. Must leave them whole, because a merge can run twice. One task does this
    /// for the whole segment, so it should leave the bulk of the bytes to concatenations.
    async fn merge(&self, task: Task<'_>, parts: Vec<Output>, attempt: Uuid) -> Result<Merged>;

    /// Writes a segment without rows, which records the options for a later refresh.
    async fn create_empty(&self, task: Task<'_>, attempt: Uuid) -> Result<Output>;

    /// The row ids in a committed segment's files, if they can be read much faster than the segment
    /// can be rebuilt. They are addresses where `segment.results_are_row_addrs()`.
    async fn held_rows(&self, _: &Target, _: &IndexMetadata) -> Result<Option<RoaringTreemap>> {
        Ok(None)
    }

    /// The fragments of those rows, for a segment whose row ids are addresses.
    async fn held_fragments(
        &self,
        target: &Target,
        segment: &IndexMetadata,
    ) -> Result<Option<RoaringBitmap>> {
        let rows = self.held_rows(target, segment).await?;
        Ok(rows.map(|rows| rows.bitmaps().map(|(fragment, _)| fragment).collect()))
    }

    /// Those of `covered` of which a segment holds no row, for one that is too large for
    /// [`Family::held_fragments`] but soon shows a row of each fragment that it holds.
    async fn lacking_fragments(
        &self,
        _: &Target,
        _: &IndexMetadata,
        _covered: RoaringBitmap,
    ) -> Result<Option<RoaringBitmap>> {
        Ok(None)
    }

    /// Whether Lance lets a segment that this family builds stand beside the committed one.
    fn can_extend(&self, _: &Target, _: &IndexMetadata) -> bool {
        true
    }

    /// What only this family can see to be wrong with a committed segment, without reading its rows.
    async fn damage(&self, _: &Target, _: &IndexMetadata) -> Result<Option<String>> {
        Ok(None)
    }

    /// How to search an index of this family. Those that only serve filters have no way.
    fn searcher(&self, _: &Target) -> Option<&'static dyn search::Searcher> {
        None
    }

    /// Plans the checks of a committed index: about `workers` of them, or a few times that.
    async fn plan_checks(
        &self,
        target: &Target,
        segments: &[IndexMetadata],
        workers: usize,
    ) -> Result<Vec<Opaque>>;

    /// Runs one of those checks. A wrong index is a finding, not an error.
    async fn check(
        &self,
        target: &Target,
        segments: &[IndexMetadata],
        check: &Opaque,
    ) -> Result<Findings>;

    /// Draws what follows from the evidence of all checks together, which comes in their order.
    async fn conclude(
        &self,
        _: &Target,
        _segments: &[IndexMetadata],
        _evidence: Vec<Opaque>,
    ) -> Result<Findings> {
        Ok(Findings::default())
    }
}

fn no_rounds(target: &Target) -> Error {
    Error::invalid(format!("a {} index is not trained in tasks", target.kind))
}

pub(crate) fn not_sorted(target: &Target) -> Error {
    Error::invalid(format!(
        "a {} index is built from fragments, not from sorted rows",
        target.kind
    ))
}
