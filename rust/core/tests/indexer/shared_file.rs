//! Local builds of a B-tree append to one file, which becomes the index only where that is safe.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int64Array, RecordBatch, UInt64Array};
use datafusion::logical_expr::{ident, lit};
use futures::channel::oneshot;
use futures::future::try_join_all;
use futures::{StreamExt, stream};
use lance::dataset::WriteParams;
use lance::dataset::optimize::compact_files;
use lance::index::DatasetIndexExt;
use lance_file::version::LanceFileVersion::{V2_0, V2_1, V2_2};
use lance_indexer::{ErrorKind, Input, Plan};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::btree::{assert_in_stable_order, config};
use crate::stages;
use crate::table::{Table, assert_refused, batch};

const FRAGMENT_ROWS: usize = 10_000;

fn numbers() -> ArrayRef {
    let random = &mut StdRng::seed_from_u64(7);
    let values = (0..3 * FRAGMENT_ROWS).map(|_| random.random());
    Arc::new(Int64Array::from_iter_values(values))
}

/// Enough for several large writes.
fn long_values() -> BinaryArray {
    let random = &mut StdRng::seed_from_u64(7);
    let mut value = || {
        let mut bytes = vec![0_u8; 2000];
        random.fill(&mut bytes[..]);
        bytes
    };
    BinaryArray::from_iter_values((0..2 * FRAGMENT_ROWS).map(|_| value()))
}

async fn plan(table: &Table, partitions: usize) -> Plan {
    let config = config("x").option("build_partitions", partitions);
    table.builder().plan(config).await.unwrap()
}

/// The index files of that name.
fn files(table: &Table, name: &str) -> Vec<PathBuf> {
    let folders = table.list("_indices").into_iter();
    let paths = folders.map(|folder| table.path(&format!("_indices/{folder}/{name}")));
    paths.filter(|path| path.exists()).collect()
}

pub fn only_file(table: &Table, name: &str) -> PathBuf {
    let [path] = files(table, name).try_into().unwrap();
    path
}

/// How many merged files are a shared one under another name.
fn claimed(table: &Table) -> usize {
    let links = |path: &PathBuf| path.metadata().unwrap().nlink();
    let merged = files(table, "page_data.lance");
    merged.iter().filter(|path| links(path) == 2).count()
}

#[tokio::test(flavor = "multi_thread")]
async fn builds_that_take_turns_merge_without_a_copy_and_again_with_one() {
    let values = long_values();
    for (version, committed) in [(V2_0, 0), (V2_1, 0), (V2_2, 0), (V2_2, 1)] {
        let params = WriteParams {
            max_rows_per_file: FRAGMENT_ROWS,
            data_storage_version: Some(version),
            ..WriteParams::default()
        };
        let table = Table::with_params(batch([("x", Arc::new(values.clone()) as _)]), params).await;
        let (builder, plan) = (table.builder(), plan(&table, 2).await);
        let exchange = stages::exchange_of_all(&builder, &plan).await;
        let build = |n| builder.build_distributed_index(&plan, n, Input::Runs(&exchange));
        let results = try_join_all([build(1), build(0)]).await.unwrap();
        for list in files(&table, "pages.json") {
            let list: serde_json::Value = serde_json::from_slice(&fs::read(list).unwrap()).unwrap();
            assert!(list["body"]["pieces"]["starts"].as_array().unwrap().len() > 1);
        }

        let first = stages::merge(&builder, plan.clone(), &results).await;
        assert_eq!(claimed(&table), 1);
        let second = stages::merge(&builder, plan.clone(), &results).await;
        assert_eq!(claimed(&table), 1);
        stages::commit(&[first, second][committed]).await.unwrap();
        assert_in_stable_order(&table, &values, FRAGMENT_ROWS, &version.to_string()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn builds_on_rival_threads_leave_every_row_and_no_spare_room() {
    let values = long_values();
    let table = Table::new(batch([("x", Arc::new(values.clone()) as _)]), FRAGMENT_ROWS).await;
    let (builder, plan) = (table.builder(), plan(&table, 4).await);
    let exchange = stages::exchange_of_all(&builder, &plan).await;
    let runtime = tokio::runtime::Handle::current();
    let build = |n| {
        let built = builder.build_distributed_index(&plan, n, Input::Runs(&exchange));
        runtime.block_on(built).unwrap()
    };
    let results = std::thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|n| scope.spawn(move || build(n)));
        threads.map(|thread| thread.join().unwrap())
    });

    let merged = stages::merge(&builder, plan.clone(), &results).await;
    assert_eq!(claimed(&table), 1);
    stages::commit(&merged).await.unwrap();
    assert_in_stable_order(&table, &values, FRAGMENT_ROWS, "from four threads").await;
    let size = only_file(&table, "page_data.lance")
        .metadata()
        .unwrap()
        .len();
    assert!(size < values.value_data().len() as u64 * 102 / 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn stock_lance_maintains_pages_that_lie_in_reverse_order() {
    for version in [V2_0, V2_1, V2_2] {
        let params = WriteParams {
            max_rows_per_file: FRAGMENT_ROWS,
            data_storage_version: Some(version),
            ..WriteParams::default()
        };
        let table = Table::with_params(batch([("x", numbers())]), params).await;
        let (builder, plan) = (table.builder(), plan(&table, 5).await);
        let results = stages::build(&builder, &plan, (0..5).rev()).await;
        let merged = stages::merge(&builder, plan, &results).await;
        assert_eq!(claimed(&table), 1);
        stages::commit(&merged).await.unwrap();

        let filters = [i64::MIN, -1 << 62, 0].map(|low| ident("x").gt(lit(low)));
        table.assert_equals_scan(&filters).await;
        table.delete("x % 7 = 3").await;
        let mut dataset = table.open().await;
        let compact = compact_files(&mut dataset, Default::default(), None);
        assert_eq!(Box::pin(compact).await.unwrap().fragments_removed, 3);
        table.assert_equals_scan(&filters).await;
        table.append(batch([("x", numbers())])).await;
        let mut dataset = table.open().await;
        (dataset.optimize_indices(&Default::default()).await).unwrap();
        table.assert_equals_scan(&filters).await;
        table.assert_verified("idx").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeated_attempt_adds_nothing_to_the_index() {
    let (values, mut sizes) = (numbers(), Vec::new());
    for attempts in [&[0, 1][..], &[0, 0, 1]] {
        let table = Table::new(batch([("x", values.clone())]), FRAGMENT_ROWS).await;
        let (builder, plan) = (table.builder(), plan(&table, 2).await);
        let results = stages::build(&builder, &plan, attempts.to_vec()).await;
        let merged = stages::merge(&builder, plan.clone(), &results[results.len() - 2..]).await;
        let pages = only_file(&table, "page_data.lance");
        let before = fs::read(&pages).unwrap();

        stages::build(&builder, &plan, [1]).await;
        stages::commit(&merged).await.unwrap();
        assert!(fs::read(&pages).unwrap() == before);
        assert_in_stable_order(&table, &values, FRAGMENT_ROWS, "after a late attempt").await;
        sizes.push(before.len());
    }
    assert_eq!(sizes[0], sizes[1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_attempt_that_outlasts_the_merge_cannot_touch_the_index() {
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(0..100));
    let table = Table::new(batch([("x", values.clone())]), FRAGMENT_ROWS).await;
    let builder = table.builder();
    let plan = builder.plan(config("x").option("sort", "engine")).await;
    let plan = plan.unwrap();
    let results = stages::build_as_engine(&builder, &plan).await;

    let addresses = Arc::new(UInt64Array::from_iter_values(0..100));
    let rows = RecordBatch::try_from_iter([("x", values.clone()), ("at", addresses)]).unwrap();
    let (sender, merged) = oneshot::channel();
    // The stream's end waits for the merge, with the attempt's file open.
    let merge = async {
        assert_eq!(files(&table, "pages.bin").len(), 1);
        let merged = stages::merge(&builder, plan.clone(), &results).await;
        assert_eq!(claimed(&table), 0);
        sender.send(merged).unwrap();
        Ok(rows.slice(0, 0))
    };
    let batches = stream::iter([Ok(rows.clone())]).chain(stream::once(merge));
    let (schema, batches) = (rows.schema(), batches.boxed());
    let late = builder.build_distributed_index(&plan, 0, Input::Sorted { schema, batches });
    late.await.unwrap();

    stages::commit(&merged.await.unwrap()).await.unwrap();
    assert_in_stable_order(&table, &values, FRAGMENT_ROWS, "beside an attempt").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn partitions_in_a_spoilt_file_are_refused_and_built_again() {
    type Spoil = fn(&Path, File);
    let faults: [(_, Spoil); 3] = [
        ("is missing", |path, _| fs::remove_file(path).unwrap()),
        ("is truncated", |_, file| file.set_len(1000).unwrap()),
        ("is damaged", |_, file| {
            file.write_all_at(&[0; 64], 1000).unwrap();
            // A coarse clock might give it the time of the build's last write.
            file.set_modified(std::time::UNIX_EPOCH).unwrap();
        }),
    ];
    let values = numbers();
    for ((words, spoil), built) in faults.into_iter().flat_map(|it| [(it, 1), (it, 2)]) {
        let table = Table::new(batch([("x", values.clone())]), FRAGMENT_ROWS).await;
        let (builder, plan) = (table.builder(), plan(&table, 2).await);
        let results = stages::build(&builder, &plan, 0..built).await;
        let shared = only_file(&table, "pages.bin");
        spoil(&shared, File::options().write(true).open(&shared).unwrap());

        if built == 2 {
            let merged = builder.merge_metadata(&plan, 0, &results).await;
            assert_refused(merged, ErrorKind::Stale, &["pages.bin", words]);
        }
        let config = config("x").option("build_partitions", 2);
        builder.execute(config).await.unwrap();
        assert_in_stable_order(&table, &values, FRAGMENT_ROWS, words).await;
        assert_eq!(table.list("_indices").len(), 1);
    }
}
