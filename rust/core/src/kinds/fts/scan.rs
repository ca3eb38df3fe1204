//! Scores the rows of fragments that no sound segment covers, as Lance scores unindexed rows.
//!
//! Lance's own plan cannot serve: it uses a damaged segment for the fragments that it claims, and
//! the tokenizer of the column's first full-text index.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, LargeStringArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use lance_core::{ROW_ID, ROW_ID_FIELD};
use lance_index::scalar::inverted::document_tokenizer::LanceTokenizer;
use lance_index::scalar::inverted::query::{FtsQuery, Operator};
use lance_index::scalar::inverted::{
    DocumentGranularity, FlatBm25SearchOptions, MemBM25Scorer, SCORE_COL,
    flat_bm25_search_stream_with_options_and_scorer,
};

use crate::base::error::{Error, Result};
use crate::family::search::{Hit, Searching, hits_of};
use crate::kinds::fts::documents::Documents;

const TEXT: &str = "text";
const BATCH_ROWS: usize = 8192;

/// The score of each matching row, by its id.
type Scores = HashMap<u64, f32>;

pub(super) struct Scan<'a> {
    pub on: &'a Searching,
    pub fragments: &'a [u32],
    pub documents: Arc<Documents>,
    pub tokenizer: Box<dyn LanceTokenizer>,
    /// The statistics of the sound segments, to which those of the scanned rows are added.
    pub indexed: MemBM25Scorer,
}

impl Scan<'_> {
    /// All the rows that match a query without fuzzy terms.
    pub async fn hits(&self, query: &FtsQuery) -> Result<Vec<Hit>> {
        let hit = |(row_id, score): (u64, f32)| Hit {
            query: 0,
            row_id,
            score: score.to_bits(),
            scanned: true,
        };
        Ok(self.scores(query).await?.into_iter().map(hit).collect())
    }

    fn scores<'a>(&'a self, query: &'a FtsQuery) -> BoxFuture<'a, Result<Scores>> {
        let scores = async move {
            match query {
                FtsQuery::Match(q) => self.leaf(&q.terms, q.operator, q.boost, None).await,
                FtsQuery::Phrase(q) => self.leaf(&q.terms, Operator::And, 1.0, Some(q.slop)).await,
                FtsQuery::Boost(q) => {
                    let mut scores = self.scores(&q.positive).await?;
                    for (row, negative) in self.scores(&q.negative).await? {
                        (scores.entry(row)).and_modify(|s| *s -= q.negative_boost * negative);
                    }
                    Ok(scores)
                }
                FtsQuery::Boolean(q) => {
                    let mut scores = Scores::new();
                    for (place, clause) in q.must.iter().enumerate() {
                        let mut own = self.scores(clause).await?;
                        if place > 0 {
                            own.retain(|row, s| scores.get(row).map(|sum| *s += sum).is_some());
                        }
                        scores = own;
                    }
                    for clause in &q.should {
                        for (row, score) in self.scores(clause).await? {
                            if q.must.is_empty() || scores.contains_key(&row) {
                                *scores.entry(row).or_default() += score;
                            }
                        }
                    }
                    for clause in &q.must_not {
                        let excluded = self.scores(clause).await?;
                        scores.retain(|row, _| !excluded.contains_key(row));
                    }
                    Ok(scores)
                }
                _ => Err(Error::internal("a query names more than one column")),
            }
        };
        scores.boxed()
    }

    async fn leaf(
        &self,
        terms: &str,
        operator: Operator,
        boost: f32,
        phrase_slop: Option<u32>,
    ) -> Result<Scores> {
        let read = [self.on.target.column.id];
        let mut scanner = self.on.scanner(Some(self.fragments), &read).await?;
        scanner.project(&[&self.documents.scanned_path])?;
        let text = Field::new(TEXT, DataType::LargeUtf8, true);
        let schema = Arc::new(Schema::new(vec![text, ROW_ID_FIELD.clone()]));
        let (documents, columns) = (self.documents.clone(), schema.clone());
        let texts = scanner.try_into_stream().await?.map(move |batch| {
            let batch = batch?;
            // Lance makes one document of a row's strings. Its JSON tokenizer panics on an empty one.
            let text = |row| {
                let strings = documents.strings(batch.column(0), row);
                (!strings.is_empty()).then(|| strings.join(" "))
            };
            let texts = LargeStringArray::from_iter((0..batch.num_rows()).map(text));
            let values = vec![Arc::new(texts) as ArrayRef, batch[ROW_ID].clone()];
            Ok(RecordBatch::try_new(columns.clone(), values)?)
        });
        let scored = flat_bm25_search_stream_with_options_and_scorer(
            Box::pin(RecordBatchStreamAdapter::new(schema, texts)),
            TEXT.to_string(),
            terms.to_string(),
            self.tokenizer.box_clone(),
            Some(self.indexed.clone()),
            FlatBm25SearchOptions {
                target_batch_size: BATCH_ROWS,
                elapsed_compute: None,
                document_granularity: DocumentGranularity::Row,
                operator,
                boost,
                phrase_slop,
            },
        );
        let (mut scored, _) = scored.boxed().await.map_err(lance::Error::from)?;
        let mut scores = Scores::new();
        while let Some(batch) = scored.try_next().await.map_err(lance::Error::from)? {
            let hits = hits_of(&batch, SCORE_COL, "")?;
            scores.extend(hits.iter().map(|hit| (hit.row_id, hit.score())));
        }
        Ok(scores)
    }
}
