//! Full-text queries as users write them.
//!
//! The names are those of Lance's JSON. Its own parser passes over mistakes, and makes a match
//! without `fuzziness` fuzzy.

use lance_index::scalar::inverted::DocumentGranularity;
use lance_index::scalar::inverted::query::{
    BooleanQuery, BoostQuery, FtsQuery, MatchQuery, Occur, Operator, PhraseQuery,
};
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};

/// Lance's automata for greater distances would be too large.
const MOST_EDITS: u32 = 2;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum TextQuery {
    Match {
        terms: String,
        operator: Option<String>,
        boost: Option<f32>,
        fuzziness: Option<Fuzziness>,
        max_expansions: Option<usize>,
        prefix_length: Option<u32>,
    },
    Phrase {
        terms: String,
        #[serde(default)]
        slop: u32,
    },
    Boolean {
        #[serde(default)]
        must: Vec<Self>,
        #[serde(default)]
        should: Vec<Self>,
        #[serde(default)]
        must_not: Vec<Self>,
    },
    Boost {
        positive: Box<Self>,
        negative: Box<Self>,
        negative_boost: Option<f32>,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Fuzziness {
    Edits(u32),
    Named(String),
}

fn malformed(why: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the query is malformed: {why}"))
}

fn weight(name: &str, weight: Option<f32>) -> Result<Option<f32>> {
    match weight {
        Some(weight) if !(weight >= 0.0 && weight.is_finite()) => {
            Err(malformed(format!("{name} must be 0 or more")))
        }
        other => Ok(other),
    }
}

impl TextQuery {
    pub fn words(terms: &str, boost: Option<f32>) -> Self {
        Self::Match {
            terms: terms.to_string(),
            operator: None,
            boost,
            fuzziness: None,
            max_expansions: None,
            prefix_length: None,
        }
    }

    pub fn parse(json: &str) -> Result<Self> {
        serde_json::from_str(json).map_err(malformed)
    }

    /// The match and phrase queries in it.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Match { .. } | Self::Phrase { .. } => vec![self],
            Self::Boolean {
                must,
                should,
                must_not,
            } => {
                let all = must.iter().chain(should).chain(must_not);
                all.flat_map(Self::leaves).collect()
            }
            Self::Boost {
                positive, negative, ..
            } => [positive.leaves(), negative.leaves()].concat(),
        }
    }

    pub fn leaves_mut(&mut self) -> Vec<&mut Self> {
        let children: Vec<&mut Self> = match self {
            Self::Match { .. } | Self::Phrase { .. } => return vec![self],
            Self::Boolean {
                must,
                should,
                must_not,
            } => must.iter_mut().chain(should).chain(must_not).collect(),
            Self::Boost {
                positive, negative, ..
            } => vec![positive, negative],
        };
        children.into_iter().flat_map(Self::leaves_mut).collect()
    }

    pub fn terms(&self) -> Option<&str> {
        match self {
            Self::Match { terms, .. } | Self::Phrase { terms, .. } => Some(terms),
            _ => None,
        }
    }

    pub fn is_fuzzy(&self) -> bool {
        matches!(self, Self::Match { fuzziness: Some(edits), .. } if *edits != Fuzziness::Edits(0))
    }

    pub fn to_lance(&self, column: &str) -> Result<FtsQuery> {
        let own = Some(column.to_string());
        Ok(match self {
            Self::Match {
                terms,
                operator,
                boost,
                fuzziness,
                max_expansions,
                prefix_length,
            } => {
                let mut query = MatchQuery::new(terms.clone()).with_column(own);
                query.boost = weight("boost", *boost)?.unwrap_or(query.boost);
                query.max_expansions = max_expansions.unwrap_or(query.max_expansions);
                query.prefix_length = prefix_length.unwrap_or(query.prefix_length);
                query.operator = match operator.as_deref().map(str::to_lowercase).as_deref() {
                    None | Some("or") => Operator::Or,
                    Some("and") => Operator::And,
                    Some(_) => return Err(malformed("operator must be \"or\" or \"and\"")),
                };
                query.fuzziness = match fuzziness {
                    None => Some(0),
                    Some(Fuzziness::Edits(edits @ 0..=MOST_EDITS)) => Some(*edits),
                    Some(Fuzziness::Named(name)) if name.eq_ignore_ascii_case("auto") => None,
                    Some(_) => return Err(malformed("fuzziness must be 0, 1, 2 or \"auto\"")),
                };
                FtsQuery::Match(query.with_document_granularity(DocumentGranularity::Row))
            }
            Self::Phrase { terms, slop } => {
                let query = PhraseQuery::new(terms.clone())
                    .with_column(own)
                    .with_slop(*slop);
                FtsQuery::Phrase(query.with_document_granularity(DocumentGranularity::Row))
            }
            Self::Boolean { must, should, .. } if must.is_empty() && should.is_empty() => {
                return Err(malformed("a boolean query needs a must or a should"));
            }
            Self::Boolean {
                must,
                should,
                must_not,
            } => {
                let mut query = BooleanQuery::new(Vec::<(Occur, FtsQuery)>::new());
                let each = |all: &[Self]| {
                    all.iter()
                        .map(|q| q.to_lance(column))
                        .collect::<Result<_>>()
                };
                (query.must, query.should, query.must_not) =
                    (each(must)?, each(should)?, each(must_not)?);
                FtsQuery::Boolean(query)
            }
            Self::Boost {
                positive,
                negative,
                negative_boost,
            } => FtsQuery::Boost(BoostQuery::new(
                positive.to_lance(column)?,
                negative.to_lance(column)?,
                weight("negative_boost", *negative_boost)?,
            )),
        })
    }
}
