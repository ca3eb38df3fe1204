//! The B-tree equals a scan, for every type, skew and way of sorting.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, nullif, take};
use arrow::datatypes::{DataType, Field, TimeUnit, i256};
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::logical_expr::{Expr, ident, lit};
use datafusion::scalar::ScalarValue;
use futures::TryStreamExt;
use lance::dataset::WriteParams;
use lance_file::version::LanceFileVersion;
use lance_indexer::{Block, ErrorKind, Exchange, IndexConfig, Request, Upkeep};
use rand::rngs::StdRng;
use rand::{Rng, RngCore, SeedableRng};
use serde_json::Value;

use crate::stages;
use crate::table::{Table, addresses, assert_refused, batch};

pub fn config(column: &str) -> IndexConfig {
    IndexConfig::new("idx", column, "btree")
}

/// Lookups and ranges around some of the column's values.
pub fn filters(column: Expr, values: &dyn Array) -> Vec<Expr> {
    let valid: Vec<usize> = (0..values.len())
        .filter(|at| values.is_valid(*at))
        .collect();
    let mut filters = vec![column.clone().is_null(), column.clone().is_not_null()];
    for at in valid.iter().step_by(valid.len().div_ceil(3).max(1)) {
        let value = lit(ScalarValue::try_from_array(values, *at).unwrap());
        filters.push(column.clone().eq(value.clone()));
        filters.push(column.clone().lt(value.clone()));
        filters.push(column.clone().not_eq(value));
    }
    filters
}

fn types() -> Vec<DataType> {
    use DataType::*;
    use TimeUnit::*;
    let numbers = [
        Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Boolean,
    ];
    let fractions = [
        Float16,
        Float32,
        Float64,
        Decimal128(38, 4),
        Decimal256(70, 2),
    ];
    let bytes = [Utf8, LargeUtf8, Binary, LargeBinary, FixedSizeBinary(11)];
    let dates = [
        Date32,
        Date64,
        Time32(Second),
        Time64(Nanosecond),
        Duration(Millisecond),
    ];
    let stamps = [
        Timestamp(Nanosecond, None),
        Timestamp(Second, Some("+02:00".into())),
    ];
    [&numbers[..], &fractions, &bytes, &dates, &stamps].concat()
}

/// `count` values that reach the corners of the type.
fn random_values(data_type: &DataType, count: usize, random: &mut StdRng) -> ArrayRef {
    let pieces = [
        "",
        "\0",
        "a",
        "é",
        "\u{ffff}",
        "😀",
        "https://example.org/a/",
    ];
    let mut text = || -> String {
        let length = random.random_range(0..5);
        (0..length)
            .map(|_| pieces[random.random_range(0..7)])
            .collect()
    };
    let texts = StringArray::from_iter_values((0..count).map(|_| text()));
    let bits: Vec<i64> = (0..count)
        .map(|_| random.random::<i64>() >> random.random_range(0..64))
        .collect();
    let each = || bits.iter().copied();
    let special = [
        f64::NAN,
        -f64::NAN,
        0.0,
        -0.0,
        f64::INFINITY,
        f64::NEG_INFINITY,
    ];
    match data_type {
        DataType::Boolean => Arc::new(BooleanArray::from_iter(each().map(|b| Some(b < 0)))),
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Binary | DataType::LargeBinary => {
            cast(&texts, data_type).unwrap()
        }
        DataType::FixedSizeBinary(_) => {
            let values = each().map(|b| [&[7, 7, 7][..], &b.to_be_bytes()].concat());
            Arc::new(FixedSizeBinaryArray::try_from_iter(values).unwrap())
        }
        DataType::Float16 | DataType::Float32 | DataType::Float64 => {
            let float = |b: i64| {
                *special
                    .get(b.rem_euclid(30) as usize)
                    .unwrap_or(&(b as f64 / 8.0))
            };
            cast(
                &Float64Array::from_iter_values(each().map(float)),
                data_type,
            )
            .unwrap()
        }
        DataType::Decimal128(..) => {
            let values = Decimal128Array::from_iter_values(each().map(|b| i128::from(b) << 40));
            Arc::new(values.with_data_type(data_type.clone()))
        }
        DataType::Decimal256(..) => {
            let values = each().map(|b| i256::from_parts(b as u128, i128::from(b)));
            Arc::new(Decimal256Array::from_iter_values(values).with_data_type(data_type.clone()))
        }
        _ => {
            let width = data_type.primitive_width().unwrap();
            // Times must be printable, since a plan shows its literals.
            let fit = |b: i64| match data_type {
                DataType::Time32(_) | DataType::Time64(_) => b.rem_euclid(86_400),
                DataType::Date64 => b % 100_000 * 86_400_000,
                _ if data_type.is_temporal() => b % 1_000_000,
                _ => b,
            };
            let bytes: Vec<u8> = each()
                .flat_map(|b| fit(b).to_le_bytes()[..width].to_vec())
                .collect();
            let data = ArrayData::builder(data_type.clone())
                .len(count)
                .align_buffers(true);
            make_array(data.add_buffer(bytes.into()).build().unwrap())
        }
    }
}

/// Values with few or many distinct ones, perhaps one hot one, and any share of nulls.
fn skewed_values(data_type: &DataType, rows: usize, random: &mut StdRng) -> ArrayRef {
    let distinct = [1, 5, rows][random.random_range(0..3)];
    let pool = random_values(data_type, distinct, random);
    let hot = [0.0, 0.8][random.random_range(0..2)];
    let mut pick = || match random.random_bool(hot) {
        true => 0,
        false => random.random_range(0..distinct as u32),
    };
    let picks = UInt32Array::from_iter_values((0..rows).map(|_| pick()));
    let share = [0.0, 0.0, 0.1, 0.6, 1.0][random.random_range(0..5)];
    let nulls = BooleanArray::from_iter((0..rows).map(|_| Some(random.random_bool(share))));
    nullif(&take(&pool, &picks, None).unwrap(), &nulls).unwrap()
}

/// Every row of a segment's pages.
async fn pages(table: &Table) -> Vec<RecordBatch> {
    let mut pages = Vec::new();
    for segment in table.segments("idx").await {
        let file = table.index_file(&segment, "page_data.lance").await;
        pages.push(file.read_range(0..file.num_rows(), None).await.unwrap());
    }
    pages
}

/// Requires the rows in the order of their values, and then of their addresses.
pub async fn assert_in_stable_order(
    table: &Table,
    values: &dyn Array,
    fragment: usize,
    what: &str,
) {
    let compare = make_comparator(values, values, Default::default()).unwrap();
    let mut rows: Vec<u64> = (0..values.len() as u64).collect();
    rows.sort_by(|a, b| compare(*a as usize, *b as usize));
    let address = |row: &u64| ((row / fragment as u64) << 32) + row % fragment as u64;
    let addresses = UInt64Array::from_iter_values(rows.iter().map(address));
    let sorted = take(values, &UInt64Array::from(rows), None).unwrap();
    let pages = pages(table).await;
    assert!(pages[0]["ids"].to_data() == addresses.to_data(), "{what}");
    assert!(pages[0]["values"].to_data() == sorted.to_data(), "{what}");
    table.assert_verified("idx").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn equals_a_scan_over_types_skew_and_partition_counts() {
    for (seed, data_type) in types().iter().cycle().take(3 * types().len()).enumerate() {
        let random = &mut StdRng::seed_from_u64(seed as u64);
        let rows = random.random_range(1..3000);
        let values = skewed_values(data_type, rows, random);
        let ids = Arc::new(Int64Array::from_iter_values(0..rows as i64));
        let versions = [
            LanceFileVersion::V2_0,
            LanceFileVersion::V2_1,
            LanceFileVersion::V2_2,
        ];
        let params = WriteParams {
            max_rows_per_file: rows.div_ceil(random.random_range(1..6)),
            enable_stable_row_ids: random.random(),
            data_storage_version: Some(versions[random.random_range(0..3)]),
            ..WriteParams::default()
        };
        let table = Table::with_params(batch([("id", ids), ("x", values.clone())]), params).await;
        if random.random() {
            table.delete("id % 7 = 3").await;
        }
        let config = config("x")
            .option("build_partitions", random.random_range(1..10))
            .option("num_segments", random.random_range(1..3))
            .option("zone_size", [1, 50, 4096][random.random_range(0..3)])
            .option("sort", ["native", "native", "engine"][seed / types().len()]);
        println!("seed {seed}: {rows} rows of {data_type}, {config:?}");
        let builder = table
            .builder()
            .task_memory_budget(1 << random.random_range(10..20));
        stages::commit(&stages::prepare(&builder, config).await)
            .await
            .unwrap();
        table
            .assert_equals_scan(&filters(ident("x"), &values))
            .await;
        table.assert_verified("idx").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn pages_are_in_arrows_order_when_runs_spill() {
    for data_type in [DataType::Int64, DataType::Float32, DataType::Utf8] {
        let random = &mut StdRng::seed_from_u64(7);
        let values = random_values(&data_type, 200_000, random);
        let table = Table::new(batch([("x", values.clone())]), 70_000).await;
        let builder = table.builder().task_memory_budget(256 << 10);
        builder.execute(config("x")).await.unwrap();
        let pages = pages(&table).await;
        let sorted = arrow::compute::sort(&values, None).unwrap();
        assert_eq!(
            pages[0]["values"].to_data(),
            sorted.to_data(),
            "{data_type}"
        );
        table.assert_verified("idx").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_split_that_runs_again_with_another_budget_counts_once() {
    for data_type in [DataType::Int64, DataType::Utf8] {
        let values = random_values(&data_type, 300_000, &mut StdRng::seed_from_u64(7));
        let table = Table::new(batch([("x", values.clone())]), 150_000).await;
        let builder = table.builder().workers(1);
        let plan = builder.plan(config("x")).await.unwrap();
        assert_eq!(plan.split_count(), 2);
        let blocks = async |split: usize, budget: usize| -> Vec<Block> {
            let worker = table.builder().task_memory_budget(budget);
            let blocks = worker.split(&plan, split).await.unwrap();
            blocks.try_collect().await.unwrap()
        };
        let exchange = Exchange::new(1 << 20, None);
        let budgets = [[1 << 20, 1 << 30], [1 << 30, 1 << 20]].into_iter().cycle();
        for (split, [first, second]) in (0..plan.split_count()).zip(budgets) {
            let (first, again) = (blocks(split, first).await, blocks(split, first).await);
            let second = blocks(split, second).await;
            let bytes = Block::as_bytes;
            assert!(first.iter().map(bytes).eq(again.iter().map(bytes)));
            assert_ne!(first.len(), second.len());
            for block in first[..first.len() / 2].iter().chain(&second) {
                exchange.put(stages::as_received(block)).unwrap();
            }
        }
        let built = stages::build_from(&builder, &plan, &exchange, 0..plan.partition_count()).await;
        let merged = stages::merge(&builder, plan, &built).await;
        stages::commit(&merged).await.unwrap();

        assert_in_stable_order(&table, &values, 150_000, &data_type.to_string()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn partitions_with_a_missing_or_truncated_file_are_refused_and_built_again() {
    let values = random_values(&DataType::Int64, 3000, &mut StdRng::seed_from_u64(7));
    for length in [None, Some(1000)] {
        let table = Table::new(batch([("x", values.clone())]), 1000).await;
        let (builder, config) = (table.builder(), config("x").option("build_partitions", 2));
        let plan = builder.plan(config.clone()).await.unwrap();
        let built = stages::build(&builder, &plan, 0..2).await;
        let path = table.path(&format!(
            "_indices/{}/page_data.lance",
            table.list("_indices")[0]
        ));
        match length {
            None => std::fs::remove_file(path).unwrap(),
            Some(length) => std::fs::write(path, vec![0; length]).unwrap(),
        }

        let merged = builder.merge_metadata(&plan, 0, &built).await;
        assert_refused(merged, ErrorKind::Stale, &["page_data.lance"]);
        builder.execute(config).await.unwrap();
        assert_in_stable_order(&table, &values, 1000, "built again").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn nulls_and_equal_keys_keep_their_rows_order_through_long_blocks() {
    for (seed, data_type) in (0..12).zip([DataType::Int64, DataType::Utf8].iter().cycle()) {
        let random = &mut StdRng::seed_from_u64(seed);
        let values = skewed_values(data_type, 30_000, random);
        let table = Table::new(batch([("x", values.clone())]), 10_000).await;
        let config = config("x").option("build_partitions", 2);
        table.builder().workers(3).execute(config).await.unwrap();

        assert_in_stable_order(&table, &values, 10_000, &format!("seed {seed}")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn runs_that_outgrow_the_cache_keep_their_rows_order() {
    const ROWS: usize = 400_000;
    let random = &mut StdRng::seed_from_u64(7);
    let distinct: Vec<u64> = (0..ROWS / 3).map(|_| random.random()).collect();
    let mut drawn = |shift: fn(usize) -> usize| {
        let key = |row| distinct[random.random_range(0..distinct.len())] >> shift(row);
        UInt64Array::from_iter_values((0..ROWS).map(key))
    };
    let (even, narrow, skewed) = (drawn(|_| 0), drawn(|_| 61), drawn(|row| row % 64));
    let bytes = BinaryArray::from_iter_values(even.values().iter().map(|key| key.to_be_bytes()));
    // The first rows of a run say nothing of these columns' later ones.
    let widening = drawn(|row| if row < ROWS / 3 { 3 } else { 0 });
    let falling = (widening.values().iter().zip(0..))
        .map(|(key, row)| (row % 7 > 0).then_some(-((key >> 1) as i64)));
    let falling = Int64Array::from_iter(falling);
    let columns: [(_, ArrayRef); _] = [
        ("widening", Arc::new(widening)),
        ("falling", Arc::new(falling)),
        ("even", Arc::new(even)),
        ("narrow", Arc::new(narrow)),
        ("skewed", Arc::new(skewed)),
        ("bytes", Arc::new(bytes)),
    ];
    let table = Table::new(batch(columns.clone()), ROWS).await;
    for (column, values) in columns {
        // Runs grow with the partitions, and these many make one of over 300,000 rows.
        let config = config(column).option("build_partitions", 150);
        table.builder().execute(config).await.unwrap();
        assert_in_stable_order(&table, &values, ROWS, column).await;
        table.builder().drop_index("idx").await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn partitions_of_several_pages_arrive_whole() {
    let random = &mut StdRng::seed_from_u64(7);
    let mut bytes = vec![0; 40_000 << 10];
    random.fill_bytes(&mut bytes);
    let values: ArrayRef = Arc::new(FixedSizeBinaryArray::new(1024, bytes.into(), None));
    for version in [LanceFileVersion::Stable, LanceFileVersion::V2_0] {
        let params = WriteParams {
            max_rows_per_file: 5_000,
            ..WriteParams::with_storage_version(version)
        };
        let table = Table::with_params(batch([("x", values.clone())]), params).await;
        let config = config("x").option("build_partitions", 2);
        table.builder().execute(config).await.unwrap();
        let what = format!("two partitions of 20 MB, version {version}");
        assert_in_stable_order(&table, &values, 5_000, &what).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_that_differ_by_any_number_of_bits_cross_blocks_whole() {
    for bits in [0, 1, 8, 9, 31, 32, 33, 56, 57, 64] {
        let far = 7 ^ u64::MAX.unbounded_shr(64 - bits);
        let values = UInt64Array::from(vec![far, 7, far, far, 7, 7]);
        let table = Table::new(batch([("x", Arc::new(values.clone()) as _)]), 3).await;
        table
            .builder()
            .workers(1)
            .execute(config("x"))
            .await
            .unwrap();
        let sorted = arrow::compute::sort(&values, None).unwrap();
        assert_eq!(&pages(&table).await[0]["values"], &sorted, "{bits} bits");
        table.assert_verified("idx").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn blocks_of_random_words_take_ten_bytes_a_row() {
    let random = &mut StdRng::seed_from_u64(7);
    let values = Int64Array::from_iter_values((0..60_000).map(|_| random.random()));
    let table = Table::new(batch([("x", Arc::new(values) as _)]), 20_000).await;
    let builder = table.builder().workers(1);
    let plan = builder.plan(config("x")).await.unwrap();
    let blocks = builder.split(&plan, 0).await.unwrap();
    let sizes = blocks.map_ok(|block| block.as_bytes().len());
    let bytes: usize = sizes.try_collect::<Vec<_>>().await.unwrap().iter().sum();
    assert_eq!((plan.split_count(), bytes / 60_000), (1, 10));
}

#[tokio::test(flavor = "multi_thread")]
async fn one_hot_value_or_only_nulls_is_shared_out() {
    for value in [Some(7), None] {
        let values = Arc::new(Int32Array::from(vec![value; 40_000]));
        let table = Table::new(batch([("x", values)]), 10_000).await;
        let builder = table.builder();
        let plan = builder
            .plan(config("x").option("build_partitions", 4))
            .await
            .unwrap();
        let mut rows = Vec::new();
        for built in stages::build(&builder, &plan, 0..4).await {
            let built: Value = serde_json::from_slice(&built.encode().unwrap()).unwrap();
            rows.push(built["body"]["output"]["note"]["rows"].as_u64().unwrap());
        }
        let (least, most) = (rows.iter().min().unwrap(), rows.iter().max().unwrap());
        assert!(
            rows.len() == 4 && 2 * most < 3 * least,
            "{value:?}: {rows:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_first_range_of_only_nulls_loses_no_row() {
    let values = Arc::new(Int32Array::from(vec![None, None, Some(3), Some(8)]));
    let table = Table::new(batch([("x", values)]), 4).await;
    let config = config("x")
        .option("build_partitions", 2)
        .option("zone_size", 2);
    table.builder().execute(config).await.unwrap();
    let found = addresses(&table.open().await, &ident("x").not_eq(lit(5)), true).await;
    assert_eq!(found, [2, 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_that_run_twice_count_once() {
    let values = Arc::new(Int64Array::from_iter_values((0..12).rev()));
    let table = Table::new(batch([("x", values)]), 1).await;
    let builder = table.builder().workers(3);
    let plan = builder
        .plan(config("x").option("build_partitions", 3))
        .await
        .unwrap();
    let exchange = stages::exchange(&builder, &plan, &[0, 1, 1, 2]).await;
    let results = stages::build_from(&builder, &plan, &exchange, [1, 0, 1, 2]).await;
    stages::merge(&builder, plan.clone(), &results[1..]).await;
    stages::commit(&stages::merge(&builder, plan, &results[1..]).await)
        .await
        .unwrap();

    let keys = Int64Array::from_iter_values(0..12);
    assert_eq!(pages(&table).await[0]["values"].to_data(), keys.to_data());
    let segment = table.segments("idx").await[0].uuid.to_string();
    assert_eq!(table.list("_indices"), [segment.as_str()]);
    assert_eq!(
        table.list(&format!("_indices/{segment}")),
        ["page_data.lance", "page_lookup.lance"]
    );
    assert_eq!(table.list("_index_builds"), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn indexes_the_field_that_was_asked_for() {
    let numbers = |from: i32| Arc::new(Int32Array::from_iter_values(from..from + 50)) as ArrayRef;
    let parent = |from, packed: bool| {
        let child = Field::new("id", DataType::Int32, !packed);
        let nulls = (!packed).then(|| NullBuffer::from_iter((0..50).map(|row| row % 9 != 1)));
        Arc::new(StructArray::new(
            vec![child].into(),
            vec![numbers(from)],
            nulls,
        )) as ArrayRef
    };
    let rows = batch([
        ("Vec", numbers(100)),
        ("vec", numbers(200)),
        ("a", parent(300, false)),
        ("b", parent(400, false)),
        ("local name", numbers(500)),
        ("MixedCase", numbers(600)),
        ("packed", parent(800, true)),
    ]);
    let mut fields = rows.schema().fields().to_vec();
    let packing = [("packed".to_string(), "true".to_string())];
    fields[6] = Arc::new(
        fields[6]
            .as_ref()
            .clone()
            .with_nullable(false)
            .with_metadata(packing.into()),
    );
    let schema = Arc::new(arrow::datatypes::Schema::new(fields));
    let table = Table::new(
        RecordBatch::try_new(schema, rows.columns().to_vec()).unwrap(),
        20,
    )
    .await;
    let cases = [
        ("Vec", ident("Vec"), 100),
        ("vec", ident("vec"), 200),
        ("a.id", ident("a").field("id"), 300),
        ("B.ID", ident("b").field("id"), 400),
        ("`local name`", ident("local name"), 500),
        ("local name", ident("local name"), 500),
        ("mixedcase", ident("MixedCase"), 600),
        ("packed.id", ident("packed").field("id"), 800),
    ];
    for (path, column, from) in cases {
        table
            .builder()
            .execute(config(path).replace(true))
            .await
            .unwrap();
        let lookups = [column.clone().eq(lit(from + 20)), column.clone().is_null()];
        table.assert_equals_scan(&lookups).await;
        assert_eq!(
            addresses(&table.open().await, &lookups[0], true).await,
            [1 << 32]
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn quotes_and_dots_in_a_name_stay_text() {
    let values = Arc::new(Int32Array::from(vec![1, 2, 3])) as ArrayRef;
    let child = Field::new("a.`b", DataType::Int32, true);
    let parent = Arc::new(StructArray::new(
        vec![child].into(),
        vec![values.clone()],
        None,
    ));
    let table = Table::new(batch([("it's", parent), ("a`b", values.clone())]), 2).await;
    table
        .builder()
        .execute(config("`it's`.`a.``b`"))
        .await
        .unwrap();
    assert_eq!(pages(&table).await[0]["values"].to_data(), values.to_data());

    let unreadable = table.builder().plan(config("`a``b`").replace(true)).await;
    assert_refused(unreadable, ErrorKind::InvalidInput, &["backtick"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_empty_index_is_filled_by_a_refresh() {
    let rows = |count| batch([("x", Arc::new(Int64Array::from_iter_values(0..count)) as _)]);
    for (count, train) in [(0, true), (90, false)] {
        let table = Table::new(rows(count), 40).await;
        let config = config("x").train(train).option("zone_size", 16);
        assert_eq!(table.builder().execute(config).await.unwrap().rows, 0);
        table.assert_verified("idx").await;
        table.append(rows(10)).await;
        table
            .builder()
            .execute(Request::Refresh(Upkeep::new("idx")))
            .await
            .unwrap();

        let index = &table.builder().list().await.unwrap()[0];
        assert_eq!(
            (index.indexed_rows, index.unindexed_rows),
            (count as u64 + 10, 0)
        );
        assert_eq!(
            (index.segments.len(), index.options["zone_size"].as_str()),
            (1, "16")
        );
        table.assert_equals_scan(&[ident("x").lt(lit(5_i64))]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_segment_gets_the_chosen_uuid() {
    let table = Table::new(
        batch([("x", Arc::new(Int8Array::from(vec![2, 1])) as _)]),
        1,
    )
    .await;
    let uuid = uuid::Uuid::from_u128(42);
    let build = stages::prepare(&table.builder(), config("x").index_uuid(uuid)).await;
    assert!(stages::commit(&build).await.unwrap().changed);
    assert!(!stages::commit(&build).await.unwrap().changed);
    assert_eq!(table.list("_indices"), [uuid.to_string()]);
    table.assert_equals_scan(&[ident("x").eq(lit(1_i8))]).await;

    let builder = table.builder();
    let again = builder.plan(IndexConfig::new("other", "x", "btree").index_uuid(uuid));
    assert_refused(again.await, ErrorKind::InvalidInput, &["in use"]);
}
