//! Joins of many queries with their neighbours. Row `id` has `x = id` and the vector `[id; 4]`.

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Int32Type, Int64Type, UInt64Type};
use lance::index::DatasetIndexExt;
use lance_index::optimize::OptimizeOptions;
use lance_indexer::read::{self, Comparison, Literal, Predicate, Read};
use lance_indexer::{ErrorKind, IndexConfig, Queries, Search};

use crate::events::Change::*;
use crate::events::{self, FRAGMENT_ROWS, ROWS, SHIFT};
use crate::table::{Table, assert_refused};

async fn indexed(stable_row_ids: bool, kind: &str, metric: &str) -> Table {
    let table = events::table(stable_row_ids).await;
    let index = IndexConfig::new("v", "v", kind).option("num_partitions", 1);
    let index = index.option("metric", metric);
    table.builder().execute(index).await.unwrap();
    table
}

fn at(places: &[f64]) -> Vec<Vec<f64>> {
    places.iter().map(|place| vec![*place; 4]).collect()
}

fn ids_by_query(found: &RecordBatch, queries: usize) -> Vec<Vec<i64>> {
    let mut ids = vec![Vec::new(); queries];
    let asked = found["_query"].as_primitive::<Int32Type>().values();
    let neighbours = found["id"].as_primitive::<Int64Type>().values();
    (asked.iter().zip(neighbours)).for_each(|(query, id)| ids[*query as usize].push(*id));
    ids
}

async fn join(table: &Table, search: Search, places: &[f64], own: Option<&[u64]>) -> Vec<Vec<i64>> {
    let (builder, vectors) = (table.builder(), at(places));
    let plan = builder.plan_search(search).await.unwrap();
    let found = builder.join(&plan, Queries::Vectors(&vectors), own).await;
    ids_by_query(&found.unwrap(), places.len())
}

async fn row_id(table: &Table, id: i64) -> u64 {
    let search = Search::vector("v", [id as f64; 4]).select(["_rowid"]);
    let found = table.builder().search(search).await.unwrap();
    found["_rowid"].as_primitive::<UInt64Type>().value(0)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_that_leaves_itself_out_still_gets_its_limit_of_others() {
    for (kind, option, value) in [
        ("ivf_flat", "nprobes", 1),
        ("ivf_flat", "refine_factor", 2),
        ("ivf_hnsw_flat", "ef", 2),
    ] {
        let table = indexed(option == "nprobes", kind, "l2").await;
        Append(ROWS, ROWS + 10).apply(&table).await;
        let mut own = Vec::new();
        for id in [0, 120, 205, 7] {
            own.push(row_id(&table, id).await);
        }
        let search = || Search::neighbours("v").limit(2).option(option, value);
        // The last query is far from the row that it leaves out.
        let places = [0.0, 120.25, 204.75, 199.25];
        let found = join(&table, search(), &places, Some(&own)).await;
        if kind == "ivf_flat" {
            assert_eq!(found, [[1, 2], [121, 119], [204, 206], [199, 200]]);
            let close = search().option("max_distance", 4).filter("x != 204");
            let found = join(&table, close, &places, Some(&own)).await;
            assert_eq!(found, [&[1][..], &[121], &[], &[199, 200]]);
        } else {
            let are_others = |(ids, id): (&Vec<i64>, i64)| ids.len() == 2 && !ids.contains(&id);
            assert!(found.iter().zip([0, 120, 205, 7]).all(are_others));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_are_not_found_by_the_vectors_that_they_once_had() {
    let table = indexed(false, "ivf_flat", "l2").await;
    RewriteInPlace(0, FRAGMENT_ROWS, SHIFT).apply(&table).await;
    let (mut dataset, append) = (table.open().await, OptimizeOptions::append());
    Box::pin(dataset.optimize_indices(&append)).await.unwrap();
    assert_eq!(dataset.load_indices_by_name("v").await.unwrap().len(), 2);

    let search = Search::neighbours("v").limit(2).option("nprobes", 1);
    let places = [0.0, SHIFT as f64].repeat(16);
    let found = join(&table, search, &places, None).await;
    assert_eq!(
        found,
        [[FRAGMENT_ROWS, FRAGMENT_ROWS + 1], [0, 1]].repeat(16)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_join_among_the_rows_of_a_read_has_its_version_and_its_filters() {
    let table = indexed(false, "ivf_flat", "l2").await;
    let builder = table.builder();
    let context = builder.context();
    let version = read::pin(context).await.unwrap();
    Delete(60, 70).apply(&table).await;
    let from_60 = Predicate::Compare(vec!["x".into()], Comparison::Ge, Literal::Integer(60));
    let read = Read {
        filters: vec![from_60],
        ..Read::default()
    };
    let among = read::plan_read(context, &version, read).await.unwrap();
    let search = Search::neighbours("v").limit(2);
    let plan = read::plan_join(context, search, Some(among)).await.unwrap();
    let vectors = at(&[0.0, 100.25]);
    let found = read::join(context, &plan, Queries::Vectors(&vectors), None).await;
    assert_eq!(ids_by_query(&found.unwrap(), 2), [[60, 61], [100, 101]]);

    for (column, metric, index) in [
        ("v", "l2", Some("v")),
        ("v", "dot", None),
        ("x", "l2", None),
    ] {
        let found = read::vector_index(context, &version, column, metric).await;
        assert_eq!(found.unwrap().map(|found| found.index).as_deref(), index);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_query_is_named() {
    let table = indexed(false, "ivf_flat", "cosine").await;
    let (builder, invalid) = (table.builder(), ErrorKind::InvalidInput);
    let search = || Search::neighbours("v");
    let plan = builder
        .plan_search(search().option("metric", "COSINE"))
        .await;
    let plan = plan.unwrap();
    for (bad, why) in [
        (vec![1.0; 3], "dimension 3"),
        (vec![f64::NAN; 4], "NaN"),
        (vec![0.0; 4], "length is zero"),
        (vec![1e30; 4], "out of range"),
    ] {
        let vectors = [vec![1.0; 4], vec![2.0; 4], bad];
        let joined = builder.join_neighbours(&plan, &vectors).await;
        assert_refused(joined, invalid, &["query 2 of the join", why]);
    }
    let texts = builder.join(&plan, Queries::Texts(&[]), None).await;
    assert_refused(texts, invalid, &["takes a vector"]);
    let vectors = at(&[1.0]);
    let uneven = builder.join(&plan, Queries::Vectors(&vectors), Some(&[1, 2]));
    assert_refused(uneven.await, invalid, &["1 queries, but 2 row ids"]);
    let other = builder.plan_search(search().option("metric", "l2")).await;
    assert_refused(other, invalid, &["metric cosine, not by l2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_fills_its_limit_from_farther_partitions_only_if_told() {
    let table = events::table(false).await;
    let index = IndexConfig::new("v", "v", "ivf_flat");
    let index = index.option(
        "ivf_centroids",
        "[[25,25,25,25],[100,100,100,100],[175,175,175,175]]",
    );
    table.builder().execute(index).await.unwrap();
    let search = Search::neighbours("v").limit(2).filter("x >= 150");
    let (search, places) = (search.option("nprobes", 1), [180.25, 0.0, 160.25, 100.0]);

    let found = join(&table, search.clone(), &places, None).await;
    assert_eq!(found, [&[180, 181][..], &[], &[160, 161], &[]]);
    let found = join(&table, search.option("fill_limit", true), &places, None).await;
    assert_eq!(found, [[180, 181], [150, 151], [160, 161], [150, 151]]);
}
