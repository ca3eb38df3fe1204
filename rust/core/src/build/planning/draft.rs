//! The job that makes a plan, where rounds of tasks train its model or lay its segments out.

use std::sync::Arc;

use lance_indexer_macros::boxed_async;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::outline::Outline;
use super::{Order, draft_request, unless_untrainable};
use crate::base::document::document;
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::build::journal::Journal;
use crate::build::plan::{Plan, SegmentPlan};
use crate::build::request::Request;
use crate::family::Training;
use crate::job::results::{Tagged, decode_all, in_order};
use crate::job::{Context, Job, Schedule, Stage, Task, out_of_turn};
use crate::kinds::Kind;
use crate::shuffle::exchange::Exchange;
use crate::table::Target;
use crate::table::snapshots;
use crate::table::stamp::ColumnStamp;

/// A finished plan, or a round of tasks that must run first.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Draft(pub(super) Progress);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Progress {
    Planned(Plan),
    Round(Arc<Round>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Round {
    id: Uuid,
    subject: Subject,
    work: Work,
    tasks: usize,
}

/// What the tasks of a round do.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Work {
    /// The family's tasks, from its state.
    Train(Opaque),
    /// One task for each new segment.
    LayOut(Box<Outline>),
}

/// What is being planned.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Subject {
    pub table: String,
    pub version: u64,
    pub name: String,
    pub kind: String,
    pub column: ColumnStamp,
    pub asked: PlanRequest,
    pub untrained: Opaque,
}

/// What one task of a round found.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct TrainingResult(Tagged<Opaque>);

document!(TrainingResult, "training result");

impl Draft {
    pub(super) fn of_round(subject: Subject, work: Work, tasks: usize) -> Self {
        Self(Progress::Round(Arc::new(Round {
            id: Uuid::new_v4(),
            subject,
            work,
            tasks,
        })))
    }

    pub(super) fn scheduled(self) -> (Self, Schedule) {
        let schedule = match &self.0 {
            Progress::Planned(_) => Schedule::last(Stage::Plan),
            Progress::Round(round) => Schedule::of(Stage::Plan, "train", 0..round.tasks),
        };
        (self, schedule)
    }

    fn round(&self) -> Result<&Round> {
        match &self.0 {
            Progress::Planned(_) => Err(out_of_turn()),
            Progress::Round(round) => Ok(round),
        }
    }
}

/// What to plan.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct PlanRequest {
    pub request: Request,
    /// An engine that cannot sort is refused a plan that needs one.
    pub engine_can_sort: bool,
    /// What to do to the request's index, where that is not for planning to choose.
    #[serde(default)]
    pub order: Option<Order>,
}

impl PlanRequest {
    /// For an engine that does not sort.
    pub fn new(request: Request) -> Self {
        Self {
            request,
            engine_can_sort: false,
            order: None,
        }
    }

    pub(super) fn sorting(request: Request) -> Self {
        Self {
            engine_can_sort: true,
            ..Self::new(request)
        }
    }
}

#[boxed_async]
impl Job for Draft {
    type Request = PlanRequest;
    type Outcome = Plan;

    async fn start(context: &Context, asked: PlanRequest) -> Result<(Self, Schedule)> {
        let draft = async {
            let latest = context.table().latest_writable().await?;
            let draft = draft_request(context, &latest, &asked, None).await;
            unless_untrainable(context, &latest, &asked, draft).await
        };
        Ok(context.table().reporting(draft).await?.scheduled())
    }

    async fn run(&self, context: &Context, task: Task, _: Option<&Exchange>) -> Result<Vec<u8>> {
        let result = run_task(context, self.round()?, task.number);
        context.table().reporting(result).await?.encode()
    }

    async fn advance(&self, context: &Context, results: Vec<Vec<u8>>) -> Result<(Self, Schedule)> {
        let draft = advance(context, self.round()?, results);
        Ok(context.table().reporting(draft).await?.scheduled())
    }

    async fn finish(&self, _: &Context) -> Result<Plan> {
        match &self.0 {
            Progress::Planned(plan) => Ok(plan.clone()),
            Progress::Round(_) => Err(out_of_turn()),
        }
    }
}

async fn run_task(context: &Context, round: &Round, task: usize) -> Result<TrainingResult> {
    if task >= round.tasks {
        return Err(Error::invalid(format!("the round has no task {task}")));
    }
    let (kind, target) = open_round(context, round).await?;
    let value = match &round.work {
        Work::Train(state) => kind.family.train_task(&target, state, task).await,
        Work::LayOut(outline) => {
            let segment = outline.lay_out(kind, &target, task).await;
            segment.and_then(|segment| Opaque::new(&segment))
        }
    };
    let value = context.table().stale_if_gone(round.subject.version, value);
    Ok(TrainingResult(Tagged::new(round.id, task, value.await?)))
}

async fn advance(context: &Context, round: &Round, results: Vec<Vec<u8>>) -> Result<Draft> {
    let results = decode_all(results, TrainingResult::decode)?;
    let results = in_order(round.id, round.tasks, results.into_iter().map(|r| r.0))?;
    let (kind, target) = open_round(context, round).await?;
    let training = match &round.work {
        Work::Train(state) => kind.family.advance(&target, state, results).await,
        Work::LayOut(outline) => {
            let segments = results.iter().map(Opaque::read::<SegmentPlan>);
            let segments = segments.collect::<Result<Vec<_>>>()?;
            let journal = Journal::open(&target.dataset, outline.contents.journal).await?;
            let plan = Outline::clone(outline).finish(&journal, segments).await?;
            return Ok(Draft(Progress::Planned(plan)));
        }
    };
    let subject = &round.subject;
    let training = context.table().stale_if_gone(subject.version, training);
    let trained = match training.await {
        Ok(Training::Round { state, tasks }) => {
            return Ok(Draft::of_round(subject.clone(), Work::Train(state), tasks));
        }
        Ok(Training::Done(settings)) => Ok(Some((subject, settings))),
        Err(error) => Err(error),
    };
    let latest = context.table().latest_writable().await?;
    let draft = async { draft_request(context, &latest, &subject.asked, trained?).await };
    unless_untrainable(context, &latest, &subject.asked, draft.await).await
}

async fn open_round(
    context: &Context,
    Round { id, subject, .. }: &Round,
) -> Result<(Kind, Target)> {
    context.table().check_is(&subject.table)?;
    let open = Box::pin(async {
        let dataset = context.table().version(subject.version).await?;
        dataset.ok_or_else(|| snapshots::gone(subject.version))
    });
    let dataset = context.table().pinned(*id, open).await?;
    let (kind, column) = (
        Kind::named(&subject.kind)?,
        subject.column.find_in(&dataset)?,
    );
    Ok((
        kind,
        context.target(dataset, column, &subject.name, kind.name),
    ))
}
