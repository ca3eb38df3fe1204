//! Random sequences of writes, compactions, cleanups, restores, builds, refreshes and `maintain`.
//!
//! Others' changes fall between the stages of builds and the rounds of `maintain`. Every version
//! must have the model's rows, and every index must answer rightly unless it is listed as damaged.
//! None may be so after a commit of ours.
//!
//! `LANCE_INDEXER_SEQUENCES=1000`, or a range such as `17..18`, chooses the seeds.

use std::collections::BTreeMap;
use std::ops::Range;

use lance_indexer::{ErrorKind, IndexConfig, IndexState, Request, SavedBuild, Upkeep};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::events::{self, Change, ROWS, SHIFT, assert_answers_in, assert_covered, indexes};
use crate::guard::refresh;
use crate::jobs::Running;
use crate::rows::Rows;
use crate::stages;
use crate::table::Table;

const STEPS: usize = 14;

pub fn seeds(default: u64) -> Range<u64> {
    let chosen = std::env::var("LANCE_INDEXER_SEQUENCES").unwrap_or(default.to_string());
    let (from, to) = chosen.split_once("..").unwrap_or(("0", &chosen));
    from.parse().unwrap()..to.parse().unwrap()
}

/// One of each family, named after its column.
fn index_of_family(nth: usize) -> (&'static str, IndexConfig) {
    let bitmap = || ("x", IndexConfig::new("x", "x", "bitmap"));
    indexes().get(nth % 4).cloned().unwrap_or_else(bitmap)
}

/// Which indexes a step has vouched for.
#[derive(Clone, Copy, PartialEq)]
enum Vouched {
    None,
    Built,
    All,
}

struct Sequence {
    random: StdRng,
    table: Table,
    /// The index that builds work on. `maintain` also finds another.
    column: &'static str,
    config: IndexConfig,
    next_id: i64,
    /// Built and not yet committed.
    waiting: Option<SavedBuild>,
    maintaining: Option<Running>,
    rows: Rows,
    /// The rows of each version that has been checked.
    history: BTreeMap<u64, Rows>,
}

impl Sequence {
    async fn change(&mut self) -> Change {
        let from = *[0, 5, 50, 55, 120, ROWS].choose(&mut self.random).unwrap();
        let to = from + [8, 15, 50].choose(&mut self.random).unwrap();
        match self.random.random_range(0..11) {
            0..3 => {
                self.next_id += 12;
                Change::Append(self.next_id - 12, self.next_id)
            }
            3 => Change::Delete(from, to),
            4 => Change::Update(from, to),
            5 => Change::UpdateOtherColumn(from, to),
            6 => Change::RewriteInPlace(from, to, SHIFT * self.random.random_range(0..2)),
            7 | 8 => Change::Compact,
            9 => Change::CleanUp,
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

    async fn step(&mut self) -> Vouched {
        let share_of_maintain = if self.maintaining.is_some() { 0.8 } else { 0.5 };
        if self.random.random_bool(0.5) {
            let change = self.change().await;
            println!("  {change:?}");
            change.apply(&self.table).await;
            match change {
                Change::Restore(version) => self.rows = self.history[&version].clone(),
                _ => self.rows.apply(change),
            }
            Vouched::None
        } else if self.random.random_bool(share_of_maintain) {
            Box::pin(self.maintain()).await
        } else {
            Box::pin(self.build()).await
        }
    }

    async fn build(&mut self) -> Vouched {
        if let Some(build) = self.waiting.take() {
            let outcome = stages::commit(&build).await;
            println!("  commit: {outcome:?}");
            return match outcome {
                Ok(committed) if committed.changed => Vouched::Built,
                Err(error) if !matches!(error.kind(), ErrorKind::Stale | ErrorKind::Conflict) => {
                    panic!("{error}")
                }
                _ => Vouched::None,
            };
        }
        let request = self.request().await;
        if self.random.random() {
            println!("  prepare {request:?}");
            self.waiting = Some(stages::prepare(&self.table.builder(), request).await);
            return Vouched::None;
        }
        println!("  execute {request:?}");
        self.table.builder().execute(request).await.unwrap();
        assert_covered(&self.table, self.column).await;
        Vouched::Built
    }

    /// Takes a run some rounds further, or to its end, or kills it.
    async fn maintain(&mut self) -> Vouched {
        let target = ["60", "120", "1000"].choose(&mut self.random).unwrap();
        let mut options = vec![["target_rows_per_fragment", target]];
        options.extend((self.random.random_bool(0.2)).then_some(["keep_versions", "0"]));
        let request = json!({"options": options});
        let earlier = self.maintaining.take();
        let earlier = earlier.filter(|_| self.random.random_bool(0.9));
        let is_undisturbed = earlier.is_none();
        let mut run = match earlier {
            Some(run) => run,
            None => {
                println!("  maintain {request}");
                Running::start(&self.table.builder(), "maintain", request.clone()).await
            }
        };
        for _ in 0..*[0, 1, 3, 30].choose(&mut self.random).unwrap() + u8::from(!is_undisturbed) {
            println!("  round '{}'", run.schedule.name);
            let before = self.unindexed_rows().await;
            let Some(report) = run.step(&self.table).await.unwrap() else {
                continue;
            };
            println!("  {report}");
            for (name, rows) in self.unindexed_rows().await {
                // With stable row ids, rows that were updated meanwhile count as new ones.
                let is_stable = self.table.open().await.manifest().uses_stable_row_ids();
                let most = if is_undisturbed { 0 } else { before[&name] };
                assert!(rows <= most || (is_stable && !is_undisturbed), "{name}");
            }
            if is_undisturbed && report["compaction"]["fragments_skipped"] == 0 {
                self.assert_nothing_is_left(request).await;
            }
            return if is_undisturbed {
                Vouched::All
            } else {
                Vouched::None
            };
        }
        self.maintaining = Some(run);
        Vouched::None
    }

    async fn unindexed_rows(&self) -> BTreeMap<String, u64> {
        let indexes = self.table.builder().list().await.unwrap().into_iter();
        indexes.map(|it| (it.name, it.unindexed_rows)).collect()
    }

    async fn assert_nothing_is_left(&self, request: Value) {
        let again = Running::start(&self.table.builder(), "maintain", request).await;
        assert!(again.schedule.is_last, "a second run has work");
    }

    /// Checks the versions since the last check.
    async fn check(&mut self, vouched: Vouched) {
        let latest = self.table.open().await;
        let first = self.history.keys().last().map_or(1, |last| last + 1);
        if first > latest.version_id() {
            return;
        }
        let mut sound = Vec::new();
        for index in self.table.builder().list().await.unwrap() {
            let is_built = vouched == Vouched::Built && index.name == self.column;
            let is_vouched = is_built || vouched == Vouched::All;
            match index.state {
                IndexState::Damaged => assert!(!is_vouched, "{index:?}"),
                _ => sound.push(index.name),
            }
        }
        for version in first..latest.version_id() {
            // It has reserved ids, for a compaction of ours or another's.
            if let Ok(between) = latest.checkout_version(version).await {
                self.rows.assert_in(&between).await;
                self.history.insert(version, self.rows.clone());
            }
        }
        self.rows.assert_in(&latest).await;
        for column in sound {
            assert_answers_in(&latest, &column).await;
        }
        self.history.insert(latest.version_id(), self.rows.clone());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_version_has_its_rows_and_answers_as_they_do() {
    for seed in seeds(24) {
        let (column, config) = index_of_family(seed as usize);
        let stable_row_ids = seed / 4 % 2 == 1;
        println!("seed {seed}: {config:?}, stable row ids {stable_row_ids}");
        let mut sequence = Sequence {
            random: StdRng::seed_from_u64(seed),
            table: events::table(stable_row_ids).await,
            column,
            config,
            next_id: ROWS,
            waiting: None,
            maintaining: None,
            rows: Rows::at_first(),
            history: BTreeMap::new(),
        };
        let (other_column, other) = index_of_family(sequence.random.random_range(0..4));
        let mut first = vec![sequence.config.clone()];
        first.extend((other_column != column).then_some(other));
        sequence.table.builder().execute_all(first).await.unwrap();
        sequence.check(Vouched::All).await;
        for _ in 0..STEPS {
            let vouched = Box::pin(sequence.step()).await;
            Box::pin(sequence.check(vouched)).await;
        }
    }
}
