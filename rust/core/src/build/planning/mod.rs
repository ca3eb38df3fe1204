//! The first stage: turns a request into a plan.

mod create;
mod draft;
mod earlier;
mod intent;
mod outline;
mod sizing;
mod tiers;
pub(crate) mod upkeep;

use std::sync::Arc;

use lance::Dataset;
use serde::Serialize;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

pub(crate) use self::draft::{Draft, PlanRequest};
use self::draft::{Progress, Subject, Work};
use self::earlier::Inheritance;
use self::intent::Intent;
use self::outline::Outline;
pub(crate) use self::upkeep::Order;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::opaque::Opaque;
use crate::build::commit::chosen_uuid;
use crate::build::decision::{Decisions, Fate};
use crate::build::journal::Journal;
use crate::build::plan::{Contents, Plan};
use crate::build::request::Request;
use crate::family::Training;
use crate::job::{Context, Schedule, local};
use crate::table::stamp::ColumnStamp;
use crate::table::{Target, fragments};

const ORDER_MARK: &[u8] = b"order";

/// What a request would build, if no earlier run left any work.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    /// The table's latest version.
    pub version: u64,
    /// The index's type.
    pub index_type: String,
    /// The rows to index.
    pub rows: u64,
    /// The fragments that they are in.
    pub fragments: usize,
    /// The segments to build.
    pub segments: usize,
    /// How many workers the tasks would be sized for.
    pub workers: usize,
}

/// Checks a request as planning does, and writes nothing.
pub(crate) async fn estimate(context: &Context, request: Request) -> Result<Estimate> {
    let estimate = async {
        let latest = context.table().latest_writable().await?;
        let intent = Intent::of(context, &latest, &PlanRequest::sorting(request)).await?;
        let (groups, ids) = (&intent.groups, intent.groups.concat());
        let shares = intent.parallelism(context, groups)?;
        Ok(Estimate {
            version: latest.version_id(),
            index_type: intent.kind.name.to_string(),
            rows: fragments::live_rows(&latest, &ids)?,
            fragments: ids.len(),
            segments: groups.len(),
            workers: (shares.iter().map(|it| it.workers).sum::<usize>()).min(context.workers),
        })
    };
    context.table().reporting(estimate).await
}

/// Checks a request, pins the latest version, trains what the kind needs, and shares out the work.
pub(crate) async fn plan(context: &Context, request: impl Into<Request>) -> Result<Plan> {
    local::run::<Draft>(context, PlanRequest::sorting(request.into())).await
}

/// Checks every request against one version, before any is worked on.
pub(crate) async fn draft_all(
    context: &Context,
    requests: Vec<PlanRequest>,
) -> Result<Vec<(Draft, Schedule)>> {
    let latest = context.table().latest_writable().await?;
    let mut intents = Vec::new();
    for asked in &requests {
        let intent = Box::pin(Intent::of(context, &latest, asked)).await;
        intents.push(intent.map_err(|error| naming(error, asked))?);
    }
    let mut drafts = Vec::new();
    for (asked, intent) in requests.iter().zip(intents) {
        let draft = Box::pin(draft_intent(context, asked, intent, None)).await;
        let draft = unless_untrainable(context, &latest, asked, draft).await;
        drafts.push(draft.map_err(|error| naming(error, asked))?.scheduled());
    }
    Ok(drafts)
}

fn naming(error: Error, asked: &PlanRequest) -> Error {
    error.at(format_args!("index '{}'", asked.request.index_name()))
}

/// `trained` is what rounds of training have made of the request's settings.
async fn draft_request(
    context: &Context,
    latest: &Arc<Dataset>,
    asked: &PlanRequest,
    trained: Option<(&Subject, Opaque)>,
) -> Result<Draft> {
    let intent = Box::pin(Intent::of(context, latest, asked)).await?;
    Box::pin(draft_intent(context, asked, intent, trained)).await
}

/// An order is carried out as far as the rows allow: with the old model, or else not at all.
async fn unless_untrainable(
    context: &Context,
    latest: &Arc<Dataset>,
    asked: &PlanRequest,
    mut draft: Result<Draft>,
) -> Result<Draft> {
    let mut asked = asked.clone();
    while draft
        .as_ref()
        .is_err_and(|e| e.kind() == ErrorKind::TooFewRows)
        && let Some(lesser) = asked.order.take().and_then(Order::without_training)
    {
        asked.order = Some(lesser);
        draft = draft_request(context, latest, &asked, None).await;
    }
    draft
}

async fn draft_intent(
    context: &Context,
    asked: &PlanRequest,
    intent: Intent,
    trained: Option<(&Subject, Opaque)>,
) -> Result<Draft> {
    let journal = open_journal(context, &intent).await?;
    let Intent { kind, target, .. } = &intent;
    let subject = Subject {
        table: context.table().uri()?,
        version: target.dataset.version_id(),
        name: target.name.clone(),
        kind: kind.name.to_string(),
        column: ColumnStamp::of(&target.dataset, &target.column),
        asked: asked.clone(),
        untrained: intent.settings.clone(),
    };
    let mut inherited = Box::pin(earlier::inherit(context, &intent, &journal)).await?;
    let (untrained, fragments) = (intent.settings.clone(), intent.groups.concat());
    let training = match (inherited.settings.take(), trained) {
        (Some(settings), _) => Training::Done(settings),
        (None, Some((was, settings)))
            if was.column == subject.column && was.untrained == untrained =>
        {
            Training::Done(settings)
        }
        _ if fragments.is_empty() => Training::Done(untrained),
        _ => {
            let workers = intent.workers(context, &fragments, context.workers)?;
            let train = kind.family.train(target, untrained, &fragments, workers);
            journal.while_beating(train).await?
        }
    };
    match training {
        Training::Done(settings) => {
            plan_intent(context, intent, subject, journal, settings, inherited).await
        }
        Training::Round { state, tasks } => Ok(Draft::of_round(subject, Work::Train(state), tasks)),
    }
}

/// Equal requests have the same one.
fn journal_id(target: &Target, identity: &serde_json::Value) -> Result<Uuid> {
    let whole = (&target.name, target.kind, target.column.id, identity);
    let mut id = xxh3_128(&serde_json::to_vec(&whole)?).to_be_bytes();
    if *identity == serde_json::json!([upkeep::ORDERED]) {
        id[..ORDER_MARK.len()].copy_from_slice(ORDER_MARK);
    }
    Ok(Uuid::from_bytes(id))
}

/// Whether the journal is an [`Order`]'s, even if its index has been dropped.
pub(crate) fn is_of_order(journal: Uuid) -> bool {
    journal.as_bytes().starts_with(ORDER_MARK)
}

async fn open_journal(context: &Context, intent: &Intent) -> Result<Journal> {
    let target = &intent.target;
    let journal = Journal::open(&target.dataset, journal_id(target, &intent.identity)?).await?;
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

async fn plan_intent(
    context: &Context,
    intent: Intent,
    subject: Subject,
    journal: Journal,
    settings: Opaque,
    inherited: Inheritance,
) -> Result<Draft> {
    let shares = intent.parallelism(context, &inherited.groups)?;
    let outline = Outline {
        groups: inherited.groups.into_iter().zip(shares).collect(),
        task_memory_budget: context.task_memory_budget,
        contents: Contents {
            table: subject.table.clone(),
            version: subject.version,
            name: subject.name.clone(),
            kind: subject.kind.clone(),
            column: subject.column.clone(),
            settings,
            untrained: Some(intent.settings_digest()?),
            engine_sorts: intent.build.engine_sorts,
            uuid: intent.uuid,
            journal: journal.id,
            change: intent.change,
            segments: inherited.segments,
            rebases: inherited.rebases,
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
