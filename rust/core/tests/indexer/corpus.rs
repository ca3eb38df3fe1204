//! Seeded sentences, and the means to commit wrong indexes as stock Lance allows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, ListBuilder, StringArray, StringBuilder};
use lance::dataset::CommitBuilder;
use lance::dataset::transaction::{Operation, Transaction};
use lance::index::DatasetIndexExt;
use lance_index::{IndexParams, IndexType};
use lance_indexer::IndexConfig;
use lance_table::format::IndexMetadata;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::table::Table;

pub const INDEX: &str = "idx";

const WORDS: [&str; 16] = [
    "the",
    "river",
    "Rivers",
    "bank",
    "running",
    "runs",
    "café",
    "stone",
    "store",
    "of",
    "light",
    "night",
    "parseValue",
    "harbour",
    "quiet",
    "zebra",
];

pub fn ids(rows: Range<i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(rows))
}

/// Up to eight words, the earlier ones of the list more often. Rows 100 to 199, a whole fragment
/// in most tests, and every thirteenth have none.
pub fn words(row: i64) -> Option<Vec<&'static str>> {
    if row % 13 == 0 || (100..200).contains(&row) {
        return None;
    }
    let mut rng = StdRng::seed_from_u64(row as u64);
    let count = rng.random_range(0..9);
    let mut word = || WORDS[rng.random_range(0..16).min(rng.random_range(0..16))];
    Some((0..count).map(|_| word()).collect())
}

pub fn sentences(rows: Range<i64>) -> ArrayRef {
    let sentences = rows.map(|row| Some(words(row)?.join(" ")));
    Arc::new(StringArray::from_iter(sentences))
}

pub fn word_lists(rows: Range<i64>) -> ArrayRef {
    let mut lists = ListBuilder::new(StringBuilder::new());
    for row in rows {
        lists.append_option(words(row).map(|words| words.into_iter().map(Some)));
    }
    Arc::new(lists.finish())
}

pub fn config(column: &str, kind: &str, options: &[(&str, &str)]) -> IndexConfig {
    let config = IndexConfig::new(INDEX, column, kind).replace(true);
    (options.iter()).fold(config, |config, (name, value)| config.option(*name, value))
}

impl Table {
    pub async fn create(&self, column: &str, kind: &str, options: &[(&str, &str)]) {
        let builder = self.builder().workers(4);
        let built = Box::pin(builder.execute(config(column, kind, options))).await;
        built.unwrap_or_else(|error| panic!("{kind} with {options:?}: {error}"));
    }

    /// Requires that the refresh leaves no fragment out.
    pub async fn refresh(&self) {
        let request = lance_indexer::Request::Refresh(lance_indexer::Upkeep::new(INDEX));
        Box::pin(self.builder().execute(request)).await.unwrap();
        assert_eq!(self.builder().list().await.unwrap()[0].unindexed_rows, 0);
    }

    pub async fn create_by_lance(&self, column: &str, kind: IndexType, params: &dyn IndexParams) {
        let (mut dataset, columns) = (self.open().await, [column]);
        let created = dataset.create_index(&columns, kind, Some(INDEX.into()), params, true);
        created.await.unwrap();
    }

    /// An uncommitted segment by stock Lance.
    pub async fn segment_by_lance(
        &self,
        column: &str,
        kind: IndexType,
        params: &dyn IndexParams,
        fragments: Range<u32>,
    ) -> IndexMetadata {
        let (mut dataset, columns) = (self.open().await, [column]);
        let mut builder = dataset
            .create_index_builder(&columns, kind, params)
            .name(INDEX.into())
            .fragments(fragments.collect());
        builder.execute_uncommitted().await.unwrap()
    }

    /// Makes these the index's segments, with none of Lance's checks.
    pub async fn commit_unchecked(&self, new_indices: Vec<IndexMetadata>) {
        let dataset = Arc::new(self.open().await);
        let operation = Operation::CreateIndex {
            new_indices,
            removed_indices: self.segments(INDEX).await,
        };
        let transaction = Transaction::new(dataset.version_id(), operation, None);
        let commit = CommitBuilder::new(dataset).execute(transaction);
        Box::pin(commit).await.unwrap();
    }

    /// Makes the index's last segment claim all the fragments that no segment covers.
    pub async fn overstate_coverage(&self) {
        let mut segments = self.segments(INDEX).await;
        let mut uncovered = self.open().await.fragment_bitmap().as_ref().clone();
        for segment in &segments {
            uncovered -= segment.fragment_bitmap.as_ref().unwrap();
        }
        let last = segments.last_mut().unwrap();
        *last.fragment_bitmap.as_mut().unwrap() |= uncovered;
        self.commit_unchecked(segments).await;
    }

    pub async fn assert_fault(&self, words: &str) {
        let faults = self.builder().verify(INDEX).await.unwrap().faults;
        let found = faults.iter().any(|fault| fault.contains(words));
        assert!(found, "no '{words}' in {faults:?}");
    }
}
