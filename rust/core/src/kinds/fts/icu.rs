//! Cuts texts into the words of Lance's `icu` tokenizers, and analyses such words.
//!
//! ICU's segmenter takes longer over a text than all the rest of a build. Unicode's rules for words
//! are few within ASCII, and none reaches past a space, so it is given only what lies around other
//! characters.

use std::str::Split;

use lance_index::scalar::inverted::InvertedIndexParams;
use lance_tokenizer::{
    AsciiFoldingFilter, IcuTokenizer, Language, LowerCaser, RemoveLongFilter, Stemmer,
    StopWordFilter, TextAnalyzer, Token, TokenStream, Tokenizer,
};
use serde::Deserialize;

use crate::base::error::Result;

pub(super) const NAME: &str = "icu";
/// Also cuts ICU's words at each character that is no letter or digit.
pub(super) const SPLIT_NAME: &str = "icu/split";

/// Those of Lance's parameters that decide a text's terms.
#[derive(Deserialize)]
struct Analysis {
    base_tokenizer: String,
    language: Language,
    max_token_length: Option<usize>,
    lower_case: bool,
    stem: bool,
    remove_stop_words: bool,
    custom_stop_words: Option<Vec<String>>,
    ascii_folding: bool,
}

/// For an `icu` tokenizer: what finds its words, and Lance's filters over one word on each line.
/// Lance's own analyzer would cut the words again, and a dictionary may cut one otherwise alone.
pub(super) fn of(params: &InvertedIndexParams) -> Result<Option<(Segmenter, TextAnalyzer)>> {
    let analysis: Analysis = serde_json::from_value(serde_json::to_value(params)?)?;
    let segmenter = match analysis.base_tokenizer.as_str() {
        NAME => Segmenter::new(false),
        SPLIT_NAME => Segmenter::new(true),
        _ => return Ok(None),
    };
    let mut filters = TextAnalyzer::builder(Lines).dynamic();
    if let Some(longest) = analysis.max_token_length {
        filters = filters.filter_dynamic(RemoveLongFilter::limit(longest));
    }
    if analysis.lower_case {
        filters = filters.filter_dynamic(LowerCaser);
    }
    if analysis.stem {
        filters = filters.filter_dynamic(Stemmer::new(analysis.language));
    }
    if analysis.remove_stop_words {
        let custom = analysis.custom_stop_words;
        let stop_words = custom.map_or_else(StopWordFilter::all, StopWordFilter::remove);
        filters = filters.filter_dynamic(stop_words);
    }
    if analysis.ascii_folding {
        filters = filters.filter_dynamic(AsciiFoldingFilter);
    }
    Ok(Some((segmenter, filters.build())))
}

pub(super) struct Segmenter {
    icu: IcuTokenizer,
    splits: bool,
}

impl Segmenter {
    fn new(splits: bool) -> Self {
        let icu = IcuTokenizer::default();
        let icu = if splits { icu.with_simple_split() } else { icu };
        Self { icu, splits }
    }

    /// Gives each word in turn. None has a line feed.
    pub fn words<'a>(&mut self, mut text: &'a str, mut visit: impl FnMut(&'a str)) {
        while !text.is_ascii() {
            let bytes = text.as_bytes();
            // A mark after a space would be one word with it.
            let is_cut =
                |at: &usize| matches!(bytes[at - 1], b' ' | b'\n') && bytes[*at].is_ascii_graphic();
            let other = bytes.iter().take_while(|byte| byte.is_ascii()).count();
            let start = (1..other).rfind(is_cut).unwrap_or(0);
            let end = (other + 1..bytes.len()).find(is_cut);
            let (around, rest) = text[start..].split_at(end.unwrap_or(bytes.len()) - start);
            self.ascii_words(&text[..start], &mut visit);
            let mut tokens = self.icu.token_stream(around);
            while let Some(token) = tokens.next() {
                visit(&around[token.offset_from..token.offset_to]);
            }
            text = rest;
        }
        self.ascii_words(text, &mut visit);
    }

    fn ascii_words<'a>(&self, text: &'a str, visit: &mut impl FnMut(&'a str)) {
        let (bytes, mut at) = (text.as_bytes(), 0);
        let within = if self.splits {
            LETTER | DIGIT
        } else {
            LETTER | DIGIT | UNDERSCORE
        };
        let class = |at: usize| bytes.get(at).map_or(0, |byte| CLASSES[usize::from(*byte)]);
        while at < bytes.len() {
            let (start, mut seen) = (at, 0);
            loop {
                while class(at) & within != 0 {
                    seen |= class(at);
                    at += 1;
                }
                let joins = class(at) >> JOINS;
                if self.splits || seen == 0 || joins & class(at - 1) & class(at + 1) == 0 {
                    break;
                }
                at += 1;
            }
            if seen & (LETTER | DIGIT) != 0 {
                visit(&text[start..at]);
            }
            while at < bytes.len() && class(at) & within == 0 {
                at += 1;
            }
        }
    }
}

const LETTER: u8 = 1;
const DIGIT: u8 = 2;
const UNDERSCORE: u8 = 4;
/// The bits from this one on say between two of which class a character is part of a word.
const JOINS: u8 = 4;

const CLASSES: [u8; 256] = {
    let (mut classes, mut byte) = ([0; 256], 0);
    while byte < classes.len() {
        classes[byte] = match byte as u8 {
            b'a'..=b'z' | b'A'..=b'Z' => LETTER,
            b'0'..=b'9' => DIGIT,
            b'_' => UNDERSCORE,
            b'.' | b'\'' => (LETTER | DIGIT) << JOINS,
            b':' => LETTER << JOINS,
            b',' | b';' => DIGIT << JOINS,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

/// Makes a token of each line that is not empty.
#[derive(Clone)]
struct Lines;

struct LineStream<'a> {
    lines: Split<'a, char>,
    token: Token,
}

impl Tokenizer for Lines {
    type TokenStream<'a> = LineStream<'a>;

    fn token_stream<'a>(&'a mut self, text: &'a str) -> LineStream<'a> {
        let (lines, token) = (text.split('\n'), Token::default());
        LineStream { lines, token }
    }
}

impl TokenStream for LineStream<'_> {
    fn advance(&mut self) -> bool {
        let Some(line) = self.lines.find(|line| !line.is_empty()) else {
            return false;
        };
        line.clone_into(&mut self.token.text);
        self.token.position = self.token.position.wrapping_add(1);
        true
    }

    fn token(&self) -> &Token {
        &self.token
    }

    fn token_mut(&mut self) -> &mut Token {
        &mut self.token
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::SmallRng;
    use rand::seq::IndexedRandom;

    use super::*;

    fn assert_as_icu(texts: impl Iterator<Item = String>) {
        let mut segmenters = [false, true].map(Segmenter::new);
        for text in texts {
            for segmenter in &mut segmenters {
                let (mut found, mut right) = (Vec::new(), Vec::new());
                segmenter.words(&text, |word| found.push(word));
                let mut tokens = segmenter.icu.token_stream(&text);
                tokens.process(&mut |token| right.push(token.text.clone()));
                assert_eq!(found, right, "{text:?}");
                assert!(!found.concat().contains('\n'), "{text:?}");
            }
        }
    }

    #[test]
    fn every_ascii_character_acts_as_in_icu() {
        let sides = ["", "a", "Z", "1", "_", "a.", ".1", " "];
        let around = |middle: char| sides.map(|a| sides.map(|b| format!("{a}{middle}{b}")));
        assert_as_icu(('\0'..='\x7f').flat_map(around).flatten());
    }

    #[test]
    fn every_short_sequence_of_ascii_classes_is_cut_as_by_icu() {
        let classes = b"a1_.',: ";
        let text = |length: u32, number: usize| {
            let class = |place| classes[number / classes.len().pow(place) % classes.len()];
            String::from_iter((0..length).map(class).map(char::from))
        };
        let all = |length| (0..classes.len().pow(length)).map(move |number| text(length, number));
        assert_as_icu((0..=5).flat_map(all));
    }

    #[test]
    fn mixed_scripts_are_cut_as_by_icu() {
        let pieces = "a|bc|1|_|.|'|,|:|\"| | | |\n|\r|\t|\0|é|’|ж|א|東京|都|タワー|の|ภาษา|ไทย|क|\u{93e}|\
                      \u{301}|\u{200d}|\u{ad}|\u{3000}|\u{202f}|🙂|🇩|٣|한";
        let (pieces, mut random) = (
            Vec::from_iter(pieces.split('|')),
            SmallRng::seed_from_u64(0),
        );
        let text = |_| String::from_iter((0..14).map(|_| *pieces.choose(&mut random).unwrap()));
        assert_as_icu((0..40_000).map(text));
    }
}
