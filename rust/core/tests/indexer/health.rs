//! What other tools and other releases do to an index is seen, named and mended.

use std::fs;

use lance::dataset::optimize::{CompactionOptions, compact_files};
use lance::index::DatasetIndexExt;
use lance_index::optimize::OptimizeOptions;
use lance_indexer::{ErrorKind, IndexConfig, IndexInfo, IndexState, Request, Upkeep};

use self::Step::*;
use crate::events::Change::{self, *};
use crate::events::{self, ROWS, assert_answers, indexes};
use crate::guard::refresh;
use crate::table::{Table, assert_refused};

#[derive(Debug, Clone, Copy)]
enum Step {
    Do(Change),
    /// A plain compaction into one fragment.
    CompactAll,
    /// Stock Lance indexes the new rows, and merges this many segments with them.
    StockOptimize(usize),
    ForgetDeferredRemaps,
}

impl Step {
    async fn apply(self, table: &Table) {
        let mut dataset = table.open().await;
        match self {
            Do(change) => change.apply(table).await,
            CompactAll => {
                let compact = compact_files(&mut dataset, CompactionOptions::default(), None);
                Box::pin(compact).await.unwrap();
            }
            StockOptimize(segments) => {
                let options = OptimizeOptions::merge(segments);
                Box::pin(dataset.optimize_indices(&options)).await.unwrap();
            }
            ForgetDeferredRemaps => {
                let trim = lance::dataset::index::frag_reuse::cleanup_frag_reuse_index;
                Box::pin(trim(&mut dataset)).await.unwrap();
            }
        }
    }
}

/// `x`, `t` and `v` are the usual indexes. Any other is named after its kind.
async fn table_after(stable_row_ids: bool, names: &[&str], steps: &[Step]) -> Table {
    println!("{names:?} after {steps:?}, stable row ids {stable_row_ids}");
    let table = events::table(stable_row_ids).await;
    for &name in names {
        let usual = indexes().into_iter().find(|(own, _)| *own == name);
        let config = usual.map_or_else(
            || match name {
                "ngram" | "fm" => IndexConfig::new(name, "t", name),
                "ivf_hnsw_flat" => IndexConfig::new(name, "v", name).option("num_partitions", 1),
                _ => IndexConfig::new(name, "other", name),
            },
            |(_, config)| config,
        );
        table.builder().execute(config).await.unwrap();
    }
    for step in steps {
        step.apply(&table).await;
    }
    table
}

async fn info(table: &Table, name: &str) -> IndexInfo {
    let indexes = table.builder().list().await.unwrap();
    indexes.into_iter().find(|i| i.name == name).unwrap()
}

/// Requires that just `damaged` are so, for `cause`, and that one refresh leaves all indexes right.
async fn assert_mended(table: &Table, damaged: &[&str], cause: &str) {
    for index in table.builder().list().await.unwrap() {
        let name = index.name.as_str();
        let is_damaged = damaged.contains(&name);
        assert_eq!(index.state == IndexState::Damaged, is_damaged, "{index:?}");
        let faults = table.builder().verify(name).await.unwrap().faults;
        if is_damaged {
            assert!(index.cause.as_ref().unwrap().contains(cause), "{index:?}");
            assert!(faults[0].contains(cause), "{faults:?}");
        } else {
            assert_eq!((&index.cause, faults), (&None, Vec::new()), "{name}");
        }
        let refreshed = table.builder().execute(refresh(name)).await.unwrap();
        assert!(refreshed.changed || index.state == IndexState::Current);
        assert_settled(table, name).await;
    }
}

async fn assert_settled(table: &Table, name: &str) {
    assert_eq!(info(table, name).await.state, IndexState::Current, "{name}");
    table.assert_verified(name).await;
    if ["x", "t", "v"].contains(&name) {
        assert_answers(table, name).await;
    }
    let version = table.open().await.version_id();
    table.builder().execute(refresh(name)).await.unwrap();
    assert_eq!(table.open().await.version_id(), version, "{name}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_index_is_current_until_rows_are_added() {
    let table = table_after(false, &["x"], &[Do(Delete(0, 60)), CompactAll]).await;
    assert_eq!(info(&table, "x").await.state, IndexState::Current);
    Append(ROWS, ROWS + 1).apply(&table).await;
    let index = info(&table, "x").await;
    assert_eq!((index.state, index.cause), (IndexState::Behind, None));
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_of_a_fragment_that_was_rewritten_in_place_and_is_gone_are_seen_and_mended() {
    let rewrite = Do(RewriteInPlace(50, 58, events::SHIFT));
    for stable_row_ids in [false, true] {
        for steps in [&[rewrite][..], &[rewrite, Do(CleanUp)]] {
            let table = table_after(stable_row_ids, &["t", "v"], steps).await;
            assert_eq!(info(&table, "t").await.state, IndexState::Behind);
            Delete(50, 100).apply(&table).await;
            assert_mended(&table, &["t", "v"], "searches still rank").await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_compaction_after_a_deferred_one_is_mended() {
    let names = ["x", "t", "v", "bitmap", "ngram", "zonemap"];
    let both = [Do(CompactDeferred), Do(Delete(5, 9)), CompactAll];
    let merged = [Do(Append(200, 210)), StockOptimize(1), Do(CleanUp)];
    for after in [&[][..], &merged] {
        let table = table_after(false, &names, &[&both, after].concat()).await;
        assert_mended(&table, &["x", "t", "ngram"], "deferred its remap").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_remap_that_the_table_has_forgotten_is_seen_and_mended() {
    let steps = [Do(CompactDeferred), CompactAll, ForgetDeferredRemaps];
    let table = table_after(false, &["x", "t", "ngram"], &steps).await;
    assert_mended(&table, &["x", "t", "ngram"], "deferred its remap").await;
    let table = table_after(
        false,
        &["ngram"],
        &[Do(CompactDeferred), ForgetDeferredRemaps],
    )
    .await;
    assert_mended(&table, &[], "").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deferred_compaction_damages_only_graphs_and_fm() {
    let steps = [Do(Delete(5, 9)), Do(CompactDeferred), Do(CleanUp)];
    let table = table_after(false, &["fm"], &steps).await;
    assert_mended(&table, &["fm"], "deferred its remap").await;
    let table = table_after(false, &["ivf_hnsw_flat"], &steps).await;
    assert_mended(&table, &["ivf_hnsw_flat"], "graph").await;

    let table = table_after(false, &["x", "t", "v", "bitmap"], &steps).await;
    Append(200, 210).apply(&table).await;
    for name in ["x", "t", "v", "bitmap"] {
        let refreshed = table.builder().execute(refresh(name)).await.unwrap();
        assert_eq!(refreshed.rows, 10, "{name}");
    }
    assert_mended(&table, &[], "").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deferred_remap_that_lance_caught_up_with_is_no_damage() {
    let steps = [
        Do(CompactDeferred),
        Do(Append(200, 210)),
        StockOptimize(1),
        CompactAll,
    ];
    let table = table_after(false, &["x", "t", "v"], &steps).await;
    assert_mended(&table, &[], "").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn dead_rows_under_stable_row_ids_are_damage_once_nothing_masks_them() {
    let names = ["x", "t", "v", "bitmap"];
    let dropped = [Do(Delete(0, 15)), CompactAll, Do(CleanUp)];
    let table = table_after(true, &names, &dropped).await;
    assert_mended(&table, &["t", "v"], "left the table").await;
    let masked = [&dropped[..], &[Do(Append(200, 210))]].concat();
    assert_mended(&table_after(true, &names, &masked).await, &[], "").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn old_values_that_a_stock_segment_revives_are_mended() {
    let updated = [Do(Update(0, 20)), StockOptimize(0)];
    let table = table_after(true, &["x", "t", "bitmap"], &updated).await;
    assert_mended(&table, &["t", "bitmap"], "old values").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_index_that_has_lost_files_is_built_again_with_its_options() {
    let table = table_after(false, &["x", "v"], &[]).await;
    let text = IndexConfig::new("t", "t", "fts").option("stem", false);
    table.builder().execute(text).await.unwrap();
    let options = info(&table, "t").await.options;
    fs::remove_dir_all(table.path("_indices")).unwrap();
    assert_mended(&table, &["x", "t", "v"], "is missing").await;
    assert_eq!(info(&table, "t").await.options, options);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_segment_with_a_truncated_file_is_built_again() {
    let table = table_after(false, &["x"], &[Do(Append(200, 210))]).await;
    let small = table.builder().execute(refresh("x")).await.unwrap();
    assert_eq!(info(&table, "x").await.state, IndexState::Current);
    let segments = table.segments("x").await;
    let pages = format!("_indices/{}/page_data.lance", segments[1].uuid);
    fs::write(table.path(&pages), b"short").unwrap();
    assert!(info(&table, "x").await.cause.unwrap().contains(&pages));
    let optimize = Request::Optimize(Upkeep::new("x"));
    let mended = table.builder().execute(optimize).await.unwrap();
    assert_eq!(mended.rows, small.rows);
    assert_settled(&table, "x").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn segments_of_older_releases_stay_until_one_must_stand_beside_them() {
    // The rows that a refresh builds, for `x`, `t` and `v`.
    for (release, built) in [("0.25.2", [10, 30, 10]), ("0.36.0", [30, 30, 10])] {
        let table = Table::frozen(&format!("pylance-{release}.lance"));
        for name in ["x", "t", "v"] {
            assert_eq!(info(&table, name).await.state, IndexState::Current);
            let refreshed = table.builder().execute(refresh(name)).await.unwrap();
            assert!(!refreshed.changed, "{release} {name}");
        }
        Append(20, 30).apply(&table).await;
        for (name, rows) in ["x", "t", "v"].into_iter().zip(built) {
            let refreshed = table.builder().execute(refresh(name)).await.unwrap();
            assert_eq!(refreshed.rows, rows, "{release} {name}");
            assert_settled(&table, name).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_index_of_a_newer_release_is_neither_judged_nor_replaced() {
    let table = Table::frozen("pylance-15.0.0.lance");
    let index = info(&table, "x").await;
    assert_eq!(index.state, IndexState::Unsupported);
    assert!(index.cause.unwrap().contains("newer release"));
    let (builder, versions) = (table.builder(), table.list("_versions"));
    let words = ["this release cannot read index 'x'", "newer release"];
    assert_refused(builder.verify("x").await, ErrorKind::InvalidInput, &words);
    for request in [refresh("x"), Request::Optimize(Upkeep::new("x"))] {
        let refused = builder.execute(request).await;
        assert_refused(refused, ErrorKind::InvalidInput, &words);
    }
    assert_eq!(table.list("_versions"), versions);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_data_file_that_cannot_be_read_is_an_error_that_names_it() {
    let spoilers: [fn(Vec<u8>) -> Vec<u8>; 2] = [
        |bytes| bytes[..bytes.len() / 2].to_vec(),
        |bytes| vec![0; bytes.len()],
    ];
    let names = ["x", "t", "v", "bitmap", "ngram"];
    for spoil in spoilers {
        let table = table_after(false, &names, &[]).await;
        let file = table.list("data").remove(1);
        let path = table.path(&format!("data/{file}"));
        fs::write(&path, spoil(fs::read(&path).unwrap())).unwrap();
        for name in names {
            println!("{name}");
            let verdict = table.builder().verify(name).await;
            assert_refused(verdict, ErrorKind::Storage, &[&file]);
            let rebuild = Request::Optimize(Upkeep::new(name).option("retrain", true));
            let rebuilt = table.builder().execute(rebuild).await;
            assert_refused(rebuilt, ErrorKind::Storage, &[&file]);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_queries_of_a_verification_do_not_grow_with_the_fragments() {
    let mut queries = Vec::new();
    for rows in [128, 512] {
        let table = Table::new(events::rows(0..rows, 0), 2).await;
        let builder = table.builder();
        builder.execute(indexes()[1].1.clone()).await.unwrap();
        let verdict = builder.verify("t").await.unwrap();
        assert_eq!(verdict.faults, Vec::<String>::new());
        let note = verdict.notes.iter().find(|n| n.starts_with("compared"));
        let count = note.unwrap().split(' ').nth(1).unwrap();
        queries.push(count.parse::<usize>().unwrap());
    }
    assert!(0 < queries[1] && queries[1] <= queries[0], "{queries:?}");
}
