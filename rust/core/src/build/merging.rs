//! The rounds that make segments of partitions: a merge for each, and for large ones the copy.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::base::concurrent::read_each;
use crate::base::document;
use crate::base::error::{Error, ErrorKind, Result};
use crate::build::copying::Copying;
use crate::build::journal::{partition_receipt, segment_receipt};
use crate::build::notes;
use crate::build::plan::Plan;
use crate::build::results::{self, PartitionResult, SavedBuild, SegmentResult};
use crate::build::resume::Receipt;
use crate::build::tasks::{Opened, open};
use crate::format::concat::{Contents, small_segment_bytes};
use crate::format::copy::copy;
use crate::format::output::{Output, folder_of};
use crate::job::{Context, Schedule, Stage, Task, out_of_turn};
use crate::table::uploads;

/// The documents that a merge task gets and gives, and that a copy task gives.
const MERGE_INPUT: &str = "list of partitions";
const MERGED: &str = "merge result";
const COPIED: &str = "copy result";

/// A build from its merges on. The round is that of the copy if any segment is unfinished.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Merging {
    /// With the segments that are finished.
    build: SavedBuild,
    unfinished: Vec<Unfinished>,
}

/// A segment that is checked, and has all its files but those that are being copied.
#[derive(Clone, Serialize, Deserialize)]
struct Unfinished {
    segment: usize,
    output: Output,
    copying: Copying,
}

#[derive(Serialize, Deserialize)]
enum Segment {
    Finished(SegmentResult),
    Unfinished(Unfinished),
}

#[derive(Serialize, Deserialize)]
struct Copied {
    folder: Uuid,
    task: usize,
    tags: Vec<String>,
}

impl Merging {
    /// The round that merges `segments`. An earlier run finished the others, which are `merged`.
    pub fn start(
        plan: &Plan,
        segments: &[usize],
        mut built: Vec<PartitionResult>,
        merged: Vec<SegmentResult>,
    ) -> Result<(Self, Schedule)> {
        built.sort_by_key(PartitionResult::partition);
        let before = |number| built.partition_point(|result| result.partition() < number);
        let mut schedule = Schedule::of(Stage::Merge, "merge", segments.iter().copied());
        schedule.resumed_tasks = plan.segment_count() - segments.len();
        // Each merge gets its own partitions, so that no task carries those of the others.
        for task in &mut schedule.tasks {
            let own = plan.partitions_of(task.number);
            let own = &built[before(own.start)..before(own.end)];
            task.input = document::encode(MERGE_INPUT, &own)?;
        }
        let build = SavedBuild {
            plan: plan.clone(),
            segments: merged,
        };
        let unfinished = Vec::new();
        Ok((Self { build, unfinished }, schedule))
    }

    /// The tasks of the copy round, each with its number within its segment.
    fn copy_tasks(&self) -> Vec<(&Unfinished, usize)> {
        let mut tasks = Vec::new();
        for segment in &self.unfinished {
            let pending = segment.copying.pending().into_iter();
            tasks.extend(pending.map(|task| (segment, task)));
        }
        tasks
    }

    pub async fn run(&self, context: &Context, task: Task) -> Result<Vec<u8>> {
        let plan = &self.build.plan;
        let run = async {
            if self.unfinished.is_empty() {
                let partitions: Vec<_> = document::decode(MERGE_INPUT, &task.input)?;
                let merged = merge(context, plan, task.number, &partitions).await?;
                return document::encode(MERGED, &merged);
            }
            let (segment, task) = *(self.copy_tasks().get(task.number)).ok_or_else(out_of_turn)?;
            let (opened, copying) = (
                open(context, plan, segment.segment).await?,
                &segment.copying,
            );
            let tags = copying.run(&opened.target, &opened.journal, task).await?;
            let folder = copying.folder;
            document::encode(COPIED, &Copied { folder, task, tags })
        };
        context.table().reporting(run).await
    }

    /// The next round, which is the last once every segment is finished.
    pub async fn advance(
        &self,
        context: &Context,
        results: Vec<Vec<u8>>,
    ) -> Result<(Self, Schedule)> {
        let segments: Vec<Segment> = if self.unfinished.is_empty() {
            let merged = results.iter().map(|bytes| document::decode(MERGED, bytes));
            merged.collect::<Result<_>>()?
        } else {
            let completed = self.complete(context, results);
            context.table().reporting(completed).await?
        };
        let (mut build, mut unfinished) = (self.build.clone(), Vec::new());
        for segment in segments {
            match segment {
                Segment::Finished(result) => build.segments.push(result),
                Segment::Unfinished(segment) => unfinished.push(segment),
            }
        }
        unfinished.sort_by_key(|segment| segment.segment);
        let next = Self { build, unfinished };
        let schedule = match next.copy_tasks().len() {
            0 => Schedule::last(Stage::Merge),
            tasks => Schedule::of(Stage::Merge, "copy", 0..tasks),
        };
        Ok((next, schedule))
    }

    /// What there is to commit, after the last round.
    pub fn into_build(self) -> SavedBuild {
        self.build
    }

    async fn complete(&self, context: &Context, results: Vec<Vec<u8>>) -> Result<Vec<Segment>> {
        let mut segments = self.unfinished.clone();
        for bytes in results {
            let Copied { folder, task, tags } = document::decode(COPIED, &bytes)?;
            let own = segments.iter_mut().find(|it| it.copying.folder == folder);
            let own = own.ok_or_else(|| Error::invalid("a copy result is from another merge"))?;
            own.copying.record(task, tags)?;
        }
        read_each(segments, |segment| async move {
            let opened = open(context, &self.build.plan, segment.segment).await?;
            segment.complete(&opened).await
        })
        .await
    }
}

impl Unfinished {
    async fn complete(mut self, opened: &Opened<'_>) -> Result<Segment> {
        let dataset = &opened.target.dataset;
        self.copying.complete(dataset, &opened.journal).await?;
        if !self.copying.pending().is_empty() {
            return Ok(Segment::Unfinished(self));
        }
        self.output.files.extend(self.copying.files());
        self.output.files.sort();
        finished(opened, Receipt::new(dataset, self.output).await?).await
    }

    /// Runs the copy's tasks here, one after the other.
    async fn finish_alone(mut self, opened: &Opened<'_>) -> Result<SegmentResult> {
        loop {
            for task in self.copying.pending() {
                let tags = self.copying.run(&opened.target, &opened.journal, task);
                let tags = tags.await?;
                self.copying.record(task, tags)?;
            }
            match self.complete(opened).await? {
                Segment::Finished(result) => return Ok(result),
                Segment::Unfinished(again) => self = again,
            }
        }
    }
}

/// All of one segment's merge as one task. Results of other segments are passed over.
pub(crate) async fn merge_metadata(
    context: &Context,
    plan: &Plan,
    segment: usize,
    partitions: &[PartitionResult],
) -> Result<SegmentResult> {
    let run = async {
        match merge(context, plan, segment, partitions).await? {
            Segment::Finished(result) => Ok(result),
            Segment::Unfinished(unfinished) => {
                let opened = open(context, plan, segment).await?;
                unfinished.finish_alone(&opened).await
            }
        }
    };
    context.table().reporting(run).await
}

/// Checks a segment's partitions, and merges them as far as one task should.
async fn merge(
    context: &Context,
    plan: &Plan,
    segment: usize,
    partitions: &[PartitionResult],
) -> Result<Segment> {
    plan.segment(segment)?;
    let parts = results::partitions_of(plan, segment, partitions)?;
    let opened = open(context, plan, segment).await?;
    let merged = Box::pin(attempt(&opened, parts)).await;
    opened.explain(context, merged).await
}

async fn attempt(opened: &Opened<'_>, parts: Vec<Output>) -> Result<Segment> {
    let mut copying = None;
    let written = opened.attempt(&parts, |folder| write(opened, &parts, folder, &mut copying));
    let written = written.await;
    if (written.as_ref())
        .is_err_and(|e| matches!(e.kind(), ErrorKind::InvalidInput | ErrorKind::Stale))
    {
        // The partitions are damaged or do not add up. Resuming from them would fail for ever.
        let names = (0..parts.len()).map(|n| partition_receipt(opened.planned.id, n));
        opened.journal.remove(names.collect::<Vec<_>>()).await?;
    }
    let receipt = written?;
    match copying {
        None => finished(opened, receipt).await,
        Some(copying) => Ok(Segment::Unfinished(Unfinished {
            segment: opened.segment,
            output: receipt.output,
            copying,
        })),
    }
}

/// Writes the segment's files into `folder`, but for those that it leaves to `copying`.
async fn write(
    opened: &Opened<'_>,
    parts: &[Output],
    folder: Uuid,
    copying: &mut Option<Copying>,
) -> Result<Output> {
    let (task, target, dataset) = (opened.task(), &opened.target, &opened.target.dataset);
    if parts.is_empty() {
        return opened.family.create_empty(task, folder).await;
    }
    let noted = notes::load(&opened.journal, parts).await?;
    let merged = opened.family.merge(task, noted, folder).await?;
    let (mut output, mut files) = (merged.output, Vec::new());
    let store = dataset.object_store(None).await?;
    let path = |name: &str| folder_of(dataset, folder).join(name);
    for file in merged.concatenations {
        let contents = file.lay_out(dataset).await?;
        match file.original() {
            Some(original) => {
                let size = copy(&store, &original.path, &path(&file.name)).await?;
                output.files.push((file.name, size));
            }
            None => files.push(contents),
        }
    }
    if files.iter().map(Contents::size).sum::<u64>() > small_segment_bytes(target)
        && let Some(uploads) = uploads::of(dataset).await?
    {
        // The plan has as many partitions as its workers can use. A copy moves each byte twice.
        let (journal, tasks) = (&opened.journal, 2 * parts.len());
        let begun = Copying::begin(dataset, journal, uploads.as_ref(), folder, files, tasks);
        *copying = Some(begun.await?);
        return Ok(output);
    }
    for file in files {
        file.write(target, &path(&file.name)).await?;
        output.files.push((file.name.clone(), file.size()));
    }
    output.files.sort();
    Ok(output)
}

async fn finished(opened: &Opened<'_>, receipt: Receipt) -> Result<Segment> {
    let name = segment_receipt(opened.planned.id);
    opened.journal.write(&name, &receipt).await?;
    let result = receipt.into_segment_result(opened.planned, opened.segment);
    Ok(Segment::Finished(result))
}
