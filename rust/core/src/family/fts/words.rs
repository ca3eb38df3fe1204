//! Builds the postings of plain text under the `simple` tokenizer, analysing each distinct word once.
//!
//! Lance lowers, stems and looks up every occurrence, which is most of its time. With this
//! tokenizer a word's term depends on nothing around it, so it can be remembered. The analysis,
//! the postings and the files are still Lance's.

use std::sync::Arc;

use ahash::AHashMap;
use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::physical_plan::EmptyRecordBatchStream;
use futures::TryStreamExt;
use lance_arrow::iter_str_array;
use lance_core::ROW_ID_FIELD;
use lance_index::pbold::InvertedIndexDetails;
use lance_index::scalar::inverted::builder::{InnerBuilder, PositionRecorder};
use lance_index::scalar::inverted::document_tokenizer::LanceTokenizer;
use lance_index::scalar::inverted::{
    DocSet, InvertedIndexBuilder, InvertedIndexParams, PostingListBuilder, TokenSet, TokenSetFormat,
};
use lance_indexer_kernels::Stop;
use prost_types::Any;
use serde_json::{Map, Value};
use uuid::Uuid;

use super::documents::Documents;
use super::folder::Folder;
use crate::cores::stopped;
use crate::error::{Error, Result};
use crate::family::Target;
use crate::family::values::{self, VALUE, row_ids};
use crate::output::Output;

/// The term of a word that the analysis drops.
const DROPPED: u32 = u32::MAX;
/// About what each of these takes in memory, with room for vectors that grow by doubling.
const WORD_BYTES: usize = 64;
const TERM_BYTES: usize = 64 + 2 * size_of::<PostingListBuilder>();
const DOCUMENT_BYTES: usize = 24;
const POSTING_BYTES: usize = 4;
const POSITION_BYTES: usize = 3;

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
    let mut part = Part::new(&params)?;
    loop {
        let batch = batches.try_next().await?;
        let is_last = batch.is_none();
        if let Some(batch) = batch {
            let add = move |stop: Stop<'_>| part.add(&batch, stop).map(|()| part);
            part = threads.clone().run(add).await?;
        }
        if (is_last || part.bytes >= memory) && !part.documents.is_empty() {
            let full = std::mem::replace(&mut part, Part::new(&params)?);
            let id = first_id + ids.len() as u64;
            Box::pin(full.into_builder(id).write(store.as_ref())).await?;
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
    postings: Vec<PostingListBuilder>,
    documents: DocSet,
    /// How often the current document has each term, and which terms it has.
    counts: Vec<u32>,
    present: Vec<u32>,
    bytes: usize,
}

impl Part {
    fn new(params: &InvertedIndexParams) -> Result<Self> {
        Ok(Self {
            params: params.clone(),
            analysis: params.build()?,
            short_words: AHashMap::new(),
            long_words: AHashMap::new(),
            terms: TokenSet::default(),
            postings: Vec::new(),
            documents: DocSet::default(),
            counts: Vec::new(),
            present: Vec::new(),
            bytes: 0,
        })
    }

    fn add(&mut self, batch: &RecordBatch, stop: Stop<'_>) -> Result<()> {
        for (text, row_id) in iter_str_array(&batch[VALUE]).zip(row_ids(batch)) {
            if stop() {
                return Err(stopped());
            }
            self.add_document(text.unwrap_or_default(), *row_id)?;
        }
        Ok(())
    }

    /// As in Lance, a dropped word keeps its position, and a text without terms is no document.
    fn add_document(&mut self, text: &str, row_id: u64) -> Result<()> {
        let too_large = |_| Error::invalid(format!("the text with row id {row_id} is too large"));
        let document = u32::try_from(self.documents.len()).map_err(too_large)?;
        let (has_positions, mut length) = (self.params.has_positions(), 0);
        let words = text.split(|c: char| !c.is_alphanumeric());
        for (position, word) in words.filter(|word| !word.is_empty()).enumerate() {
            let position = u32::try_from(position).map_err(too_large)?;
            let term = self.term_of(word);
            let Some(count) = self.counts.get_mut(term as usize) else {
                continue;
            };
            self.present.extend((*count == 0).then_some(term));
            *count += 1;
            length += 1;
            if has_positions {
                self.postings[term as usize].add_occurrence(document, position)?;
                self.bytes += POSITION_BYTES;
            }
        }
        if length > 0 {
            self.documents.append(row_id, length);
            self.bytes += DOCUMENT_BYTES + POSTING_BYTES * self.present.len();
        }
        for term in self.present.drain(..) {
            let count = std::mem::take(&mut self.counts[term as usize]);
            match has_positions {
                true => self.postings[term as usize].finish_open_doc(document)?,
                false => self.postings[term as usize].add(document, PositionRecorder::Count(count)),
            }
        }
        Ok(())
    }

    #[inline]
    fn term_of(&mut self, word: &str) -> u32 {
        let short = short_key(word.as_bytes());
        let known = match &short {
            Some(key) => self.short_words.get(key),
            None => self.long_words.get(word),
        };
        if let Some(term) = known {
            return *term;
        }
        let term = self.analyse(word);
        match short {
            Some(key) => self.short_words.insert(key, term),
            None => self.long_words.insert(word.into(), term),
        };
        term
    }

    #[cold]
    fn analyse(&mut self, word: &str) -> u32 {
        self.bytes += WORD_BYTES + word.len();
        let mut tokens = self.analysis.token_stream_for_doc(word);
        if !tokens.advance() {
            return DROPPED;
        }
        let term = self.terms.add(tokens.token().text.clone());
        if term as usize == self.postings.len() {
            self.postings.push(
                PostingListBuilder::new_with_posting_tail_codec_and_block_size(
                    self.params.has_positions(),
                    self.params.resolved_format_version().posting_tail_codec(),
                    self.params.posting_block_size(),
                ),
            );
            self.counts.push(0);
            self.bytes += TERM_BYTES + word.len();
        }
        term
    }

    fn into_builder(self, id: u64) -> InnerBuilder {
        let mut builder = InnerBuilder::new_with_format_version_and_block_size(
            id,
            self.params.has_positions(),
            TokenSetFormat::default(),
            self.params.resolved_format_version(),
            self.params.posting_block_size(),
        );
        builder.set_tokens(self.terms);
        builder.set_docs(self.documents);
        builder.set_posting_lists(self.postings);
        builder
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
