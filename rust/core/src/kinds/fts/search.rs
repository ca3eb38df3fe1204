//! Full-text search. BM25 weighs a term by all documents, so tasks first add up their statistics.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;
use lance::index::scalar::{load_segment_params, open_scalar_index};
use lance::io::exec::fts::{CompoundQueryExec, MatchQueryExec};
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::pbold::InvertedIndexDetails;
use lance_index::scalar::InvertedIndexParams;
use lance_index::scalar::inverted::query::{FtsQuery, FtsSearchParams, try_collect_query_tokens};
use lance_index::scalar::inverted::{DocumentGranularity, InvertedIndex, MemBM25Scorer, SCORE_COL};
use lance_indexer_macros::boxed_async;
use lance_table::format::IndexMetadata;
use serde::{Deserialize, Serialize};

use super::fuzzy;
use super::scan::Scan;
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::opaque::Opaque;
use crate::base::options::Options;
use crate::family::search::{
    Hit, Prepared, Queries, Query, Scope, Searcher, Searching, execute, hits_of, top,
};
use crate::kinds::fts::documents::Documents;
use crate::kinds::fts::query::TextQuery;
use crate::table::is_absent;

const GLOBAL: &str = "dfs_query_then_fetch";
const LOCAL: &str = "query_then_fetch";
/// Rows asked for past the limit, to see where a tie ends.
const SPARE_ROWS: usize = 6;

pub(crate) struct Text;

#[derive(Serialize, Deserialize)]
struct Settings {
    query: TextQuery,
    /// Whether each segment scores with its own statistics.
    local: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Counts {
    tokens: u64,
    documents: usize,
    documents_with: HashMap<String, usize>,
}

impl Counts {
    fn add(&mut self, other: Self) {
        self.tokens += other.tokens;
        self.documents += other.documents;
        for (term, documents) in other.documents_with {
            *self.documents_with.entry(term).or_default() += documents;
        }
    }

    fn into_scorer(self) -> MemBM25Scorer {
        MemBM25Scorer::new(self.tokens, self.documents, self.documents_with)
    }
}

#[boxed_async]
impl Searcher for Text {
    fn score_column(&self) -> &'static str {
        SCORE_COL
    }

    async fn prepare(
        &self,
        on: &Searching,
        query: &Query,
        options: &mut Options,
    ) -> Result<Prepared> {
        let refuse = |why| Error::invalid(format!("index '{}' {why}", on.target.name));
        let query = match query {
            Query::Text(words) => {
                limits::QUERY_BYTES.check(words.len(), "the query")?;
                TextQuery::words(words, None)
            }
            Query::Structured(json) => TextQuery::parse(json)?,
            _ => {
                return Err(refuse(
                    "is a full-text index, so it takes words, not a vector",
                ));
            }
        };
        let path = Documents::of(&on.target)?.path;
        query.to_lance(&path)?;
        let leaves = query.leaves();
        let details = details(on)?;
        if DocumentGranularity::try_from(details.document_granularity)?.is_list_element() {
            return Err(refuse("ranks the items of lists, and a search ranks rows"));
        }
        let has_phrase = leaves
            .iter()
            .any(|leaf| matches!(leaf, TextQuery::Phrase { .. }));
        if has_phrase && !details.with_position {
            return Err(refuse(
                "has no positions; build it with with_position=true for phrases",
            ));
        }
        // A fuzzy term stands for its nearest terms in all segments, which only Lance can choose.
        let fuzzy = leaves.iter().any(|leaf| leaf.is_fuzzy());
        let local = options.choice("mode", &[GLOBAL, LOCAL])? == Some(LOCAL) && !fuzzy;
        Ok(Prepared {
            settings: Opaque::new(&Settings { query, local })?,
            spreads: !fuzzy,
            // Lance adds the statistics of the rows that it scans to the index's.
            spreads_scans: false,
            sums_statistics: !local,
        })
    }

    async fn statistics(&self, on: &Searching, scope: &Scope) -> Result<Opaque> {
        let Settings { query, .. } = on.settings.read()?;
        let segments = match scope {
            Scope::Segments(uuids) => on.segments_among(uuids),
            Scope::Unindexed(_) => Vec::new(),
        };
        Opaque::new(&count(on, &segments, &query).await?)
    }

    async fn search(
        &self,
        on: &Searching,
        scope: &Scope,
        statistics: &[Opaque],
        _: Queries<'_>,
    ) -> Result<Vec<Hit>> {
        let Settings { query, local } = on.settings.read()?;
        let segments = match scope {
            Scope::Segments(uuids) => on.segments_among(uuids),
            Scope::Unindexed(ids) => return search_unindexed(on, query, ids).await,
        };
        let mut sum = Counts::default();
        for counts in statistics {
            sum.add(counts.read()?);
        }
        let scorer = (!statistics.is_empty()).then(|| Arc::new(sum.into_scorer()));
        let mut hits = Vec::new();
        for together in segments.chunks(if local { 1 } else { segments.len().max(1) }) {
            hits.extend(search(on, &query, together, scorer.clone()).await?);
        }
        Ok(hits)
    }

    async fn best(&self, on: &Searching, hits: Vec<Hit>, _: Queries<'_>) -> Result<Vec<Hit>> {
        Ok(top(hits, on.limit, |score| -score))
    }
}

fn details(on: &Searching) -> Result<InvertedIndexDetails> {
    let details = on.representative.index_details.as_ref();
    let details = details.map(|any| any.to_msg::<InvertedIndexDetails>());
    Ok(details.transpose()?.unwrap_or_default())
}

async fn open(on: &Searching, segment: &IndexMetadata) -> Result<InvertedIndex> {
    let (dataset, path) = (&on.target.dataset, Documents::of(&on.target)?.path);
    let index = Box::pin(open_scalar_index(
        dataset,
        &path,
        segment,
        &NoOpMetricsCollector,
    ))
    .await?;
    let index = index.as_any().downcast_ref::<InvertedIndex>().cloned();
    index.ok_or_else(|| Error::internal("a segment is not a full-text index"))
}

async fn count(on: &Searching, segments: &[IndexMetadata], query: &TextQuery) -> Result<Counts> {
    let mut sum = Counts::default();
    for segment in segments {
        let index = open(on, segment).await?;
        let mut terms = BTreeSet::new();
        for text in query.leaves().into_iter().filter_map(TextQuery::terms) {
            let tokens = try_collect_query_tokens(text, &mut index.tokenizer())?;
            terms.extend((0..tokens.len()).map(|at| tokens.get_token(at).to_string()));
        }
        let terms: Vec<String> = terms.into_iter().collect();
        let (tokens, documents, with) = Box::pin(index.bm25_stats_for_terms(&terms, None)).await?;
        sum.add(Counts {
            tokens,
            documents,
            documents_with: terms.into_iter().zip(with).collect(),
        });
    }
    Ok(sum)
}

/// Without a scorer, Lance uses the statistics of these segments.
async fn search(
    on: &Searching,
    query: &TextQuery,
    segments: &[IndexMetadata],
    scorer: Option<Arc<MemBM25Scorer>>,
) -> Result<Vec<Hit>> {
    let dataset = &on.target.dataset;
    let query = query.to_lance(&Documents::of(&on.target)?.path)?;
    let params = |limit| FtsSearchParams::new().with_limit(limit);
    let FtsQuery::Match(query) = query else {
        // With a limit, this operator passes over some of the best rows when a word is repeated.
        let (filter, segments) = (on.prefilter(segments).await?, segments.to_vec());
        let search = CompoundQueryExec::new_with_segments(
            dataset.clone(),
            query,
            params(None),
            filter,
            segments,
        );
        let search = scorer
            .into_iter()
            .fold(search, CompoundQueryExec::with_base_scorer);
        return best_of(Arc::new(search), on.limit).await;
    };
    // This one breaks ties at its limit as they come, so it is asked for more until none is cut.
    let mut asked = on.limit + SPARE_ROWS;
    loop {
        let search = MatchQueryExec::new_with_segments(
            dataset.clone(),
            query.clone(),
            params(Some(asked)),
            on.prefilter(segments).await?,
            segments.to_vec(),
        )?;
        let search = scorer
            .iter()
            .cloned()
            .fold(search, MatchQueryExec::with_base_scorer);
        let mut hits = best_of(Arc::new(search), asked).await?;
        if hits.len() < asked || hits[asked - 1].score() < hits[on.limit - 1].score() {
            hits.truncate(on.limit);
            return Ok(hits);
        }
        asked *= 8;
    }
}

/// Runs a plan that scores rows, and keeps its best.
async fn best_of(plan: Arc<dyn ExecutionPlan>, limit: usize) -> Result<Vec<Hit>> {
    let mut found = execute(plan)?;
    let mut best = Vec::new();
    while let Some(batch) = found.try_next().await? {
        best.extend(hits_of(&batch, SCORE_COL, "")?);
        best = top(best, limit, |score| -score);
    }
    Ok(best)
}

/// The parameters of an index with no sound segment. If it has lost its files, the manifest still
/// has all but its own stop words.
async fn damaged_params(on: &Searching) -> Result<InvertedIndexParams> {
    match load_segment_params(&on.target.dataset, &on.representative).await {
        // Lance's reader of small files keeps only the text of an error.
        Err(error) if is_absent(&error) || error.to_string().contains("Not found:") => {
            let recorded = InvertedIndexParams::try_from(&details(on)?)?;
            Ok(match Documents::of(&on.target)?.is_json {
                true => recorded.lance_tokenizer("json".to_string()),
                false => recorded,
            })
        }
        stored => Ok(stored?),
    }
}

async fn search_unindexed(
    on: &Searching,
    mut query: TextQuery,
    fragments: &[u32],
) -> Result<Vec<Hit>> {
    // An open segment has its tokenizer ready, which spares loading a dictionary.
    let tokenizer = match on.segments.is_empty() {
        true => damaged_params(on).await?.build()?,
        false => open(on, &on.representative).await?.tokenizer(),
    };
    if query.leaves().into_iter().any(TextQuery::is_fuzzy) {
        fuzzy::expand(&on.target, tokenizer.box_clone(), &mut query, fragments).await?;
    }
    let documents = Documents::of(&on.target)?;
    let lance_query = query.to_lance(&documents.path)?;
    let scan = Scan {
        on,
        fragments,
        documents: Arc::new(documents),
        tokenizer,
        indexed: count(on, &on.segments, &query).await?.into_scorer(),
    };
    Ok(top(scan.hits(&lance_query).await?, on.limit, |score| {
        -score
    }))
}
