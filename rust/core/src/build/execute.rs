//! Runs a plan's stages on this node.

use std::future::Future;
use std::sync::Arc;

use futures::TryStreamExt;

use crate::base::error::{ErrorKind, Result};
use crate::build::commit::{Committed, commit_index};
use crate::build::plan::Plan;
use crate::build::planning::plan_here;
use crate::build::request::Request;
use crate::build::results::SegmentResult;
use crate::build::resume::remaining;
use crate::build::tasks::{self, Input};
use crate::job::Context;
use crate::shuffle::exchange::Exchange;

/// How often to plan a build whose table keeps changing, and to try a commit with no answer.
const ROUNDS: usize = 5;

/// Plans, builds, merges and commits on this node, and rebuilds what a change to the table
/// spoils meanwhile.
pub(crate) async fn execute(context: &Context, request: impl Into<Request>) -> Result<Committed> {
    let request = request.into();
    repeat_on(ErrorKind::Stale, || async {
        let plan = plan_here(context, request.clone(), false).await?;
        let segments = build_segments(context, &plan).await?;
        let commit = || commit_index(context, &plan, &segments);
        repeat_on(ErrorKind::CommitUnknown, commit).await
    })
    .await
}

async fn build_segments(context: &Context, plan: &Plan) -> Result<Vec<SegmentResult>> {
    let mut left = remaining(context, plan).await?;
    let budget = context.task_memory_budget.saturating_mul(context.workers);
    let exchange = Arc::new(Exchange::new(budget, context.spill_folder.clone()));
    let wanted = Arc::new(left.partitions.clone());
    context
        .run_each(left.splits, |context, split| {
            let (plan, exchange, wanted) = (plan.clone(), exchange.clone(), wanted.clone());
            async move {
                let mut blocks = tasks::split(&context, &plan, split).await?;
                while let Some(block) = blocks.try_next().await? {
                    if wanted.binary_search(&block.partition()).is_ok() {
                        exchange.put(block)?;
                    }
                }
                Ok(())
            }
        })
        .await?;
    let built = context.run_each(left.partitions, move |context, partition| {
        let (plan, exchange) = (plan.clone(), exchange.clone());
        async move {
            let input = match plan.split_count() {
                0 => Input::Fragments,
                _ => Input::Runs(&exchange),
            };
            let built = tasks::build_distributed_index(&context, &plan, partition, input);
            built.await.inspect(|built| exchange.release(built))
        }
    });
    left.built.extend(built.await?);
    let built = Arc::new(left.built);
    let merged = context.run_each(left.segments, |context, segment| {
        let (plan, built) = (plan.clone(), built.clone());
        async move { tasks::merge_metadata(&context, &plan, segment, &built).await }
    });
    left.merged.extend(merged.await?);
    Ok(left.merged)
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
