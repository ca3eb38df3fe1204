//! Has indexes of the same column read its rows once.
//!
//! Splits and partitions that would read the same rows run side by side, as one split. A partition
//! that was built there reaches its own task as a block with its result. Indexes of different
//! columns have no bytes in common but the files' metadata, which a worker's cache shares.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::job::Prepare;
use super::plan::{Contents, Plan, SegmentPlan};
use super::tasks::open;
use crate::base::error::{Error, Result};
use crate::family::PartitionInput;
use crate::job::{Context, Schedule, Task, Together, out_of_turn};
use crate::shuffle::exchange::{Block, Exchange, Label};
use crate::table::{RowRange, shared_scan};

/// They divide one task's memory.
const MOST_SHARERS: usize = 4;

/// By its number in the round.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Reader {
    Split(usize),
    Task(usize),
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SharedReads {
    /// The number of the split that runs the first group.
    first_split: usize,
    groups: Vec<Vec<Reader>>,
}

fn rows_key(plan: &Contents, segment: &SegmentPlan) -> (Uuid, String, Vec<u32>) {
    let path = plan.column.path.clone();
    (segment.version_key(), path, segment.fragment_ids())
}

/// Gives the splits of each segment the rows of another index's tasks, where there is one of the
/// same column and fragments. A partition gets the same rows however its splits are cut.
pub(super) fn align(plans: Vec<Plan>) -> Vec<Plan> {
    let mut cuts = HashMap::new();
    for plan in &plans {
        for segment in &plan.0.segments {
            let own = segment.layout.partitions.iter().filter_map(own_rows);
            let (own, key) = (Vec::from_iter(own.cloned()), rows_key(&plan.0, segment));
            if !own.is_empty() {
                cuts.insert(key, own);
            } else if !segment.layout.splits.is_empty() {
                (cuts.entry(key)).or_insert_with(|| segment.layout.splits.clone());
            }
        }
    }
    let aligned = |plan: Plan| {
        let mut contents = Contents::clone(&plan.0);
        for segment in &mut contents.segments {
            if !segment.layout.splits.is_empty() {
                segment.layout.splits = cuts[&rows_key(&plan.0, segment)].clone();
            }
        }
        Plan(Arc::new(contents))
    };
    plans.into_iter().map(aligned).collect()
}

fn own_rows(partition: &PartitionInput) -> Option<&RowRange> {
    match partition {
        PartitionInput::Fragments(rows) => Some(rows),
        PartitionInput::Range(_) => None,
    }
}

impl Reader {
    /// Its plan and its segment, with the rows that it reads from the table.
    fn rows(self, builds: &Together<Prepare>) -> Option<(&Plan, usize, &RowRange)> {
        let (build, number) = match self {
            Self::Split(split) => builds.owner_of_split(split),
            Self::Task(task) => builds.owner_of_task(task),
        }?;
        let Prepare::Building { plan, .. } = build else {
            return None;
        };
        let (segment, within) = match self {
            Self::Split(_) => plan.locate_split(number).ok(),
            Self::Task(_) => plan.locate_partition(number).ok(),
        }?;
        let layout = &plan.0.segments[segment].layout;
        let rows = match self {
            Self::Split(_) => &layout.splits[within],
            Self::Task(_) => own_rows(&layout.partitions[within])?,
        };
        Some((plan, segment, rows))
    }

    fn blocks(
        self,
        context: Context,
        builds: Arc<Together<Prepare>>,
    ) -> BoxStream<'static, Result<Block>> {
        let start = async move {
            let number = match self {
                Self::Split(split) => return run_split(&context, &builds, split).await,
                Self::Task(number) => number,
            };
            let input = Vec::new();
            let result = run(&context, &builds, Task { number, input }, None).await?;
            let label = Label::default().for_partition(number).last();
            let block = Block::new(label, result.len(), |bytes| bytes.extend(result));
            Ok(stream::iter([Ok(block)]).boxed())
        };
        start.boxed().try_flatten_stream().boxed()
    }
}

/// Says in an error which of the round's indexes it is about.
fn naming(owner: Option<(&Prepare, usize)>) -> impl Fn(Error) -> Error + use<> {
    let name = match owner {
        Some((Prepare::Building { plan, .. }, _)) => Some(plan.index_name().to_string()),
        _ => None,
    };
    move |error| match &name {
        Some(name) => error.at(format_args!("index '{name}'")),
        None => error,
    }
}

async fn run_split(
    context: &Context,
    builds: &Together<Prepare>,
    split: usize,
) -> Result<BoxStream<'static, Result<Block>>> {
    let named = naming(builds.owner_of_split(split));
    let blocks = builds.split(context, split).await.map_err(&named)?;
    Ok(blocks.map_err(named).boxed())
}

async fn run(
    context: &Context,
    builds: &Together<Prepare>,
    task: Task,
    blocks: Option<&Exchange>,
) -> Result<Vec<u8>> {
    let named = naming(builds.owner_of_task(task.number));
    builds.run(context, task, blocks).await.map_err(named)
}

impl SharedReads {
    /// Finds the readers of the same rows in a round, and schedules one split for each group.
    pub fn of(builds: &Together<Prepare>, schedule: &mut Schedule) -> Self {
        let splits = schedule.splits.iter().copied().map(Reader::Split);
        let tasks = schedule.tasks.iter().map(|task| Reader::Task(task.number));
        let mut by_rows: HashMap<_, Vec<Reader>> = HashMap::new();
        for reader in splits.chain(tasks) {
            if let Some((plan, segment, rows)) = reader.rows(builds) {
                let version = plan.0.segments[segment].version_key();
                let key = (version, &plan.0.column.path, rows);
                by_rows.entry(key).or_default().push(reader);
            }
        }
        let groups = by_rows.values().flat_map(|all| all.chunks(MOST_SHARERS));
        let mut groups = Vec::from_iter(groups.filter(|it| it.len() > 1).map(<[_]>::to_vec));
        groups.sort();
        let sharers: BTreeSet<Reader> = groups.iter().flatten().copied().collect();
        let first_split = schedule.splits.iter().max().map_or(0, |last| last + 1);
        (schedule.splits).retain(|split| !sharers.contains(&Reader::Split(*split)));
        (schedule.splits).extend(first_split..first_split + groups.len());
        Self {
            first_split,
            groups,
        }
    }

    pub async fn split(
        &self,
        context: &Context,
        builds: &Arc<Together<Prepare>>,
        split: usize,
    ) -> Result<BoxStream<'static, Result<Block>>> {
        let nth = split.checked_sub(self.first_split);
        let Some(group) = nth.and_then(|nth| self.groups.get(nth)) else {
            return run_split(context, builds, split).await;
        };
        let mut context = context.clone();
        context.task_memory_budget /= group.len();
        let (plan, segment, rows) = group[0].rows(builds).ok_or_else(out_of_turn)?;
        let start = async {
            let target = open(&context, plan, segment).await?.target;
            shared_scan::start(&target, rows, group.len())
        };
        let shares = context.table().reporting(start).await?;
        let streams = group.iter().zip(shares).map(|(reader, share)| {
            let mut context = context.clone();
            context.share = Some(share);
            reader.blocks(context, builds.clone())
        });
        Ok(stream::select_all(streams).boxed())
    }

    pub async fn run(
        &self,
        context: &Context,
        builds: &Together<Prepare>,
        task: Task,
        blocks: Option<&Exchange>,
    ) -> Result<Vec<u8>> {
        let own = Reader::Task(task.number);
        if !self.groups.iter().any(|group| group.contains(&own)) {
            return run(context, builds, task, blocks).await;
        }
        let runs = blocks.map(|blocks| blocks.runs(Uuid::nil(), task.number));
        let result = match runs.unwrap_or_default().first_mut() {
            Some(run) => run.next_payload()?,
            None => None,
        };
        let missing = || Error::invalid(format!("task {} did not get its block", task.number));
        Ok(result.ok_or_else(missing)?.into())
    }
}
