//! The pages that a B-tree build packs itself read back whole, and are as compact as Lance's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, RecordBatch, UInt64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::logical_expr::ident;
use futures::{StreamExt, stream};
use lance::dataset::WriteParams;
use lance_file::reader::{CachedFileMetadata, FileReader};
use lance_file::version::LanceFileVersion;
use lance_index::IndexType;
use lance_index::scalar::ScalarIndexParams;
use lance_indexer::Input;
use lance_io::scheduler::{ScanScheduler, SchedulerConfig};
use lance_io::utils::CachedFileSize;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::btree::{assert_in_stable_order, config, filters};
use crate::stages;
use crate::table::{Table, batch};

const PACKED_VERSIONS: [LanceFileVersion; 2] = [LanceFileVersion::V2_1, LanceFileVersion::V2_2];

async fn one_fragment(values: &ArrayRef, version: LanceFileVersion) -> Table {
    let params = WriteParams {
        max_rows_per_file: values.len(),
        ..WriteParams::with_storage_version(version)
    };
    Table::with_params(batch([("x", values.clone())]), params).await
}

/// Indexes a column that is in order, as one partition whose batches have these lengths.
async fn build_in_batches(table: &Table, values: &ArrayRef, mut length: impl FnMut() -> usize) {
    let addresses = UInt64Array::from_iter_values(0..values.len() as u64);
    let rows = batch([("x", values.clone()), ("_rowaddr", Arc::new(addresses))]);
    let (mut batches, mut start) = (Vec::<RecordBatch>::new(), 0);
    while start < values.len() {
        let length = length().min(values.len() - start);
        batches.push(rows.slice(start, length));
        start += length;
    }
    let builder = table.builder();
    let config = config("x").option("sort", "engine");
    let plan = builder.plan(config.option("build_partitions", 1)).await;
    let (plan, schema) = (plan.unwrap(), rows.schema());
    let batches = stream::iter(batches).map(Ok).boxed();
    let built = builder.build_distributed_index(&plan, 0, Input::Sorted { schema, batches });
    let built = built.await.unwrap();
    let merged = stages::merge(&builder, plan, &[built]).await;
    stages::commit(&merged).await.unwrap();
}

async fn footer(table: &Table) -> CachedFileMetadata {
    let (dataset, segment) = (table.open().await, table.segments("idx").await.remove(0));
    let folder = dataset.indices_dir().join(segment.uuid.to_string());
    let store = dataset.object_store(None).await.unwrap();
    let scheduler = ScanScheduler::new(store.clone(), SchedulerConfig::max_bandwidth(&store));
    let (path, size) = (folder.join("page_data.lance"), CachedFileSize::unknown());
    let file = scheduler.open_file(&path, &size).await.unwrap();
    FileReader::read_all_metadata(&file).await.unwrap()
}

async fn lances_footer(table: &Table) -> CachedFileMetadata {
    let params = ScalarIndexParams::default();
    table.create_by_lance("x", IndexType::BTree, &params).await;
    footer(table).await
}

/// Each page's rows, encoding and sizes of buffers.
fn pages(footer: &CachedFileMetadata) -> Vec<(u64, String, Vec<u64>)> {
    let columns = footer.column_infos.iter();
    let pages = columns.flat_map(|column| column.page_infos.iter());
    let described = pages.map(|page| {
        let sizes = page.buffer_offsets_and_sizes.iter().map(|(_, size)| *size);
        let encoding = format!("{:?}", page.encoding);
        (page.num_rows, encoding, sizes.collect())
    });
    described.collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn chunks_of_every_width_are_laid_out_as_lances_whatever_the_batches() {
    for (seed, version) in (0..6).zip(PACKED_VERSIONS.iter().cycle()) {
        let random = &mut StdRng::seed_from_u64(seed);
        // A chunk for each width from 0 to 64. The narrow ones repeat, but the first batch is long.
        let mut values: Vec<u64> = (0..65 * 1024)
            .map(|row| (random.random::<u64>() | 1 << 63).unbounded_shr(64 - row / 1024))
            .collect();
        values.sort_unstable();
        values.truncate(values.len() - [0, 1, 1023][seed as usize / 2]);
        let values: ArrayRef = Arc::new(UInt64Array::from(values));
        let table = one_fragment(&values, *version).await;
        let later = std::iter::repeat_with(|| 1 << random.random_range(0..12));
        let mut lengths = [30_001].into_iter().chain(later);
        build_in_batches(&table, &values, || lengths.next().unwrap()).await;

        let what = format!("seed {seed}, version {version}");
        assert_in_stable_order(&table, &values, values.len(), &what).await;
        table
            .assert_equals_scan(&filters(ident("x"), &values))
            .await;
        let ours = pages(&footer(&table).await);
        assert!(ours[0].1.contains("InlineBitpacking"), "{what}: {ours:?}");
        assert_eq!(ours, pages(&lances_footer(&table).await), "{what}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nulls_and_repeats_between_packed_pages_stay_in_order_and_small() {
    // The values of each span of 1.1 million rows are null, distinct, repeated, and distinct.
    const SPAN: i64 = 1_100_000;
    let value = |row: i64| match row / SPAN {
        0 => None,
        2 => Some((row / 5000 * 5000 - 2 * SPAN) << 20),
        _ => Some((row - 2 * SPAN) << 20),
    };
    let numbers = Int64Array::from_iter((SPAN - 50_000..4 * SPAN + 200_000).map(value));
    let types = [
        DataType::Float64,
        DataType::Timestamp(TimeUnit::Microsecond, None),
    ];
    for (data_type, version) in types.iter().zip(PACKED_VERSIONS) {
        let values = cast(&numbers, data_type).unwrap();
        let table = one_fragment(&values, version).await;
        build_in_batches(&table, &values, || 20_011).await;

        let what = format!("{data_type}, version {version}");
        assert_in_stable_order(&table, &values, values.len(), &what).await;
        let (ours, lances) = (footer(&table).await, lances_footer(&table).await);
        let sizes = (ours.num_data_bytes, lances.num_data_bytes);
        assert!(sizes.0 * 100 <= sizes.1 * 102, "{what}: {sizes:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn batches_that_repeat_by_turns_make_few_pages() {
    const BATCH_ROWS: u64 = 10_000;
    let value = |row: u64| row - row / BATCH_ROWS % 2 * (row % BATCH_ROWS);
    let values: ArrayRef = Arc::new(UInt64Array::from_iter_values((0..400_000).map(value)));
    let table = one_fragment(&values, LanceFileVersion::V2_1).await;
    build_in_batches(&table, &values, || BATCH_ROWS as usize).await;

    assert_in_stable_order(&table, &values, values.len(), "by turns").await;
    let footer = footer(&table).await;
    let pages = footer.column_infos[0].page_infos.iter();
    let rows: Vec<_> = pages.map(|page| page.num_rows).collect();
    assert_eq!(rows, [10_000, 390_000]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_few_rows_are_not_padded_to_a_chunk() {
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(-5..5));
    let table = one_fragment(&values, LanceFileVersion::V2_2).await;
    table.builder().execute(config("x")).await.unwrap();

    let ours = pages(&footer(&table).await);
    assert_eq!(ours, pages(&lances_footer(&table).await));
}
