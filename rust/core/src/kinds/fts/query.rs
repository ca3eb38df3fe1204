//! Full-text queries as users write them.
//!
//! The names are those of Lance's JSON. Its own parser passes over mistakes, and makes a match
//! without `fuzziness` fuzzy.

use std::fmt::Display;

use lance_index::scalar::inverted::DocumentGranularity;
use lance_index::scalar::inverted::query::{
    BooleanQuery, BoostQuery, FtsQuery, MatchQuery, Occur, Operator, PhraseQuery,
};
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::limits;

/// Lance's automata for greater distances would be too large.
const MOST_EDITS: u32 = 2;
const MOST_EXPANSIONS: usize = 10_000;
const MOST_PREFIX_LENGTH: u32 = 1024;
/// Lance adds the slop to positions as a signed 32-bit number.
const MOST_SLOP: u32 = 1_000_000;
/// Sums of boosted scores must stay finite.
const MOST_BOOST: f32 = 1e6;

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

fn malformed(why: impl Display) -> Error {
    Error::invalid(format!("the query is malformed: {why}"))
}

fn within<N: Default + PartialOrd + Display>(name: &str, number: N, most: N) -> Result<N> {
    if number >= N::default() && number <= most {
        return Ok(number);
    }
    Err(malformed(format!("{name} must be from 0 to {most}")))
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

    /// The JSON parser has a limit on nesting, so no tree here is deep enough to fill a stack.
    pub fn parse(json: &str) -> Result<Self> {
        limits::QUERY_BYTES.check(json.len(), "the query")?;
        let query: Self = serde_json::from_str(json).map_err(|error| {
            match error.to_string().starts_with("recursion limit") {
                true => Error::invalid(format!(
                    "the query is nested too deeply, and the limit is {} levels",
                    limits::QUERY_DEPTH.most
                )),
                false => malformed(error),
            }
        })?;
        limits::QUERY_DEPTH.check(query.depth(), "the query")?;
        limits::QUERY_CLAUSES.check(query.leaves().len(), "the query")?;
        Ok(query)
    }

    fn children(&self) -> Vec<&Self> {
        match self {
            Self::Match { .. } | Self::Phrase { .. } => Vec::new(),
            Self::Boolean {
                must,
                should,
                must_not,
            } => must.iter().chain(should).chain(must_not).collect(),
            Self::Boost {
                positive, negative, ..
            } => vec![positive, negative],
        }
    }

    fn depth(&self) -> usize {
        let below = self.children().into_iter().map(Self::depth).max();
        1 + below.unwrap_or(0)
    }

    /// The match and phrase queries in it.
    pub fn leaves(&self) -> Vec<&Self> {
        match self.terms() {
            Some(_) => vec![self],
            None => self.children().into_iter().flat_map(Self::leaves).collect(),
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
                query.boost = within("boost", boost.unwrap_or(query.boost), MOST_BOOST)?;
                let expansions = max_expansions.unwrap_or(query.max_expansions);
                query.max_expansions = within("max_expansions", expansions, MOST_EXPANSIONS)?;
                let prefix = prefix_length.unwrap_or(query.prefix_length);
                query.prefix_length = within("prefix_length", prefix, MOST_PREFIX_LENGTH)?;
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
                    .with_slop(within("slop", *slop, MOST_SLOP)?);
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
                (negative_boost.map(|b| within("negative_boost", b, MOST_BOOST))).transpose()?,
            )),
        })
    }
}
