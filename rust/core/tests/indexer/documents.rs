//! Saved builds and blocks decode as they were written, or are refused by name.

use datafusion::logical_expr::{ident, lit};
use lance_indexer::ErrorKind::{InvalidInput, Stale};
use lance_indexer::{Block, PartitionResult, Plan, SavedBuild};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::{Value, json};

use crate::stages;
use crate::table::{Table, assert_refused};

/// Format version 1: a B-tree of two segments, on a table with deleted rows.
const SAVED: &[u8] = include_bytes!("frozen/saved-build-v1.json");

fn runner() -> TestRunner {
    let config = Config {
        failure_persistence: None,
        ..Config::with_cases(500)
    };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
}

/// A document of format version 1.
pub fn sealed(name: &str, body: &Value) -> Vec<u8> {
    let checksum = xxhash_rust::xxh3::xxh3_64(body.to_string().as_bytes());
    let (format, checksum) = (format!("lance-indexer {name}"), format!("{checksum:016x}"));
    let envelope = json!({"format": format, "version": 1, "checksum": checksum, "body": body});
    envelope.to_string().into_bytes()
}

pub fn body_of(document: &[u8]) -> Value {
    serde_json::from_slice::<Value>(document).unwrap()["body"].take()
}

/// A saved build names its table's path, so the sample gets the copy's.
fn saved_for(table: &Table) -> SavedBuild {
    SavedBuild::decode(SAVED).unwrap();
    let mut saved = body_of(SAVED);
    saved["plan"]["table"] = json!(table.uri);
    SavedBuild::decode(&sealed("saved build", &saved)).unwrap()
}

/// A B-tree that waits for its merge. The first partition has a Lance file of its own, and the
/// other two share a file.
fn unmerged() -> (Table, Plan, Vec<Value>) {
    let table = Table::frozen("partitions-v1.lance");
    let journal = &table.list("_index_builds")[0];
    let entry = |name: &str| {
        let path = table.path(&format!("_index_builds/{journal}/{name}.json"));
        body_of(&std::fs::read(path).unwrap())
    };
    let mut plan = entry("plan");
    plan["table"] = json!(table.uri);
    let id = plan["segments"][0]["id"].as_str().unwrap();
    let result = |n| {
        let receipt = entry(&format!("partition-{id}-{n}"));
        json!({"segment_id": id, "partition": n, "output": receipt["output"]})
    };
    let results = (0..3).map(result).collect();
    let plan = Plan::decode(&sealed("plan", &plan)).unwrap();
    (table, plan, results)
}

#[tokio::test(flavor = "multi_thread")]
async fn unmerged_partitions_of_format_version_1_are_built_again() {
    let (table, plan, results) = unmerged();
    let decode = |result| PartitionResult::decode(&sealed("partition result", result)).unwrap();
    let (builder, results) = (table.builder(), Vec::from_iter(results.iter().map(decode)));
    let merged = builder.merge_metadata(&plan, 0, &results).await;
    assert_refused(merged, Stale, &["another release"]);

    let results = stages::build(&builder, &plan, 0..3).await;
    let merged = stages::merge(&builder, plan, &results).await;
    assert_eq!(stages::commit(&merged).await.unwrap().rows, 30);
    let filters = [ident("x").gt(lit(2_i64)), ident("x").is_null()];
    table.assert_equals_scan(&filters).await;
    table.assert_verified("by_x").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_saved_build_of_format_version_1_commits() {
    let table = Table::frozen("saved-build-v1.lance");
    let committed = stages::commit(&saved_for(&table)).await.unwrap();
    assert_eq!((committed.rows, committed.segments.len()), (7, 2));
    let filters = [ident("x").gt(lit(2_i64)), ident("x").is_null()];
    table.assert_equals_scan(&filters).await;
    table.assert_verified("by_x").await;
}

#[test]
fn a_truncated_document_is_refused() {
    let whole = SAVED.trim_ascii_end();
    for length in 0..whole.len() {
        let words = ["the saved build is truncated"];
        assert_refused(SavedBuild::decode(&whole[..length]), InvalidInput, &words);
    }
}

#[test]
fn an_edited_document_is_refused() {
    let edits = (0..SAVED.trim_ascii_end().len(), 1..=255_u8);
    let run = runner().run(&edits, |(at, flip)| {
        let mut edited = SAVED.to_vec();
        edited[at] ^= flip;
        assert_refused(
            SavedBuild::decode(&edited),
            InvalidInput,
            &["the saved build"],
        );
        Ok(())
    });
    run.unwrap();
}

#[test]
fn a_newer_version_or_another_document_is_refused() {
    let newer = String::from_utf8_lossy(SAVED).replacen("\"version\":1", "\"version\":2", 1);
    let words = ["format version 2", "upgrade"];
    assert_refused(SavedBuild::decode(newer.as_bytes()), InvalidInput, &words);
    assert_refused(
        Plan::decode(SAVED),
        InvalidInput,
        &["the plan is in fact", "saved build"],
    );
}

#[test]
fn a_byte_order_mark_and_a_line_end_do_no_harm() {
    let resaved = [b"\xef\xbb\xbf", SAVED, b"\r\n"].concat();
    assert_eq!(SavedBuild::decode(&resaved).unwrap().segments.len(), 2);
}

#[test]
fn arbitrary_bytes_are_refused() {
    let run = runner().run(&any::<Vec<u8>>(), |bytes| {
        prop_assert!(Plan::decode(&bytes).is_err());
        prop_assert!(PartitionResult::decode(&bytes).is_err());
        prop_assert!(Block::from_bytes([b"LIXBLK\0\x02", &bytes[..]].concat().into()).is_err());
        Ok(())
    });
    run.unwrap();
}
