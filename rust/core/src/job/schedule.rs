//! All that an engine knows of a round.

use serde::{Deserialize, Serialize};

/// What a round is part of, as users see it in reports of progress.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Its tasks go uncounted, because nobody knows beforehand how many rounds it has.
    #[default]
    Plan,
    /// Rewrites of fragments.
    Compact,
    /// Splits, and the builds of partitions.
    Build,
    /// Merges of partitions into segments.
    Merge,
    /// A last round whose finish changes the table, and so must not be stopped half way.
    Commit,
    /// Checks of an index.
    Verify,
    /// Tasks of a search.
    Search,
}

/// One task of a round.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Task {
    /// Blocks name their task by it.
    pub number: usize,
    /// What only this task needs.
    #[serde(skip)]
    pub input: Vec<u8>,
}

/// The work of one round.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Schedule {
    /// What the round is part of.
    pub stage: Stage,
    /// What its tasks do, for an engine's user interface.
    pub name: &'static str,
    /// Tasks that run first, and send blocks to the others.
    pub splits: Vec<usize>,
    /// The tasks that give results.
    pub tasks: Vec<Task>,
    /// How many more splits there would be, but for an earlier run's work.
    pub resumed_splits: usize,
    /// Likewise for tasks.
    pub resumed_tasks: usize,
    /// Whether the job is ready to finish. Such a round has no tasks.
    pub is_last: bool,
}

impl Schedule {
    /// Tasks that differ only in their numbers.
    pub(crate) fn of(
        stage: Stage,
        name: &'static str,
        numbers: impl IntoIterator<Item = usize>,
    ) -> Self {
        let task = |number| Task {
            number,
            input: Vec::new(),
        };
        Self {
            stage,
            name,
            tasks: numbers.into_iter().map(task).collect(),
            ..Self::default()
        }
    }

    pub(crate) fn last(stage: Stage) -> Self {
        Self {
            stage,
            is_last: true,
            ..Self::default()
        }
    }
}
