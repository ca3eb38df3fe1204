//! Builds the parts of plain text under the `simple` and `icu` tokenizers.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::physical_plan::EmptyRecordBatchStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use lance_arrow::iter_str_array;
use lance_core::ROW_ID_FIELD;
use lance_index::pbold::InvertedIndexDetails;
use lance_index::scalar::inverted::{
    DocSet, InvertedIndexBuilder, InvertedIndexParams, TokenSetFormat,
};
use lance_indexer_kernels::Stop;
use prost_types::Any;
use serde_json::{Map, Value};
use uuid::Uuid;

use super::documents::Documents;
use super::folder::Folder;
use super::icu;
use super::part_files::Contents;
use super::postings::{DROPPED, Postings};
use super::vocabulary::Vocabulary;
use crate::base::cores::stopped;
use crate::base::error::{Error, Result};
use crate::format::output::Output;
use crate::table::values::{Scan, VALUE, row_ids};
use crate::table::{RowRange, Target};

/// About what a document takes in memory, with room for vectors that grow by doubling.
const DOCUMENT_BYTES: usize = 24;
/// Lance decodes compressed text into eight times its size, and new memory is slow to get.
const BATCH_ROWS: usize = 2048;
/// Texts are read until they have so many words, and then their new ones are analysed together.
const WORDS_ANALYSED: usize = 1 << 15;

/// Whether this module can build with these settings.
pub(super) fn can_build(documents: &Documents, settings: &Map<String, Value>) -> bool {
    let is_given = |name: &str| settings.get(name).is_some_and(|value| !value.is_null());
    settings
        .get("base_tokenizer")
        .is_some_and(|name| name == "simple" || name == icu::NAME || name == icu::SPLIT_NAME)
        && settings
            .get("lance_tokenizer")
            .is_none_or(|name| name != "json")
        && !(documents.has_lists || documents.is_json || is_given("num_workers"))
}

/// Writes the staged parts of `rows`, each of about `memory` bytes at most.
pub(super) async fn write(
    target: &Target,
    params: InvertedIndexParams,
    rows: &RowRange,
    staging_number: u32,
    memory: usize,
    attempt: Uuid,
) -> Result<Output> {
    let store = Folder::open(target, attempt).await?;
    let first_id = u64::from(staging_number) << 32;
    let (threads, mut ids) = (target.cores.start()?, Vec::new());
    let scan = Scan::new(target, rows).with_row_id();
    let mut batches = scan.batch_rows(BATCH_ROWS).stream()?.fuse();
    while !batches.is_done() {
        let mut part = Part::new(&params, memory)?;
        while let Some(first) = batches.try_next().await? {
            // One thread goes on while batches are ready. Another would not have the part cached.
            let add = move |stop: Stop<'_>| {
                part.add(first, stop)?;
                while part.bytes() < memory
                    && let Some(Some(batch)) = batches.next().now_or_never()
                {
                    part.add(batch?, stop)?;
                }
                Ok((part, batches))
            };
            (part, batches) = threads.clone().run(add).await?;
            if part.bytes() >= memory {
                break;
            }
        }
        if !part.documents.is_empty() {
            let id = first_id + ids.len() as u64;
            let contents = threads.clone().run(move |_| Ok(part.finish(id))).await?;
            Box::pin(contents.write(store.as_ref(), &target.cores)).await?;
            ids.push(id);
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
    vocabulary: Vocabulary,
    postings: Postings,
    documents: DocSet,
}

impl Part {
    fn new(params: &InvertedIndexParams, memory: usize) -> Result<Self> {
        Ok(Self {
            params: params.clone(),
            vocabulary: Vocabulary::new(params)?,
            postings: Postings::new(params.has_positions(), memory),
            documents: DocSet::default(),
        })
    }

    /// About how much memory it takes.
    fn bytes(&self) -> usize {
        self.vocabulary.bytes() + self.postings.bytes() + DOCUMENT_BYTES * self.documents.len()
    }

    fn add(&mut self, batch: RecordBatch, stop: Stop<'_>) -> Result<()> {
        let mut texts = iter_str_array(&batch[VALUE])
            .zip(row_ids(&batch))
            .peekable();
        let (mut words, mut ends) = (Vec::with_capacity(2 * WORDS_ANALYSED), Vec::new());
        while texts.peek().is_some() {
            if stop() {
                return Err(stopped());
            }
            while words.len() < WORDS_ANALYSED
                && let Some((text, row_id)) = texts.next()
            {
                self.vocabulary.read(text.unwrap_or_default(), &mut words);
                ends.push((words.len(), *row_id));
            }
            self.vocabulary.analyse(&mut words);
            self.postings.resize(self.vocabulary.terms.len());
            let mut start = 0;
            for (end, row_id) in ends.drain(..) {
                self.add_document(&words[std::mem::replace(&mut start, end)..end], row_id)?;
            }
            words.clear();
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
        self.postings.add(document, terms);
        Ok(())
    }

    fn finish(self, id: u64) -> Contents {
        Contents {
            params: self.params,
            id,
            terms: self.vocabulary.terms,
            lists: self.postings.finish(),
            documents: self.documents,
        }
    }
}
