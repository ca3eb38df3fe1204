//! Every job runs as rounds of tasks, with nothing but bytes between its steps.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{Int64Array, RecordBatch};
use futures::{StreamExt, TryStreamExt, stream};
use lance_indexer::jobs::{self, Outcome, Round, Schedule, Stage};
use lance_indexer::{
    Block, DistributedIndexBuilder, Error, ErrorKind, Exchange, IndexConfig, Input, Plan, Request,
    Result,
};
use serde_json::{Value, json};

use crate::btree::config;
use crate::table::{Table, assert_refused, batch};

/// A driver's hold on a job.
pub struct Running {
    round: Box<dyn Round>,
    pub schedule: Schedule,
}

impl Running {
    pub async fn start(driver: &DistributedIndexBuilder, job: &str, request: Value) -> Self {
        let first = Self {
            round: jobs::start(job, &request.to_string()).unwrap(),
            schedule: Schedule::default(),
        };
        first.advance(driver, &[]).await.unwrap()
    }

    pub async fn build(driver: &DistributedIndexBuilder, config: IndexConfig) -> Self {
        let request = json!({"request": Request::from(config), "engine_can_sort": true});
        Self::start(driver, "build", request).await
    }

    fn sent(&self) -> Box<dyn Round> {
        jobs::decode(&self.round.encode().unwrap()).unwrap()
    }

    /// Runs the round's splits and tasks, the last first.
    pub async fn tasks(&self, worker: &DistributedIndexBuilder) -> Vec<Vec<u8>> {
        self.try_tasks(worker).await.unwrap()
    }

    async fn try_tasks(&self, worker: &DistributedIndexBuilder) -> Result<Vec<Vec<u8>>> {
        let (round, exchange) = (self.sent(), Exchange::new(1 << 20, None));
        for split in self.schedule.splits.iter().rev() {
            let mut blocks = round.split(worker.context(), *split).await?;
            while let Some(block) = blocks.try_next().await? {
                exchange.put(Block::from_bytes(block.as_bytes().to_vec().into())?)?;
            }
        }
        let blocks = (!self.schedule.splits.is_empty()).then_some(&exchange);
        let mut results = Vec::new();
        for task in self.schedule.tasks.iter().rev() {
            results.push(round.run(worker.context(), task.clone(), blocks).await?);
        }
        Ok(results)
    }

    /// Runs one round as a driver does, and starts again where that mends a failure. Gives the
    /// report after the last.
    pub async fn step(&mut self, table: &Table) -> Result<Option<Value>> {
        let failure = match self.schedule.is_last {
            true => match self.finish(table).await {
                Ok(report) => return Ok(Some(report)),
                Err(failure) => failure,
            },
            false => match self.try_next(table).await {
                Ok(next) => {
                    *self = next;
                    return Ok(None);
                }
                Err(failure) => failure,
            },
        };
        println!("  {failure}");
        self.round = self.round.recover(&failure).ok_or(failure)?;
        self.schedule = Schedule::default();
        Ok(None)
    }

    /// Runs one task of a round without splits.
    pub async fn task(&self, worker: &DistributedIndexBuilder, nth: usize) -> Result<Vec<u8>> {
        let task = self.schedule.tasks[nth].clone();
        self.sent().run(worker.context(), task, None).await
    }

    pub async fn advance(
        &self,
        driver: &DistributedIndexBuilder,
        results: &[Vec<u8>],
    ) -> Result<Self> {
        let round = self.sent();
        let (round, schedule) = round.advance(driver.context(), results.to_vec()).await?;
        Ok(Self { round, schedule })
    }

    pub fn plan(&self) -> Plan {
        Plan::decode(&self.round.plan().unwrap().unwrap()).unwrap()
    }

    /// The size of what every task of the round gets.
    pub fn bytes(&self) -> usize {
        self.round.encode().unwrap().len()
    }

    async fn next(self, table: &Table) -> Self {
        self.try_next(table).await.unwrap()
    }

    async fn try_next(&self, table: &Table) -> Result<Self> {
        let results = self.try_tasks(&table.builder()).await?;
        self.advance(&table.builder(), &results).await
    }

    pub async fn until_last(mut self, table: &Table) -> Self {
        while !self.schedule.is_last {
            self = self.next(table).await;
        }
        self
    }

    pub async fn finish(&self, table: &Table) -> Result<Value> {
        match self.sent().finish(table.builder().context()).await? {
            Outcome::Report(json) => Ok(serde_json::from_slice(&json).unwrap()),
            Outcome::Rows(_) => panic!("the job gave rows"),
        }
    }

    pub async fn restarted(&self, table: &Table, failure: &Error) -> Self {
        let first = Self {
            round: self.sent().recover(failure).expect("the job gave up"),
            schedule: Schedule::default(),
        };
        first.next(table).await
    }

    /// Gives the names of the rounds that it ran, and the report.
    pub async fn complete(mut self, table: &Table) -> (Vec<&'static str>, Value) {
        let mut names = Vec::new();
        while !self.schedule.is_last {
            names.push(self.schedule.name);
            self = self.next(table).await;
        }
        (names, self.finish(table).await.unwrap())
    }
}

async fn table() -> Table {
    let values = Int64Array::from_iter_values((0..2000).map(|row| row * 7919 % 2000));
    Table::new(batch([("x", Arc::new(values) as _)]), 500).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_build_and_its_verification_run_on_builders_that_share_nothing() {
    let table = table().await;
    let config = config("x").option("num_segments", 2);

    let build = Running::build(&table.builder(), config).await;
    let (rounds, committed) = build.complete(&table).await;
    assert_eq!(rounds, ["build", "merge"]);
    assert_eq!(committed["rows"], 2000);

    let verify = Running::start(&table.builder(), "verify", json!("idx")).await;
    let (rounds, verdict) = verify.complete(&table).await;
    assert_eq!(rounds, ["verify"]);
    assert_eq!(verdict["faults"], json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_start_schedules_only_what_is_left() {
    let table = table().await;
    let config = config("x").option("build_partitions", 4);
    let mut first = Running::build(&table.builder(), config.clone()).await;
    first.schedule.tasks.truncate(3);
    first.tasks(&table.builder()).await;

    let second = Running::build(&table.builder(), config).await;

    let numbers = Vec::from_iter(second.schedule.tasks.iter().map(|task| task.number));
    assert_eq!((numbers, second.schedule.resumed_tasks), (vec![3], 3));
    second.complete(&table).await;
    table.assert_verified("idx").await;
}

#[test]
fn only_a_stale_job_starts_again_and_five_times_in_all() {
    let failure = |kind| Error::new(kind, "it failed");
    let first = jobs::start("verify", "\"idx\"").unwrap();
    for kind in [
        ErrorKind::Conflict,
        ErrorKind::Storage,
        ErrorKind::CommitUnknown,
    ] {
        assert!(first.recover(&failure(kind)).is_none());
    }

    let starts = std::iter::successors(Some(first), |round| {
        let sent = jobs::decode(&round.encode().unwrap()).unwrap();
        sent.recover(&failure(ErrorKind::Stale))
    });

    assert_eq!(
        Vec::from_iter(starts.map(|round| round.stage())),
        [Stage::Plan; 5]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_out_of_turn_is_refused() {
    let table = table().await;
    let builder = table.builder();
    let building = Running::build(&builder, config("x")).await;

    let finished = building.round.finish(builder.context()).await.map(drop);

    assert_refused(finished, ErrorKind::InvalidInput, &["round"]);
    assert!(builder.list().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_build_reads_a_borrowed_stream_on_a_runtime_with_one_thread() {
    let table = table().await;
    let builder = table.builder();
    let config = config("x").option("sort", "engine");
    let plan = builder
        .plan(config.option("build_partitions", 1))
        .await
        .unwrap();
    let schema = builder.key_schema(&plan).await.unwrap();
    let was_polled = AtomicBool::new(false);
    let failing = stream::once(async {
        was_polled.store(true, Ordering::Relaxed);
        Err::<RecordBatch, _>(Error::new(ErrorKind::Storage, "the shuffle was lost"))
    });

    let batches = failing.boxed();
    let built = builder.build_distributed_index(&plan, 0, Input::Sorted { schema, batches });

    assert_refused(built.await, ErrorKind::Storage, &["the shuffle was lost"]);
    assert!(was_polled.load(Ordering::Relaxed));
}
