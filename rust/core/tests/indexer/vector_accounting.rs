//! A vector segment holds each vector once, whichever workers and runs built its partitions.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeListArray, ListArray, UInt8Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, UInt64Type};
use lance_arrow::FixedSizeListArrayExt;
use lance_index::INDEX_AUXILIARY_FILE_NAME;
use lance_indexer::{ErrorKind, PartitionResult, Plan};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use crate::corpus::{INDEX, config};
use crate::embeddings::{DIMENSION, rows};
use crate::stages;
use crate::table::{Table, assert_refused, batch};

/// The row id of each code, ascending.
async fn held(table: &Table) -> Vec<u64> {
    let segment = table.segments(INDEX).await.remove(0);
    let file = table.index_file(&segment, INDEX_AUXILIARY_FILE_NAME).await;
    let ids = file.read_range(0..file.num_rows(), Some(&["_rowid"])).await;
    let ids = ids.unwrap()["_rowid"].as_primitive::<UInt64Type>().clone();
    let mut ids = ids.values().to_vec();
    ids.sort_unstable();
    ids
}

/// A plan or a result with another body.
fn edited(document: &[u8], edit: impl FnOnce(&mut Value)) -> Vec<u8> {
    let mut document: Value = serde_json::from_slice(document).unwrap();
    edit(&mut document["body"]);
    let checksum = xxh3_64(document["body"].to_string().as_bytes());
    document["checksum"] = json!(format!("{checksum:016x}"));
    document.to_string().into_bytes()
}

#[tokio::test(flavor = "multi_thread")]
async fn partitions_from_different_runs_fit_together_under_very_many_centroids() {
    const WIDE: usize = 1024;
    for (element, kind, centroids, per_row) in [
        (DataType::Float32, "ivf_hnsw_sq", 4200, 1),
        (DataType::Float16, "ivf_hnsw_sq", 4200, 40),
        (DataType::Float64, "ivf_hnsw_flat", 1100, 1),
        (DataType::UInt8, "ivf_hnsw_flat", 1100, 1),
    ] {
        let rows = (centroids + 1000) / per_row;
        let words = (0..rows * per_row * WIDE / 8).map(|n| xxh3_64(&n.to_le_bytes()));
        let bytes: Vec<u8> = words.flat_map(u64::to_le_bytes).collect();
        let mut options = vec![("build_partitions", "2".to_string())];
        match centroids {
            // Lance would train these, and slowly.
            1100 => options.push(("ivf_centroids", format!("{:?}", &bytes[..1100 * WIDE]))),
            _ => options.extend([
                ("num_partitions", centroids.to_string()),
                ("max_iters", "1".to_string()),
            ]),
        }
        let numbers = cast(&UInt8Array::from(bytes), &element).unwrap();
        let vectors = FixedSizeListArray::try_new_from_values(numbers, WIDE as i32).unwrap();
        let mut column: ArrayRef = Arc::new(vectors);
        if per_row > 1 {
            let item = Arc::new(Field::new_list_field(column.data_type().clone(), true));
            let offsets = OffsetBuffer::from_lengths(vec![per_row; rows]);
            column = Arc::new(ListArray::new(item, offsets, column, None));
        }
        let table = Table::new(batch([("vector", column)]), rows).await;
        let options: Vec<_> = options.iter().map(|(k, v)| (*k, v.as_str())).collect();
        let plan = table.builder().plan(config("vector", kind, &options)).await;
        let plan = plan.unwrap();

        let other = table.builder().workers(1).task_memory_budget(3 << 20);
        let mut partitions = stages::build(&table.builder(), &plan, [0]).await;
        partitions.extend(stages::build(&other, &plan, [1]).await);
        let build = stages::merge(&other, plan, &partitions).await;
        stages::commit(&build).await.unwrap();

        let each_vector = (0..rows * per_row).map(|vector| (vector / per_row) as u64);
        assert!(held(&table).await.into_iter().eq(each_vector), "{element}");
    }
}

/// Rows 0 to 99 lie at one centroid, and rows 100 to 199 at the other.
async fn two_clusters() -> (Table, [String; 2]) {
    let numbers = (0..200 * DIMENSION).map(|at| (at / DIMENSION / 100 * 200 + at % 7) as u8);
    let numbers = cast(&UInt8Array::from_iter_values(numbers), &DataType::Float32).unwrap();
    let vectors = FixedSizeListArray::try_new_from_values(numbers, DIMENSION as i32).unwrap();
    let table = Table::new(batch([("vector", Arc::new(vectors) as _)]), 50).await;
    let (low, high) = ([0; DIMENSION], [200; DIMENSION]);
    let centroids = [json!([low, high]), json!([high, low])];
    (table, centroids.map(|order| order.to_string()))
}

fn without_account(result: &PartitionResult) -> PartitionResult {
    let old = edited(&result.encode().unwrap(), |body| {
        let note = body["output"]["note"].as_object_mut().unwrap();
        note.remove("account").unwrap();
    });
    PartitionResult::decode(&old).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_that_assign_differently_fail_the_merge_and_are_not_resumed() {
    let (table, [centroids, swapped]) = two_clusters().await;
    let builder = table.builder();
    let request = |centroids| config("vector", "ivf_hnsw_flat", &[("ivf_centroids", centroids)]);
    let plan = builder.plan(request(&centroids)).await.unwrap();
    let other = builder.plan(request(&swapped)).await.unwrap();
    let other: Value = serde_json::from_slice(&other.encode().unwrap()).unwrap();
    let disagreeing = edited(&plan.encode().unwrap(), |body| {
        body["settings"] = other["body"]["settings"].clone();
    });
    let mut partitions = stages::build(&builder, &plan, [0]).await;
    partitions.extend(stages::build(&builder, &Plan::decode(&disagreeing).unwrap(), [1]).await);
    assert_eq!(builder.remaining(&plan).await.unwrap().built.len(), 2);

    // One cluster is there twice and the other not at all, so the count is right.
    let merged = builder.merge_metadata(&plan, 0, &partitions).await;
    assert_refused(merged, ErrorKind::Stale, &["200 codes for 200 vectors"]);
    assert_eq!(builder.remaining(&plan).await.unwrap().built.len(), 0);
    let of_0_1_0: Vec<_> = partitions.iter().map(without_account).collect();
    let merged = builder.merge_metadata(&plan, 0, &of_0_1_0).await;
    assert_refused(merged, ErrorKind::Stale, &["missing or doubled"]);

    builder.execute(request(&centroids)).await.unwrap();
    let addresses = (0..200).map(|row| ((row / 50) << 32) + row % 50);
    assert!(held(&table).await.into_iter().eq(addresses));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_in_the_place_of_another_of_its_size_fails_the_merge() {
    let (table, _) = two_clusters().await;
    let builder = table.builder();
    let plan = builder.plan(config("vector", "ivf_flat", &[])).await;
    let plan = plan.unwrap();
    let first = stages::build(&builder, &plan, [0]).await.remove(0);
    let again = edited(&first.encode().unwrap(), |body| {
        body["partition"] = json!(1)
    });
    let second = stages::build(&builder, &plan, [0]).await.remove(0);

    let partitions = [second, PartitionResult::decode(&again).unwrap()];
    let merged = builder.merge_metadata(&plan, 0, &partitions).await;
    assert_refused(merged, ErrorKind::Stale, &["each live row once"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn partitions_without_an_account_merge_after_a_scan() {
    for (kind, stable) in [("ivf_sq", true), ("ivf_hnsw_sq", false)] {
        let table = Table::with_row_ids(rows(0..500), 100, stable).await;
        table.delete("id % 7 = 0").await;
        let builder = table.builder();
        let request = config("vector", kind, &[("num_partitions", "3")]);
        let plan = builder.plan(request).await.unwrap();
        let mut partitions = stages::build(&builder, &plan, 0..plan.partition_count()).await;
        partitions[0] = without_account(&partitions[0]);

        let build = stages::merge(&builder, plan, &partitions).await;
        stages::commit(&build).await.unwrap();
        table.assert_verified(INDEX).await;
    }
}
