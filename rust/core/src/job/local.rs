//! The engine of Rust programs: runs a job's tasks on this node.

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::task::AbortOnDropHandle;

use super::{Context, Job, Round, Schedule, Stage};
use crate::base::error::Result;
use crate::shuffle::exchange::{Block, Exchange};

/// Takes a request through all its rounds.
pub(crate) async fn run<J: Job>(context: &Context, request: J::Request) -> Result<J::Outcome> {
    let mut first = Arc::new(Round::<J>::first(request));
    loop {
        match run_from(context, first.clone()).await {
            Err(error) => first = Arc::new(first.recover(&error).ok_or(error)?),
            outcome => return outcome,
        }
    }
}

async fn run_from<J: Job>(context: &Context, mut round: Arc<Round<J>>) -> Result<J::Outcome> {
    let mut schedule = Schedule::default();
    while !schedule.is_last {
        let results = run_round(context, &round, schedule).await?;
        let next;
        (next, schedule) = round.advance(context, results).await?;
        round = Arc::new(next);
    }
    round.state()?.finish(context).await
}

/// Blocks wait in as much memory again as the workers' budgets, and then on disk.
async fn run_round<J: Job>(
    context: &Context,
    round: &Arc<Round<J>>,
    schedule: Schedule,
) -> Result<Vec<Vec<u8>>> {
    let at_once = match schedule.stage {
        // A planner's workers may be those of a cluster.
        Stage::Plan => context.cores.count,
        _ => context.workers,
    };
    let budget = context.task_memory_budget.saturating_mul(at_once);
    let exchange =
        (!schedule.splits.is_empty()).then(|| Exchange::new(budget, context.spill_folder.clone()));
    if let Some(exchange) = &exchange {
        run_each(context, at_once, schedule.splits, |context, split| {
            let (round, exchange) = (round.clone(), exchange.clone());
            async move {
                exchange
                    .put_all(round.state()?.split(&context, split).await?)
                    .await
            }
        })
        .await?;
    }
    run_each(context, at_once, schedule.tasks, |context, task| {
        let (round, exchange) = (round.clone(), exchange.clone());
        async move { round.state()?.run(&context, task, exchange.as_ref()).await }
    })
    .await
}

/// The first error, or a drop, stops the other tasks.
async fn run_each<I, T, F>(
    context: &Context,
    at_once: usize,
    mut inputs: Vec<I>,
    task: impl Fn(Context, I) -> F,
) -> Result<Vec<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    if inputs.len() == 1 {
        return Ok(vec![task(context.clone(), inputs.remove(0)).await?]);
    }
    let mut waiting = Vec::new();
    for input in inputs {
        let task = context.offload(|context| task(context, input));
        waiting.push(async move { AbortOnDropHandle::new(tokio::spawn(task)).await? });
    }
    let results = stream::iter(waiting).buffer_unordered(at_once).boxed();
    results.try_collect().await
}

impl Exchange {
    /// Takes all the blocks of a split.
    #[doc(hidden)]
    pub async fn put_all(&self, mut blocks: BoxStream<'static, Result<Block>>) -> Result<()> {
        while let Some(block) = blocks.try_next().await? {
            self.put(block)?;
            // A sorted run's blocks are all ready, and a task stops only where it yields.
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}
