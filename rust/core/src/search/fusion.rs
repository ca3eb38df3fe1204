//! Makes one page of rows from the rankings of a search's indexes.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float32Array};
use arrow::datatypes::{DataType, Field};
use lance_index::scalar::inverted::SCORE_COL;
use lance_index::vector::DIST_COL;
use serde::{Deserialize, Serialize};

use super::Search;
use crate::base::error::Result;
use crate::base::limits;
use crate::base::options::Options;
use crate::family::search::{Hit, Searcher, top};

/// The fused score of a hybrid search, under LanceDB's name.
const RELEVANCE_COLUMN: &str = "_relevance_score";
/// A fused score depends on the candidates, so pages agree only while they have the same number.
const USUAL_CANDIDATES: usize = 100;
/// From Cormack, Clarke and Büttcher, who introduced reciprocal rank fusion (SIGIR 2009).
const USUAL_RANK_CONSTANT: u32 = 60;
const MOST_RANK_CONSTANT: u32 = 10_000;
/// Boosted scores must stay finite.
const MOST_BOOST: f32 = 1e6;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Fusion {
    /// One for each full-text index, if there are several.
    boosts: Vec<f32>,
    pub hybrid: Option<Hybrid>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Hybrid {
    /// The rows that the words and the vector each put forward.
    candidates: usize,
    method: Method,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Method {
    ReciprocalRank { constant: u32 },
    Weighted { vector_weight: f64 },
}

impl Fusion {
    /// Takes the options that this search's shape allows.
    pub fn of(search: &Search, options: &mut Options) -> Result<Self> {
        let mut fusion = Self::default();
        let texts = search.text_indexes();
        if texts > 1 {
            let expected = format!("{texts} numbers from 0 to {MOST_BOOST}, with commas between");
            let boost = |text: &str| {
                let boost = text.trim().parse::<f32>().ok();
                boost.filter(|boost| boost.is_sign_positive() && *boost <= MOST_BOOST)
            };
            let boosts = options.parsed("boosts", expected, |text| {
                let list = text
                    .strip_prefix('[')
                    .and_then(|rest| rest.strip_suffix(']'));
                let boosts: Option<Vec<f32>> = list.unwrap_or(text).split(',').map(boost).collect();
                boosts.filter(|boosts| boosts.len() == texts)
            })?;
            fusion.boosts = boosts.unwrap_or_else(|| vec![1.0; texts]);
        }
        if search.and_vector.is_some() {
            fusion.hybrid = Some(Hybrid::of(search, options)?);
        }
        Ok(fusion)
    }

    /// How many rows each ranking needs.
    pub fn depth(&self, search: &Search) -> usize {
        (self.hybrid.as_ref()).map_or(search.end(), |hybrid| hybrid.candidates)
    }

    /// The name of the result's last column.
    pub fn score_column(&self, first: &dyn Searcher) -> &'static str {
        match self.hybrid {
            Some(_) => RELEVANCE_COLUMN,
            None => first.score_column(),
        }
    }

    /// The rows to return, given each ranking best first. A hybrid search also has columns for
    /// their scores and distances.
    pub fn page(
        &self,
        search: &Search,
        mut rankings: Vec<Vec<Hit>>,
    ) -> (Vec<Hit>, Vec<(Field, ArrayRef)>) {
        let page = |hits: Vec<Hit>| -> Vec<Hit> {
            let rest = hits.into_iter().skip(search.offset);
            rest.take(search.limit).collect()
        };
        let Some(hybrid) = &self.hybrid else {
            return (page(self.best_field(rankings, search.end())), Vec::new());
        };
        let near = rankings.pop().unwrap_or_default();
        let matching = self.best_field(rankings, hybrid.candidates);
        let hits = page(hybrid.method.fuse(&matching, &near));
        let sides = vec![
            side(SCORE_COL, &matching, &hits),
            side(DIST_COL, &near, &hits),
        ];
        (hits, sides)
    }

    /// Gives each row the greatest of its boosted scores, as Lance's multi-match does. A row among
    /// the best `depth` of all is among those of the index that scores it highest.
    fn best_field(&self, rankings: Vec<Vec<Hit>>, depth: usize) -> Vec<Hit> {
        if self.boosts.is_empty() {
            return rankings.concat();
        }
        let mut best = HashMap::new();
        for (hits, boost) in rankings.iter().zip(&self.boosts) {
            for hit in hits {
                let score = best.entry(hit.row_id).or_insert(f32::NEG_INFINITY);
                *score = score.max(hit.score() * boost);
            }
        }
        highest(best, depth)
    }
}

impl Hybrid {
    fn of(search: &Search, options: &mut Options) -> Result<Self> {
        let candidates = options.number("candidates", search.end()..=limits::SEARCH_ROWS.most)?;
        let method = if options.choice("fusion", &["rrf", "weighted"])? == Some("weighted") {
            let vector_weight = options.number("vector_weight", 0.0..=1.0)?.unwrap_or(0.5);
            Method::Weighted { vector_weight }
        } else {
            let constant = options.number("rank_constant", 0..=MOST_RANK_CONSTANT)?;
            let constant = constant.unwrap_or(USUAL_RANK_CONSTANT);
            Method::ReciprocalRank { constant }
        };
        Ok(Self {
            candidates: candidates.unwrap_or(search.end().max(USUAL_CANDIDATES)),
            method,
        })
    }
}

impl fmt::Display for Hybrid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.method {
            Method::ReciprocalRank { .. } => "a hybrid search with fusion=rrf",
            Method::Weighted { .. } => "a hybrid search with fusion=weighted",
        })
    }
}

impl Method {
    fn fuse(self, matching: &[Hit], near: &[Hit]) -> Vec<Hit> {
        let weights = match self {
            Self::ReciprocalRank { .. } => [1.0, 1.0],
            Self::Weighted { vector_weight } => [1.0 - vector_weight, vector_weight],
        };
        let mut sums: HashMap<u64, f64> = HashMap::new();
        for (hits, weight) in [matching, near].into_iter().zip(weights) {
            for (hit, worth) in hits.iter().zip(self.worth(hits)) {
                *sums.entry(hit.row_id).or_default() += weight * worth;
            }
        }
        let rounded = sums.into_iter().map(|(row_id, sum)| (row_id, sum as f32));
        highest(rounded, usize::MAX)
    }

    /// What each row of a ranking gains from it.
    fn worth(self, hits: &[Hit]) -> Vec<f64> {
        if let Self::ReciprocalRank { constant } = self {
            let reciprocal = |rank: usize| 1.0 / (f64::from(constant) + rank as f64);
            return (1..=hits.len()).map(reciprocal).collect();
        }
        let values = hits.iter().map(|hit| f64::from(hit.score()));
        // A distance can overflow, and must then not flatten the scale of the others.
        let mut finite = values.clone().filter(|value| value.is_finite());
        let best = finite.next().unwrap_or_default();
        let worst = finite.next_back().unwrap_or(best);
        let scaled = |value: f64| match value == best {
            true => 1.0,
            false if value == f64::NEG_INFINITY => 1.0,
            false if value.is_finite() => (value - worst).abs() / (best - worst).abs(),
            false => 0.0,
        };
        values.map(scaled).collect()
    }
}

fn highest(scores: impl IntoIterator<Item = (u64, f32)>, limit: usize) -> Vec<Hit> {
    let hits = scores.into_iter().map(|(row_id, score)| Hit {
        query: 0,
        row_id,
        score: score.to_bits(),
        scanned: false,
    });
    top(hits.collect(), limit, |score| -score)
}

/// What one ranking says of the rows of `hits`: null for those that it does not have.
fn side(name: &str, ranking: &[Hit], hits: &[Hit]) -> (Field, ArrayRef) {
    let scores = ranking.iter().map(|hit| (hit.row_id, hit.score()));
    let scores: HashMap<u64, f32> = scores.collect();
    let values = hits.iter().map(|hit| scores.get(&hit.row_id).copied());
    let values = Arc::new(values.collect::<Float32Array>());
    (Field::new(name, DataType::Float32, true), values)
}
