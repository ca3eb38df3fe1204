//! Lookups give what a scan does, for every type of key and whatever others do to the table.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{cast, concat_batches, take, take_record_batch};
use arrow::datatypes::{DataType, Int32Type, Int64Type, TimeUnit, UInt64Type};
use arrow::row::{RowConverter, SortField};
use futures::TryStreamExt;
use lance::index::DatasetIndexExt;
use lance_index::IndexType;
use lance_index::optimize::OptimizeOptions;
use lance_index::scalar::ScalarIndexParams;
use lance_indexer::ErrorKind::{InvalidInput, NotFound};
use lance_indexer::{DistributedIndexBuilder, IndexConfig, Lookup, Request, Upkeep};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::events::{self, Change, ROWS, SHIFT};
use crate::table::{Store, Table, assert_refused, batch};

fn numbers(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn btree(column: &str, page_rows: usize) -> IndexConfig {
    IndexConfig::new(column, column, "btree").option("zone_size", page_rows)
}

async fn rows(builder: &DistributedIndexBuilder, lookup: Lookup) -> RecordBatch {
    let rows = builder.lookup(lookup).await.unwrap();
    let batches: Vec<_> = rows.batches.try_collect().await.unwrap();
    assert!(batches.iter().all(|batch| batch.schema() == rows.schema));
    concat_batches(&rows.schema, &batches).unwrap()
}

async fn ids(builder: &DistributedIndexBuilder, lookup: Lookup) -> Vec<i64> {
    let rows = rows(builder, lookup).await;
    rows["id"].as_primitive::<Int64Type>().values().to_vec()
}

fn keys_in(rows: &RecordBatch) -> &[i32] {
    rows["_key"].as_primitive::<Int32Type>().values()
}

/// `keys` have their columns' own types.
async fn assert_as_scan(builder: &DistributedIndexBuilder, table: &Table, keys: &RecordBatch) {
    let names = Vec::from_iter(keys.schema_ref().fields().iter().map(|f| f.name().clone()));
    let mut scan = table.open().await.scan();
    let all = scan.project(&names).unwrap().with_row_id().try_into_batch();
    let all = all.await.unwrap();
    let types = keys.columns().iter().map(|it| it.data_type().clone());
    let converter = RowConverter::new(types.map(SortField::new).collect()).unwrap();
    let stored = converter.convert_columns(&all.columns()[..names.len()]);
    let (stored, mut holders) = (stored.unwrap(), HashMap::<_, Vec<u64>>::new());
    for (key, id) in (stored.iter()).zip(all["_rowid"].as_primitive::<UInt64Type>().values()) {
        holders.entry(key).or_default().push(*id);
    }
    let (wanted, mut right) = (converter.convert_columns(keys.columns()).unwrap(), vec![]);
    for (at, key) in wanted.iter().enumerate() {
        if keys.columns().iter().all(|column| column.is_valid(at)) {
            let ids = holders.get(&key).into_iter().flatten();
            right.extend(ids.map(|id| (at as i32, *id)));
        }
    }
    let lookup = Lookup::keys(keys.clone()).select(["_rowid"]);
    let found = rows(builder, lookup.allow_scan(true)).await;
    assert!(keys_in(&found).is_sorted());
    let ids = found["_rowid"].as_primitive::<UInt64Type>().values().iter();
    let mut found = Vec::from_iter(keys_in(&found).iter().copied().zip(ids.copied()));
    found.sort_unstable();
    right.sort_unstable();
    assert!(!right.is_empty());
    assert_eq!(found, right, "{}", keys.schema());
}

/// Sixty values of each type of key, with its extremes, and a null.
fn domains() -> Vec<ArrayRef> {
    use DataType::*;
    let of = |first: &[i64], to: DataType| {
        let values = first.iter().copied().chain(1..).take(60).map(Some);
        cast(&Int64Array::from_iter(values.chain([None])), &to).unwrap()
    };
    let floats = [0.0, -0.0, f64::NAN, -f64::NAN, f64::INFINITY, -1.5];
    let floats = floats.into_iter().chain((1..55).map(f64::from)).map(Some);
    let odd = ["", "\0", "it's", "' OR 1=1 --", "é", "\u{ffff}", "😀"].map(String::from);
    let texts = (odd.into_iter()).chain((0..53).map(|n| format!("a long common start {n}")));
    let texts = StringArray::from_iter(texts.map(Some).chain([None]));
    let fixed = (0..60_u8).map(|n| Some([4 * n, 0, n])).chain([None]);
    let extremes = [i64::MIN, i64::MAX, 0, -1];
    vec![
        of(&extremes, Int64),
        of(&[-128, 127, 0], Int8),
        of(&[0, i64::MAX], UInt64),
        of(&[0], Boolean),
        of(&[-5], Date32),
        of(
            &[-5],
            Timestamp(TimeUnit::Nanosecond, Some("+02:00".into())),
        ),
        of(&extremes, Decimal128(38, 2)),
        Arc::new(Float64Array::from_iter(floats.chain([None]))),
        cast(&texts, &LargeBinary).unwrap(),
        Arc::new(texts),
        Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(fixed, 3).unwrap()),
    ]
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_of_every_type_find_what_a_scan_does() {
    let (mut random, domains) = (StdRng::seed_from_u64(1), domains());
    let mut draw = |count: usize| {
        let columns = domains.iter().enumerate().map(|(nth, domain)| {
            // The first value fills several pages, and so do the nulls.
            let place = |_| match random.random_range(0..8) {
                0 => 0,
                1 => 60,
                _ => random.random_range(0..61_u32),
            };
            let places = UInt32Array::from_iter_values((0..count).map(place));
            (
                format!("k{nth}"),
                take(domain, &places, None).unwrap(),
                true,
            )
        });
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    };
    let (indexed, appended) = (draw(300), draw(40));
    let table = Table::new(indexed.clone(), 100).await;
    let (builder, every) = (table.builder(), 0..domains.len());
    let indexes = every.clone().map(|nth| btree(&format!("k{nth}"), 7));
    builder.execute_all(indexes).await.unwrap();
    table.append(appended).await;
    table.delete("k1 = 3").await;
    let held = take_record_batch(&indexed, &UInt32Array::from_iter_values(90..130)).unwrap();
    let keys = concat_batches(held.schema_ref(), [&held, &draw(40)]).unwrap();
    for nth in every {
        for columns in [vec![nth], vec![nth, (nth + 9) % domains.len()]] {
            assert_as_scan(&builder, &table, &keys.project(&columns).unwrap()).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn lookups_follow_a_table_that_others_change() {
    let seeds = std::env::var("LOOKUP_SEEDS").map_or(6, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let (mut random, stable) = (StdRng::seed_from_u64(seed), seed % 2 == 1);
        let table = Table::of_events(Store::Memory, stable).await;
        // The last has room for a few pages only.
        let builder = (table.builder())
            .index_cache_size([1 << 20, 1 << 20, 1 << 20, 4000][seed as usize % 4]);
        if seed % 3 == 0 {
            let (mut dataset, params) = (table.open().await, ScalarIndexParams::default());
            let create =
                dataset.create_index(&["x"], IndexType::BTree, Some("x".into()), &params, true);
            Box::pin(create).await.unwrap();
        } else {
            builder.execute(btree("x", 16)).await.unwrap();
        }
        let bitmap = IndexConfig::new("other", "other", "bitmap");
        builder.execute(bitmap).await.unwrap();
        let all = || (0..ROWS).chain(SHIFT..SHIFT + ROWS);
        let keys = batch([
            ("x", numbers(all())),
            ("other", numbers(all().map(|x| x % SHIFT + x / SHIFT))),
        ]);
        for _ in 0..8 {
            let from = random.random_range(20..ROWS - 10);
            let to = from + random.random_range(1..60);
            let change = match random.random_range(0..10) {
                0 => Some(Change::Append(from, to)),
                1 => Some(Change::Delete(from, to)),
                2 => Some(Change::Update(from, to)),
                3 => Some(Change::UpdateOtherColumn(from, to)),
                4 => Some(Change::RewriteInPlace(from, to, SHIFT)),
                5 => Some(Change::Compact),
                6 if stable => Some(Change::Compact),
                6 => Some(Change::CompactDeferred),
                7 => Some(Change::Restore(
                    random.random_range(3..=builder.version().await.unwrap()),
                )),
                _ => None,
            };
            println!("seed {seed}: {change:?}");
            match change {
                Some(change) => change.apply(&table).await,
                None if random.random() => drop(
                    builder
                        .execute(Request::Refresh(Upkeep::new("x")))
                        .await
                        .unwrap(),
                ),
                None => {
                    let (mut dataset, options) = (table.open().await, OptimizeOptions::append());
                    Box::pin(dataset.optimize_indices(&options)).await.unwrap();
                }
            }
            for columns in [&[0][..], &[1], &[1, 0]] {
                assert_as_scan(&builder, &table, &keys.project(columns).unwrap()).await;
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deferred_remap_is_followed_and_a_lost_one_is_read_round() {
    let table = events::table(false).await;
    let (builder, keys) = (table.builder(), batch([("x", numbers(0..ROWS))]));
    builder.execute(btree("x", 16)).await.unwrap();
    for change in [
        Change::Delete(10, 30),
        Change::CompactDeferred,
        Change::Delete(40, 70),
        Change::Compact,
    ] {
        change.apply(&table).await;
        assert_as_scan(&builder, &table, &keys).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_indexes_of_other_releases_serve_lookups() {
    for name in ["pylance-0.25.2", "pylance-0.36.0", "pylance-15.0.0"] {
        let table = Table::frozen(&format!("{name}.lance"));
        let all = table.open().await.scan().try_into_batch().await.unwrap();
        for (nth, field) in all.schema_ref().fields().iter().enumerate() {
            if !field.data_type().is_nested() {
                let keys = all
                    .project(&[nth])
                    .unwrap()
                    .slice(0, all.num_rows().min(20));
                assert_as_scan(&table.builder(), &table, &keys).await;
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_needed_files_are_read_and_only_once() {
    let pairs = |ids: std::ops::Range<i64>| {
        let tenants = numbers(ids.clone().map(|id| id % 2));
        batch([("tenant", tenants), ("id", numbers(ids))])
    };
    let table = Table::new(pairs(0..4000), 2000).await;
    let builder = table.builder();
    let indexes = [btree("tenant", 64), btree("id", 64)];
    builder.execute_all(indexes).await.unwrap();
    table.append(pairs(4000..4100)).await;
    let wanted = batch([
        ("tenant", numbers([1, 0, 0, 1, 0])),
        ("id", numbers([7, 7, 3000, 4001, 9999])),
    ]);
    let places = async |columns: &[usize]| {
        let lookup = Lookup::keys(wanted.project(columns).unwrap());
        keys_in(&rows(&builder, lookup.select([""; 0])).await).to_vec()
    };
    assert_eq!(places(&[0, 1]).await, [0, 2, 3]);

    // No page of the tenants was read, and those of the ids are kept for later versions.
    table.delete("id = 3000").await;
    table
        .overwrite_files("_indices", |size| vec![0; size])
        .await;
    assert_eq!(places(&[0, 1]).await, [0, 3]);
    assert_eq!(places(&[1]).await, [0, 1, 3]);
    table.overwrite_files("data", |size| vec![0; size]).await;
    assert_eq!(places(&[1]).await, [0, 1, 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn builders_share_what_they_read_until_it_leaves_the_table() {
    let table = events::table(false).await;
    let (first, second) = (table.builder(), table.builder().pin().await.unwrap());
    let keys = Lookup::keys(batch([("x", numbers([7]))])).select([""; 0]);
    let keys = keys.allow_scan(true);
    assert_eq!(rows(&first, keys.clone()).await.num_rows(), 1);
    table.delete("id < 50").await;
    table.overwrite_files("data", |size| vec![0; size]).await;
    assert_eq!(rows(&second, keys.clone()).await.num_rows(), 1);
    assert_eq!(rows(&first, keys.clone()).await.num_rows(), 0);
    assert!(second.lookup(keys).await.is_err());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_is_converted_only_if_its_column_holds_it_exactly() {
    let seconds = TimestampSecondArray::from(vec![1, 2]).with_timezone("+02:00");
    let colours = DictionaryArray::<Int32Type>::from_iter(["red", "blue"]);
    let table = batch([
        ("id", numbers([0, 1])),
        ("small", Arc::new(Int8Array::from(vec![1, 44]))),
        ("at", Arc::new(seconds)),
        ("colour", Arc::new(colours)),
    ]);
    let table = Table::new(table, 10).await;
    let tenths = Decimal128Array::from(vec![15, 440]).with_precision_and_scale(5, 1);
    let millis = TimestampMillisecondArray::from(vec![1500, 2000]);
    let cases: [(&str, ArrayRef); 4] = [
        ("small", numbers([257, 44])),
        ("small", Arc::new(tenths.unwrap())),
        ("at", Arc::new(millis)),
        (
            "colour",
            Arc::new(LargeStringArray::from(vec!["Red", "blue"])),
        ),
    ];
    for column in cases {
        let lookup = Lookup::keys(batch([column])).allow_scan(true);
        assert_eq!(ids(&table.builder(), lookup).await, [1]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn filters_limits_and_a_pinned_version_apply() {
    let table = Table::with_row_ids(events::rows(0..3000, 0), 1000, true).await;
    let builder = table.builder();
    builder.execute(btree("x", 16)).await.unwrap();
    let pinned = builder.pin().await.unwrap();
    let version = builder.version().await.unwrap();
    table.delete("id % 2 = 1").await;

    let descending = || Lookup::keys(batch([("x", numbers((0..3000).rev()))]));
    let all = rows(&pinned, descending()).await;
    assert_eq!(
        all.columns()[1..],
        *events::rows((0..3000).rev(), 0).columns()
    );
    let filtered = descending().filter("other < 9 OR t = 'w2500 common'");
    let filtered = filtered.filter("_rowid != 6").select(["id"]);
    assert_eq!(ids(&builder, filtered.clone()).await, [2500, 8, 4, 2, 0]);
    assert_eq!(ids(&pinned, filtered.limit(3)).await, [2500, 8, 7]);

    let matching = Lookup::matching("x BETWEEN 998 AND 1002").filter("other != 1000");
    assert_eq!(ids(&builder, matching.clone()).await, [998, 1002]);
    assert_eq!(ids(&pinned, matching.limit(3)).await, [998, 999, 1001]);
    assert_eq!(
        rows(&builder, Lookup::matching("x = 1")).await.num_rows(),
        0
    );
    let by_row_id = Lookup::matching("_rowid IN (7, 2000)");
    assert_eq!(ids(&builder, by_row_id.clone()).await, [2000]);
    assert_eq!(ids(&pinned, by_row_id).await, [7, 2000]);
    assert_eq!(pinned.version().await.unwrap(), version);
    assert_eq!(pinned.list().await.unwrap().len(), 1);
    let build = pinned.execute(btree("id", 16)).await;
    assert_refused(build, InvalidInput, &["only for reading"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_lookups_are_refused_by_name() {
    let table = events::table(false).await;
    let builder = table.builder();
    builder.execute(btree("x", 16)).await.unwrap();
    let by = |column: &str, values: ArrayRef| Lookup::keys(batch([(column, values)]));
    let one = |column: &str| by(column, numbers([1]));
    let text = Arc::new(StringArray::from(vec!["1"]));
    let twice = batch([("x", numbers([1])), ("X", numbers([1]))]);
    for (lookup, kind, words) in [
        (one("id"), NotFound, "no index finds column id"),
        (Lookup::matching("id = 1"), NotFound, "no index serves"),
        (one("y"), InvalidInput, "no column 'y'"),
        (one("v"), InvalidInput, "column 'v' has type"),
        (by("x", text), InvalidInput, "keys have type Utf8"),
        (Lookup::keys(twice), InvalidInput, "column x twice"),
        (by("x", numbers(0..1_000_001)), InvalidInput, "1000001 keys"),
        (one("x").select(["z"]), InvalidInput, "no column 'z'"),
        (one("x").filter("z = 1"), InvalidInput, "filter is wrong"),
    ] {
        assert_refused(builder.lookup(lookup).await, kind, &[words]);
    }
}
