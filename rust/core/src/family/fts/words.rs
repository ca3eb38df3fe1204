//! Builds the postings of plain text under the `simple` tokenizer, analysing each distinct word once.
//!
//! Lance lowers, stems and looks up every occurrence, which is most of its time. With this
//! tokenizer a word's term depends on nothing around it, so it can be remembered. The analysis
//! is still Lance's.

use std::sync::Arc;

use ahash::AHashMap;
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::physical_plan::EmptyRecordBatchStream;
use futures::TryStreamExt;
use lance_arrow::iter_str_array;
use lance_core::ROW_ID_FIELD;
use lance_index::pbold::InvertedIndexDetails;
use lance_index::scalar::inverted::document_tokenizer::LanceTokenizer;
use lance_index::scalar::inverted::{
    DocSet, InvertedIndexBuilder, InvertedIndexParams, TokenSet, TokenSetFormat,
};
use lance_indexer_kernels::Stop;
use prost_types::Any;
use serde_json::{Map, Value};
use uuid::Uuid;

use super::documents::Documents;
use super::folder::Folder;
use super::part_files::Contents;
use super::postings::{DROPPED, Postings};
use crate::cores::stopped;
use crate::error::{Error, Result};
use crate::family::Target;
use crate::family::values::{self, VALUE, row_ids};
use crate::output::Output;

/// About what each of these takes in memory, with room for vectors that grow by doubling.
const WORD_BYTES: usize = 64;
const TERM_BYTES: usize = 64;
const DOCUMENT_BYTES: usize = 24;
/// So many words are found, and then looked up together, so that their cache misses overlap.
const WORDS_AT_ONCE: usize = 64;

/// Whether this module can build with these settings. It has one thread.
pub(super) fn suit(documents: &Documents, settings: &Map<String, Value>) -> bool {
    let is_given = |name: &str| settings.get(name).is_some_and(|value| !value.is_null());
    settings
        .get("base_tokenizer")
        .is_some_and(|name| name == "simple")
        && settings
            .get("lance_tokenizer")
            .is_none_or(|name| name != "json")
        && !(documents.has_lists || documents.is_json || is_given("num_workers"))
}

/// Writes the staged parts of `fragments`, each of about `memory` bytes at most.
pub(super) async fn write(
    target: &Target,
    params: InvertedIndexParams,
    fragments: &[u32],
    memory: usize,
    attempt: Uuid,
) -> Result<Output> {
    let store = Folder::open(&target.dataset, attempt).await?;
    // Lance numbers staged parts after their first fragment.
    let first_id = fragments.first().map_or(0, |id| u64::from(*id) << 32);
    let (threads, mut ids) = (target.cores.start()?, Vec::new());
    let mut scanner = values::scan(target, fragments)?;
    let mut batches = scanner
        .with_row_id()
        .batch_readahead(2)
        .io_buffer_size(values::read_ahead_bytes(target))
        .try_into_stream()
        .await?;
    let mut part = Part::new(&params, memory)?;
    loop {
        let batch = batches.try_next().await?;
        let is_last = batch.is_none();
        if let Some(batch) = batch {
            let add = move |stop: Stop<'_>| part.add(&batch, stop).map(|()| part);
            part = threads.clone().run(add).await?;
        }
        if (is_last || part.bytes + part.postings.bytes() >= memory) && !part.documents.is_empty() {
            let full = std::mem::replace(&mut part, Part::new(&params, memory)?);
            let id = first_id + ids.len() as u64;
            let contents = threads.clone().run(move |_| Ok(full.finish(id))).await?;
            Box::pin(contents.write(store.as_ref(), &target.cores)).await?;
            ids.push(id);
        }
        if is_last {
            break;
        }
    }

    // An update without rows has Lance stage the parts, and describe them for its merge.
    let details = Any::from_msg(&InvertedIndexDetails::try_from(&params)?)?;
    let version = params.resolved_format_version().index_version();
    let (source, format) = (Some(store.clone()), TokenSetFormat::default());
    let mut staging = InvertedIndexBuilder::from_existing_index(
        params,
        source,
        ids,
        format,
        Some(first_id),
        Default::default(),
    );
    let schema = Schema::new(vec![
        Field::new(VALUE, DataType::Utf8, true),
        ROW_ID_FIELD.clone(),
    ]);
    let no_rows = Box::pin(EmptyRecordBatchStream::new(Arc::new(schema)));
    let files = Box::pin(staging.update(no_rows, store.as_ref(), None)).await?;
    let files = files.into_iter().map(|file| (file.path, file.size_bytes));
    Ok(Output::new(attempt, details, version as i32, files))
}

/// One self-contained part of a segment, in memory.
struct Part {
    params: InvertedIndexParams,
    analysis: Box<dyn LanceTokenizer>,
    /// Each word's term. A short word is its own key, which saves following a pointer.
    short_words: AHashMap<[u64; 2], u32>,
    long_words: AHashMap<Box<str>, u32>,
    terms: TokenSet,
    postings: Postings,
    documents: DocSet,
    /// The memory of all but the postings.
    bytes: usize,
}

impl Part {
    fn new(params: &InvertedIndexParams, memory: usize) -> Result<Self> {
        Ok(Self {
            params: params.clone(),
            analysis: params.build()?,
            short_words: AHashMap::new(),
            long_words: AHashMap::new(),
            terms: TokenSet::default(),
            postings: Postings::new(params.has_positions(), memory),
            documents: DocSet::default(),
            bytes: 0,
        })
    }

    fn add(&mut self, batch: &RecordBatch, stop: Stop<'_>) -> Result<()> {
        let (mut found, mut terms) = (Vec::new(), Vec::new());
        for (text, row_id) in iter_str_array(&batch[VALUE]).zip(row_ids(batch)) {
            if stop() {
                return Err(stopped());
            }
            let words = (text.unwrap_or_default()).split(|c: char| !c.is_alphanumeric());
            let words = words.filter(|word| !word.is_empty());
            let mut words = words.map(|word| (word, short_key(word.as_bytes())));
            terms.clear();
            loop {
                found.extend(words.by_ref().take(WORDS_AT_ONCE));
                if found.is_empty() {
                    break;
                }
                terms.extend((found.drain(..)).map(|(word, short)| self.term_of(word, short)));
            }
            self.add_document(&terms, *row_id)?;
        }
        Ok(())
    }

    /// As in Lance, a text without terms is no document.
    fn add_document(&mut self, terms: &[u32], row_id: u64) -> Result<()> {
        let too_large = |_| Error::invalid(format!("the text with row id {row_id} is too large"));
        let document = u32::try_from(self.documents.len()).map_err(too_large)?;
        u32::try_from(terms.len()).map_err(too_large)?;
        let length = terms.iter().filter(|term| **term != DROPPED).count();
        if length == 0 {
            return Ok(());
        }
        self.documents.append(row_id, length as u32);
        self.bytes += DOCUMENT_BYTES;
        self.postings.add(document, terms);
        Ok(())
    }

    #[inline]
    fn term_of(&mut self, word: &str, short: Option<[u64; 2]>) -> u32 {
        let known = match &short {
            Some(key) => self.short_words.get(key),
            None => self.long_words.get(word),
        };
        match known {
            Some(term) => *term,
            None => self.learn(word, short),
        }
    }

    #[cold]
    fn learn(&mut self, word: &str, short: Option<[u64; 2]>) -> u32 {
        self.bytes += WORD_BYTES + word.len();
        let mut tokens = self.analysis.token_stream_for_doc(word);
        let term = match tokens.advance() {
            true => self.terms.add(tokens.token().text.clone()),
            false => DROPPED,
        };
        if self.postings.include(term) {
            self.bytes += TERM_BYTES + word.len();
        }
        match short {
            Some(key) => self.short_words.insert(key, term),
            None => self.long_words.insert(word.into(), term),
        };
        term
    }

    fn finish(self, id: u64) -> Contents {
        Contents {
            params: self.params,
            id,
            terms: self.terms,
            lists: self.postings.finish(),
            documents: self.documents,
        }
    }
}

/// The bytes of a word of up to sixteen, padded with zeros, which no word holds.
#[inline]
fn short_key(word: &[u8]) -> Option<[u64; 2]> {
    let packed = |bytes: &[u8]| {
        bytes
            .iter()
            .fold(0, |key, byte| key << 8 | u64::from(*byte))
    };
    let (head, tail) = word.split_at(word.len().min(8));
    (tail.len() <= 8).then(|| [packed(head), packed(tail)])
}
