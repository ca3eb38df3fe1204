//! Every job by its name, over bytes, for the engines of other languages.

use arrow::array::RecordBatch;
use futures::stream::BoxStream;
use lance_indexer_macros::boxed_async;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::base::document;
use crate::base::error::{Error, Result};
use crate::build::commit::Committed;
use crate::build::committing::Committing;
use crate::build::job::Prepare;
use crate::build::plan::Plan;
use crate::build::results::SavedBuild;
use crate::build::several::Several;
use crate::job::{self, Context, Job};
pub use crate::job::{Schedule, Stage, Task, Usage};
use crate::maintain::job::Maintain;
use crate::maintain::report::Maintained;
use crate::search::job::SearchJob;
use crate::shuffle::exchange::{Block, Exchange};
use crate::tune::Tuned;
use crate::tune::job::Tune;
use crate::verify::Verdict;
use crate::verify::job::Verify;

const DOCUMENT: &str = "round of a job";

/// What a job ends with.
pub enum Outcome {
    /// JSON.
    Report(Vec<u8>),
    /// The result of a query.
    Rows(RecordBatch),
}

/// A job that engines can name. A new one is an `impl` here, and an arm in [`open`].
trait Named: Job {
    const NAME: &str;

    fn publish(outcome: Self::Outcome) -> Result<Outcome>;
}

type Build = Committing<Prepare>;
type BuildAll = Committing<Several>;

impl Named for Build {
    const NAME: &str = "build";

    fn publish(committed: Vec<Committed>) -> Result<Outcome> {
        Ok(Outcome::Report(serde_json::to_vec(&committed.first())?))
    }
}

impl Named for BuildAll {
    const NAME: &str = "build_all";

    fn publish(committed: Vec<Committed>) -> Result<Outcome> {
        let report = serde_json::json!({"indexes": committed});
        Ok(Outcome::Report(serde_json::to_vec(&report)?))
    }
}

impl Named for Prepare {
    const NAME: &str = "prepare";

    fn publish(build: SavedBuild) -> Result<Outcome> {
        build.encode().map(Outcome::Report)
    }
}

impl Named for Maintain {
    const NAME: &str = "maintain";

    fn publish(report: Maintained) -> Result<Outcome> {
        Ok(Outcome::Report(serde_json::to_vec(&report)?))
    }
}

impl Named for Verify {
    const NAME: &str = "verify";

    fn publish(verdict: Verdict) -> Result<Outcome> {
        Ok(Outcome::Report(serde_json::to_vec(&verdict)?))
    }
}

impl Named for Tune {
    const NAME: &str = "tune";

    fn publish(tuned: Tuned) -> Result<Outcome> {
        Ok(Outcome::Report(serde_json::to_vec(&tuned)?))
    }
}

impl Named for SearchJob {
    const NAME: &str = "search";

    fn publish(rows: RecordBatch) -> Result<Outcome> {
        Ok(Outcome::Rows(rows))
    }
}

enum Source<'a> {
    Request(&'a str),
    Round(&'a str),
}

fn open(job: &str, source: Source) -> Result<Box<dyn Round>> {
    match job {
        Build::NAME => source.read::<Build>(),
        BuildAll::NAME => source.read::<BuildAll>(),
        Prepare::NAME => source.read::<Prepare>(),
        Maintain::NAME => source.read::<Maintain>(),
        Verify::NAME => source.read::<Verify>(),
        Tune::NAME => source.read::<Tune>(),
        SearchJob::NAME => source.read::<SearchJob>(),
        _ => Err(Error::invalid(format!("there is no job '{job}'"))),
    }
}

impl Source<'_> {
    fn read<J: Named>(self) -> Result<Box<dyn Round>> {
        fn parse<T: DeserializeOwned>(json: &str) -> Result<T> {
            serde_json::from_str(json).map_err(|e| Error::invalid(format!("malformed job: {e}")))
        }
        Ok(Box::new(match self {
            Self::Request(json) => job::Round::<J>::first(parse(json)?),
            Self::Round(json) => parse(json)?,
        }))
    }
}

#[derive(Serialize, Deserialize)]
struct WithName<T> {
    job: String,
    round: T,
}

/// A job's first round, for a request in JSON. Its schedule is the default one.
pub fn start(job: &str, request: &str) -> Result<Box<dyn Round>> {
    open(job, Source::Request(request))
}

/// Reads what [`Round::encode`] wrote.
pub fn decode(bytes: &[u8]) -> Result<Box<dyn Round>> {
    let named: WithName<Box<RawValue>> = document::decode(DOCUMENT, bytes)?;
    open(&named.job, Source::Round(named.round.get()))
}

/// The round with every split and partition of a plan, for a caller who runs the stages.
pub fn of_plan(plan: Plan) -> Box<dyn Round> {
    Box::new(job::Round::detached(Prepare::of_whole(plan), Stage::Build))
}

/// One round of any job. A worker needs only this, its task, and the table.
#[boxed_async]
pub trait Round: Send + Sync {
    /// Its bytes, for another process. They hold no credentials.
    fn encode(&self) -> Result<Vec<u8>>;

    /// What it is part of.
    fn stage(&self) -> Stage;

    /// The encoded plan of a build, in the round that builds its partitions.
    fn plan(&self) -> Result<Option<Vec<u8>>>;

    /// Runs a split, whose blocks the engine takes to the tasks that they name.
    async fn split(&self, _: &Context, split: usize) -> Result<BoxStream<'static, Result<Block>>>;

    /// Runs a task, with its blocks if the round has splits.
    async fn run(&self, _: &Context, task: Task, blocks: Option<&Exchange>) -> Result<Vec<u8>>;

    /// The next round, from one result of each task in any order.
    async fn advance(
        &self,
        _: &Context,
        results: Vec<Vec<u8>>,
    ) -> Result<(Box<dyn Round>, Schedule)>;

    /// Concludes the job, in its last round.
    async fn finish(&self, _: &Context) -> Result<Outcome>;

    /// A new first round, if starting again can mend a failure in this one.
    fn recover(&self, failure: &Error) -> Option<Box<dyn Round>>;
}

#[boxed_async]
impl<J: Named> Round for job::Round<J> {
    fn encode(&self) -> Result<Vec<u8>> {
        let (job, round) = (J::NAME.to_string(), self);
        document::encode(DOCUMENT, &WithName { job, round })
    }

    fn stage(&self) -> Stage {
        self.stage
    }

    fn plan(&self) -> Result<Option<Vec<u8>>> {
        self.state().map_or(Ok(None), Job::plan)
    }

    async fn split(
        &self,
        context: &Context,
        split: usize,
    ) -> Result<BoxStream<'static, Result<Block>>> {
        self.state()?.split(context, split).await
    }

    async fn run(
        &self,
        context: &Context,
        task: Task,
        blocks: Option<&Exchange>,
    ) -> Result<Vec<u8>> {
        self.state()?.run(context, task, blocks).await
    }

    async fn advance(
        &self,
        context: &Context,
        results: Vec<Vec<u8>>,
    ) -> Result<(Box<dyn Round>, Schedule)> {
        let (next, schedule) = job::Round::advance(self, context, results).await?;
        Ok((Box::new(next), schedule))
    }

    async fn finish(&self, context: &Context) -> Result<Outcome> {
        J::publish(self.state()?.finish(context).await?)
    }

    fn recover(&self, failure: &Error) -> Option<Box<dyn Round>> {
        Some(Box::new(job::Round::recover(self, failure)?))
    }
}
