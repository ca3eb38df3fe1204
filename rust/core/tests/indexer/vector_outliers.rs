//! A few outliers cost the other vectors no recall, under any quantizer.

use std::sync::Arc;

use arrow::array::{FixedSizeListArray, Float32Array};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use lance_arrow::FixedSizeListArrayExt;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::corpus::{INDEX, ids};
use crate::embeddings::{DIMENSION, recall};
use crate::table::{Table, batch};

const ROWS: usize = 2000;

/// Every `step`th vector is `factor` times as long.
async fn table(element: &DataType, step: usize, factor: f32) -> Table {
    let mut random = StdRng::seed_from_u64(0);
    let numbers = (0..ROWS * DIMENSION).map(|at| {
        let is_outlier = (at / DIMENSION).is_multiple_of(step);
        random.random_range(-60.0..60.0) * if is_outlier { factor } else { 1.0 }
    });
    let numbers = cast(&Float32Array::from_iter_values(numbers), element).unwrap();
    let vectors = FixedSizeListArray::try_new_from_values(numbers, DIMENSION as i32).unwrap();
    let columns = [("id", ids(0..ROWS as i64)), ("vector", Arc::new(vectors))];
    Table::new(batch(columns), 500).await
}

#[tokio::test(flavor = "multi_thread")]
async fn recall_is_that_of_the_table_without_outliers() {
    use DataType::{Float32, Float64};
    let (one, four) = (("num_partitions", "1"), ("num_partitions", "4"));
    let cases: [(_, _, _, &[_]); 7] = [
        (Float32, 500, "ivf_sq", &[four]),
        (Float64, 100, "ivf_hnsw_sq", &[one]),
        (Float32, 500, "ivf_rq", &[one]),
        (Float64, 500, "ivf_rq", &[one]),
        (Float32, 100, "ivf_rq", &[four]),
        (Float32, 25, "ivf_pq", &[four, ("num_sub_vectors", "8")]),
        (
            Float32,
            100,
            "ivf_pq",
            &[one, ("num_sub_vectors", "16"), ("num_bits", "4")],
        ),
    ];
    for (element, step, kind, options) in cases {
        let mut recalls = Vec::new();
        for factor in [1.0, 1e5] {
            let table = table(&element, step, factor).await;
            table.create("vector", kind, options).await;
            table.assert_verified(INDEX).await;
            recalls.push(recall(&table, "l2").await);
        }
        let what = format!("{kind} of {element} with {options:?}: {recalls:?}");
        assert!(recalls[0] > 0.7 && recalls[1] > recalls[0] - 0.08, "{what}");
    }
}
