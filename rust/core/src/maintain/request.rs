//! What a user can ask of `maintain`.

use std::time::Duration;

use lance::Dataset;
use lance::dataset::optimize::CompactionOptions;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

use crate::base::error::Result;
use crate::base::options::Options;

/// A row's place in a rewrite must fit 32 bits.
const MOST_TARGET_ROWS: usize = 1 << 30;
const STARTS_BEFORE_YIELDING: u32 = 2;

/// A request to [`maintain`](crate::DistributedIndexBuilder::maintain) a table.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Maintenance {
    options: Vec<(String, String)>,
    pub(super) dry_run: bool,
    pub(super) indexes: Option<Vec<String>>,
    /// How often the job has started, and when it first did.
    starts: u32,
    first_start_millis: i64,
}

impl Maintenance {
    /// Compacts the table, keeps all its indexes, and removes no version.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets an option, such as `keep_versions` or `compact`. Names take any letter case.
    pub fn option(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.options.push((name.into(), value.to_string()));
        self
    }

    /// With `true`, changes nothing and reports what would be done.
    pub fn dry_run(mut self, dry_run: bool) -> Self {
        self.dry_run = dry_run;
        self
    }

    /// Keeps only these indexes. Fragments under any other are left alone.
    pub fn indexes(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.indexes = Some(names.into_iter().map(Into::into).collect());
        self
    }

    pub(super) fn at_start(mut self, nth: u32) -> Self {
        if nth == 1 {
            self.first_start_millis = chrono::Utc::now().timestamp_millis();
        }
        self.starts = nth;
        self
    }

    /// Once the job keeps losing races, the time from which a new segment shows that another writer
    /// keeps its index too.
    pub(super) fn contested_since(&self) -> Option<i64> {
        (self.starts > STARTS_BEFORE_YIELDING).then_some(self.first_start_millis)
    }
}

/// Checked options, completed from the table's `lance.compaction.*` configuration.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Settings {
    pub compacts: bool,
    pub retrains: bool,
    pub keep_versions: Option<Duration>,
    pub compaction: CompactionOptions,
    /// Names the journal. Requests that would rewrite the same fragments have the same one.
    pub journal: Uuid,
    /// Whether the run leaves the table's newest part to another writer who keeps the indexes.
    pub yields: bool,
}

impl Settings {
    pub fn of(request: &Maintenance, dataset: &Dataset) -> Result<Self> {
        let mut options = Options::new(request.options.clone())?;
        let compacts = options.flag("compact")?.unwrap_or(true);
        let target = options.number("target_rows_per_fragment", 1..=MOST_TARGET_ROWS)?;
        let threshold = options.number("materialize_deletions_threshold", 0.0..=1.0_f32)?;
        let retrains = options.choice("retrain", &["auto", "false"])? != Some("false");
        let an_age = "an age with its unit, such as 90s, 30m, 12h or 7d";
        let keep_versions = options.parsed("keep_versions", an_age, age)?;
        options.finish("maintain")?;

        let mut compaction = CompactionOptions::from_dataset_config(dataset.config())?;
        let target = target.unwrap_or(compaction.target_rows_per_fragment);
        compaction.target_rows_per_fragment = target.clamp(1, MOST_TARGET_ROWS);
        if let Some(threshold) = threshold {
            compaction.materialize_deletions = true;
            compaction.materialize_deletions_threshold = threshold;
        }
        compaction.defer_index_remap = false;
        compaction.has_eager_remappable_index = Some(false);
        let identity = serde_json::to_vec(&(compacts, target, threshold, &request.indexes))?;
        Ok(Self {
            compacts,
            retrains,
            keep_versions,
            compaction,
            journal: Uuid::from_u128(xxh3_128(&identity)),
            yields: false,
        })
    }

    /// The other writer may have an equal request, whose commits would empty a shared journal.
    pub fn start_yielding(&mut self) {
        (self.yields, self.journal) = (true, self.other_journal());
    }

    /// That of the same request when it yields, or when it does not.
    pub fn other_journal(&self) -> Uuid {
        Uuid::from_u128(!self.journal.as_u128())
    }
}

/// A bare number could mean seconds, days or versions, so only 0 goes without a unit.
fn age(text: &str) -> Option<Duration> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let count: u64 = text.strip_suffix(unit)?.parse().ok()?;
    let millis = match unit.trim_start().to_lowercase().as_str() {
        "" if count == 0 => 0,
        "ms" => 1,
        "s" => 1000,
        "m" => 60_000,
        "h" => 3_600_000,
        "d" => 86_400_000,
        _ => return None,
    };
    count.checked_mul(millis).map(Duration::from_millis)
}
