//! Seeded vectors, Lance's parameters for each kind of vector index, and recall by brute force.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeListArray, Float32Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type};
use lance::Dataset;
use lance::index::DatasetIndexInternalExt;
use lance::index::vector::{StageParams, VectorIndexParams};
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::pb::VectorIndexDetails;
use lance_index::vector::VectorIndex;
use lance_index::vector::bq::RQBuildParams;
use lance_index::vector::ivf::IvfBuildParams;
use lance_index::vector::pq::PQBuildParams;
use lance_index::vector::quantizer::Quantizer;
use lance_linalg::distance::DistanceType;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::corpus::{INDEX, ids};
use crate::table::{Table, batch};

pub const DIMENSION: usize = 16;
pub const KINDS: [&str; 7] = [
    "ivf_flat",
    "ivf_pq",
    "ivf_sq",
    "ivf_rq",
    "ivf_hnsw_flat",
    "ivf_hnsw_pq",
    "ivf_hnsw_sq",
];

/// Each hundred rows have a scale of their own, so that workers who trained alone would disagree.
pub fn vector(row: i64) -> Vec<f32> {
    let mut rng = StdRng::seed_from_u64(row as u64);
    let scale = [20.0, 100.0, 35.0, 60.0, 50.0][row as usize / 100 % 5];
    (0..DIMENSION)
        .map(|_| rng.random_range(-scale..scale))
        .collect()
}

/// Every seventeenth is null, and so are rows 200 to 299: a whole fragment.
pub fn vectors(rows: Range<i64>, element: &DataType) -> ArrayRef {
    let shift = if *element == DataType::UInt8 {
        128.0
    } else {
        0.0
    };
    let values = rows.clone().flat_map(vector).map(|value| value + shift);
    let values = cast(&Float32Array::from_iter_values(values), element).unwrap();
    let valid = rows.map(|row| row % 17 != 0 && !(200..300).contains(&row));
    let item = Arc::new(Field::new("item", element.clone(), true));
    Arc::new(FixedSizeListArray::new(
        item,
        DIMENSION as i32,
        values,
        Some(valid.collect()),
    ))
}

pub fn rows_of(range: Range<i64>, element: &DataType) -> RecordBatch {
    batch([
        ("id", ids(range.clone())),
        ("vector", vectors(range, element)),
    ])
}

pub fn rows(range: Range<i64>) -> RecordBatch {
    rows_of(range, &DataType::Float32)
}

pub fn options(kind: &str, metric: &'static str) -> Vec<(&'static str, &'static str)> {
    let mut options = vec![
        ("metric", metric),
        ("Num_Partitions", "3"),
        ("max_iters", "4"),
    ];
    options.extend(kind.ends_with("pq").then_some(("num_sub_vectors", "8")));
    options
}

pub fn lance_params(kind: &str, metric: &str, ivf: IvfBuildParams) -> VectorIndexParams {
    let metric = DistanceType::try_from(metric).unwrap();
    let ivf = IvfBuildParams {
        max_iters: 4,
        ..ivf
    };
    let mut params = VectorIndexParams::with_ivf_flat_params(metric, ivf);
    (params.stages).extend(
        kind.contains("hnsw")
            .then(|| StageParams::Hnsw(Default::default())),
    );
    params.stages.extend(match &kind[kind.len() - 2..] {
        "pq" => Some(StageParams::PQ(PQBuildParams {
            max_iters: 4,
            ..PQBuildParams::new(8, 8)
        })),
        "sq" => Some(StageParams::SQ(Default::default())),
        "rq" => Some(StageParams::RQ(RQBuildParams::default())),
        _ => None,
    });
    params
}

pub async fn opened(table: &Table) -> Vec<Arc<dyn VectorIndex>> {
    let (dataset, mut opened) = (table.open().await, Vec::new());
    for segment in table.segments(INDEX).await {
        let index = dataset.open_vector_index("vector", &segment.uuid, &NoOpMetricsCollector);
        opened.push(index.await.unwrap());
    }
    opened
}

/// Lance's parameters with all that they can carry of the model of the table's index.
pub async fn with_the_model_of(table: &Table, kind: &str, metric: &str) -> VectorIndexParams {
    let index = opened(table).await.remove(0);
    let centroids = Arc::new(index.ivf_model().centroids.clone().unwrap());
    let ivf = IvfBuildParams::try_with_centroids(3, centroids).unwrap();
    let mut params = lance_params(kind, metric, ivf);
    match (params.stages.last_mut(), index.quantizer()) {
        (Some(StageParams::PQ(params)), Quantizer::Product(pq)) => {
            params.codebook = Some(pq.codebook.values().clone());
        }
        (Some(StageParams::RQ(params)), Quantizer::Rabit(rq)) => {
            params.rotation = Some(rq.metadata_ref().clone());
        }
        _ => {}
    }
    params
}

/// The ids of the ten nearest rows, through the index or by brute force.
pub async fn nearest(
    dataset: &Dataset,
    column: &str,
    query: &dyn Array,
    metric: &str,
    use_index: bool,
) -> Vec<i64> {
    let mut scan = dataset.scan();
    scan.nearest(column, query, 10).unwrap().nprobes(8).ef(100);
    // Coarse codes need not rank a row first for its own vector. This orders the same ten exactly.
    scan.refine(1);
    scan.distance_metric(metric.try_into().unwrap());
    scan.use_index(use_index)
        .project(&["id", "_distance"])
        .unwrap();
    let found = Box::pin(scan.try_into_batch()).await.unwrap();
    found["id"].as_primitive::<Int64Type>().values().to_vec()
}

pub async fn recall(table: &Table, metric: &str) -> f64 {
    let (dataset, mut hits) = (table.open().await, 0);
    for row in (1000..1500).step_by(50) {
        let query = Float32Array::from(vector(row));
        let right = nearest(&dataset, "vector", &query, metric, false).await;
        let found = nearest(&dataset, "vector", &query, metric, true).await;
        hits += found.iter().filter(|hit| right.contains(hit)).count();
    }
    hits as f64 / 100.0
}

pub fn details(segment: &lance_table::format::IndexMetadata) -> (VectorIndexDetails, i32) {
    let details = segment.index_details.as_ref().unwrap();
    let mut details: VectorIndexDetails = details.to_msg().unwrap();
    (details.runtime_hints).retain(|name, _| name.starts_with("lance."));
    (details, segment.index_version)
}
