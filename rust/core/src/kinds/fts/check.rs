//! Checks a full-text index against the table's text, tokenized afresh.

use std::collections::{BTreeSet, HashMap};

use futures::TryStreamExt;
use lance::dataset::scanner::Scanner;
use lance::index::scalar::open_scalar_index;
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::scalar::FullTextSearchQuery;
use lance_index::scalar::inverted::query::{MatchQuery, collect_query_tokens};
use lance_index::scalar::inverted::tokenizer::document_tokenizer::LanceTokenizer;
use lance_index::scalar::inverted::{DocumentGranularity, InvertedIndex, InvertedIndexParams};
use lance_table::format::IndexMetadata;
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use super::documents::Documents;
use super::{FullText, params_of, tokenizer};
use crate::base::error::Result;
use crate::base::opaque::Opaque;
use crate::family::coverage::{
    CheckScope, QueryCounts, check_answer, check_held, check_masked, sample_rows, segment_at,
};
use crate::family::{Family, Findings};
use crate::table::Target;
use crate::table::values::{self, Scan, VALUE, row_ids};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Check {
    /// All segments tokenize alike.
    Options,
    /// The segment's deleted rows are out of sight.
    Masked {
        segment: usize,
    },
    Rows(CheckScope),
}

pub(super) fn plan(
    target: &Target,
    segments: &[IndexMetadata],
    workers: usize,
) -> Result<Vec<Opaque>> {
    let scopes = CheckScope::plan(target, segments, workers)?;
    std::iter::once(Check::Options)
        .chain((0..segments.len()).map(|segment| Check::Masked { segment }))
        .chain(scopes.into_iter().map(Check::Rows))
        .map(|check| Opaque::new(&check))
        .collect()
}

pub(super) async fn run(
    target: &Target,
    segments: &[IndexMetadata],
    check: Check,
) -> Result<Findings> {
    match check {
        Check::Options => check_options(target, segments).await,
        Check::Masked { segment } => {
            check_deleted(target, segments, segment_at(segments, segment)?).await
        }
        Check::Rows(scope) => check_rows(target, scope.segment(segments)?, &scope.fragments).await,
    }
}

async fn check_options(target: &Target, segments: &[IndexMetadata]) -> Result<Findings> {
    let mut all = Vec::new();
    for segment in segments {
        let params = params_of(target, segment).await?.to_training_json()?;
        let mut options = tokenizer::as_options(&params);
        // Lance reads segments of different formats side by side, and older ones lack the second.
        options.remove("format_version");
        options.remove("lance_tokenizer");
        all.push((segment.uuid, options));
    }
    let mut findings = Findings::default();
    for ((one, these), (other, those)) in all.iter().zip(all.iter().skip(1)) {
        let differing: BTreeSet<&str> = (these.keys().chain(those.keys()))
            .filter(|&name| these.get(name) != those.get(name))
            .map(String::as_str)
            .collect();
        if !differing.is_empty() {
            findings.fault(format!(
                "segments {one} and {other} were built with different tokenizer options: {}",
                Vec::from_iter(differing).join(", ")
            ));
        }
    }
    Ok(findings)
}

async fn check_deleted(
    target: &Target,
    segments: &[IndexMetadata],
    segment: &IndexMetadata,
) -> Result<Findings> {
    let mut findings = Findings::default();
    let Some(held) = FullText.held_rows(target, segment).await? else {
        return Ok(findings);
    };
    let (dataset, path) = (&target.dataset, &target.column.path);
    let index = open_scalar_index(dataset, path, segment, &NoOpMetricsCollector).await?;
    // A segment that Lance updated keeps a list of its own of fragments to mask.
    let index = index.as_any().downcast_ref::<InvertedIndex>();
    let listed = |fragment| index.is_some_and(|index| index.deleted_fragments().contains(fragment));
    let held = held.bitmaps().filter(|(fragment, _)| !listed(*fragment));
    let held = RoaringTreemap::from_bitmaps(held.map(|(fragment, rows)| (fragment, rows.clone())));
    check_masked(target, segment, held, &[segments], &mut findings).await?;
    Ok(findings)
}

/// What a scan says of a scope of rows.
#[derive(Default)]
struct Expected {
    live: RoaringTreemap,
    with_tokens: RoaringTreemap,
    /// For each query, the rows that have one of its tokens.
    matches: Vec<RoaringTreemap>,
}

async fn check_rows(
    target: &Target,
    segment: &IndexMetadata,
    fragments: &[u32],
) -> Result<Findings> {
    let documents = Documents::of(target)?;
    let params = params_of(target, segment).await?;
    let mut tokenizer = tokenizer::build(&params)?;
    let queries = draw_queries(target, &documents, fragments, &mut tokenizer).await?;
    let scanned = scan(target, &documents, fragments, &params, &queries).await?;

    let mut findings = Findings::default();
    let held = FullText.held_rows(target, segment).await?;
    check_held(segment, &scanned.with_tokens, held, &mut findings);
    let granularity = params.get_document_granularity();
    for (query, expected) in queries.iter().zip(&scanned.matches) {
        let mut scanner = search(target, &documents, granularity, query)?;
        scanner.disable_scoring_autoprojection();
        let mut batches = scanner.empty_project()?.try_into_stream().await?;
        let mut found = RoaringTreemap::new();
        while let Some(batch) = batches.try_next().await? {
            found |= values::row_id_set(&batch);
        }
        found &= &scanned.live;
        let (missed, spurious) = (expected - &found, found - expected);
        check_answer(format!("'{query}'"), &missed, &spurious, &mut findings);
    }
    findings.evidence = Opaque::new(&QueryCounts {
        rows: scanned.live.len(),
        queries: queries.len(),
    })?;
    Ok(findings)
}

/// A word or two from each sampled row. JSON documents take queries of another form, and get none.
async fn draw_queries(
    target: &Target,
    documents: &Documents,
    fragments: &[u32],
    tokenizer: &mut Box<dyn LanceTokenizer>,
) -> Result<Vec<String>> {
    const MOST_CHARS: usize = 60;
    if documents.is_json || tokenizer.doc_type().as_ref() != "text" {
        return Ok(Vec::new());
    }
    let mut queries = BTreeSet::new();
    for batch in sample_rows(target, &documents.scanned_path, fragments).await? {
        let strings = documents.strings(&batch[VALUE], 0);
        let words: Vec<&str> = strings.iter().flat_map(|s| s.split_whitespace()).collect();
        let middle = words.iter().skip(words.len() / 2).take(2).copied();
        let query = Vec::from_iter(middle).join(" ");
        let query: String = query.chars().take(MOST_CHARS).collect();
        if !collect_query_tokens(&query, tokenizer).is_empty() {
            queries.insert(query);
        }
    }
    Ok(queries.into_iter().collect())
}

async fn scan(
    target: &Target,
    documents: &Documents,
    fragments: &[u32],
    params: &InvertedIndexParams,
    queries: &[String],
) -> Result<Expected> {
    let mut tokenizer = tokenizer::build(params)?;
    let mut queries_by_token: HashMap<String, Vec<usize>> = HashMap::new();
    for (number, query) in queries.iter().enumerate() {
        for token in collect_query_tokens(query, &mut tokenizer) {
            queries_by_token.entry(token).or_default().push(number);
        }
    }
    let mut scanned = Expected {
        matches: vec![RoaringTreemap::new(); queries.len()],
        ..Expected::default()
    };
    let by_element = params.get_document_granularity().is_list_element();
    let scan = Scan::new(target, fragments).column(&documents.scanned);
    let mut batches = scan.with_row_id().stream()?;
    while let Some(batch) = batches.try_next().await? {
        for (row, &id) in row_ids(&batch).iter().enumerate() {
            scanned.live.insert(id);
            let mut has_tokens = false;
            documents.each(&batch[VALUE], row, by_element, &mut |text, _| {
                if text.is_empty() {
                    return;
                }
                let mut tokens = tokenizer.token_stream_for_doc(text);
                while let Some(token) = tokens.next() {
                    has_tokens = true;
                    for &number in queries_by_token.get(&token.text).into_iter().flatten() {
                        scanned.matches[number].insert(id);
                    }
                }
            });
            if has_tokens {
                scanned.with_tokens.insert(id);
            }
        }
    }
    Ok(scanned)
}

/// A search as a reader of the table makes it, without the rows that no segment covers.
fn search(
    target: &Target,
    documents: &Documents,
    granularity: DocumentGranularity,
    query: &str,
) -> Result<Scanner> {
    let query = MatchQuery::new(query.to_string())
        .with_column(Some(documents.path.clone()))
        .with_fuzziness(Some(0))
        .with_document_granularity(granularity);
    let mut scanner = target.dataset.scan();
    scanner
        .full_text_search(FullTextSearchQuery::new_query(query.into()))?
        .fast_search()
        .with_row_id();
    Ok(scanner)
}
