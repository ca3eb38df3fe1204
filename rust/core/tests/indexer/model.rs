//! Random sequences of writes, compactions, cleanups, restores, builds and refreshes.
//!
//! `LANCE_INDEXER_SEQUENCES=1000`, or a range such as `17..18`, chooses the seeds.

use std::ops::Range;

use lance_indexer::{ErrorKind, Request, SavedBuild, Upkeep};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::events::{self, Change, ROWS, SHIFT, assert_answers, assert_covered, indexes};
use crate::guard::refresh;
use crate::stages;
use crate::table::Table;

const STEPS: usize = 14;

fn seeds() -> Range<u64> {
    let chosen = std::env::var("LANCE_INDEXER_SEQUENCES").unwrap_or("24".into());
    let (from, to) = chosen.split_once("..").unwrap_or(("0", &chosen));
    from.parse().unwrap()..to.parse().unwrap()
}

struct Sequence {
    random: StdRng,
    table: Table,
    column: &'static str,
    config: lance_indexer::IndexConfig,
    next_id: i64,
    /// Built and not yet committed.
    waiting: Option<SavedBuild>,
}

impl Sequence {
    async fn change(&mut self) -> Change {
        let from = *[0, 5, 50, 55, 120, ROWS].choose(&mut self.random).unwrap();
        let to = from + [8, 15, 50].choose(&mut self.random).unwrap();
        match self.random.random_range(0..10) {
            0 | 1 => {
                self.next_id += 12;
                Change::Append(self.next_id - 12, self.next_id)
            }
            2 => Change::Delete(from, to),
            3 => Change::Update(from, to),
            4 => Change::UpdateOtherColumn(from, to),
            5 => Change::RewriteInPlace(from, to, SHIFT * self.random.random_range(0..2)),
            6 | 7 => Change::Compact,
            8 => Change::CleanUp,
            _ => {
                let versions = self.table.open().await.versions().await.unwrap();
                Change::Restore(versions.choose(&mut self.random).unwrap().version)
            }
        }
    }

    async fn request(&mut self) -> Request {
        let segments = self.random.random_range(1..3);
        let create = self
            .config
            .clone()
            .replace(true)
            .option("num_segments", segments);
        match self.random.random_range(0..5) {
            _ if self.table.segments(self.column).await.is_empty() => create.into(),
            0 => create.into(),
            1 => Request::Optimize(Upkeep::new(self.column)),
            _ => refresh(self.column),
        }
    }

    /// Whether the step made a commit of ours.
    async fn step(&mut self) -> bool {
        if self.random.random_bool(0.55) {
            let change = self.change().await;
            println!("  {change:?}");
            change.apply(&self.table).await;
            return false;
        }
        if let Some(build) = self.waiting.take() {
            let outcome = stages::commit(&build).await;
            println!("  commit: {outcome:?}");
            return match outcome {
                Ok(committed) => committed.changed,
                Err(error) if matches!(error.kind(), ErrorKind::Stale | ErrorKind::Conflict) => {
                    false
                }
                Err(error) => panic!("{error}"),
            };
        }
        let request = self.request().await;
        if self.random.random() {
            println!("  prepare {request:?}");
            self.waiting = Some(stages::prepare(&self.table.builder(), request).await);
            return false;
        }
        println!("  execute {request:?}");
        self.table.builder().execute(request).await.unwrap();
        assert_covered(&self.table, self.column).await;
        true
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_commit_answers_as_the_rows_do() {
    for seed in seeds() {
        let (column, config) = indexes()[seed as usize % 3].clone();
        let stable_row_ids = seed / 3 % 2 == 1;
        println!("seed {seed}: column {column}, stable row ids {stable_row_ids}");
        let mut sequence = Sequence {
            random: StdRng::seed_from_u64(seed),
            table: events::table(stable_row_ids).await,
            column,
            config,
            next_id: ROWS,
            waiting: None,
        };
        for _ in 0..STEPS {
            if Box::pin(sequence.step()).await {
                assert_answers(&sequence.table, column).await;
            }
        }
    }
}
