//! The codes of wide vectors, which this library's kernels make, against those that Lance makes.

use std::sync::Arc;

use arrow::array::{AsArray, FixedSizeListArray, Float32Array, RecordBatch};
use arrow::compute::{cast, sort_to_indices, take_record_batch};
use arrow::datatypes::{DataType, Float32Type, Int64Type};
use lance::index::vector::StageParams;
use lance_arrow::FixedSizeListArrayExt;
use lance_index::{INDEX_AUXILIARY_FILE_NAME, IndexType};
use lance_linalg::distance::DistanceType;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::corpus::{INDEX, ids};
use crate::embeddings::with_the_model_of;
use crate::table::{Table, batch};

const ROWS: usize = 300;

fn vectors(seed: u64, rows: usize, dimension: usize) -> FixedSizeListArray {
    let mut random = StdRng::seed_from_u64(seed);
    let numbers = (0..rows * dimension).map(|_| random.random_range(-1.0..2.0));
    let numbers = Float32Array::from_iter_values(numbers);
    FixedSizeListArray::try_new_from_values(numbers, dimension as i32).unwrap()
}

async fn table_of(vectors: &FixedSizeListArray, element: &DataType) -> Table {
    let numbers = cast(vectors.values(), element).unwrap();
    let vectors = FixedSizeListArray::try_new_from_values(numbers, vectors.value_length());
    let vectors = Arc::new(vectors.unwrap());
    Table::new(
        batch([("id", ids(0..ROWS as i64)), ("vector", vectors)]),
        100,
    )
    .await
}

/// In the order of their rows.
async fn stored(table: &Table) -> RecordBatch {
    let segment = table.segments(INDEX).await.remove(0);
    let file = table.index_file(&segment, INDEX_AUXILIARY_FILE_NAME).await;
    let codes = file.read_range(0..file.num_rows(), None).await.unwrap();
    let order = sort_to_indices(&codes["_rowid"], None, None).unwrap();
    take_record_batch(&codes, &order).unwrap()
}

/// The root of the mean square by which the index misjudges the distances of all rows.
async fn error(table: &Table, rows: &FixedSizeListArray, metric: &str) -> f32 {
    const QUERIES: usize = 8;
    let (dataset, mut squares) = (table.open().await, 0.0);
    let metric = DistanceType::try_from(metric).unwrap();
    for query in vectors(1, QUERIES, rows.value_length() as usize)
        .iter()
        .flatten()
    {
        let right = metric.arrow_batch_func()(&query, rows).unwrap();
        let mut scan = dataset.scan();
        scan.nearest("vector", &query, ROWS).unwrap().nprobes(3);
        scan.distance_metric(metric);
        scan.project(&["id", "_distance"]).unwrap();
        let found = Box::pin(scan.try_into_batch()).await.unwrap();
        assert_eq!(found.num_rows(), ROWS);
        let ids = found["id"].as_primitive::<Int64Type>().values();
        let distances = found["_distance"].as_primitive::<Float32Type>().values();
        for (id, distance) in ids.iter().zip(distances) {
            squares += (distance - right.value(*id as usize)).powi(2);
        }
    }
    (squares / (QUERIES * ROWS) as f32).sqrt()
}

#[tokio::test(flavor = "multi_thread")]
async fn rabitq_estimates_distances_as_well_as_with_lances_codes() {
    use DataType::{Float16, Float32};
    for (dimension, bits, metric, element) in [
        (768, 5, "l2", Float32),
        (768, 9, "dot", Float32),
        (384, 2, "l2", Float32),
        (264, 4, "l2", Float16),
        (256, 7, "l2", Float32),
        (136, 1, "dot", Float32),
        (128, 3, "dot", Float32),
        (72, 6, "l2", Float32),
        (64, 8, "l2", Float32),
    ] {
        let (rows, number) = (vectors(0, ROWS, dimension), bits.to_string());
        let table = table_of(&rows, &element).await;
        let options = [
            ("metric", metric),
            ("num_partitions", "3"),
            ("num_bits", &number),
        ];
        table.create("vector", "ivf_rq", &options).await;
        table.assert_verified(INDEX).await;
        let (ours, our_error) = (stored(&table).await, error(&table, &rows, metric).await);

        let mut params = with_the_model_of(&table, "ivf_rq", metric).await;
        if let Some(StageParams::RQ(params)) = params.stages.last_mut() {
            params.num_bits = bits;
        }
        (table.create_by_lance("vector", IndexType::Vector, &params)).await;
        table.assert_verified(INDEX).await;
        let (lances, its_error) = (stored(&table).await, error(&table, &rows, metric).await);

        let what = format!("{bits} bits of {dimension}: {our_error} against {its_error}");
        println!("{what}");
        assert!(our_error < 1.07 * its_error, "{what}");
        assert_eq!(ours.schema().fields, lances.schema().fields);
        for name in ["__add_factors", "__scale_factors", "__error_factors"] {
            let [ours, lances] = [&ours, &lances].map(|it| it[name].as_primitive::<Float32Type>());
            let size = lances
                .values()
                .iter()
                .fold(0.0, |most, x| x.abs().max(most));
            let mut pairs = ours.values().iter().zip(lances.values());
            assert!(
                pairs.all(|(a, b)| (a - b).abs() < 1e-2 * size),
                "{name}, {what}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn scalar_and_normalised_codes_are_lances_to_the_bit() {
    let table = table_of(&vectors(0, ROWS, 100), &DataType::Float32).await;
    for (kind, metric) in [
        ("ivf_sq", "l2"),
        ("ivf_sq", "cosine"),
        ("ivf_flat", "cosine"),
    ] {
        let options = [("metric", metric), ("num_partitions", "3")];
        table.create("vector", kind, &options).await;
        let ours = stored(&table).await;
        let params = with_the_model_of(&table, kind, metric).await;
        (table.create_by_lance("vector", IndexType::Vector, &params)).await;
        assert!(
            ours.columns() == stored(&table).await.columns(),
            "{kind}, {metric}"
        );
    }
}
