//! A vector segment's files are laid out as Lance's own builder does it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{AsArray, FixedSizeListArray, Float32Array, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Fields, Schema, UInt64Type};
use lance::dataset::WriteParams;
use lance_arrow::FixedSizeListArrayExt;
use lance_file::version::LanceFileVersion;
use lance_index::vector::hnsw::builder::HNSW_METADATA_KEY;
use lance_index::{INDEX_AUXILIARY_FILE_NAME, INDEX_FILE_NAME, IndexType};

use crate::corpus::{INDEX, config};
use crate::embeddings::{KINDS, options, recall, rows_of, with_the_model_of};
use crate::table::{Table, batch};

const VERSIONS: [LanceFileVersion; 3] = [
    LanceFileVersion::V2_0,
    LanceFileVersion::V2_1,
    LanceFileVersion::V2_2,
];

fn params(version: LanceFileVersion, fragment_rows: usize) -> WriteParams {
    WriteParams {
        max_rows_per_file: fragment_rows,
        data_storage_version: Some(version),
        ..WriteParams::default()
    }
}

/// Each file's columns and metadata. No two builds have the same graphs.
async fn layout(table: &Table) -> Vec<(Fields, HashMap<String, String>)> {
    let (segment, mut layout) = (table.segments(INDEX).await.remove(0), Vec::new());
    for name in [INDEX_FILE_NAME, INDEX_AUXILIARY_FILE_NAME] {
        let mut schema = Schema::from(table.index_file(&segment, name).await.schema());
        if let Some(graphs) = schema.metadata.get_mut(HNSW_METADATA_KEY) {
            let each: Vec<String> = serde_json::from_str(graphs).unwrap();
            *graphs = format!("{} graphs", each.len());
        }
        (schema.metadata).retain(|key, _| !key.starts_with("io.lanceindexer."));
        layout.push((schema.fields, schema.metadata));
    }
    layout
}

#[tokio::test(flavor = "multi_thread")]
async fn columns_and_metadata_are_those_of_lances_builder() {
    let elements = [DataType::Float32, DataType::Float16, DataType::Float64];
    for (version, element) in VERSIONS.into_iter().zip(elements) {
        let table = Table::with_params(rows_of(0..600, &element), params(version, 100)).await;
        for kind in KINDS {
            table.create("vector", kind, &options(kind, "l2")).await;
            table.assert_verified(INDEX).await;
            let ours = layout(&table).await;
            let params = with_the_model_of(&table, kind, "l2").await;
            (table.create_by_lance("vector", IndexType::Vector, &params)).await;
            assert_eq!(ours, layout(&table).await, "{kind} of {element}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn codes_stay_with_their_rows_over_many_pages() {
    const FRAGMENT_ROWS: u64 = 50_000;
    // 38 MB, and no number twice.
    let numbers = Float32Array::from_iter_values((0..200_000 * 48).map(|number| number as f32));
    let vectors = Arc::new(FixedSizeListArray::try_new_from_values(numbers, 48).unwrap());
    for version in VERSIONS {
        let rows = batch([("vector", vectors.clone())]);
        let table = Table::with_params(rows, params(version, FRAGMENT_ROWS as usize)).await;
        let options = [("num_partitions", "20"), ("max_iters", "2")];
        table.create("vector", "ivf_flat", &options).await;
        table.assert_verified(INDEX).await;

        let segment = table.segments(INDEX).await.remove(0);
        let file = table.index_file(&segment, INDEX_AUXILIARY_FILE_NAME).await;
        assert_eq!(file.num_rows(), 200_000);
        for range in [0..200_000, 120_001..120_007] {
            let stored = file.read_range(range, None).await.unwrap();
            let ids = stored["_rowid"].as_primitive::<UInt64Type>();
            let rows: UInt32Array = ids.unary(|id| ((id >> 32) * FRAGMENT_ROWS) as u32 + id as u32);
            let expected = take(vectors.as_ref(), &rows, None).unwrap();
            assert!(stored["flat"].to_data() == expected.to_data(), "{version}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_merge_with_little_memory_writes_the_same_codes_a_piece_at_a_time() {
    let table = Table::new(rows_of(0..3000, &DataType::Float32), 500).await;
    for kind in ["ivf_flat", "ivf_sq", "ivf_hnsw_sq"] {
        let mut files = Vec::new();
        for budget in [64 << 10, 64 << 20] {
            let builder = table.builder().workers(3).task_memory_budget(budget);
            let request = config("vector", kind, &options(kind, "l2"));
            builder.execute(request).await.unwrap();
            assert!(recall(&table, "l2").await > 0.9, "{kind}");
            let segment = table.segments(INDEX).await.remove(0);
            let file = table.index_file(&segment, INDEX_AUXILIARY_FILE_NAME).await;
            let codes = file.read_range(0..file.num_rows(), None).await.unwrap();
            files.push(codes.columns().to_vec());
        }
        assert!(files[0] == files[1], "{kind}");
    }
}
