//! A plan in the making, where rounds of tasks train its model or lay its segments out.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::draft_request;
use super::outline::Outline;
use crate::base::document::document;
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::build::journal::Journal;
use crate::build::plan::{Plan, SegmentPlan};
use crate::build::request::Request;
use crate::family::Training;
use crate::job::Context;
use crate::job::results::{Tagged, in_order};
use crate::kinds::Kind;
use crate::table::Target;
use crate::table::stamp::ColumnStamp;

/// A finished plan, or a round of tasks that must run first.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Draft(pub(super) Progress);

document!(Draft, "draft");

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
    pub request: Request,
    pub engine_can_sort: bool,
    pub untrained: Opaque,
}

/// What one task of a round learnt.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Learnt(Tagged<Opaque>);

document!(Learnt, "training result");

impl Draft {
    pub(super) fn of_round(subject: Subject, work: Work, tasks: usize) -> Self {
        Self(Progress::Round(Arc::new(Round {
            id: Uuid::new_v4(),
            subject,
            work,
            tasks,
        })))
    }

    /// The tasks to run. There are none once it has a plan.
    pub fn task_count(&self) -> usize {
        self.round().map_or(0, |round| round.tasks)
    }

    /// The plan, once the rounds are over.
    pub fn plan(&self) -> Result<Plan> {
        match &self.0 {
            Progress::Planned(plan) => Ok(plan.clone()),
            Progress::Round(_) => Err(Error::invalid("the draft has tasks left")),
        }
    }

    fn round(&self) -> Result<&Round> {
        match &self.0 {
            Progress::Planned(_) => Err(Error::invalid("the draft has no tasks")),
            Progress::Round(round) => Ok(round),
        }
    }
}

/// Starts to plan. An engine that cannot sort is refused a plan that needs one.
pub(crate) async fn draft(
    context: &Context,
    request: Request,
    engine_can_sort: bool,
) -> Result<Draft> {
    let draft = draft_request(context, request, engine_can_sort, None);
    context.table().reporting(draft).await
}

/// Runs one task of a draft.
pub(crate) async fn run_draft_task(
    context: &Context,
    draft: &Draft,
    task: usize,
) -> Result<Learnt> {
    let run = async {
        let round = draft.round()?;
        if task >= round.tasks {
            return Err(Error::invalid(format!("the draft has no task {task}")));
        }
        let (kind, target) = open_round(context, round).await?;
        let value = match &round.work {
            Work::Train(state) => kind.family.train_task(&target, state, task).await,
            Work::LayOut(outline) => {
                let segment = outline.lay_out(kind, &target, task).await;
                segment.and_then(|segment| Opaque::new(&segment))
            }
        };
        let value = context
            .table()
            .stale_if_gone(round.subject.version, value)
            .await?;
        Ok(Learnt(Tagged::new(round.id, task, value)))
    };
    context.table().reporting(run).await
}

/// The draft that follows from the results of all tasks.
pub(crate) async fn advance_draft(
    context: &Context,
    draft: &Draft,
    results: &[Learnt],
) -> Result<Draft> {
    let advance = async {
        let round = draft.round()?;
        let results = in_order(round.id, round.tasks, results.iter().map(|r| r.0.clone()))?;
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
        match context
            .table()
            .stale_if_gone(subject.version, training)
            .await?
        {
            Training::Round { state, tasks } => {
                Ok(Draft::of_round(subject.clone(), Work::Train(state), tasks))
            }
            Training::Done(settings) => {
                let (request, trained) = (subject.request.clone(), Some((subject, settings)));
                (draft_request(context, request, subject.engine_can_sort, trained)).await
            }
        }
    };
    context.table().reporting(advance).await
}

async fn open_round(
    context: &Context,
    Round { id, subject, .. }: &Round,
) -> Result<(Kind, Target)> {
    context.table().check_is(&subject.table)?;
    let open = Box::pin(async {
        let dataset = context.table().version(subject.version).await?;
        dataset.ok_or_else(|| crate::table::snapshots::gone(subject.version))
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

/// Runs every round on this node.
pub(crate) async fn plan_here(
    context: &Context,
    request: Request,
    engine_can_sort: bool,
) -> Result<Plan> {
    let mut draft = self::draft(context, request, engine_can_sort).await?;
    while draft.task_count() > 0 {
        // A driver's workers may be those of a cluster.
        let here = context.clone().with_workers(context.cores.count);
        let results = here.run_each((0..draft.task_count()).collect(), |context, task| {
            let draft = draft.clone();
            async move { run_draft_task(&context, &draft, task).await }
        });
        let results = results.await?;
        draft = advance_draft(context, &draft, &results).await?;
    }
    draft.plan()
}
