//! A verification as a job: one round of checks, and the verdict.

use lance_indexer_macros::boxed_async;
use serde::{Deserialize, Serialize};

use super::{CheckResult, Verdict, VerifyPlan, conclude_verify, plan_verify, run_check};
use crate::base::error::Result;
use crate::job::results::decode_all;
use crate::job::{Context, Job, Schedule, Stage, Task};
use crate::shuffle::exchange::Exchange;

#[derive(Serialize, Deserialize)]
pub(crate) struct Verify {
    plan: VerifyPlan,
    checks: Vec<CheckResult>,
}

#[boxed_async]
impl Job for Verify {
    /// The index's name.
    type Request = String;
    type Outcome = Verdict;

    async fn start(context: &Context, name: String) -> Result<(Self, Schedule)> {
        let plan = plan_verify(context, &name).await?;
        let schedule = Schedule::of(Stage::Verify, "verify", 0..plan.check_count());
        let checks = Vec::new();
        Ok((Self { plan, checks }, schedule))
    }

    async fn run(&self, context: &Context, task: Task, _: Option<&Exchange>) -> Result<Vec<u8>> {
        run_check(context, &self.plan, task.number).await?.encode()
    }

    async fn advance(&self, _: &Context, results: Vec<Vec<u8>>) -> Result<(Self, Schedule)> {
        let (plan, checks) = (self.plan.clone(), decode_all(results, CheckResult::decode)?);
        Ok((Self { plan, checks }, Schedule::last(Stage::Verify)))
    }

    async fn finish(&self, context: &Context) -> Result<Verdict> {
        conclude_verify(context, &self.plan, &self.checks).await
    }
}
