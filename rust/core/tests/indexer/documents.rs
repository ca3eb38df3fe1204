//! Saved builds and blocks decode as they were written, or are refused by name.

use datafusion::logical_expr::{ident, lit};
use lance_indexer::ErrorKind::InvalidInput;
use lance_indexer::{Block, PartitionResult, Plan, SavedBuild};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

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

/// A saved build names its table's path, so the sample gets the copy's and a checksum to match.
fn saved_for(table: &Table) -> SavedBuild {
    let text = std::str::from_utf8(SAVED).unwrap().trim_end();
    let (head, body) = text.split_once("\"body\":").unwrap();
    let body = body.strip_suffix('}').unwrap();
    let moved = body.replace(
        SavedBuild::decode(SAVED).unwrap().plan.table_uri(),
        &table.uri,
    );
    let checksum = |body: &str| format!("{:016x}", xxhash_rust::xxh3::xxh3_64(body.as_bytes()));
    let head = head.replace(&checksum(body), &checksum(&moved));
    SavedBuild::decode(format!("{head}\"body\":{moved}}}").as_bytes()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_saved_build_of_format_version_1_commits() {
    let table = Table::frozen("saved-build-v1.lance");
    let committed = crate::stages::commit(&saved_for(&table)).await.unwrap();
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
