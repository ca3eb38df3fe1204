//! The shape that all distributed work has, and the context that it runs in.
//!
//! A job is rounds of tasks. A driver starts it, has an engine run a round's tasks anywhere and in
//! any order, advances with their results, and finishes after the last round. Any task may run
//! twice. Engines see only bytes and a [`Schedule`].

mod context;
pub(crate) mod local;
mod offload;
pub(crate) mod results;
mod round;
mod schedule;
mod together;
mod usage;

use futures::stream::BoxStream;
use lance_indexer_macros::boxed_async;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::context::Context;
pub(crate) use self::offload::lend;
pub(crate) use self::round::Round;
pub use self::schedule::{Schedule, Stage, Task};
pub(crate) use self::together::Together;
pub use self::usage::Usage;
use crate::base::error::{Error, Result};
use crate::shuffle::exchange::{Block, Exchange};

/// Implemented by a job's state: what all tasks of a round share.
///
/// Results come in any order and perhaps from another process, so each says which task it is of.
#[boxed_async]
pub(crate) trait Job: Serialize + DeserializeOwned + Send + Sync + 'static {
    type Request: Clone + Serialize + DeserializeOwned + Send + Sync;
    type Outcome: Send;

    /// The request for the job's `nth` start, counted from 1, given that of the start before.
    fn at_start(request: Self::Request, _nth: u32) -> Self::Request {
        request
    }

    /// Checks the request, pins a version of the table, and gives the first round.
    async fn start(context: &Context, request: Self::Request) -> Result<(Self, Schedule)>;

    /// Runs one of the [`Schedule::splits`]. Each block names one of the round's tasks.
    async fn split(&self, _: &Context, split: usize) -> Result<BoxStream<'static, Result<Block>>> {
        Err(Error::invalid(format!("the round has no split {split}")))
    }

    /// Runs one task. `blocks` has those for it, in a round with splits.
    async fn run(
        &self,
        context: &Context,
        task: Task,
        blocks: Option<&Exchange>,
    ) -> Result<Vec<u8>>;

    /// The round that follows from the result of each task.
    async fn advance(&self, context: &Context, results: Vec<Vec<u8>>) -> Result<(Self, Schedule)>;

    /// Concludes the job, in its last round.
    async fn finish(&self, context: &Context) -> Result<Self::Outcome>;

    /// The encoded plan of a build, for listeners and for engines that sort.
    fn plan(&self) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }
}

/// The error for a call that does not fit the round that it was given.
pub(crate) fn out_of_turn() -> Error {
    Error::invalid("the job is not at the round that this call is for")
}
