//! Reads for an SQL engine: filters keep SQL's meaning, and indexes rule fragments out.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use futures::TryStreamExt;
use lance_indexer::IndexConfig;
use lance_indexer::read::Comparison::*;
use lance_indexer::read::{self, Literal, Predicate, Read, ReadPlan};

use crate::table::{Table, batch};

fn ids(count: usize) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(0..count as i64))
}

pub async fn read(table: &Table, filter: Predicate) -> (ReadPlan, Vec<i64>) {
    read_with(table, vec![filter], Vec::new()).await
}

pub async fn read_with(
    table: &Table,
    filters: Vec<Predicate>,
    hints: Vec<Predicate>,
) -> (ReadPlan, Vec<i64>) {
    let builder = table.builder();
    let read = Read {
        columns: vec!["id".into()],
        filters,
        hints,
        ..Read::default()
    };
    let plan = read::plan_read(
        builder.context(),
        &read::pin(builder.context()).await.unwrap(),
        read,
    )
    .await
    .unwrap();
    let found = run(table, &plan).await;
    // A plan is like this where the indexes' answer is too large to send to the tasks.
    let mut bare = serde_json::to_value(&plan).unwrap();
    assert!(bare.as_object_mut().unwrap().remove("selection").is_some());
    assert_eq!(
        run(table, &serde_json::from_value(bare).unwrap()).await,
        found
    );
    (plan, found)
}

async fn run(table: &Table, plan: &ReadPlan) -> Vec<i64> {
    let builder = table.builder();
    let (mut found, mut count) = (Vec::new(), 0);
    for task in 0..plan.tasks.len() {
        let mut batches = read::read_rows(builder.context(), plan, task)
            .await
            .unwrap();
        while let Some(batch) = batches.try_next().await.unwrap() {
            found.extend(batch["id"].as_primitive::<Int64Type>().values());
        }
        count += read::count_rows(builder.context(), plan, task)
            .await
            .unwrap();
    }
    assert_eq!(count, found.len() as u64);
    found
}

#[tokio::test(flavor = "multi_thread")]
async fn floats_compare_as_in_sql_with_and_without_an_index() {
    let numbers = [
        f64::NAN,
        -f64::NAN,
        0.0,
        -0.0,
        1.5,
        -1.5,
        f64::INFINITY,
        f64::NEG_INFINITY,
    ];
    let values: Vec<_> = numbers.into_iter().map(Some).chain([None]).collect();
    let x = Arc::new(Float64Array::from(values.clone()));
    let table = Table::new(batch([("id", ids(values.len())), ("x", x)]), 3).await;
    for indexed in [false, true] {
        if indexed {
            table
                .builder()
                .execute(IndexConfig::new("x", "x", "btree"))
                .await
                .unwrap();
        }
        for (number, how) in numbers[2..]
            .iter()
            .flat_map(|n| [Eq, Lt, Le, Gt, Ge].map(|how| (*n, how)))
        {
            let holds = |value: f64| {
                let order = value.partial_cmp(&number).unwrap_or(Ordering::Greater);
                [
                    order.is_eq(),
                    order.is_lt(),
                    order.is_le(),
                    order.is_gt(),
                    order.is_ge(),
                ][how as usize]
            };
            let test = Predicate::Compare(
                vec!["x".into()],
                how,
                Literal::FloatBits(number.to_bits() as i64),
            );
            for (filter, wanted) in [(Predicate::Not(test.clone().into()), false), (test, true)] {
                let right = (0..)
                    .zip(&values)
                    .filter(|(_, value)| value.map(holds) == Some(wanted));
                let right: Vec<i64> = right.map(|(id, _)| id).collect();
                assert_eq!(
                    read(&table, filter).await.1,
                    right,
                    "{how:?} {number} {wanted} {indexed}"
                );
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lookup_reads_only_its_fragment_and_the_unindexed_ones() {
    for stable in [false, true] {
        let table = Table::with_row_ids(batch([("id", ids(100))]), 5, stable).await;
        table
            .builder()
            .execute(IndexConfig::new("by_id", "id", "btree"))
            .await
            .unwrap();
        table.append(batch([("id", ids(50).slice(40, 5))])).await;
        let (plan, found) = read(
            &table,
            Predicate::Compare(vec!["id".into()], Eq, Literal::Integer(42)),
        )
        .await;
        assert_eq!(
            (plan.tasks, plan.indexes),
            (vec![vec![8], vec![20]], vec!["by_id".to_string()])
        );
        assert_eq!(found, [42, 42]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_literal_that_the_column_cannot_hold_is_not_pushed() {
    let of = |data_type| cast(&ids(2), &data_type).unwrap();
    let columns = [
        ("byte", of(DataType::UInt8)),
        (
            "seconds",
            of(DataType::Timestamp(TimeUnit::Second, Some("+02:00".into()))),
        ),
        ("nanos", of(DataType::Timestamp(TimeUnit::Nanosecond, None))),
    ];
    let table = Table::new(batch(columns), 2).await;
    let cases = [
        ("byte", 255, true),
        ("byte", 256, false),
        ("seconds", 1_000_000, true),
        ("seconds", 1, false),
        ("nanos", 0, false),
        ("BYTE", 1, false),
    ];
    let filters =
        cases.map(|(name, n, _)| Predicate::Compare(vec![name.into()], Lt, Literal::Integer(n)));
    let builder = table.builder();
    let version = read::pin(builder.context()).await.unwrap();
    assert_eq!(
        read::can_push(builder.context(), &version, &filters)
            .await
            .unwrap(),
        cases.map(|case| case.2)
    );
    let schema = read::read_schema(
        builder.context(),
        &version,
        Some(&["nanos".into(), "byte".into()]),
    )
    .await
    .unwrap();
    let types: Vec<_> = schema
        .fields()
        .iter()
        .map(|field| field.data_type().clone())
        .collect();
    assert_eq!(
        types,
        [
            DataType::Timestamp(TimeUnit::Microsecond, None),
            DataType::Int16
        ]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn long_values_come_in_batches_of_bounded_size() {
    let values = (0..400).map(|row| format!("{row:06}").repeat(45_000));
    let values = Arc::new(StringArray::from_iter_values(values));
    let table = Table::new(batch([("long", values)]), 400).await;
    let builder = table.builder();
    let version = read::pin(builder.context()).await.unwrap();
    let read = Read {
        columns: vec!["long".into()],
        ..Read::default()
    };
    let plan = read::plan_read(builder.context(), &version, read).await;
    let plan = plan.unwrap();
    let batches = read::read_rows(builder.context(), &plan, 0).await.unwrap();
    let sizes = batches.map_ok(|batch| batch.num_rows());
    let sizes: Vec<usize> = sizes.try_collect().await.unwrap();
    assert_eq!(sizes.iter().sum::<usize>(), 400);
    assert!(
        sizes.iter().all(|rows| rows * 270_000 <= 32 << 20),
        "{sizes:?}"
    );
}
