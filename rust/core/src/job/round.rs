//! A job between two of its steps, and the rule for starting it again.

use serde::{Deserialize, Serialize};

use super::{Context, Job, Schedule, Stage, out_of_turn};
use crate::base::error::{Error, ErrorKind, Result};

/// How often a job starts on a table that keeps changing under it.
const MOST_STARTS: u32 = 5;

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Round<J: Job> {
    /// None where the caller runs the stages, and so decides about starting again.
    request: Option<J::Request>,
    starts: u32,
    pub stage: Stage,
    /// None until the job has started.
    state: Option<J>,
}

impl<J: Job> Round<J> {
    /// A round without tasks, whose advance starts the job.
    pub fn first(request: J::Request) -> Self {
        Self::starting(request, 1)
    }

    fn starting(request: J::Request, starts: u32) -> Self {
        Self {
            request: Some(J::at_start(request, starts)),
            starts,
            stage: Stage::Plan,
            state: None,
        }
    }

    /// A round whose tasks the caller schedules by itself.
    pub fn detached(state: J, stage: Stage) -> Self {
        Self {
            request: None,
            starts: 1,
            stage,
            state: Some(state),
        }
    }

    pub fn state(&self) -> Result<&J> {
        self.state.as_ref().ok_or_else(out_of_turn)
    }

    pub async fn advance(
        &self,
        context: &Context,
        results: Vec<Vec<u8>>,
    ) -> Result<(Self, Schedule)> {
        let request = self.request.clone().ok_or_else(out_of_turn)?;
        let (state, schedule) = match &self.state {
            None => J::start(context, request.clone()).await?,
            Some(state) => state.advance(context, results).await?,
        };
        let next = Self {
            request: Some(request),
            starts: self.starts,
            stage: schedule.stage,
            state: Some(state),
        };
        Ok((next, schedule))
    }

    /// A new first round, if starting again can mend `failure`. The new start keeps whatever
    /// finished work still holds.
    ///
    /// A conflict is never retried, since that would undo someone's change.
    pub fn recover(&self, failure: &Error) -> Option<Self> {
        if failure.kind() != ErrorKind::Stale || self.starts >= MOST_STARTS {
            return None;
        }
        let first = Self::starting(self.request.clone()?, self.starts + 1);
        log::info!("Planning again: {failure}");
        Some(first)
    }
}
