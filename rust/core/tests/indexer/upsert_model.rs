//! Random sequences of two jobs' checkpoints, commits and replays, with `maintain`, others'
//! compactions, deletes and cleanups between them.
//!
//! Every version must have the model's rows, each once. Every index must answer rightly unless it
//! is listed as damaged, which only another's compaction may bring about.
//!
//! The seeds are chosen as in [`crate::model`].

use std::collections::VecDeque;

use lance_indexer::IndexState;
use lance_indexer::write::Outcome;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::json;

use crate::events::Change::{CleanUp, Compact, CompactDeferred, Delete};
use crate::events::{ROWS, SHIFT, assert_answers_in};
use crate::jobs::Running;
use crate::mirror::{Change, Job, Mirror, Model, Pending, deletes, upserts};
use crate::model::seeds;
use crate::table::{Store, Table};

const STEPS: usize = 30;

struct Sequence {
    random: StdRng,
    table: Table,
    model: Model,
    /// Each with its uncommitted checkpoints.
    jobs: [(Job, VecDeque<Pending>); 2],
    committed: Vec<Pending>,
    maintaining: Option<Running>,
    was_compacted_by_another: bool,
    checked: u64,
}

impl Sequence {
    fn changes(&mut self) -> Vec<Change> {
        let mut changes = Vec::new();
        for _ in 0..self.random.random_range(1..4) {
            let from = *[0, 5, 50, 55, 120, ROWS].choose(&mut self.random).unwrap();
            let ids = from..from + [1, 8, 15, 50].choose(&mut self.random).unwrap();
            changes.extend(match self.random.random_range(0..4) {
                0 => deletes(ids),
                1 => upserts(ids, self.random.random_range(0..50)),
                _ => upserts(ids, SHIFT),
            });
        }
        changes
    }

    async fn step(&mut self) {
        let job = usize::from(self.random.random_bool(0.25));
        match self.random.random_range(0..16) {
            0..8 if self.jobs[job].1.len() <= self.random.random_range(0..2) => {
                let writers = 0..self.random.random_range(1..4);
                let writers = Vec::from_iter(writers.map(|_| self.changes()));
                println!("  checkpoint of job {job}");
                let (job, pending) = &mut self.jobs[job];
                pending.push_back(job.checkpoint(&writers).await);
            }
            0..8 => self.commit(job).await,
            8 => {
                if let Some(earlier) = self.committed.choose(&mut self.random) {
                    println!("  replay");
                    let outcome = self.jobs[job].0.commit(earlier).await;
                    assert_eq!(outcome, Outcome::AlreadyCommitted);
                }
            }
            9..13 => Box::pin(self.maintain()).await,
            _ => {
                // Lance defers no remap of a table with stable row ids.
                let is_stable = self.table.open().await.manifest().uses_stable_row_ids();
                let deferred = if is_stable { Compact } else { CompactDeferred };
                let others = [Compact, deferred, CleanUp, Delete(3, 8)];
                let change = *others.choose(&mut self.random).unwrap();
                println!("  {change:?}");
                change.apply(&self.table).await;
                match change {
                    Delete(from, to) => self.model.apply(&deletes(from..to)),
                    Compact | CompactDeferred => self.was_compacted_by_another = true,
                    _ => {}
                }
            }
        }
    }

    async fn commit(&mut self, job: usize) {
        println!("  commit of job {job}");
        let (job, pending) = &mut self.jobs[job];
        let pending = pending.pop_front().unwrap();
        assert_eq!(job.commit(&pending).await, Outcome::Committed);
        self.model.apply(&pending.changes);
        self.committed.push(pending);
    }

    /// Takes a run some rounds further, or to its end.
    async fn maintain(&mut self) {
        let mut run = match self.maintaining.take() {
            Some(run) => run,
            None => {
                let target = ["60", "120", "1000"].choose(&mut self.random).unwrap();
                let mut options = vec![["target_rows_per_fragment", target]];
                options.extend((self.random.random_bool(0.3)).then_some(["keep_versions", "0"]));
                println!("  maintain {options:?}");
                let request = json!({"options": options});
                Running::start(&self.table.builder(), "maintain", request).await
            }
        };
        for _ in 0..*[1, 3, 30].choose(&mut self.random).unwrap() {
            println!("  round '{}'", run.schedule.name);
            if run.step(&self.table).await.unwrap().is_some() {
                return;
            }
        }
        self.maintaining = Some(run);
    }

    /// Checks the versions since the last check.
    async fn check(&mut self) {
        let latest = self.table.open().await;
        if self.checked == latest.version_id() {
            return;
        }
        for version in self.checked + 1..=latest.version_id() {
            if let Ok(dataset) = latest.checkout_version(version).await {
                self.model.assert_in(&dataset).await;
            }
        }
        self.checked = latest.version_id();
        for index in self.table.builder().list().await.unwrap() {
            if index.state == IndexState::Damaged {
                assert!(self.was_compacted_by_another, "{index:?}");
            } else if !index.name.ends_with("_key") {
                assert_answers_in(&latest, &index.name).await;
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_version_has_each_key_once_and_answers_with_its_last_change() {
    for seed in seeds(6) {
        let stable_row_ids = seed % 2 == 1;
        let key: &[&str] = if seed % 3 == 2 {
            &["other", "id"]
        } else {
            &["id"]
        };
        println!("seed {seed}: key {key:?}, stable row ids {stable_row_ids}");
        let table = Table::of_events(Store::Memory, stable_row_ids).await;
        let Mirror { table, job, model } = Mirror::of(table, ROWS, key).await.with_indexes().await;
        let mut sequence = Sequence {
            random: StdRng::seed_from_u64(seed),
            jobs: [job, Job::start(&table, key).await].map(|job| (job, VecDeque::new())),
            committed: Vec::new(),
            maintaining: None,
            was_compacted_by_another: false,
            checked: table.open().await.version_id(),
            table,
            model,
        };
        for _ in 0..STEPS {
            Box::pin(sequence.step()).await;
            Box::pin(sequence.check()).await;
        }
    }
}
