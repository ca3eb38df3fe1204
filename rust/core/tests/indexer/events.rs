//! A table with a column for each family, the ways that others change it, and what it must answer.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Float32Type, Int64Type};
use datafusion::logical_expr::{ident, lit};
use lance::Dataset;
use lance::dataset::optimize::{CompactionOptions, compact_files};
use lance::dataset::{
    ColumnAlteration, MergeInsertBuilder, MergeInsertWriteMode, NewColumnTransform, UpdateBuilder,
    WhenMatched, WhenNotMatched, WriteMode,
};
use lance_index::scalar::FullTextSearchQuery;
use lance_indexer::IndexConfig;

use crate::table::{Table, addresses, batch};

pub const FRAGMENT_ROWS: i64 = 50;
pub const ROWS: i64 = 4 * FRAGMENT_ROWS;
/// Added to a row's value to change it.
pub const SHIFT: i64 = 5000;

/// An index on each family's column, named after it.
pub fn indexes() -> [(&'static str, IndexConfig); 3] {
    [
        (
            "x",
            IndexConfig::new("x", "x", "btree").option("zone_size", 16),
        ),
        ("t", IndexConfig::new("t", "t", "fts")),
        (
            "v",
            IndexConfig::new("v", "v", "ivf_flat").option("num_partitions", 1),
        ),
    ]
}

pub fn rows(ids: impl IntoIterator<Item = i64>, shift: i64) -> RecordBatch {
    let ids = Int64Array::from_iter_values(ids);
    let values = || ids.values().iter().map(|id| id + shift);
    let texts = StringArray::from_iter_values(values().map(|x| format!("w{x} common")));
    let vectors = values().map(|x| Some([Some(x as f32); 4]));
    let vectors = FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(vectors, 4);
    batch([
        ("id", Arc::new(ids.clone()) as _),
        ("x", Arc::new(Int64Array::from_iter_values(values())) as _),
        ("t", Arc::new(texts) as _),
        ("v", Arc::new(vectors) as _),
        ("other", Arc::new(ids.clone()) as _),
    ])
}

pub async fn table(stable_row_ids: bool) -> Table {
    Table::with_row_ids(rows(0..ROWS, 0), FRAGMENT_ROWS as usize, stable_row_ids).await
}

/// What another writer does. The numbers are ranges of `id`.
#[derive(Debug, Clone, Copy)]
pub enum Change {
    Append(i64, i64),
    Delete(i64, i64),
    Update(i64, i64),
    UpdateOtherColumn(i64, i64),
    RewriteInPlace(i64, i64, i64),
    AddColumn,
    RenameColumns,
    CastColumn,
    DropAndAddColumn,
    Compact,
    CompactDeferred,
    CleanUp,
    CleanUpUnverified,
    Overwrite,
    Restore(u64),
}

impl Change {
    pub async fn apply(self, table: &Table) {
        Box::pin(self.run(table, table.open().await)).await.unwrap();
    }

    async fn run(self, table: &Table, mut dataset: Dataset) -> lance::Result<()> {
        let between = |from, to| format!("id >= {from} AND id < {to}");
        let add =
            |name: &str| NewColumnTransform::SqlExpressions(vec![(name.into(), "id * 2".into())]);
        match self {
            Self::Append(from, to) => table.append(rows(from..to, 0)).await,
            Self::Delete(from, to) => table.delete(&between(from, to)).await,
            Self::Update(from, to) | Self::UpdateOtherColumn(from, to) => {
                let mut update =
                    UpdateBuilder::new(Arc::new(dataset)).update_where(&between(from, to))?;
                update = update.set("other", "other + 1")?;
                if matches!(self, Self::Update(..)) {
                    update = update
                        .set("x", &format!("x + {SHIFT}"))?
                        .set("t", "'w5010 common'")?;
                    update = update.set("v", "[-7.0, -7.0, -7.0, -7.0]")?;
                }
                Box::pin(update.build()?.execute()).await?;
            }
            Self::RewriteInPlace(from, to, shift) => {
                let values = rows(from..to, shift).project(&[0, 1, 2, 3])?;
                let mut merge = MergeInsertBuilder::try_new(Arc::new(dataset), vec!["id".into()])?;
                merge
                    .when_matched(WhenMatched::UpdateAll)
                    .when_not_matched(WhenNotMatched::DoNothing);
                merge.write_mode(MergeInsertWriteMode::RewriteColumns);
                let source = RecordBatchIterator::new([Ok(values.clone())], values.schema());
                Box::pin(merge.try_build()?.execute_reader(source)).await?;
            }
            Self::AddColumn => Box::pin(dataset.add_columns(add("twice"), None, None)).await?,
            Self::RenameColumns => {
                for (from, to) in [("x", "y"), ("y", "x")] {
                    let rename = [ColumnAlteration::new(from.into()).rename(to.into())];
                    Box::pin(dataset.alter_columns(&rename)).await?;
                }
            }
            Self::CastColumn => {
                let cast = [ColumnAlteration::new("x".into()).cast_to(DataType::Int32)];
                Box::pin(dataset.alter_columns(&cast)).await?;
            }
            Self::DropAndAddColumn => {
                Box::pin(dataset.drop_columns(&["x"])).await?;
                Box::pin(dataset.add_columns(add("x"), None, None)).await?;
            }
            Self::Compact | Self::CompactDeferred => {
                let options = CompactionOptions {
                    target_rows_per_fragment: 2 * FRAGMENT_ROWS as usize,
                    defer_index_remap: matches!(self, Self::CompactDeferred),
                    ..CompactionOptions::default()
                };
                Box::pin(compact_files(&mut dataset, options, None)).await?;
            }
            Self::CleanUp | Self::CleanUpUnverified => {
                let unverified = matches!(self, Self::CleanUpUnverified);
                let age = chrono::Duration::zero();
                dataset
                    .cleanup_old_versions(age, Some(unverified), None)
                    .await?;
            }
            Self::Overwrite => {
                table
                    .write(rows(0..ROWS, SHIFT), WriteMode::Overwrite)
                    .await
            }
            Self::Restore(version) => {
                let mut then = dataset.checkout_version(version).await?;
                Box::pin(then.restore()).await?;
            }
        }
        Ok(())
    }
}

fn ids(found: &RecordBatch) -> Vec<i64> {
    let mut ids = found["id"].as_primitive::<Int64Type>().values().to_vec();
    ids.sort_unstable();
    ids
}

/// Requires that stock Lance, using the index on `column`, answers as the rows do.
pub async fn assert_answers(table: &Table, column: &str) {
    assert_answers_in(&table.open().await, column).await;
}

pub async fn assert_answers_in(dataset: &Dataset, column: &str) {
    match column {
        "x" => Box::pin(assert_filters(dataset)).await,
        "t" => Box::pin(assert_words(dataset)).await,
        _ => Box::pin(assert_neighbours(dataset)).await,
    }
}

async fn assert_filters(dataset: &Dataset) {
    let x = || ident("x");
    for filter in [
        x().lt(lit(60_i64)),
        x().gt_eq(lit(SHIFT)),
        x().not_eq(lit(70_i64)),
    ] {
        let indexed = addresses(dataset, &filter, true).await;
        assert_eq!(
            indexed,
            addresses(dataset, &filter, false).await,
            "{filter}"
        );
    }
}

async fn assert_words(dataset: &Dataset) {
    let all = dataset
        .scan()
        .project(&["id", "t"])
        .unwrap()
        .try_into_batch()
        .await
        .unwrap();
    let search = async |words: &str, limit| {
        let query = FullTextSearchQuery::new(words.into())
            .with_column("t".into())
            .unwrap();
        let mut scan = dataset.scan();
        scan.project(&["id"])
            .unwrap()
            .full_text_search(query.limit(limit))
            .unwrap();
        ids(&scan.try_into_batch().await.unwrap())
    };
    for word in ["w10", "w60", "w5010", "w5060", "common"] {
        let texts = all["t"].as_string::<i32>().iter().flatten();
        let has_word = texts.map(|text| Some(text.split(' ').any(|own| own == word)));
        let right = arrow::compute::filter_record_batch(&all, &has_word.collect()).unwrap();
        assert_eq!(search(word, None).await, ids(&right), "{word}");
    }
    let top = search("common w1 w2 w3 w4 w5", Some(5)).await;
    assert_eq!(top.len(), all.num_rows().min(5), "the top five");
}

async fn assert_neighbours(dataset: &Dataset) {
    for point in [10.1, 60.1, 5010.1] {
        let mut distances = Vec::new();
        for use_index in [true, false] {
            let mut scan = dataset.scan();
            let query = Float32Array::from(vec![point; 4]);
            scan.project(&["v"])
                .unwrap()
                .nearest("v", &query, 5)
                .unwrap()
                .use_index(use_index);
            let found = scan.try_into_batch().await.unwrap();
            let own = found["v"]
                .as_fixed_size_list()
                .values()
                .as_primitive::<Float32Type>();
            distances.push(own.values().to_vec());
        }
        assert_eq!(distances[0], distances[1], "nearest to {point}");
    }
}

pub async fn assert_covered(table: &Table, index: &str) {
    let indexes = table.builder().list().await.unwrap();
    let index = indexes.iter().find(|info| info.name == index).unwrap();
    assert_eq!(index.unindexed_fragments, 0, "{index:?}");
}
