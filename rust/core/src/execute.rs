//! Runs a plan's stages on this node.

use std::future::Future;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::task::AbortOnDropHandle;

use crate::builder::DistributedIndexBuilder;
use crate::commit::Committed;
use crate::error::{ErrorKind, Result};
use crate::exchange::Exchange;
use crate::plan::Plan;
use crate::request::Request;
use crate::results::SegmentResult;
use crate::tasks::Input;

/// How often to plan a build whose table keeps changing, and to try a commit with no answer.
const ROUNDS: usize = 5;

impl DistributedIndexBuilder {
    /// Plans, builds, merges and commits on this node, and rebuilds what a change to the table
    /// spoils meanwhile.
    ///
    /// Sorted rows wait in as much memory again as the workers' budgets, and then on disk.
    pub async fn execute(&self, request: impl Into<Request>) -> Result<Committed> {
        let request = request.into();
        repeat_on(ErrorKind::Stale, || async {
            let plan = self.plan_here(request.clone(), false).await?;
            let segments = self.build_segments(&plan).await?;
            let commit = || self.commit_index(&plan, &segments);
            repeat_on(ErrorKind::CommitUnknown, commit).await
        })
        .await
    }

    async fn build_segments(&self, plan: &Plan) -> Result<Vec<SegmentResult>> {
        let mut left = self.remaining(plan).await?;
        let budget = self.task_memory_budget.saturating_mul(self.workers);
        let exchange = Arc::new(Exchange::new(budget, self.spill_folder.clone()));
        let wanted = Arc::new(left.partitions.clone());
        self.run_each(left.splits, |builder, split| {
            let (plan, exchange, wanted) = (plan.clone(), exchange.clone(), wanted.clone());
            async move {
                let mut blocks = builder.split(&plan, split).await?;
                while let Some(block) = blocks.try_next().await? {
                    if wanted.binary_search(&block.partition()).is_ok() {
                        exchange.put(block)?;
                    }
                }
                Ok(())
            }
        })
        .await?;
        let built = self.run_each(left.partitions, move |builder, partition| {
            let (plan, exchange) = (plan.clone(), exchange.clone());
            async move {
                let input = match plan.split_count() {
                    0 => Input::Fragments,
                    _ => Input::Runs(&exchange),
                };
                let built = builder.build_distributed_index(&plan, partition, input);
                built.await.inspect(|built| exchange.release(built))
            }
        });
        left.built.extend(built.await?);
        let built = Arc::new(left.built);
        let merged = self.run_each(left.segments, |builder, segment| {
            let (plan, built) = (plan.clone(), built.clone());
            async move { builder.merge_metadata(&plan, segment, &built).await }
        });
        left.merged.extend(merged.await?);
        Ok(left.merged)
    }

    /// Runs numbered tasks, `workers` at a time. The first error, or a drop, stops the rest.
    pub(crate) async fn run_each<T, F>(
        &self,
        numbers: Vec<usize>,
        task: impl Fn(Self, usize) -> F,
    ) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let mut running = stream::iter(numbers)
            .map(|number| AbortOnDropHandle::new(tokio::spawn(task(self.clone(), number))))
            .buffer_unordered(self.workers);
        let mut results = Vec::new();
        while let Some(result) = running.next().await {
            results.push(result??);
        }
        Ok(results)
    }
}

async fn repeat_on<T, F>(kind: ErrorKind, attempt: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    for _ in 1..ROUNDS {
        match attempt().await {
            Err(error) if error.kind() == kind => log::warn!("trying again: {error}"),
            outcome => return outcome,
        }
    }
    attempt().await
}
