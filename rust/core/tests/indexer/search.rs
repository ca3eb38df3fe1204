//! A search across segments gives what stock Lance gives on one node.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{Float32Type, Int32Type, Int64Type};
use lance::index::DatasetIndexExt;
use lance_index::IndexType;
use lance_index::scalar::inverted::parser::from_json;
use lance_index::scalar::{FullTextSearchQuery, InvertedIndexParams};
use lance_indexer::ErrorKind::{InvalidInput, NotFound};
use lance_indexer::{Hits, IndexConfig, Search, SearchPlan, Statistics};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::embeddings;
use crate::table::{Table, assert_refused, batch};

const DIMENSION: usize = 8;
const WORDS: [&str; 8] = [
    "red", "fox", "green", "frog", "blue", "whale", "quick", "lazy",
];

fn vector(seed: i64) -> Vec<f32> {
    let random = &mut StdRng::seed_from_u64(seed as u64);
    (0..DIMENSION).map(|_| random.random()).collect()
}

/// Each hundred rows favours words of its own, so segments have skewed statistics.
fn rows(ids: std::ops::Range<i64>) -> RecordBatch {
    let text = |id: i64| {
        let random = &mut StdRng::seed_from_u64(id as u64);
        let length = random.random_range(1..9);
        let mut word = || match random.random_bool(0.8) {
            true => WORDS[(id as usize / 100 * 2 + random.random_range(0..2)) % 8],
            false => WORDS[random.random_range(0..8)],
        };
        (0..length).map(|_| word()).collect::<Vec<_>>().join(" ")
    };
    let vectors = ids.clone().map(|id| Some(vector(id).into_iter().map(Some)));
    let vectors =
        FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(vectors, DIMENSION as i32);
    batch([
        (
            "id",
            Arc::new(Int64Array::from_iter_values(ids.clone())) as _,
        ),
        (
            "text",
            Arc::new(StringArray::from_iter_values(ids.map(text))) as _,
        ),
        ("vector", Arc::new(vectors) as _),
    ])
}

async fn indexed(column: &str, kind: &str, option: (&str, &str), stable_row_ids: bool) -> Table {
    let table = Table::with_row_ids(rows(0..400), 100, stable_row_ids).await;
    let config = IndexConfig::new("idx", column, kind).option("num_segments", 4);
    table
        .builder()
        .execute(config.option(option.0, option.1))
        .await
        .unwrap();
    table
}

async fn with_words(stable_row_ids: bool) -> Table {
    indexed("text", "fts", ("with_position", "true"), stable_row_ids).await
}

type Ranking = Vec<(i64, f32)>;

fn ranking(found: &RecordBatch) -> Ranking {
    let scores = found
        .column_by_name("_score")
        .or(found.column_by_name("_distance"));
    let scores = scores
        .unwrap()
        .as_primitive::<Float32Type>()
        .values()
        .iter()
        .copied();
    found["id"]
        .as_primitive::<Int64Type>()
        .values()
        .iter()
        .copied()
        .zip(scores)
        .collect()
}

#[track_caller]
fn assert_same(found: &Ranking, right: &Ranking, what: &str) {
    let ids = |ranking: &Ranking| ranking.iter().map(|hit| hit.0).collect::<Vec<_>>();
    assert_eq!(ids(found), ids(right), "{what}: {found:?}, {right:?}");
    let close = found
        .iter()
        .zip(right)
        .all(|(a, b)| (a.1 - b.1).abs() < 1e-4);
    assert!(close, "{what}: {found:?}, {right:?}");
}

/// Each stage in a builder of its own, with everything passed as bytes.
async fn in_stages(table: &Table, search: Search) -> Ranking {
    let plan = table
        .builder()
        .workers(4)
        .plan_search(search)
        .await
        .unwrap();
    let plan = SearchPlan::decode(&plan.encode().unwrap()).unwrap();
    let (mut statistics, mut hits) = (Vec::new(), Vec::new());
    for task in (0..plan.task_count()).filter(|_| plan.needs_statistics()) {
        let gathered = table
            .builder()
            .gather_statistics(&plan, task)
            .await
            .unwrap();
        statistics.push(Statistics::decode(&gathered.encode().unwrap()).unwrap());
    }
    for task in (0..plan.task_count()).rev() {
        let found = table
            .builder()
            .search_task(&plan, task, &statistics)
            .await
            .unwrap();
        hits.push(Hits::decode(&found.encode().unwrap()).unwrap());
    }
    ranking(&table.builder().fetch_hits(&plan, &hits).await.unwrap())
}

/// Lance's ranking of all matches, with ties in the order of the rows.
async fn by_lance(table: &Table, json: &str, filter: &str) -> Ranking {
    let query = from_json(json).unwrap().with_column("text".into());
    let mut scan = table.open().await.scan();
    scan.project(&["id"])
        .unwrap()
        .prefilter(true)
        .filter(filter)
        .unwrap();
    scan.full_text_search(FullTextSearchQuery::new_query(query))
        .unwrap();
    let mut all = ranking(&Box::pin(scan.try_into_batch()).await.unwrap());
    all.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    all.truncate(10);
    all
}

const QUERIES: [&str; 7] = [
    r#"{"match": {"terms": "red whale", "fuzziness": 0}}"#,
    r#"{"match": {"terms": "fox", "fuzziness": 0}}"#,
    r#"{"match": {"terms": "lazy frog", "operator": "and", "fuzziness": 0, "boost": 2}}"#,
    r#"{"match": {"terms": "grean fix", "fuzziness": 1}}"#,
    r#"{"phrase": {"terms": "blue whale"}}"#,
    r#"{"boolean": {"must": [{"match": {"terms": "red", "fuzziness": 0}}],
        "should": [{"phrase": {"terms": "quick lazy", "slop": 1}}],
        "must_not": [{"match": {"terms": "frog", "fuzziness": 0}}]}}"#,
    r#"{"boost": {"positive": {"match": {"terms": "green", "fuzziness": 0}},
        "negative": {"match": {"terms": "frog", "fuzziness": 0}}}}"#,
];

#[tokio::test(flavor = "multi_thread")]
async fn skewed_segments_score_as_a_one_node_index() {
    for stable in [false, true] {
        let table = with_words(stable).await;
        let twin = Table::with_row_ids(rows(0..400), 100, stable).await;
        let (mut dataset, params) = (
            twin.open().await,
            InvertedIndexParams::default().with_position(true),
        );
        dataset
            .create_index(&["text"], IndexType::Inverted, None, &params, false)
            .await
            .unwrap();
        table.delete("id % 11 = 0").await;
        twin.delete("id % 11 = 0").await;
        for (json, filter) in QUERIES
            .into_iter()
            .flat_map(|q| [(q, None), (q, Some("id % 3 = 1"))])
        {
            let right = by_lance(&twin, json, filter.unwrap_or("true")).await;
            assert!(!right.is_empty(), "{json}");
            let search = filter
                .into_iter()
                .fold(Search::structured("idx", json), Search::filter);
            assert_same(&in_stages(&table, search.clone()).await, &right, json);
            assert_same(
                &ranking(&table.builder().search(search).await.unwrap()),
                &right,
                json,
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_fast_mode_favours_a_word_where_it_is_rare() {
    let table = with_words(false).await;
    let search = Search::text("idx", "red");
    let global = in_stages(&table, search.clone()).await;
    let local = in_stages(&table, search.option("mode", "query_then_fetch")).await;
    assert!(global.iter().all(|hit| hit.0 < 100), "{global:?}");
    assert!(local.iter().all(|hit| hit.0 >= 100), "{local:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn unindexed_rows_are_searched_unless_told_otherwise() {
    let table = with_words(false).await;
    let builder = table.builder();
    let search = |json: &str| Search::structured("idx", json).filter("id >= 400");
    assert_eq!(
        builder.search(search(QUERIES[0])).await.unwrap().num_rows(),
        0
    );
    table.append(rows(400..800)).await;
    for json in QUERIES.into_iter().filter(|json| !json.contains("grean")) {
        let found = ranking(&builder.search(search(json)).await.unwrap());
        assert!(!found.is_empty(), "{json}");
        assert_same(&found, &by_lance(&table, json, "id >= 400").await, json);
        let fast = builder
            .search(search(json).option("fast_search", true))
            .await;
        assert_eq!(fast.unwrap().num_rows(), 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fuzzy_query_finds_unindexed_rows_as_it_does_indexed_ones() {
    let table = with_words(false).await;
    table.append(rows(400..800)).await;
    let queries = [
        (r#"{"match": {"terms": "grean fix", "fuzziness": 1}}"#, true),
        (
            r#"{"match": {"terms": "grean fix", "fuzziness": 1, "operator": "and"}}"#,
            true,
        ),
        (r#"{"match": {"terms": "Lasy", "fuzziness": "auto"}}"#, true),
        (
            r#"{"match": {"terms": "fix", "fuzziness": 1, "prefix_length": 2}}"#,
            false,
        ),
        (
            r#"{"match": {"terms": "grean zzz", "fuzziness": 1, "operator": "and"}}"#,
            false,
        ),
    ];
    let all_found = async || {
        let mut all = Vec::new();
        for (json, matches) in queries {
            let found = in_stages(&table, Search::structured("idx", json).limit(800)).await;
            let mut ids: Vec<i64> = found.iter().map(|hit| hit.0).collect();
            ids.sort_unstable();
            assert_eq!(ids.last() >= Some(&400), matches, "{json}");
            all.push(ids);
        }
        all
    };
    let scanned = all_found().await;
    table
        .builder()
        .execute(crate::guard::refresh("idx"))
        .await
        .unwrap();
    assert_eq!(scanned, all_found().await);
}

#[tokio::test(flavor = "multi_thread")]
async fn unindexed_rows_are_tokenized_as_the_searched_index_says() {
    let table = with_words(false).await;
    let builder = table.builder();
    let cased = IndexConfig::new("cased", "text", "fts").option("lower_case", false);
    builder.execute(cased).await.unwrap();
    table.append(rows(400..500)).await;
    for (index, word, count) in [
        ("idx", "FOX", 10),
        ("cased", "FOX", 0),
        ("cased", "fox", 10),
    ] {
        let found = builder.search(Search::text(index, word).filter("id >= 400"));
        assert_eq!(found.await.unwrap().num_rows(), count, "{index} {word}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_keeps_to_its_version() {
    let table = with_words(false).await;
    let before = in_stages(&table, Search::text("idx", "fox")).await;
    let builder = table.builder().workers(1);
    let plan = builder
        .plan_search(Search::text("idx", "fox"))
        .await
        .unwrap();
    table.delete("id < 300").await;
    let hits = table.builder().search_task(&plan, 0, &[]).await.unwrap();
    assert_same(
        &ranking(&builder.fetch_hits(&plan, &[hits]).await.unwrap()),
        &before,
        "pinned",
    );
    let after = ranking(&builder.search(Search::text("idx", "fox")).await.unwrap());
    assert!(!after.is_empty() && after.iter().all(|hit| hit.0 >= 300));
}

async fn nearest_by_lance(table: &Table, seed: i64, refine: Option<u32>, filter: &str) -> Ranking {
    let mut scan = table.open().await.scan();
    scan.project(&["id"])
        .unwrap()
        .prefilter(true)
        .filter(filter)
        .unwrap();
    scan.nearest("vector", &Float32Array::from(vector(seed)), 10)
        .unwrap()
        .nprobes(2);
    if let Some(factor) = refine {
        scan.refine(factor);
    }
    ranking(&Box::pin(scan.try_into_batch()).await.unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn neighbours_are_those_of_stock_lance_and_a_join_gives_the_same() {
    for (kind, stable) in [
        ("ivf_flat", true),
        ("ivf_pq", false),
        ("ivf_hnsw_sq", false),
    ] {
        let table = indexed("vector", kind, ("num_partitions", "4"), stable).await;
        for (refine, filter) in [
            (None, "id >= 0"),
            (Some(3), "id % 2 = 0"),
            (None, "id > 50"),
        ] {
            if filter == "id > 50" {
                table.append(rows(400..500)).await;
                table.delete("id % 5 = 0").await;
            }
            let tuned = |search: Search| {
                let search = search.option("nprobes", 2).filter(filter).select(["id"]);
                refine
                    .into_iter()
                    .fold(search, |search, n| search.option("Refine_Factor", n))
            };
            let builder = table.builder();
            let plan = builder
                .plan_search(tuned(Search::neighbours("idx")))
                .await
                .unwrap();
            let vectors =
                [900, 901, 900].map(|seed| vector(seed).into_iter().map(f64::from).collect());
            let joined = builder.join_neighbours(&plan, &vectors).await.unwrap();
            assert_eq!(
                builder.join_neighbours(&plan, &[]).await.unwrap().schema(),
                joined.schema()
            );
            for (at, seed) in [900, 901, 900].into_iter().enumerate() {
                let (right, what) = (
                    nearest_by_lance(&table, seed, refine, filter).await,
                    format!("{kind} {filter}"),
                );
                assert_same(
                    &in_stages(&table, tuned(Search::vector("idx", vector(seed)))).await,
                    &right,
                    &what,
                );
                let own = joined.slice(10 * at, 10);
                assert_eq!(
                    own["_query"].as_primitive::<Int32Type>().values(),
                    &[at as i32; 10]
                );
                assert_same(&ranking(&own), &right, &what);
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_few_rows_that_pass_a_filter_have_their_own_distances() {
    let table = Table::new(embeddings::rows(0..800), 200).await;
    let config = IndexConfig::new("idx", "vector", "ivf_flat").option("num_partitions", 64);
    let builder = table.builder();
    (builder.execute(config.option("num_segments", 4)).await).unwrap();
    let query = embeddings::vector(900);
    // Each segment has fewer passing rows than the limit, and some of their vectors are null.
    for filter in ["id % 34 = 1 OR id = 17", "id IN (17, 34, 35, 500, 777)"] {
        let mut scan = table.open().await.scan();
        scan.project(&["id"]).unwrap().prefilter(true);
        scan.filter(filter).unwrap();
        let key = Float32Array::from(query.clone());
        scan.nearest("vector", &key, 10).unwrap().use_index(false);
        let right = ranking(&Box::pin(scan.try_into_batch()).await.unwrap());

        let found = in_stages(&table, Search::vector("idx", query.clone()).filter(filter)).await;

        assert_eq!(found.len(), right.len(), "{filter}: {found:?}");
        for (found, right) in found.iter().zip(&right) {
            assert_eq!(found.0, right.0, "{filter}");
            assert!((found.1 / right.1 - 1.0).abs() < 1e-4, "{filter}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_searches_are_refused_by_name() {
    let table = indexed("text", "fts", ("with_position", "false"), false).await;
    let builder = table.builder();
    builder
        .execute(IndexConfig::new("near", "vector", "ivf_flat"))
        .await
        .unwrap();
    builder
        .execute(IndexConfig::new("by_id", "id", "btree"))
        .await
        .unwrap();
    let (words, json) = (
        || Search::text("idx", "fox"),
        |json| Search::structured("idx", json),
    );
    let leaf = r#"{"match": {"terms": "fox"}}"#;
    let nested = |depth: usize| {
        let (open, close) = (
            r#"{"boolean": {"must": ["#.repeat(depth),
            "]}}".repeat(depth),
        );
        Search::structured("idx", [&open, leaf, &close].concat())
    };
    assert_eq!(builder.search(nested(19)).await.unwrap().num_rows(), 10);
    let clauses = format!(
        r#"{{"boolean": {{"should": [{}]}}}}"#,
        [leaf; 1025].join(",")
    );
    let cases = [
        (nested(20), "the limit is 20"),
        (nested(2000), "the limit is 20"),
        (Search::structured("idx", clauses), "the limit is 1024"),
        (
            Search::text("idx", "fox ".repeat(20_000)),
            "the limit is 65536",
        ),
        (
            json(r#"{"phrase": {"terms": "red fox", "slop": 2147483648}}"#),
            "slop must be from 0 to 1000000",
        ),
        (
            json(r#"{"match": {"terms": "fox", "max_expansions": 10001}}"#),
            "max_expansions must be from 0 to 10000",
        ),
        (
            json(r#"{"match": {"terms": "fox", "prefix_length": 1025}}"#),
            "prefix_length must be from 0 to 1024",
        ),
        (
            json(r#"{"match": {"terms": "fox", "boost": 1e38}}"#),
            "boost must be from 0 to 1000000",
        ),
        (words().limit(100_001), "the limit is 100000"),
        (words().limit(0), "at least 1"),
        (words().select(["txet"]), "did you mean 'text'"),
        (words().filter("id >"), "the filter is wrong"),
        (words().filter("nothing = 1"), "the filter is wrong"),
        (words().option("nprobes", 2), "unknown option 'nprobes'"),
        (
            json(r#"{"match": {"term": "fox"}}"#),
            "unknown field `term`",
        ),
        (json(r#"{"boolean": {}}"#), "a must or a should"),
        (
            json(r#"{"phrase": {"terms": "red fox"}}"#),
            "with_position=true",
        ),
        (Search::vector("idx", [1.0]), "takes words"),
        (Search::text("near", "fox"), "takes a vector"),
        (Search::text("by_id", "fox"), "is a btree index"),
        (
            Search::vector("near", [1.0; 3]),
            "dimension 3, but column vector has 8",
        ),
        (Search::vector("near", [f64::NAN; 8]), "finite numbers"),
    ];
    for (search, words) in cases {
        assert_refused(builder.search(search).await, InvalidInput, &[words]);
    }
    assert_refused(
        builder.search(Search::text("nera", "fox")).await,
        NotFound,
        &["'near'"],
    );
    let nothing = builder
        .search(Search::text("idx", "").select(["_rowid", "vector"]))
        .await
        .unwrap();
    assert_eq!((nothing.num_rows(), nothing.num_columns()), (0, 3));
}
