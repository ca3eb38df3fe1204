//! Searches of several indexes, pages and ranges equal what plain searches give.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{Float32Type, Int64Type, UInt64Type};
use lance_indexer::ErrorKind::{InvalidInput, NotFound};
use lance_indexer::{DistributedIndexBuilder, IndexConfig, Search, SearchPlan, read};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::documents::{body_of, sealed};
use crate::table::{Table, assert_refused, batch};

const DIMENSION: usize = 8;
const WORDS: [&str; 8] = [
    "red", "fox", "green", "frog", "blue", "whale", "quick", "lazy",
];
/// More rows than any table here has.
const ALL: usize = 1000;

/// Row ids, with their scores or distances.
type Ranking = Vec<(u64, f32)>;

fn words(random: &mut StdRng, most: usize) -> String {
    let count = random.random_range(1..=most);
    let words = (0..count).map(|_| WORDS[random.random_range(0..WORDS.len())]);
    words.collect::<Vec<_>>().join(" ")
}

fn vector(random: &mut StdRng) -> Vec<f32> {
    (0..DIMENSION).map(|_| random.random()).collect()
}

/// The texts are short, so that many scores tie.
fn rows(ids: Range<i64>) -> RecordBatch {
    let random = &mut StdRng::seed_from_u64(ids.start as u64);
    let mut texts = |most| -> ArrayRef {
        let text = |_| random.random_bool(0.9).then(|| words(random, most));
        Arc::new(ids.clone().map(text).collect::<StringArray>())
    };
    let (title, text) = (texts(2), texts(7));
    let vectors = (ids.clone()).map(|_| Some(vector(random).into_iter().map(Some)));
    let vectors =
        FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(vectors, DIMENSION as i32);
    batch([
        ("id", Arc::new(Int64Array::from_iter_values(ids)) as _),
        ("title", title),
        ("text", text),
        ("vector", Arc::new(vectors) as _),
    ])
}

/// Each index has three segments. Some rows are deleted, and the last ones are in no index.
async fn table(vector_kind: &str, stable_row_ids: bool) -> Table {
    let table = Table::with_row_ids(rows(0..300), 100, stable_row_ids).await;
    for config in [
        IndexConfig::new("titles", "title", "fts"),
        IndexConfig::new("words", "text", "fts"),
        IndexConfig::new("near", "vector", vector_kind).option("num_partitions", 4),
    ] {
        let config = config.option("num_segments", 3);
        table.builder().execute(config).await.unwrap();
    }
    table.append(rows(300..340)).await;
    table.delete("id % 13 = 0").await;
    table
}

fn column(found: &RecordBatch, name: &str) -> Vec<Option<f32>> {
    found[name].as_primitive::<Float32Type>().iter().collect()
}

fn ranking(found: &RecordBatch) -> Ranking {
    let scores = found.columns().last().unwrap();
    let scores = scores.as_primitive::<Float32Type>().values().to_vec();
    let ids = found["_rowid"].as_primitive::<UInt64Type>().values();
    ids.iter().copied().zip(scores).collect()
}

async fn ranked(builder: &DistributedIndexBuilder, search: Search) -> Ranking {
    ranking(&builder.search(search.select(["_rowid"])).await.unwrap())
}

async fn in_stages(builder: &DistributedIndexBuilder, plan: &SearchPlan) -> RecordBatch {
    let plan = SearchPlan::decode(&plan.encode().unwrap()).unwrap();
    let (mut statistics, mut hits) = (Vec::new(), Vec::new());
    for task in (0..plan.task_count()).rev() {
        statistics.push(builder.gather_statistics(&plan, task).await.unwrap());
    }
    for task in (0..plan.task_count()).rev() {
        hits.push(builder.search_task(&plan, task, &statistics).await.unwrap());
    }
    builder.fetch_hits(&plan, &hits).await.unwrap()
}

/// The highest first, and equal ones by row id.
fn best_first(scores: BTreeMap<u64, f32>) -> Ranking {
    let mut all: Ranking = scores.into_iter().collect();
    all.sort_by(|a, b| b.1.total_cmp(&a.1));
    all
}

fn page(all: &[(u64, f32)], offset: usize, limit: usize) -> Ranking {
    all.iter().skip(offset).take(limit).copied().collect()
}

fn fused(text: &Ranking, near: &Ranking, gain: impl Fn(&Ranking, usize, bool) -> f64) -> Ranking {
    let mut sums = BTreeMap::new();
    for (side, is_vector) in [(text, false), (near, true)] {
        for (at, (row, _)) in side.iter().enumerate() {
            *sums.entry(*row).or_insert(0.0) += gain(side, at, is_vector);
        }
    }
    let rounded = sums.into_iter().map(|(row, sum)| (row, sum as f32));
    best_first(rounded.collect())
}

/// 1 for a ranking's first row, and 0 for its last.
fn scaled(side: &Ranking, at: usize) -> f64 {
    let [first, own, last] = [0, at, side.len() - 1].map(|at| f64::from(side[at].1));
    match first == last {
        true => 1.0,
        false => ((own - last) / (first - last)).abs(),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hybrid_search_is_the_fusion_of_its_two_searches() {
    for (kind, stable) in [("ivf_flat", false), ("ivf_sq", true)] {
        let table = table(kind, stable).await;
        let builder = table.builder().workers(3);
        for seed in 0..12 {
            let random = &mut StdRng::seed_from_u64(seed);
            let (query, key) = (words(random, 3), vector(random));
            let query = if seed == 11 { "absent".into() } else { query };
            let (offset, limit) = (random.random_range(0..6), random.random_range(1..20));
            let filter = ["id >= 0", "id % 3 = 1", "id = 7"][seed as usize % 5 / 2];
            let mut text = Search::text("words", query).filter(filter);
            if random.random() {
                text = text.also_in("titles").option("boosts", "1,1.5");
            }
            let mut hybrid = (text.clone().and_vector("near", key.clone())).option("nprobes", 4);
            let mut candidates = 100;
            if random.random() {
                candidates = offset + limit + random.random_range(0..10);
                hybrid = hybrid.option("candidates", candidates);
            }
            let near = Search::vector("near", key).option("nprobes", 4);
            let near = ranked(&builder, near.filter(filter).limit(candidates)).await;
            let text = ranked(&builder, text.limit(candidates)).await;

            let by_rank = |k: f64| fused(&text, &near, |_, at, _| 1.0 / (k + at as f64 + 1.0));
            let by_weight = |weight: f64| {
                fused(&text, &near, |side, at, is_vector| {
                    scaled(side, at) * if is_vector { weight } else { 1.0 - weight }
                })
            };
            let (options, right): (&[_], _) = match seed % 4 {
                0 => (&[], by_rank(60.0)),
                1 => (&[("fusion", "RRF"), ("rank_constant", "2")], by_rank(2.0)),
                2 => (&[("fusion", "weighted")], by_weight(0.5)),
                _ => (
                    &[("fusion", "weighted"), ("vector_weight", "0.75")],
                    by_weight(0.75),
                ),
            };
            let hybrid = (options.iter()).fold(hybrid, |all, (name, to)| all.option(*name, to));
            let hybrid = hybrid.offset(offset).limit(limit).select(["_rowid"]);
            let right = page(&right, offset, limit);

            let found = builder.search(hybrid.clone()).await.unwrap();

            assert_eq!(ranking(&found), right, "{hybrid:?}");
            for (name, side) in [("_score", &text), ("_distance", &near)] {
                let own = |row| side.iter().find(|hit| hit.0 == row).map(|hit| hit.1);
                let own: Vec<_> = right.iter().map(|hit| own(hit.0)).collect();
                assert_eq!(column(&found, name), own, "{hybrid:?}");
            }
            let plan = builder.plan_search(hybrid.clone()).await.unwrap();
            assert_eq!(in_stages(&builder, &plan).await, found, "{hybrid:?}");
            let columns = read::search_columns(builder.context(), hybrid).await;
            assert_eq!(columns.unwrap().schema(), found.schema());
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_page_of_several_text_indexes_has_each_rows_best_boosted_score() {
    let table = table("ivf_flat", false).await;
    let builder = table.builder().workers(3);
    for seed in 0..12 {
        let random = &mut StdRng::seed_from_u64(seed);
        let (terms, operator) = (words(random, 2), ["or", "and"][seed as usize % 2]);
        let query = format!(r#"{{"match": {{"terms": "{terms}", "operator": "{operator}"}}}}"#);
        let boosts = [[1.0, 1.0], [0.5, 2.0], [4.0, 1.0]][seed as usize % 3];
        let (offset, limit) = (random.random_range(0..40), random.random_range(1..30));
        let mut scores = BTreeMap::new();
        for (index, boost) in ["words", "titles"].into_iter().zip(boosts) {
            let one = Search::structured(index, &query);
            let all = ranked(&builder, one.clone().limit(ALL)).await;
            let paged = ranked(&builder, one.offset(offset).limit(limit)).await;
            assert_eq!(paged, page(&all, offset, limit), "seed {seed}");
            for (row, score) in all {
                let best = scores.entry(row).or_insert(0.0);
                *best = f32::max(*best, score * boost);
            }
        }
        assert!(!scores.is_empty(), "seed {seed}");

        let both = Search::structured("words", &query).also_in("titles");
        let both = both.option("boosts", format!("{boosts:?}"));
        let found = ranked(&builder, both.offset(offset).limit(limit)).await;

        assert_eq!(found, page(&best_first(scores), offset, limit), "{seed}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_range_and_an_offset_are_slices_of_a_plain_search() {
    let table = table("ivf_flat", false).await;
    let builder = table.builder().workers(3);
    for seed in 0..16 {
        let random = &mut StdRng::seed_from_u64(seed);
        let key = vector(random);
        let filter = ["id >= 0", "id % 2 = 0", "id IN (5, 150, 151, 250, 320)"][seed as usize % 3];
        let narrowed = |search: Search| {
            let search = search.option("fast_search", seed % 5 == 0).filter(filter);
            // Without nprobes, Lance returns the few rows that pass a filter unranked.
            let is_few = filter.contains("IN");
            let (name, value) = [("nprobes", 4), ("refine_factor", 5)][usize::from(is_few)];
            search.option(name, value).select(["_rowid"])
        };
        let plain = narrowed(Search::vector("near", key.clone()));
        let all = ranked(&builder, plain.clone().limit(ALL)).await;
        // An index and a scan round a distance differently, so each end lies between two rows.
        let mut gaps = (0..all.len().min(40) - 1).filter(|at| all[at + 1].1 - all[*at].1 > 1e-4);
        let first = gaps.nth(random.random_range(0..2)).unwrap();
        let last = gaps.nth(random.random_range(0..12)).unwrap_or(first);
        let [min, max] = [first, last].map(|at| (all[at].1 + all[at + 1].1) / 2.0);
        let (ends, within): (&[_], _) = match seed % 4 {
            0 => (&[], &all[..]),
            1 => (&[("min_distance", min)], &all[first + 1..]),
            2 => (&[("max_distance", max)], &all[..=last]),
            _ => (
                &[("min_distance", min), ("max_distance", max)],
                &all[first + 1..=last],
            ),
        };
        let ranged = |search| {
            let with = |search: Search, (name, end): &(&str, f32)| search.option(*name, end);
            ends.iter().fold(search, with)
        };
        let (offset, limit) = (random.random_range(0..3), random.random_range(1..15));

        let found = ranked(&builder, ranged(plain).offset(offset).limit(limit)).await;

        assert_eq!(found, page(within, offset, limit), "seed {seed}");
        let join = ranged(narrowed(Search::neighbours("near"))).limit(limit);
        let plan = builder.plan_search(join).await.unwrap();
        let keys = vec![key.into_iter().map(f64::from).collect::<Vec<_>>(); 2];
        let joined = builder.join_neighbours(&plan, &keys).await.unwrap();
        let once = page(within, 0, limit);
        assert_eq!(ranking(&joined), once.repeat(2), "seed {seed}");
    }

    // A range has both of its ends, in an index and in a scan.
    for written in [0..300, 300..340] {
        let id = written.start + 7;
        let own = rows(written)["vector"].as_fixed_size_list().value(7);
        let own = own.as_primitive::<Float32Type>().values().to_vec();
        let copies = Search::vector("near", own).option("max_distance", 0);
        let found = builder.search(copies.option("min_distance", 0)).await;
        let found = found.unwrap();
        assert_eq!(found["id"].as_primitive::<Int64Type>().values(), &[id]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn all_indexes_of_a_plan_keep_to_its_version() {
    let table = table("ivf_flat", false).await;
    let builder = table.builder().workers(3);
    let words = Search::text("words", "fox").also_in("titles");
    let hybrid = words.and_vector("near", [0.5; DIMENSION]);
    let hybrid = hybrid.option("nprobes", 4);
    let before = builder.search(hybrid.clone()).await.unwrap();
    let plan = builder.plan_search(hybrid.clone()).await.unwrap();
    // Each index has a task for each segment, and one for the rows that it does not cover.
    assert_eq!(plan.task_count(), 12);

    table.delete("id < 200").await;

    assert_eq!(in_stages(&table.builder(), &plan).await, before);
    assert_ne!(builder.search(hybrid).await.unwrap(), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_with_only_the_fields_of_one_index_still_runs() {
    const FROZEN: &[u8] = include_bytes!("frozen/search-plan-v1.json");
    assert_eq!(SearchPlan::decode(FROZEN).unwrap().task_count(), 2);
    let table = table("ivf_flat", false).await;
    let builder = table.builder().workers(2);
    let same = Search::text("words", "red fox").limit(3).filter("id > 5");
    let fresh = builder.plan_search(same.clone()).await.unwrap();
    // A plan names its table and its segments, so the sample gets this table's.
    let (mut frozen, fresh) = (body_of(FROZEN), body_of(&fresh.encode().unwrap()));
    for field in ["table", "snapshot", "tasks"] {
        frozen[field] = fresh[field].clone();
    }

    let plan = SearchPlan::decode(&sealed("search plan", &frozen)).unwrap();

    let right = builder.search(same).await.unwrap();
    assert_eq!(in_stages(&builder, &plan).await, right);
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_combinations_are_refused_when_they_are_planned() {
    let table = table("ivf_flat", false).await;
    let builder = table.builder();
    let copies = IndexConfig::new("copies", "text", "minhash");
    builder.execute(copies).await.unwrap();
    let key = [0.5; DIMENSION];
    let (words, near) = (
        || Search::text("words", "fox"),
        || Search::vector("near", key),
    );
    let (both, hybrid) = (
        || words().also_in("titles"),
        || words().and_vector("near", key),
    );
    let weighted = || hybrid().option("fusion", "weighted");
    let cases = [
        (words().offset(99_991), "offset has 100001 rows"),
        (words().offset(usize::MAX), "the limit is 100000"),
        (Search::neighbours("near").offset(1), "takes no offset"),
        (words().also_in("words"), "'words' is given twice"),
        (words().also_in("near"), "takes a vector"),
        (words().also_in("copies"), "is a minhash index"),
        (near().also_in("words"), "only a text or structured query"),
        (words().and_vector("titles", key), "takes words"),
        (words().and_vector("near", [1.0]), "dimension 1"),
        (both().option("boosts", "1"), "2 numbers from 0"),
        (both().option("boosts", "1,-1"), "2 numbers from 0"),
        (both().option("boosts", "1,NaN"), "2 numbers from 0"),
        (words().option("boosts", "1"), "unknown option 'boosts'"),
        (hybrid().offset(5).option("candidates", 14), "from 15 to"),
        (hybrid().option("ef", 50), "refine_factor, 100"),
        (hybrid().option("fusion", "sum"), "one of rrf, weighted"),
        (hybrid().option("vector_weight", 1), "with fusion=rrf"),
        (weighted().option("vector_weight", 1.5), "from 0 to 1"),
        (weighted().option("vector_weight", "NaN"), "from 0 to 1"),
        (words().option("max_distance", 1), "unknown option"),
        (near().option("max_distance", "inf"), "a finite number"),
        (
            near().option("min_distance", 2).option("max_distance", 1),
            "is greater than max_distance",
        ),
        (hybrid().option("metric", "cosine"), "l2, not by cosine"),
        (near().option("metric", "taxicab"), "option metric must be"),
    ];
    for (search, cause) in cases {
        assert_refused(builder.plan_search(search).await, InvalidInput, &[cause]);
    }
    for search in [words().also_in("tilte"), words().and_vector("tilte", key)] {
        assert_refused(builder.plan_search(search).await, NotFound, &["tilte"]);
    }
    let same = builder.search(near().option("metric", "Euclidean")).await;
    assert_eq!(same.unwrap().num_rows(), 10);
}
