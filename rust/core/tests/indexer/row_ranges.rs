//! Tasks share one large fragment, whatever the kind.

use std::sync::Arc;

use arrow::array::{Int64Array, StringArray};
use arrow::datatypes::DataType;
use datafusion::prelude::{col, lit};

use crate::corpus::{INDEX, config, ids, sentences, word_lists};
use crate::embeddings::vectors;
use crate::stages;
use crate::table::{Table, batch};

const ROWS: i64 = 100_000;

/// One fragment, which three tasks share. The second finds no live row, and rows are deleted at
/// the edges of the others.
async fn table(stable_row_ids: bool) -> Table {
    let groups = Int64Array::from_iter_values((0..ROWS).map(|row| row / 1000));
    let names = StringArray::from_iter_values((0..ROWS).map(|row| format!("n{}", row % 97)));
    let rows = batch([
        ("id", ids(0..ROWS)),
        ("bucket", Arc::new(groups)),
        ("name", Arc::new(names)),
        ("text", sentences(0..ROWS)),
        ("tags", word_lists(0..ROWS)),
        ("vector", vectors(0..ROWS, &DataType::Float32)),
    ]);
    let table = Table::with_row_ids(rows, ROWS as usize, stable_row_ids).await;
    (table.delete("id BETWEEN 32760 AND 65540 OR id % 20 = 0")).await;
    table
}

async fn build_in_three(table: &Table, column: &str, kind: &str, options: &[(&str, &str)]) {
    let builder = table.builder().workers(3);
    let build = stages::prepare(&builder, config(column, kind, options)).await;
    let readers = match build.plan.split_count() {
        0 => build.plan.partition_count(),
        splits => splits,
    };
    assert_eq!(readers, 3, "{kind}");
    stages::commit(&build).await.unwrap();
    table.assert_verified(INDEX).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn filters_equal_a_scan_across_the_cuts() {
    let filters = [32, 65, 99].map(|bucket: i64| col("bucket").eq(lit(bucket)));
    for stable_row_ids in [false, true] {
        let table = table(stable_row_ids).await;
        for kind in ["btree", "bitmap", "zonemap", "bloomfilter"] {
            build_in_three(&table, "bucket", kind, &[("build_partitions", "3")]).await;
            table.assert_equals_scan(&filters).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn texts_and_vectors_are_held_once() {
    let table = table(false).await;
    for (column, kind, options) in [
        ("text", "fts", &[][..]),
        ("name", "fts", &[("base_tokenizer", "raw")]),
        ("name", "ngram", &[("build_partitions", "3")]),
        (
            "name",
            "minhash",
            &[("num_hashes", "4"), ("num_bands", "2")],
        ),
        ("name", "fm", &[]),
        ("tags", "label_list", &[("build_partitions", "3")]),
        ("vector", "ivf_sq", &[("num_partitions", "4")]),
    ] {
        build_in_three(&table, column, kind, options).await;
    }
}
