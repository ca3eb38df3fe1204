//! What upkeep learns from a vector segment: whether its graph is sound, and whose its model is.

use lance::dataset::optimize::{CompactionOptions, compact_files};
use lance_index::IndexType;
use lance_index::vector::ivf::IvfBuildParams;
use lance_indexer::{IndexState, Request, Upkeep};
use serde_json::json;

use crate::corpus::INDEX;
use crate::embeddings::{lance_params, opened, options, recall, rows, vector};
use crate::table::Table;

async fn compact_with_deferred_remap(table: &Table) {
    let options = CompactionOptions {
        defer_index_remap: true,
        ..CompactionOptions::default()
    };
    let mut dataset = table.open().await;
    let compacted = Box::pin(compact_files(&mut dataset, options, None)).await;
    assert!(compacted.unwrap().fragments_added > 0);
}

async fn state(table: &Table) -> IndexState {
    table.builder().list().await.unwrap()[0].state
}

#[tokio::test(flavor = "multi_thread")]
async fn a_graph_that_lost_a_node_to_a_compaction_is_damaged_until_a_refresh() {
    for kind in ["ivf_hnsw_flat", "ivf_hnsw_sq"] {
        let table = Table::new(rows(300..700), 100).await;
        table.create("vector", kind, &options(kind, "l2")).await;
        let centroids = opened(&table).await[0].ivf_model().centroids.clone();
        table.delete("id = 503").await;
        compact_with_deferred_remap(&table).await;

        let listed = table.builder().list().await.unwrap().remove(0);
        assert_eq!(listed.state, IndexState::Damaged);
        assert!(listed.cause.unwrap().contains("graph"));
        table.refresh().await;

        assert_eq!(state(&table).await, IndexState::Current);
        assert_eq!(opened(&table).await[0].ivf_model().centroids, centroids);
        assert!(recall(&table, "l2").await > 0.9);
        table.assert_verified(INDEX).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_compaction_that_drops_no_node_of_a_graph_damages_nothing() {
    // Row 510 is null.
    for (kind, before, after) in [
        ("ivf_hnsw_flat", "id = 503", "false"),
        ("ivf_hnsw_flat", "false", "id = 510"),
        ("ivf_flat", "false", "id = 503"),
    ] {
        let table = Table::new(rows(300..700), 100).await;
        table.delete(before).await;
        table.create("vector", kind, &options(kind, "l2")).await;
        table.delete(after).await;
        compact_with_deferred_remap(&table).await;

        assert_eq!(state(&table).await, IndexState::Current, "{kind}, {after}");
        assert!(recall(&table, "l2").await > 0.9);
        table.assert_verified(INDEX).await;
    }
}

/// Whether `retrain=auto` gives new centroids, after a refresh and a join that keep the model.
async fn is_retrained(table: &Table) -> bool {
    let before = opened(table).await[0].ivf_model().centroids.clone();
    table.append(rows(700..1000)).await;
    table.refresh().await;
    for retrain in ["false", "auto"] {
        assert_eq!(opened(table).await[0].ivf_model().centroids, before);
        table.append(rows(1001..1010)).await;
        let join = Upkeep::new(INDEX).option("num_segments", 1);
        let join = Request::Optimize(join.option("retrain", retrain));
        Box::pin(table.builder().execute(join)).await.unwrap();
    }
    opened(table).await[0].ivf_model().centroids != before
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_model_that_this_library_trained_in_full_is_retrained_unasked() {
    let centroids = json!([vector(1), vector(2)]).to_string();
    let two = ("num_partitions", "2");
    for (options, is_own) in [
        (vec![two], true),
        (vec![("ivf_centroids", centroids.as_str())], false),
        (vec![two, ("sq_bounds", "[-100, 100]")], false),
    ] {
        let table = Table::new(rows(300..700), 100).await;
        table.create("vector", "ivf_sq", &options).await;
        assert_eq!(is_retrained(&table).await, is_own, "{options:?}");
    }
    let table = Table::new(rows(300..700), 100).await;
    let params = lance_params("ivf_sq", "l2", IvfBuildParams::new(2));
    (table.create_by_lance("vector", IndexType::Vector, &params)).await;
    assert!(!is_retrained(&table).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_index_past_the_limits_of_the_options_is_still_refreshed() {
    let table = Table::new(rows(300..400), 100).await;
    let mut params = lance_params("ivf_hnsw_flat", "l2", IvfBuildParams::new(1));
    if let Some(lance::index::vector::StageParams::Hnsw(graph)) = params.stages.last_mut() {
        (graph.m, graph.ef_construction) = (300, 5000);
    }
    (table.create_by_lance("vector", IndexType::Vector, &params)).await;
    table.append(rows(400..450)).await;

    table.refresh().await;
    assert_eq!(table.builder().list().await.unwrap()[0].options["m"], "300");
}
