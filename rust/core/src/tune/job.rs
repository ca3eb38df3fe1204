//! A tuning as a job: a round of brute force, and then rounds of trials until none can be cheaper.

use std::ops::Range;
use std::sync::Arc;

use lance_indexer_macros::boxed_async;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::subject::{Subject, Truth, sound_segments};
use super::trials::{Progress, Recalls, Trial};
use super::{Tuned, Tuning};
use crate::base::document;
use crate::base::error::{Error, Result};
use crate::job::results::{self, Tagged};
use crate::job::{Context, Job, Schedule, Stage, Task, out_of_turn};
use crate::kinds::vector::brute_force::{self, Neighbours};
use crate::kinds::vector::cost::CostModel;
use crate::search::plan::on_snapshot;
use crate::shuffle::exchange::Exchange;
use crate::table::fragments;
use crate::table::snapshots::Snapshot;

const RESULT: &str = "tuning result";
const LEAST_TASK_QUERIES: usize = 16;

#[derive(Serialize, Deserialize)]
pub(crate) struct Tune {
    /// Of this round, so that no result of another counts.
    id: Uuid,
    subject: Arc<Subject>,
    progress: Progress,
    step: Step,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Step {
    /// The fragments of each task.
    BruteForce(Vec<Vec<u32>>),
    /// Each task runs one of the trials on one of the shares of the truths.
    Trials {
        truths: Arc<Vec<Truth>>,
        trials: Vec<Trial>,
        shares: Vec<Range<usize>>,
    },
}

#[boxed_async]
impl Job for Tune {
    type Request = Tuning;
    type Outcome = Tuned;

    async fn start(context: &Context, request: Tuning) -> Result<(Self, Schedule)> {
        let pin = async {
            let checked = request.checked()?;
            Ok((checked, context.table().snapshot(None).await?))
        };
        let ((limit, count), dataset) = context.table().reporting(pin).await?;
        let (snapshot, name) = (Snapshot::of(&dataset), &request.name);
        let plan = async {
            let on = sound_segments(context, &dataset, name).await?.on;
            let covered = fragments::covered(&dataset, &on.segments);
            let queries = brute_force::draw_queries(&on.target, &on.segments, count).await?;
            let queries = queries.ok_or_else(|| {
                Error::invalid(format!(
                    "index '{name}' has no rows with one vector each to measure with; \
                     if it is behind or damaged, refresh it"
                ))
            })?;
            let costs = CostModel::of(&on.target, &on.segments).await?;
            let tasks = fragments::balanced_runs(&dataset, &covered, context.workers)?;
            let schedule = Schedule::of(Stage::Verify, "brute force", 0..tasks.len());
            let subject = Subject {
                table: context.table().uri()?,
                snapshot,
                name: name.clone(),
                limit,
                queries,
            };
            let job = Self {
                id: Uuid::new_v4(),
                subject: Arc::new(subject),
                progress: Progress::new(costs, limit, request.recall),
                step: Step::BruteForce(tasks),
            };
            Ok((job, schedule))
        };
        on_snapshot(context, snapshot, plan).await
    }

    async fn run(&self, context: &Context, task: Task, _: Option<&Exchange>) -> Result<Vec<u8>> {
        let (subject, number) = (self.subject.as_ref(), task.number);
        let run = async {
            context.table().check_is(&subject.table)?;
            let dataset = context.table().snapshot(Some(subject.snapshot)).await?;
            let ranker = sound_segments(context, &dataset, &subject.name).await?;
            match &self.step {
                Step::BruteForce(tasks) => {
                    let ids = tasks.get(number).ok_or_else(out_of_turn)?;
                    let (queries, count) = (subject.queries.vectors.rows()?, subject.limit + 1);
                    let (target, segment) = (&ranker.on.target, &ranker.on.representative);
                    let found = brute_force::scan(target, segment, ids, &queries, count, |_| ());
                    document::encode(RESULT, &Tagged::new(self.id, number, found.await?))
                }
                Step::Trials {
                    truths,
                    trials,
                    shares,
                } => {
                    let trial = trials.get(number / shares.len()).ok_or_else(out_of_turn)?;
                    let truths = &truths[shares[number % shares.len()].clone()];
                    let recalls = subject.measure(ranker, *trial, truths).await?;
                    document::encode(RESULT, &Tagged::new(self.id, number, recalls))
                }
            }
        };
        on_snapshot(context, subject.snapshot, run).await
    }

    async fn advance(&self, context: &Context, results: Vec<Vec<u8>>) -> Result<(Self, Schedule)> {
        let mut progress = self.progress.clone();
        let truths = match &self.step {
            Step::BruteForce(tasks) => {
                let found = joined(self.in_order(tasks.len(), results)?, Neighbours::merge);
                let truths = self.subject.truths(&found);
                Arc::new(truths.map_err(|error| context.table().report(error))?)
            }
            Step::Trials {
                truths,
                trials,
                shares,
            } => {
                let measured = self.in_order(trials.len() * shares.len(), results)?;
                for (trial, shares) in trials.iter().zip(measured.chunks(shares.len())) {
                    progress.record(*trial, joined(shares.to_vec(), Recalls::add));
                }
                truths.clone()
            }
        };
        let trials = progress.next_trials();
        let share = (truths.len() * trials.len()).div_ceil(context.workers);
        let share = share.max(LEAST_TASK_QUERIES);
        let firsts = (0..truths.len()).step_by(share);
        let shares = Vec::from_iter(firsts.map(|first| first..truths.len().min(first + share)));
        let schedule = match trials.len() * shares.len() {
            0 => Schedule::last(Stage::Verify),
            tasks => Schedule::of(Stage::Verify, "try search options", 0..tasks),
        };
        let next = Self {
            id: Uuid::new_v4(),
            subject: self.subject.clone(),
            progress,
            step: Step::Trials {
                truths,
                trials,
                shares,
            },
        };
        Ok((next, schedule))
    }

    async fn finish(&self, _: &Context) -> Result<Tuned> {
        let (Step::Trials { truths, .. }, Some(best)) = (&self.step, &self.progress.best) else {
            return Err(out_of_turn());
        };
        Ok(Tuned {
            name: self.subject.name.clone(),
            version: self.subject.snapshot.version,
            reached: self.progress.has_reached(),
            options: best.options.clone(),
            recall: best.recalls.mean(),
            limit: self.subject.limit,
            queries: truths.len(),
        })
    }
}

impl Tune {
    fn in_order<T>(&self, count: usize, results: Vec<Vec<u8>>) -> Result<Vec<Vec<T>>>
    where
        T: Clone + DeserializeOwned,
    {
        let decoded = results::decode_all(results, |bytes| document::decode(RESULT, bytes))?;
        results::in_order(self.id, count, decoded.into_iter())
    }
}

/// Joins lists of one length, place by place.
fn joined<T>(lists: Vec<Vec<T>>, join: fn(&mut T, T)) -> Vec<T> {
    let pair = |mut all: Vec<T>, more: Vec<T>| {
        (all.iter_mut().zip(more)).for_each(|(sum, item)| join(sum, item));
        all
    };
    lists.into_iter().reduce(pair).unwrap_or_default()
}
