//! Fuzzy terms for unindexed rows. Lance's scan would take them literally, and miss those rows.

use std::collections::{BTreeMap, HashSet};

use futures::TryStreamExt;
use lance_index::scalar::inverted::document_tokenizer::LanceTokenizer;
use lance_index::scalar::inverted::query::{MatchQuery, try_collect_query_tokens};

use crate::base::error::{Error, Result};
use crate::kinds::fts::documents::Documents;
use crate::kinds::fts::query::{Fuzziness, TextQuery};
use crate::table::{Target, filter};

/// A word of a fuzzy match, and the tokens near it with a spelling that the rows have for each.
struct Word {
    text: String,
    edits: usize,
    prefix: String,
    near: BTreeMap<String, String>,
}

impl Word {
    fn is_near(&self, token: &str) -> bool {
        token.starts_with(&self.prefix) && strsim::levenshtein(&self.text, token) <= self.edits
    }
}

/// Replaces each fuzzy match by exact ones for the words of `ids` that it stands for.
pub(super) async fn expand(
    target: &Target,
    mut tokenizer: Box<dyn LanceTokenizer>,
    query: &mut TextQuery,
    ids: &[u32],
) -> Result<()> {
    let documents = Documents::of(target)?;
    if documents.is_json {
        return Err(Error::invalid(
            "a fuzzy query cannot scan JSON; refresh the index",
        ));
    }
    let mut fuzzy = query.leaves_mut();
    fuzzy.retain(|leaf| leaf.is_fuzzy());
    let words = fuzzy.iter().map(|leaf| words_of(&mut tokenizer, leaf));
    let mut words: Vec<Vec<Word>> = words.collect::<Result<_>>()?;

    let mut scanner =
        filter::scanner(&target.dataset, Some(ids), &[target.column.id], None).await?;
    scanner.project(&[&documents.scanned_path])?;
    let mut batches = scanner.try_into_stream().await?;
    let mut seen = HashSet::new();
    while let Some(batch) = batches.try_next().await? {
        for text in (0..batch.num_rows()).flat_map(|row| documents.strings(batch.column(0), row)) {
            let mut tokens = tokenizer.token_stream_for_doc(text);
            while let Some(token) = tokens.next() {
                if seen.contains(&token.text) {
                    continue;
                }
                seen.insert(token.text.clone());
                // The exact match is tokenized again, and a stem need not be its own stem.
                let spelling = text.get(token.offset_from..token.offset_to);
                let spelling = spelling.unwrap_or(&token.text);
                for word in words
                    .iter_mut()
                    .flatten()
                    .filter(|w| w.is_near(&token.text))
                {
                    word.near.insert(token.text.clone(), spelling.to_string());
                }
            }
        }
    }
    for (leaf, words) in fuzzy.into_iter().zip(words) {
        make_exact(leaf, &words);
    }
    Ok(())
}

/// As in Lance, words with a given distance are taken as typed, and others as the index has them.
fn words_of(tokenizer: &mut Box<dyn LanceTokenizer>, leaf: &TextQuery) -> Result<Vec<Word>> {
    let TextQuery::Match {
        terms,
        fuzziness,
        prefix_length,
        ..
    } = leaf
    else {
        return Ok(Vec::new());
    };
    let word = |text: &str, edits: u32| Word {
        text: text.to_string(),
        edits: edits as usize,
        prefix: text
            .chars()
            .take(prefix_length.unwrap_or(0) as usize)
            .collect(),
        near: BTreeMap::new(),
    };
    if let Some(Fuzziness::Edits(edits)) = fuzziness {
        let typed = terms.split(|c: char| !c.is_alphanumeric());
        return Ok(typed
            .filter(|text| !text.is_empty())
            .map(|text| word(text, *edits))
            .collect());
    }
    let tokens = try_collect_query_tokens(terms, tokenizer)?;
    let tokens = (0..tokens.len()).map(|at| tokens.get_token(at));
    Ok(tokens
        .map(|text| word(text, MatchQuery::auto_fuzziness(text)))
        .collect())
}

fn make_exact(leaf: &mut TextQuery, words: &[Word]) {
    let TextQuery::Match {
        operator,
        boost,
        max_expansions,
        ..
    } = leaf
    else {
        return;
    };
    let most = max_expansions.unwrap_or(MatchQuery::new(String::new()).max_expansions);
    let any_of = |words: &[Word]| {
        let spellings = words
            .iter()
            .flat_map(|word| word.near.values().map(String::as_str));
        TextQuery::words(&spellings.take(most).collect::<Vec<_>>().join(" "), *boost)
    };
    let needs_all = operator
        .as_ref()
        .is_some_and(|name| name.eq_ignore_ascii_case("and"));
    *leaf = match needs_all && words.len() > 1 {
        true => TextQuery::Boolean {
            must: words.chunks(1).map(any_of).collect(),
            should: Vec::new(),
            must_not: Vec::new(),
        },
        false => any_of(words),
    };
}
