//! Which rows a read leaves out through each kind of index, and which indexes its plan names.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Int64Type, UInt64Type};
use futures::TryStreamExt;
use lance_arrow::RecordBatchExt;
use lance_indexer::IndexConfig;
use lance_indexer::read::{self, Predicate, Read};
use serde_json::{Value, json};

use crate::corpus::ids;
use crate::read::{read, read_with};
use crate::scalar::with_json;
use crate::table::{Table, batch};

fn predicate(json: Value) -> Predicate {
    serde_json::from_value(json).unwrap()
}

fn rows(range: Range<i64>, document: impl Fn(i64) -> Value) -> RecordBatch {
    let documents = range.clone().map(|n| document(n).to_string());
    let mut rows = with_json(range.clone(), StringArray::from_iter_values(documents));
    let texts = range.clone().map(|n| format!("row{n:02}% café"));
    let texts: ArrayRef = Arc::new(StringArray::from_iter_values(texts));
    let items = range.clone().flat_map(|n| [n.to_string(), "all".into()]);
    let labels = ListArray::new(
        Arc::new(Field::new("element", DataType::LargeUtf8, false)),
        OffsetBuffer::from_lengths(range.map(|_| 2)),
        Arc::new(LargeStringArray::from_iter_values(items)),
        None,
    );
    for (name, values) in [
        ("grams", texts.clone()),
        ("fm", texts),
        ("labels", Arc::new(labels)),
    ] {
        let field = Field::new(name, values.data_type().clone(), true);
        rows = rows.try_with_column(field, values).unwrap();
    }
    rows
}

/// Rows 0 to 39 are indexed, but 7 is deleted. In 40 and 41, no key has its index's type.
async fn table(stable: bool, json_kind: &str) -> Table {
    let typed = |n| json!({"n": n, "x": n as f64 / 2.0 - 5.0, "s": format!("s{n}"), "b": n == 3});
    let table = Table::with_row_ids(rows(0..40, typed), 10, stable).await;
    let mut indexes = vec![
        IndexConfig::new("id", "id", "btree"),
        IndexConfig::new("grams", "grams", "ngram"),
        IndexConfig::new("fm", "fm", "fm"),
        IndexConfig::new("labels", "labels", "label_list"),
    ];
    indexes.extend(["n", "x", "s", "b"].map(|key| {
        let index = IndexConfig::new(key, "document", "json").option("path", key);
        index.option("target_index_type", json_kind)
    }));
    for index in indexes {
        table.builder().execute(index).await.unwrap();
    }
    table.assert_verified("labels").await;
    let odd = |_| json!({"n": {}, "x": "many", "s": [], "b": 2});
    table.append(rows(40..42, odd)).await;
    table.delete("id = 7").await;
    table
}

#[tokio::test(flavor = "multi_thread")]
async fn substrings_labels_and_json_keys_are_served_by_their_indexes() {
    let key = |key: &str, how: &str, value: Value| json!({"json": [["document"], key, how, value]});
    let float = |number: f64| json!({"float_bits": number.to_bits() as i64});
    let filters: [(Value, &str, &[i64]); 7] = [
        (json!({"contains": [["grams"], "row12"]}), "grams", &[12]),
        (
            json!({"contains": [["fm"], "1% café"]}),
            "fm",
            &[1, 11, 21, 31, 41],
        ),
        (json!({"ends_with": [["fm"], "12% café"]}), "fm", &[12]),
        (json!({"like": [["fm"], "%40!%%", "!"]}), "fm", &[40]),
        (json!({"contains": [["grams"], "%_%"]}), "", &[]),
        (
            json!({"has_any": [["labels"], [{"text": "5"}]]}),
            "labels",
            &[5],
        ),
        (
            json!({"has_any": [["labels"], [{"text": "7"}, {"text": "8"}]]}),
            "labels",
            &[8],
        ),
    ];
    let hints: [(Value, &str, &[i64]); 9] = [
        (json!({"like": [["fm"], "%w1_%3\\%%", "\\"]}), "fm", &[13]),
        (key("n", "eq", json!({"text": "12"})), "n", &[12]),
        (key("n", "gt", float(37.5)), "n", &[38, 39]),
        (
            json!({"not": key("n", "ge", json!({"integer": 2}))}),
            "n",
            &[0, 1],
        ),
        (key("x", "eq", json!({"integer": 0})), "x", &[9, 10, 11]),
        (key("x", "eq", json!({"integer": -4})), "x", &[1, 2]),
        (key("x", "eq", float(-0.0)), "x", &[10]),
        (key("s", "gt", json!({"text": "s6"})), "s", &[8, 9]),
        (key("b", "eq", json!({"boolean": true})), "b", &[3]),
    ];
    for (stable, json_kind) in [(false, "btree"), (true, "bitmap")] {
        let table = table(stable, json_kind).await;
        for (filter, index, right) in &filters {
            let (plan, found) = read(&table, predicate(filter.clone())).await;
            assert_eq!(
                (plan.indexes.concat().as_str(), &*found),
                (*index, *right),
                "{filter}"
            );
        }
        for (hint, index, right) in &hints {
            let (plan, found) = read_with(&table, vec![], vec![predicate(hint.clone())]).await;
            assert_eq!(plan.indexes, [*index], "{hint}");
            assert_eq!(found, [*right, &[40, 41]].concat(), "{hint}");
        }
        let useless = [
            key("n", "lt", json!({"text": "12"})),
            json!({"not": key("n", "eq", json!({"text": "012"}))}),
            key("s", "eq", json!({"integer": 1})),
            key("other", "eq", json!({"integer": 1})),
            json!({"not": {"has_any": [["labels"], [{"text": "5"}]]}}),
            json!({"not": {"like": [["fm"], "%row%1", null]}}),
            json!({"like": [["fm"], "%row1\\2%", "\\"]}),
            json!({"is_null": ["missing"]}),
        ];
        let useless = Vec::from(useless.map(predicate));
        let builder = table.builder();
        let version = read::pin(builder.context()).await.unwrap();
        let pushed = read::can_push(builder.context(), &version, &useless).await;
        assert_eq!(pushed.unwrap(), [false; 8]);
        let (plan, found) = read_with(&table, vec![], useless).await;
        assert_eq!((plan.indexes.len(), found.len()), (0, 41));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn zones_over_a_json_key_rule_out_fragments() {
    let last = predicate(json!({"json": [["document"], "n", "eq", {"integer": 39}]}));
    for kind in ["zonemap", "bloomfilter"] {
        let table = Table::new(rows(0..40, |n| json!({"n": n})), 10).await;
        let index = IndexConfig::new("n", "document", "json").option("path", "n");
        let index = index.option("target_index_type", kind);
        table.builder().execute(index).await.unwrap();
        let (_, found) = read_with(&table, vec![], vec![last.clone()]).await;
        assert_eq!(found, Vec::from_iter(30..40), "{kind}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_index_is_named_only_if_it_rules_out_a_live_row() {
    for stable in [false, true] {
        let table = Table::with_row_ids(batch([("id", ids(0..20))]), 10, stable).await;
        table.delete("id = 5").await;
        let index = IndexConfig::new("by_id", "id", "btree");
        table.builder().execute(index).await.unwrap();
        table.delete("id IN (0, 3)").await;
        let above = |n: i64| json!({"compare": [["id"], "gt", {"integer": n}]});
        let not_null = json!({"not": {"is_null": ["id"]}});
        for (filter, narrows, rows) in [
            (not_null, false, 17),
            (above(0), false, 17),
            (above(1), true, 16),
        ] {
            let (plan, found) = read(&table, predicate(filter.clone())).await;
            assert_eq!(
                (!plan.indexes.is_empty(), found.len()),
                (narrows, rows),
                "{filter}"
            );
            assert_eq!(plan.key_indexes["by_id"], ["id"]);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn row_ids_are_lances_as_signed_integers() {
    for stable in [false, true] {
        let table = Table::with_row_ids(batch([("id", ids(0..6))]), 3, stable).await;
        table.delete("id = 1").await;
        let mut scan = table.open().await.scan();
        let right = Box::pin(scan.with_row_id().try_into_batch()).await.unwrap();
        let right = right["_rowid"].as_primitive::<UInt64Type>().values().iter();
        let right: Vec<i64> = right.map(|id| *id as i64).collect();
        let builder = table.builder();
        let (context, version) = (
            builder.context(),
            read::pin(builder.context()).await.unwrap(),
        );
        for columns in [
            vec!["_rowid".to_string()],
            vec!["_rowid".into(), "id".into()],
        ] {
            let schema = read::read_schema(context, &version, Some(&columns))
                .await
                .unwrap();
            let read = Read {
                columns,
                ..Read::default()
            };
            let plan = read::plan_read(context, &version, read).await.unwrap();
            let mut found: Vec<i64> = Vec::new();
            for task in 0..plan.tasks.len() {
                let mut batches = read::read_rows(context, &plan, task).await.unwrap();
                while let Some(rows) = batches.try_next().await.unwrap() {
                    assert_eq!(rows.schema(), schema);
                    found.extend(rows.column(0).as_primitive::<Int64Type>().values());
                }
            }
            assert_eq!(found, right);
        }
    }
}
