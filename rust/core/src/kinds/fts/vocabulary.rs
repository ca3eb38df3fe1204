//! Turns texts into terms under the `simple` and `icu` tokenizers, analysing each distinct word once.
//!
//! Lance lowers, stems and looks up every occurrence, which is most of its time. With these
//! tokenizers a word's term depends on nothing around it, so it can be remembered. The analysis
//! is still Lance's.

use ahash::{AHashMap, RandomState};
use hashbrown::HashTable;
use lance_index::scalar::inverted::InvertedIndexParams;
use lance_index::scalar::inverted::document_tokenizer::{LanceTokenizer, TextTokenizer};

use super::icu::{self, Segmenter};
use super::postings::DROPPED;
use super::terms::Terms;
use crate::base::cores::prefetch;
use crate::base::error::Result;

/// About what a word takes in memory, with room for vectors that grow by doubling.
const WORD_BYTES: usize = 64;
/// So many words are found, and then looked up together, so that their cache misses overlap.
const WORDS_AT_ONCE: usize = 32;

type ShortKey = [u64; 2];

pub(super) struct Vocabulary {
    /// `None` under `simple`.
    segmenter: Option<Segmenter>,
    analyzer: Box<dyn LanceTokenizer>,
    /// Each word's number. They count up from 0.
    short_words: HashTable<(ShortKey, u32)>,
    hasher: RandomState,
    long_words: AHashMap<Box<str>, u32>,
    word_bytes: usize,
    /// Those not yet analysed, with a line feed after each.
    new_words: String,
    term_of_word: Vec<u32>,
    pub terms: Terms,
}

/// A word of a text. A short one is its own key, which saves following a pointer.
#[derive(Clone, Copy, Default)]
struct Word<'a> {
    text: &'a str,
    short: Option<ShortKey>,
    hash: u64,
}

impl Vocabulary {
    pub fn new(params: &InvertedIndexParams) -> Result<Self> {
        let (segmenter, analyzer): (_, Box<dyn LanceTokenizer>) = match icu::of(params)? {
            Some((segmenter, filters)) => (Some(segmenter), Box::new(TextTokenizer::new(filters))),
            None => (None, params.build()?),
        };
        Ok(Self {
            segmenter,
            analyzer,
            short_words: HashTable::new(),
            hasher: RandomState::new(),
            long_words: AHashMap::new(),
            word_bytes: 0,
            new_words: String::new(),
            term_of_word: Vec::new(),
            terms: Terms::default(),
        })
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        self.word_bytes + self.terms.bytes()
    }

    /// Appends the number of each word of the text.
    pub fn read(&mut self, text: &str, numbers: &mut Vec<u32>) {
        let Some(segmenter) = &mut self.segmenter else {
            let words = text.split(|c: char| !c.is_alphanumeric());
            return self.number(words.filter(|word| !word.is_empty()), numbers);
        };
        let mut words = Vec::with_capacity(text.len() / 4);
        segmenter.words(text, |word| words.push(word));
        self.number(words.into_iter(), numbers);
    }

    fn number<'a>(&mut self, mut words: impl Iterator<Item = &'a str>, numbers: &mut Vec<u32>) {
        // On the stack: small buffers of two threads can be neighbours, and slow each other down.
        let (mut found, mut count) = ([Word::default(); WORDS_AT_ONCE], WORDS_AT_ONCE);
        while count == WORDS_AT_ONCE {
            count = 0;
            for (place, text) in found.iter_mut().zip(&mut words) {
                *place = self.prefetch(text);
                count += 1;
            }
            numbers.extend(found[..count].iter().map(|word| self.number_of(word)));
        }
    }

    /// Prefetches a word's entry: the first with its hash's tag, which is nearly always its own.
    #[inline]
    fn prefetch<'a>(&self, text: &'a str) -> Word<'a> {
        let short = short_key(text.as_bytes());
        let hash = self.hasher.hash_one(short.unwrap_or_default());
        if let Some(likely) = self.short_words.find(hash, |_| true) {
            prefetch(likely);
        }
        Word { text, short, hash }
    }

    #[inline]
    fn number_of(&mut self, word: &Word<'_>) -> u32 {
        let known = match word.short {
            Some(key) => (self.short_words.find(word.hash, |at| at.0 == key)).map(|at| at.1),
            None => self.long_words.get(word.text).copied(),
        };
        known.unwrap_or_else(|| self.insert(word))
    }

    #[cold]
    fn insert(&mut self, &Word { text, short, hash }: &Word<'_>) -> u32 {
        let number = (self.short_words.len() + self.long_words.len()) as u32;
        self.new_words.push_str(text);
        self.new_words.push('\n');
        self.word_bytes += WORD_BYTES + text.len();
        if let Some(key) = short {
            let rehash = |entry: &(ShortKey, u32)| self.hasher.hash_one(entry.0);
            self.short_words.insert_unique(hash, (key, number), rehash);
        } else {
            self.long_words.insert(text.into(), number);
        }
        number
    }

    /// Replaces each word's number with its term.
    pub fn analyse(&mut self, words: &mut [u32]) {
        let first = self.term_of_word.len();
        let count = self.short_words.len() + self.long_words.len();
        self.term_of_word.resize(count, DROPPED);
        // As one text, since Lance takes longer to start on a text than to analyse a word.
        let new_words = std::mem::take(&mut self.new_words);
        let mut tokens = self.analyzer.token_stream_for_doc(&new_words);
        while let Some(token) = tokens.next() {
            self.term_of_word[first + token.position] = self.terms.add(&token.text);
        }
        for word in words {
            *word = self.term_of_word[*word as usize];
        }
    }
}

/// The bytes of a word of up to sixteen, padded with zeros, unless its own would look like those.
#[inline]
fn short_key(word: &[u8]) -> Option<ShortKey> {
    let packed = |bytes: &[u8]| {
        bytes
            .iter()
            .fold(0, |key, byte| key << 8 | u64::from(*byte))
    };
    let (head, tail) = word.split_at(word.len().min(8));
    (tail.len() <= 8 && head.first() != Some(&0) && tail.first() != Some(&0))
        .then(|| [packed(head), packed(tail)])
}
