//! Each way of merging works on an object store as it does on a disk.

use std::sync::Arc;

use arrow::array::{FixedSizeListArray, Int64Array, StringArray};
use arrow::datatypes::Float32Type;
use datafusion::logical_expr::{ident, lit};
use lance::dataset::WriteParams;
use lance_indexer::IndexConfig;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::stages::{commit, prepare};
use crate::table::{Store, Table, batch};

const ROWS: i64 = 600;

#[tokio::test(flavor = "multi_thread")]
async fn every_family_builds_on_an_object_store() {
    let mut random = StdRng::seed_from_u64(0);
    let vectors = (0..ROWS).map(|_| Some([(); 8].map(|()| Some(random.random::<f32>()))));
    let vectors = FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(vectors, 8);
    let texts = StringArray::from_iter_values((0..ROWS).map(|n| format!("word{} fox", n % 50)));
    let numbers = Int64Array::from_iter_values((0..ROWS).map(|n| n * 7 % 100));
    let rows = batch([
        ("x", Arc::new(numbers) as _),
        ("t", Arc::new(texts) as _),
        ("v", Arc::new(vectors) as _),
    ]);
    let params = WriteParams {
        max_rows_per_file: 200,
        ..WriteParams::default()
    };
    for (column, kinds) in [
        ("x", &["btree", "bitmap", "zonemap", "bloomfilter"][..]),
        ("t", &["fts", "ngram", "fm"]),
        (
            "v",
            &["ivf_flat", "ivf_pq", "ivf_sq", "ivf_rq", "ivf_hnsw_sq"],
        ),
    ] {
        for kind in kinds {
            println!("{kind}");
            let table = Table::on(Store::Memory, rows.clone(), params.clone()).await;
            let mut config = IndexConfig::new("idx", column, *kind).option("build_partitions", 3);
            if column == "v" {
                config = config.option("num_partitions", 3);
            }
            if *kind == "ivf_pq" {
                config = config.option("num_sub_vectors", 2);
            }
            let committed = commit(&prepare(&table.builder(), config).await)
                .await
                .unwrap();
            assert_eq!(committed.rows, ROWS as u64);
            table.assert_verified("idx").await;
            if column == "x" {
                table
                    .assert_equals_scan(&[ident("x").eq(lit(14_i64))])
                    .await;
            }
            assert_eq!(table.list("_indices").len(), committed.segments.len());
            assert_eq!(table.list("_index_builds"), [""; 0]);
        }
    }
}
