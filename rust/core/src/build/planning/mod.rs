//! The first stage: turns a request into a plan.

mod create;
mod draft;
mod outline;
mod upkeep;

use std::collections::HashSet;

use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

pub(crate) use self::draft::{Draft, PlanRequest};
use self::draft::{Progress, Subject, Work};
use self::outline::Outline;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::limits;
use crate::base::opaque::Opaque;
use crate::base::options::Options;
use crate::build::commit::{chosen_uuid, guard};
use crate::build::decision::{Decisions, Fate};
use crate::build::journal::{Journal, PLAN};
use crate::build::plan::{Change, Contents, Plan, SegmentPlan};
use crate::build::request::Request;
use crate::build::resume::has_progress;
use crate::family::{Parallelism, Training};
use crate::job::{Context, local};
use crate::kinds::Kind;
use crate::table::stamp::ColumnStamp;
use crate::table::{Target, fragments};

/// Past this size, merges should run side by side.
const SEGMENT_ROWS: u64 = 1_000_000_000;

/// The options that every kind takes.
#[derive(Debug, Clone, Copy)]
struct BuildOptions {
    segments: Option<usize>,
    partitions: Option<usize>,
    engine_sorts: bool,
}

impl BuildOptions {
    fn take(options: &mut Options) -> Result<Self> {
        Ok(Self {
            segments: options.number("num_segments", 1..=limits::SEGMENTS)?,
            partitions: options.number("build_partitions", 1..=limits::PARTITIONS.most)?,
            engine_sorts: options.choice("sort", &["native", "engine"])? == Some("engine"),
        })
    }
}

/// A request that has been checked against the table.
struct Intent {
    kind: Kind,
    target: Target,
    /// Perhaps not trained yet.
    settings: Opaque,
    build: BuildOptions,
    /// The fragments of each segment to build. An empty group gives an empty index.
    groups: Vec<Vec<u32>>,
    change: Change,
    uuid: Option<Uuid>,
    /// All of the request that tells it from another one.
    identity: serde_json::Value,
}

/// Checks a request, pins the latest version, trains what the kind needs, and shares out the work.
pub(crate) async fn plan(context: &Context, request: impl Into<Request>) -> Result<Plan> {
    let request = PlanRequest {
        request: request.into(),
        engine_can_sort: true,
    };
    local::run::<Draft>(context, request).await
}

/// `trained` is what rounds of training have made of the request's settings.
async fn draft_request(
    context: &Context,
    request: Request,
    engine_can_sort: bool,
    trained: Option<(&Subject, Opaque)>,
) -> Result<Draft> {
    let dataset = context.table().latest_writable().await?;
    let intent = match request.clone() {
        Request::Create(config) => create::intent(context, dataset, config).await?,
        Request::Refresh(index) => upkeep::refresh(context, dataset, index).await?,
        Request::Optimize(index) => upkeep::optimize(context, dataset, index).await?,
    };
    check_sort(&intent, engine_can_sort)?;
    let journal = open_journal(context, &intent).await?;
    let Intent { kind, target, .. } = &intent;
    let subject = Subject {
        table: context.table().uri()?,
        version: target.dataset.version_id(),
        name: target.name.clone(),
        kind: kind.name.to_string(),
        column: ColumnStamp::of(&target.dataset, &target.column),
        request,
        engine_can_sort,
        untrained: intent.settings.clone(),
    };
    if let Some((settings, segments)) = resumable(&intent, &journal).await? {
        return (plan_intent(context, intent, subject, journal, settings, segments)).await;
    }
    let (untrained, fragments) = (intent.settings.clone(), intent.groups.concat());
    let training = match trained {
        Some((was, settings)) if was.column == subject.column && was.untrained == untrained => {
            Training::Done(settings)
        }
        _ if fragments.is_empty() => Training::Done(untrained),
        _ => {
            let train = kind
                .family
                .train(target, untrained, &fragments, context.workers);
            journal.while_beating(train).await?
        }
    };
    match training {
        Training::Done(settings) => {
            (plan_intent(context, intent, subject, journal, settings, Vec::new())).await
        }
        Training::Round { state, tasks } => Ok(Draft::of_round(subject, Work::Train(state), tasks)),
    }
}

async fn open_journal(context: &Context, intent: &Intent) -> Result<Journal> {
    let Intent { kind, target, .. } = intent;
    let identity = (&target.name, kind.name, target.column.id, &intent.identity);
    let journal_id = Uuid::from_u128(xxh3_128(&serde_json::to_vec(&identity)?));
    let journal = Journal::open(&target.dataset, journal_id).await?;
    if let Some(uuid) = intent.uuid {
        chosen_uuid::check_unused(&target.dataset, uuid).await?;
    }
    // A run that died just after its commit left a plan that is done, and must not be resumed.
    let decisions = Decisions::read(context.table(), &target.dataset, &journal).await?;
    let fates = decisions.fates().await?;
    if fates.iter().any(|(_, fate)| *fate == Fate::Committed) {
        decisions.close().await?;
    }
    drop(decisions);
    Ok(journal)
}

/// `segments` are those that an earlier run began.
async fn plan_intent(
    context: &Context,
    intent: Intent,
    subject: Subject,
    journal: Journal,
    settings: Opaque,
    segments: Vec<SegmentPlan>,
) -> Result<Draft> {
    let outline = Outline {
        groups: left_over(&intent.groups, &segments),
        parallelism: parallelism(context, &intent),
        task_memory_budget: context.task_memory_budget,
        contents: Contents {
            table: subject.table.clone(),
            version: subject.version,
            name: subject.name.clone(),
            kind: subject.kind.clone(),
            column: subject.column.clone(),
            settings,
            engine_sorts: intent.build.engine_sorts,
            uuid: intent.uuid,
            journal: journal.id,
            change: intent.change,
            segments,
        },
    };
    let (kind, target, count) = (intent.kind, &intent.target, outline.groups.len());
    if context.workers > 1 && outline.gains_from_tasks(kind, target)? {
        let work = Work::LayOut(Box::new(outline));
        return Ok(Draft::of_round(subject, work, count));
    }
    let mut laid_out = Vec::new();
    for nth in 0..count {
        laid_out.push(outline.lay_out(kind, target, nth).await?);
    }
    let plan = outline.finish(&journal, laid_out).await?;
    Ok(Draft(Progress::Planned(plan)))
}

/// Each segment's share of the workers and the partitions.
fn parallelism(context: &Context, intent: &Intent) -> Parallelism {
    let groups = intent.groups.len().max(1);
    Parallelism {
        workers: context
            .workers
            .div_ceil(groups)
            .min(limits::PARTITIONS.most / 4),
        partitions: match intent.kind.family.merges(&intent.target) {
            true => intent.build.partitions.map(|all| all.div_ceil(groups)),
            false => Some(1),
        },
        engine_sorts: intent.build.engine_sorts,
    }
}

fn check_sort(intent: &Intent, engine_can_sort: bool) -> Result<()> {
    if !intent.build.engine_sorts {
        return Ok(());
    }
    let sorted = intent.kind.family.key_schema(&intent.target);
    sorted.map_err(|error| error.at("option sort cannot be 'engine'"))?;
    match engine_can_sort {
        true => Ok(()),
        false => Err(Error::invalid(
            "sort=engine needs an engine that sorts, such as Spark or Flink; leave the option out \
             to sort natively",
        )),
    }
}

/// The settings of an earlier run, and those of its segments that have finished work and still hold.
async fn resumable(
    intent: &Intent,
    journal: &Journal,
) -> Result<Option<(Opaque, Vec<SegmentPlan>)>> {
    let Target {
        dataset, column, ..
    } = &intent.target;
    let Some(Plan(earlier)) = journal.read(PLAN).await? else {
        return Ok(None);
    };
    if earlier.column != ColumnStamp::of(dataset, column) || earlier.change != intent.change {
        return Ok(None);
    }
    let listing = journal.list().await?;
    let wanted: HashSet<u32> = intent.groups.iter().flatten().copied().collect();
    let mut segments = Vec::new();
    for segment in &earlier.segments {
        // The rest of the table goes into other segments. A row that moved there since must not be
        // in this one too, and its tasks must be able to read their rows even after a cleanup.
        let ids = segment.fragment_ids();
        let fits = !ids.is_empty() && ids.iter().all(|id| wanted.contains(id));
        if fits && has_progress(segment, &listing) && segment.is_unchanged_in(dataset, column) {
            match guard::check(dataset, column, segment).await {
                Err(error) if error.kind() == ErrorKind::Stale => {}
                checked => segments.push(checked.map(|()| segment.clone())?),
            }
        }
    }
    // A user who chose the segments gets no more than those.
    let count = segments.len() + left_over(&intent.groups, &segments).len();
    let chosen = intent.uuid.is_some() || intent.build.segments.is_some();
    if segments.is_empty() || (chosen && count != intent.groups.len()) {
        return Ok(None);
    }
    Ok(Some((earlier.settings.clone(), segments)))
}

/// What `segments` leave of each group.
fn left_over(groups: &[Vec<u32>], segments: &[SegmentPlan]) -> Vec<Vec<u32>> {
    let taken: HashSet<u32> = segments.iter().flat_map(|s| s.fragment_ids()).collect();
    let rest = |group: &Vec<u32>| {
        let mut rest = group.clone();
        rest.retain(|id| !taken.contains(id));
        (group.is_empty() || !rest.is_empty()).then_some(rest)
    };
    groups.iter().filter_map(rest).collect()
}

/// Cuts fragments into `count` segments, or into as few as their size allows.
fn into_segments(target: &Target, ids: &[u32], count: Option<usize>) -> Result<Vec<Vec<u32>>> {
    let needed = fragments::live_rows(&target.dataset, ids)?.div_ceil(SEGMENT_ROWS);
    fragments::balanced_runs(&target.dataset, ids, count.unwrap_or(needed as usize))
}

fn check_name(name: &str) -> Result<()> {
    limits::NAME_BYTES.check(name.len(), "the index name")?;
    if name.trim().is_empty() {
        return Err(Error::invalid("the index name is empty"));
    }
    if name.starts_with("__lance_") {
        return Err(Error::invalid(format!(
            "index names that start with __lance_, such as '{name}', are Lance's own"
        )));
    }
    Ok(())
}
