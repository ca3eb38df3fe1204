//! A search as a job: a round for statistics if it needs one, a round for candidates, and the fetch.

use arrow::array::RecordBatch;
use lance_indexer_macros::boxed_async;
use serde::{Deserialize, Serialize};

use super::{
    Hits, Search, SearchPlan, Statistics, fetch_hits, gather_statistics, planning, search_task,
};
use crate::base::error::Result;
use crate::job::results::decode_all;
use crate::job::{Context, Job, Schedule, Stage, Task, out_of_turn};
use crate::shuffle::exchange::Exchange;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SearchRequest {
    pub search: Search,
    #[serde(default)]
    pub on_one_node: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SearchJob {
    Counting(SearchPlan),
    Searching(SearchPlan, Vec<Statistics>),
    Fetching(SearchPlan, Vec<Hits>),
}

fn searching(plan: SearchPlan, statistics: Vec<Statistics>) -> (SearchJob, Schedule) {
    let schedule = Schedule::of(Stage::Search, "search", 0..plan.task_count());
    (SearchJob::Searching(plan, statistics), schedule)
}

#[boxed_async]
impl Job for SearchJob {
    type Request = SearchRequest;
    type Outcome = RecordBatch;

    async fn start(context: &Context, request: SearchRequest) -> Result<(Self, Schedule)> {
        let plan = planning::plan(context, request.search, request.on_one_node).await?;
        if !plan.needs_statistics() {
            return Ok(searching(plan, Vec::new()));
        }
        let schedule = Schedule::of(Stage::Search, "gather statistics", 0..plan.task_count());
        Ok((Self::Counting(plan), schedule))
    }

    async fn run(&self, context: &Context, task: Task, _: Option<&Exchange>) -> Result<Vec<u8>> {
        match self {
            Self::Counting(plan) => gather_statistics(context, plan, task.number)
                .await?
                .encode(),
            Self::Searching(plan, statistics) => {
                let hits = search_task(context, plan, task.number, statistics);
                hits.await?.encode()
            }
            Self::Fetching(..) => Err(out_of_turn()),
        }
    }

    async fn advance(&self, _: &Context, results: Vec<Vec<u8>>) -> Result<(Self, Schedule)> {
        match self {
            Self::Counting(plan) => Ok(searching(
                plan.clone(),
                decode_all(results, Statistics::decode)?,
            )),
            Self::Searching(plan, _) => {
                let fetching = Self::Fetching(plan.clone(), decode_all(results, Hits::decode)?);
                Ok((fetching, Schedule::last(Stage::Search)))
            }
            Self::Fetching(..) => Err(out_of_turn()),
        }
    }

    async fn finish(&self, context: &Context) -> Result<RecordBatch> {
        match self {
            Self::Fetching(plan, hits) => fetch_hits(context, plan, hits).await,
            _ => Err(out_of_turn()),
        }
    }
}
