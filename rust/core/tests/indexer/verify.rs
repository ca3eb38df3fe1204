//! `verify` finds each way in which a B-tree can commit and then answer wrongly.

use std::sync::Arc;

use arrow::array::*;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use lance::dataset::index::LanceIndexStoreExt;
use lance::index::{DatasetIndexExt, IndexSegment};
use lance_index::pbold::BTreeIndexDetails;
use lance_index::scalar::btree::train_btree_index;
use lance_index::scalar::lance_format::LanceIndexStore;
use uuid::Uuid;

use crate::events::{self, Change, SHIFT, indexes};
use crate::table::{Table, batch};

/// Has stock Lance write and commit a segment of whatever rows it is given.
async fn commit_segment(table: &Table, values: ArrayRef, ids: Vec<u64>, fragments: &[u32]) {
    let mut dataset = table.open().await;
    let rows = batch([
        ("value", values),
        ("_rowaddr", Arc::new(UInt64Array::from(ids)) as _),
    ]);
    let stream = RecordBatchStreamAdapter::new(rows.schema(), futures::stream::iter([Ok(rows)]));
    let uuid = Uuid::new_v4();
    let store = LanceIndexStore::from_dataset_for_new(&dataset, &uuid).unwrap();
    Box::pin(train_btree_index(Box::pin(stream), &store, 2, None, None))
        .await
        .unwrap();
    let segment = IndexSegment::new(
        uuid,
        fragments.to_vec(),
        [dataset.schema().field("x").unwrap().id],
        Arc::new(prost_types::Any::from_msg(&BTreeIndexDetails::default()).unwrap()),
        dataset.manifest().uses_stable_row_ids().into(),
        dataset.version_id(),
        [],
    );
    dataset
        .commit_existing_index_segments("x", "x", vec![segment])
        .await
        .unwrap();
}

async fn faults(table: &Table) -> String {
    table.builder().verify("x").await.unwrap().faults.join("\n")
}

/// The faults of an index that has the column's rows in the given order.
async fn faults_of_order(column: ArrayRef, order: &[u64]) -> String {
    let table = Table::new(batch([("x", column.clone())]), 100).await;
    let values = arrow::compute::take(&column, &UInt64Array::from(order.to_vec()), None).unwrap();
    commit_segment(&table, values, order.to_vec(), &[0]).await;
    faults(&table).await
}

#[tokio::test(flavor = "multi_thread")]
async fn wrong_orders_and_wrong_rows_are_named() {
    let numbers = || {
        Arc::new(Int32Array::from(vec![
            None,
            Some(1),
            Some(2),
            Some(3),
            Some(4),
        ])) as ArrayRef
    };
    let floats = Arc::new(Float64Array::from(vec![-f64::NAN, 1.0, 2.0]));
    let texts = Arc::new(StringArray::from(vec!["\u{ffff}", "😀"]));
    assert_eq!(faults_of_order(numbers(), &[0, 1, 2, 3, 4]).await, "");
    let cases: [(ArrayRef, &[u64], &str); 7] = [
        (numbers(), &[0, 1, 3, 2, 4], "out of order"),
        (numbers(), &[0, 3, 1, 4, 2], "out of order"),
        (numbers(), &[1, 2, 3, 4, 0], "out of order"),
        (floats, &[1, 2, 0], "out of order"),
        (texts, &[1, 0], "out of order"),
        (numbers(), &[0, 1, 2, 4], "row 3 of fragment 0 is missing"),
        (
            numbers(),
            &[0, 1, 2, 2, 3, 4],
            "row 2 of fragment 0 is indexed as 2 but is there twice",
        ),
    ];
    for (column, order, words) in cases {
        let faults = faults_of_order(column, order).await;
        assert!(faults.contains(words), "{order:?}: {faults}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_value_is_named_beside_the_tables() {
    let texts = |second| Arc::new(StringArray::from(vec!["a", second, "d"])) as ArrayRef;
    let table = Table::new(batch([("x", texts("b"))]), 100).await;
    commit_segment(&table, texts("c"), vec![0, 1, 2], &[0]).await;
    let faults = faults(&table).await;
    let words = "row 1 of fragment 0 is indexed as c but has b in the table";
    assert!(faults.contains(words), "{faults}");
}

#[tokio::test(flavor = "multi_thread")]
async fn stable_row_ids_in_place_of_addresses_are_found() {
    let values = || Arc::new(Int32Array::from(vec![1, 2, 3, 4]));
    let table = Table::with_row_ids(batch([("x", values())]), 2, true).await;
    commit_segment(&table, values(), vec![0, 1, 2, 3], &[0, 1]).await;
    assert!(faults(&table).await.contains("differ in fragments 0, 1"));
}

#[tokio::test(flavor = "multi_thread")]
async fn old_values_that_another_segment_revives_are_found() {
    let table = events::table(false).await;
    table
        .builder()
        .execute(indexes()[0].1.clone())
        .await
        .unwrap();
    Change::RewriteInPlace(0, 50, SHIFT).apply(&table).await;
    assert_eq!(faults(&table).await, "");

    let values = Arc::new(Int64Array::from_iter_values(SHIFT..SHIFT + 50));
    commit_segment(&table, values, (0..50).collect(), &[0]).await;
    let faults = faults(&table).await;
    assert!(
        faults.contains("row 0 of fragment 0 is indexed as 0 but has 5000"),
        "{faults}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_index_that_covers_nothing_is_a_fault() {
    let table = events::table(false).await;
    commit_segment(&table, Arc::new(Int64Array::from(vec![0])), vec![0], &[]).await;
    assert!(faults(&table).await.contains("covers no fragment"));
}

#[tokio::test(flavor = "multi_thread")]
async fn missing_and_damaged_files_are_faults() {
    let table = events::table(false).await;
    let built = table
        .builder()
        .execute(indexes()[0].1.clone())
        .await
        .unwrap();
    let pages = table.path(&format!("_indices/{}/page_data.lance", built.segments[0]));
    std::fs::write(&pages, vec![0; pages.metadata().unwrap().len() as usize]).unwrap();
    assert!(faults(&table).await.contains("cannot be read"));
    std::fs::remove_file(pages).unwrap();
    assert!(faults(&table).await.contains("page_data.lance is missing"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_right_index_passes_after_stock_lance_has_kept_it() {
    use Change::*;
    for (stable, compact) in [(false, Compact), (true, Compact), (false, CompactDeferred)] {
        let table = events::table(stable).await;
        table
            .builder()
            .execute(indexes()[0].1.clone())
            .await
            .unwrap();
        for change in [Delete(20, 120), Update(0, 5), Append(200, 230), compact] {
            change.apply(&table).await;
            assert_eq!(faults(&table).await, "", "{change:?}");
        }
        table
            .open()
            .await
            .optimize_indices(&Default::default())
            .await
            .unwrap();
        assert_eq!(faults(&table).await, "");
    }
}
