//! A filter selects a scan's rows whatever indexes the table has, and is refused past its limits.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Field, Int32Type, Int64Type};
use lance::index::DatasetIndexExt;
use lance_arrow::RecordBatchExt;
use lance_index::IndexType;
use lance_index::scalar::{InvertedIndexParams, ScalarIndexParams};
use lance_indexer::ErrorKind::InvalidInput;
use lance_indexer::read::{self, Comparison, Literal, Predicate, Read};
use lance_indexer::{IndexConfig, Search};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::json;

use crate::corpus::ids;
use crate::read::read;
use crate::scalar::with_json;
use crate::table::{Table, assert_refused};

const ROWS: usize = 96;

/// Runs of two equal values, so that a zone of two rows can hold one value only.
fn cycle<T: Clone>(values: &[Option<T>]) -> impl Iterator<Item = Option<T>> {
    (0..ROWS).map(|row| values[row / 2 % values.len()].clone())
}

/// A column for each kind, with stock Lance's index. Every row has the word "fox".
async fn table() -> Table {
    let strings = |values: &[Option<&str>]| Arc::new(StringArray::from_iter(cycle(values)));
    let texts = [
        "red fox",
        "red\0fox",
        "",
        "ab",
        "a\\b",
        "a_b",
        "the café",
        "日本語",
    ];
    let texts: Vec<_> = texts.into_iter().map(Some).chain([None]).collect();
    let floats = [f64::NAN, -f64::NAN, 0.0, -0.0, 1.5, f64::NEG_INFINITY];
    let floats: Vec<_> = floats.into_iter().map(Some).chain([None]).collect();
    let floats = Arc::new(Float64Array::from_iter(cycle(&floats)));
    let flags = BooleanArray::from_iter(cycle(&[Some(true), Some(false), None]));
    let lists = [Some(vec![Some(1)]), Some(vec![None]), Some(vec![]), None];
    let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(cycle(&lists));
    let member = Arc::new(Int32Array::from_iter(cycle(&[Some(1), None])));
    let member = (
        Arc::new(Field::new("a", DataType::Int32, true)),
        member as _,
    );
    let words: DictionaryArray<Int32Type> = cycle(&[Some("ab"), Some("b"), None]).collect();
    let documents = [r#"{"n": 1, "a": {"b": 1}}"#, r#"{"n": 2, "a.b": 2}"#, "{}"].map(Some);
    let columns: [(&str, ArrayRef, &str); 12] = [
        ("sorted", strings(&texts), "btree"),
        ("grams", strings(&texts), "ngram"),
        ("fm", strings(&texts), "fm"),
        ("tokens", strings(&texts), "inverted"),
        ("zoned", floats.clone(), "zonemap"),
        ("bloom", floats, "bloomfilter"),
        ("flag", Arc::new(flags), "bitmap"),
        ("labels", Arc::new(lists), "labellist"),
        ("s", Arc::new(StructArray::from(vec![member])), "zonemap"),
        ("coded", Arc::new(words.clone()), "zonemap"),
        ("coded_sorted", Arc::new(words), "btree"),
        ("text", strings(&[Some("fox")]), "inverted"),
    ];
    let mut rows = with_json(0..ROWS as i64, StringArray::from_iter(cycle(&documents)));
    let mut indexes = vec![
        ("id", "btree", json!({})),
        (
            "document",
            "json",
            json!({"path": "n", "target_index_type": "btree"}),
        ),
        (
            "document",
            "json",
            json!({"path": "a.b", "target_index_type": "btree"}),
        ),
    ];
    for (name, values, kind) in columns {
        let field = Field::new(name, values.data_type().clone(), true);
        rows = rows.try_with_column(field, values).unwrap();
        let options = match kind {
            "zonemap" => json!({"rows_per_zone": 2}),
            _ => json!({}),
        };
        indexes.push((name, kind, options));
    }
    let table = Table::new(rows, ROWS / 2).await;
    let mut dataset = table.open().await;
    for (column, kind, options) in indexes {
        let name = Some(format!(
            "{column}{}",
            options["path"].as_str().unwrap_or("")
        ));
        let columns = [column];
        if kind == "inverted" {
            let params = InvertedIndexParams::default()
                .stem(false)
                .max_token_length(None);
            let created = dataset.create_index(&columns, IndexType::Inverted, name, &params, false);
            created.await.unwrap();
        } else {
            let params = ScalarIndexParams::new(kind.into()).with_params(&options);
            let created = dataset.create_index(&columns, IndexType::Scalar, name, &params, false);
            created.await.unwrap();
        }
    }
    table.delete("id % 17 = 0").await;
    table
}

fn sorted_ids(found: &RecordBatch) -> Vec<i64> {
    let mut ids = found["id"].as_primitive::<Int64Type>().values().to_vec();
    ids.sort_unstable();
    ids
}

async fn scanned(table: &Table, filter: &str) -> Vec<i64> {
    let mut scan = table.open().await.scan();
    scan.project(&["id"]).unwrap().use_scalar_index(false);
    sorted_ids(
        &Box::pin(scan.filter(filter).unwrap().try_into_batch())
            .await
            .unwrap(),
    )
}

fn all_passing(filter: &str) -> Search {
    Search::text("text", "fox")
        .select(["id"])
        .limit(ROWS)
        .filter(filter)
}

const CONDITIONS: [&str; 30] = [
    "zoned > 0",
    "zoned < 1",
    "zoned = 0",
    "zoned BETWEEN 0 AND 2",
    "zoned >= CAST('-NaN' AS double)",
    "zoned IS NULL",
    "bloom = 0",
    "bloom = CAST('NaN' AS double)",
    "contains(fm, 'fox')",
    "contains(fm, '')",
    "contains(fm, 'red fox')",
    "contains(fm, 'd\0f')",
    "contains(grams, 'ab')",
    "contains(grams, '日本語')",
    "grams LIKE '%café%'",
    "contains_tokens(tokens, 'the')",
    "sorted LIKE 'a\\b%'",
    "starts_with(sorted, 'a_')",
    "flag IS TRUE",
    "flag IS FALSE",
    "flag",
    "array_has(labels, 1)",
    "s.a IS NULL",
    "coded LIKE 'a%'",
    "coded_sorted LIKE 'a%'",
    "json_get_int(document, 'n') = 1",
    "json_get_float(document, 'n') > 1.5",
    "json_get_string(document, 'n') = '1'",
    "json_get_int(document, 'a.b') = 1",
    "id < 40",
];

#[tokio::test(flavor = "multi_thread")]
async fn a_search_filters_as_a_scan_does_over_every_scalar_kind() {
    let table = table().await;
    let negated = CONDITIONS.map(|condition| format!("NOT ({condition})"));
    let mut filters = [CONDITIONS.map(String::from), negated].concat();
    let random = &mut StdRng::seed_from_u64(4);
    for _ in 0..40 {
        let [a, b] = [(); 2].map(|()| filters.choose(random).unwrap().clone());
        let (not, joint) = (random.random_range(0..2), random.random_range(0..2));
        filters.push(format!(
            "{}(({a}) {} ({b}))",
            ["", "NOT "][not],
            ["AND", "OR"][joint]
        ));
    }
    let builder = table.builder();
    for filter in &filters {
        let found = builder.search(all_passing(filter)).await;
        let found = found.unwrap_or_else(|error| panic!("{filter}: {error}"));
        assert_eq!(
            sorted_ids(&found),
            scanned(&table, filter).await,
            "{filter}"
        );
    }
}

fn compare(column: &str, how: Comparison, value: Literal) -> Predicate {
    Predicate::Compare(vec![column.into()], how, value)
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_condition_that_an_index_gets_wrong_goes_without_it() {
    let table = table().await;
    let zoned = |how| compare("zoned", how, Literal::FloatBits(1.5_f64.to_bits() as i64));
    let early = compare("id", Comparison::Lt, Literal::Integer(8));

    let both = Predicate::And(zoned(Comparison::Gt).into(), early.into());
    let (plan, found) = read(&table, both).await;
    assert_eq!(
        (plan.indexes, found),
        (vec!["id".to_string()], vec![1, 2, 3])
    );

    // Lance's zone map misses the NaNs, and the one that replaces it does not.
    let rebuilt = IndexConfig::new("zoned", "zoned", "zonemap").replace(true);
    let rebuilt = rebuilt.option("rows_per_zone", 2);
    table.builder().execute(rebuilt).await.unwrap();
    let (plan, found) = read(&table, zoned(Comparison::Gt)).await;
    assert_eq!(plan.indexes, ["zoned"]);
    assert_eq!(found, scanned(&table, "id % 14 < 4").await);
    for filter in CONDITIONS.into_iter().filter(|c| c.starts_with("zoned")) {
        let found = table.builder().search(all_passing(filter)).await.unwrap();
        assert_eq!(
            sorted_ids(&found),
            scanned(&table, filter).await,
            "{filter}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn long_lists_and_chains_work_and_anything_past_a_limit_is_refused() {
    let table = table().await;
    let builder = table.builder();
    let chain = |count: usize, term: &dyn Fn(usize) -> String, joint: &str| {
        (0..count).map(term).collect::<Vec<_>>().join(joint)
    };
    let even = scanned(&table, "id % 2 = 0").await;
    for filter in [
        format!("id IN ({})", chain(20_000, &|n| (2 * n).to_string(), ",")),
        chain(
            1024,
            &|n| format!("id = {} AND text = 'fox'", 2 * n),
            " OR ",
        ),
        chain(
            600,
            &|n| format!("id NOT BETWEEN {0} AND {0}", 2 * n + 1),
            " AND ",
        ),
        format!("(id{}) % 2 = 0", "+2".repeat(200)),
        format!("{}id % 2 = 0{}", "(".repeat(44), ")".repeat(44)),
    ] {
        let found = builder.search(all_passing(&filter)).await.unwrap();
        assert_eq!(sorted_ids(&found), even, "{}", &filter[..60]);
    }
    for (filter, words) in [
        (
            format!("id{} > 0", "+1".repeat(100_000)),
            "the limit is 256",
        ),
        (
            format!("flag{}", " IS NULL".repeat(5000)),
            "the limit is 256",
        ),
        (
            format!("labels{} = 1", "[1]".repeat(5000)),
            "the limit is 256",
        ),
        ("(".repeat(100_000), "the limit is 256"),
        (format!("{}flag", "NOT ".repeat(100)), "the filter is"),
        (
            format!("{}flag{}", "(".repeat(60), ")".repeat(60)),
            "the limit is 46",
        ),
        (
            chain(2049, &|n| format!("id = {n}"), " OR "),
            "the limit is 2048",
        ),
        (
            format!("text = '{}'", "x".repeat(1 << 20)),
            "the limit is 1048576",
        ),
        ("id = 1 id = 2".into(), "'id' follows a complete condition"),
        ("id = 1 LIMIT 1".into(), "'LIMIT' follows"),
        ("id = 1; id = 2".into(), "'id' follows"),
        ("id = 1) OR (id = 2".into(), "closes nothing"),
        (String::new(), "the filter is wrong"),
    ] {
        assert_refused(
            builder.search(all_passing(&filter)).await,
            InvalidInput,
            &[words],
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn predicates_are_pushed_up_to_the_limits_and_no_further() {
    let table = Table::new(crate::table::batch([("id", ids(0..5000))]), 5000).await;
    let builder = table.builder();
    builder
        .execute(IndexConfig::new("id", "id", "btree"))
        .await
        .unwrap();
    let (context, id) = (builder.context(), || vec!["id".to_string()]);
    let version = read::pin(context).await.unwrap();
    let is_not = |n| Predicate::Not(compare("id", Comparison::Eq, Literal::Integer(n)).into());
    let deep = (0..1_000_000).fold(is_not(0), |inner, _| Predicate::Not(inner.into()));
    let wide = Predicate::In(id(), (0..=100_000).map(Literal::Integer).collect());
    let mut filters = vec![deep, wide];
    filters.extend((0..2049).map(is_not));

    let pushed = read::can_push(context, &version, &filters).await.unwrap();
    assert_eq!(
        pushed,
        [vec![false; 2], vec![true; 2048], vec![false]].concat()
    );

    let plan = |filters| {
        let columns = id();
        read::plan_read(
            context,
            &version,
            Read {
                columns,
                filters,
                ..Read::default()
            },
        )
    };
    let within = plan(filters.drain(2..2050).collect()).await.unwrap();
    assert_eq!(
        read::count_rows(context, &within, 0).await.unwrap(),
        5000 - 2048
    );
    assert_refused(plan(filters).await, InvalidInput, &["the limit is 256"]);
}
