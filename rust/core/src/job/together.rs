//! Runs jobs of one type side by side, so that an engine sees one round for a round of each.

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use super::{Context, Job, Schedule, Task};
use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::shuffle::exchange::{Block, Exchange};

/// Jobs at rounds of the same stage. One that is ready to finish waits for the others.
#[derive(Serialize, Deserialize)]
pub(crate) struct Together<J>(Vec<Member<J>>);

#[derive(Clone, Serialize, Deserialize)]
struct Member<J> {
    job: J,
    /// What the round adds to the job's own numbers.
    first_split: usize,
    first_task: usize,
    has_splits: bool,
    is_last: bool,
}

impl<J: Job + Clone> Together<J> {
    /// One round of the jobs' rounds. It is the last when each of them is.
    pub fn of(rounds: Vec<(J, Schedule)>) -> (Self, Schedule) {
        let (mut members, mut all) = (Vec::new(), Schedule::default());
        all.is_last = true;
        for (job, own) in rounds {
            let first_split = all.splits.iter().max().map_or(0, |last| last + 1);
            let first_task = all.tasks.last().map_or(0, |last| last.number + 1);
            if all.is_last {
                (all.stage, all.name, all.is_last) = (own.stage, own.name, own.is_last);
            }
            all.resumed_splits += own.resumed_splits;
            all.resumed_tasks += own.resumed_tasks;
            (all.splits).extend(own.splits.iter().map(|split| first_split + split));
            all.tasks.extend(own.tasks.into_iter().map(|task| Task {
                number: first_task + task.number,
                ..task
            }));
            members.push(Member {
                job,
                first_split,
                first_task,
                has_splits: !own.splits.is_empty(),
                is_last: own.is_last,
            });
        }
        (Self(members), all)
    }

    /// The job that has a number. Those without any share their first with the next.
    fn owner(&self, number: usize, first: fn(&Member<J>) -> usize) -> Result<(usize, &Member<J>)> {
        let mut members = self.0.iter().enumerate();
        let found = members.rfind(|(_, member)| first(member) <= number);
        found.ok_or_else(|| Error::invalid(format!("the round has no task {number}")))
    }

    /// The job that a split is of, and its own number for it.
    pub fn owner_of_split(&self, split: usize) -> Option<(&J, usize)> {
        let (_, member) = self.owner(split, |member| member.first_split).ok()?;
        Some((&member.job, split - member.first_split))
    }

    /// Likewise for a task.
    pub fn owner_of_task(&self, task: usize) -> Option<(&J, usize)> {
        let (_, member) = self.owner(task, |member| member.first_task).ok()?;
        Some((&member.job, task - member.first_task))
    }

    pub async fn split(
        &self,
        context: &Context,
        split: usize,
    ) -> Result<BoxStream<'static, Result<Block>>> {
        let (_, member) = self.owner(split, |member| member.first_split)?;
        let blocks = member.job.split(context, split - member.first_split);
        let first_task = member.first_task;
        let renumber = move |block: Block| block.sent_on_by(first_task);
        Ok(blocks.await?.map_ok(renumber).boxed())
    }

    /// The result ends with the number of its job.
    pub async fn run(
        &self,
        context: &Context,
        mut task: Task,
        blocks: Option<&Exchange>,
    ) -> Result<Vec<u8>> {
        let (nth, member) = self.owner(task.number, |member| member.first_task)?;
        task.number -= member.first_task;
        let blocks = blocks.filter(|_| member.has_splits);
        let mut result = member.job.run(context, task, blocks).await?;
        result.extend((nth as u32).to_le_bytes());
        Ok(result)
    }

    pub async fn advance(
        &self,
        context: &Context,
        results: Vec<Vec<u8>>,
    ) -> Result<(Self, Schedule)> {
        let mut by_member = vec![Vec::new(); self.0.len()];
        for mut result in results {
            let nth = result.last_chunk().map(|nth| u32::from_le_bytes(*nth));
            let own = nth.and_then(|nth| by_member.get_mut(nth as usize));
            let own = own.ok_or_else(|| Error::invalid("a result comes from another job"))?;
            result.truncate(result.len() - size_of::<u32>());
            own.push(result);
        }
        let mut rounds = Vec::new();
        for (member, results) in self.0.iter().zip(by_member) {
            rounds.push(match member.is_last {
                true => (member.job.clone(), Schedule::last(Default::default())),
                false => member.job.advance(context, results).await?,
            });
        }
        Ok(Self::of(rounds))
    }

    pub async fn finish(&self, context: &Context) -> Result<Vec<J::Outcome>> {
        read_each(0..self.0.len(), |nth| self.0[nth].job.finish(context)).await
    }
}
