//! Writes the three files of a part: postings, terms and documents.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::future::try_join3;
use futures::{StreamExt, TryStreamExt, stream};
use lance_index::scalar::IndexStore;
use lance_index::scalar::inverted::builder::{InnerBuilder, PositionRecorder};
use lance_index::scalar::inverted::{
    DOCS_FILE, DocSet, INVERT_LIST_FILE, InvertedIndexParams, PostingListBuilder, TOKENS_FILE,
    TokenSetFormat,
};
use lance_indexer_kernels::Stop;

use super::list::List;
use super::terms::Terms;
use crate::base::cores::{Cores, stopped};
use crate::base::error::{Error, Result};
use crate::format::posting_lists::{self, Block, Encoder};

/// One thread encodes lists of about this much memory at a time.
const CHUNK_BYTES: usize = 256 << 10;
/// Where the documents file records the sum of their lengths.
const TOTAL_TERMS_KEY: &str = "total_tokens";

/// A finished part, in memory.
pub(super) struct Contents {
    pub params: InvertedIndexParams,
    pub id: u64,
    pub terms: Terms,
    pub lists: Vec<List>,
    pub documents: DocSet,
}

impl Contents {
    /// Uses the cores that the builder's other tasks leave idle.
    pub async fn write(self, store: &dyn IndexStore, cores: &Cores) -> Result<()> {
        let threads = cores.start()?;
        let Some(schema) = posting_lists::schema(&self.params) else {
            let mut builder = threads.run(|stop| self.into_builder(stop)).await?;
            Box::pin(builder.write(store)).await?;
            return Ok(());
        };
        let id = self.id;
        let [postings_name, terms_name, documents_name] =
            [INVERT_LIST_FILE, TOKENS_FILE, DOCS_FILE].map(|file| format!("part_{id}_{file}"));
        let (terms, documents) = (self.terms, Arc::new(self.documents));
        let layout = (schema, self.params.has_positions());
        let postings = write_postings(store, &postings_name, self.lists, &documents, layout, cores);
        let terms = async {
            let batch = threads.run(|_| terms.into_batch()).await?;
            write_batch(store, &terms_name, batch, None).await
        };
        let total = (TOTAL_TERMS_KEY, documents.total_tokens_num());
        let documents = write_batch(store, &documents_name, documents.to_batch()?, Some(total));
        try_join3(postings, terms, documents).await?;
        Ok(())
    }

    /// For the layouts that only Lance encodes.
    fn into_builder(self, stop: Stop<'_>) -> Result<InnerBuilder> {
        let params = &self.params;
        let mut builder = InnerBuilder::new_with_format_version_and_block_size(
            self.id,
            params.has_positions(),
            TokenSetFormat::default(),
            params.resolved_format_version(),
            params.posting_block_size(),
        );
        let lists = self.lists.into_iter().map(|list| match stop() {
            true => Err(stopped()),
            false => lance_list(&list, params),
        });
        builder.set_posting_lists(lists.collect::<Result<_>>()?);
        builder.set_tokens(self.terms.into_token_set());
        builder.set_docs(self.documents);
        Ok(builder)
    }
}

async fn write_postings(
    store: &dyn IndexStore,
    name: &str,
    lists: Vec<List>,
    documents: &Arc<DocSet>,
    layout: (SchemaRef, bool),
    cores: &Cores,
) -> Result<()> {
    let (threads, documents) = (cores.start()?, documents.clone());
    let mut writer = store.new_index_file(name, layout.0.clone()).await?;
    let spawn = move |chunk: Vec<List>| {
        let (documents, layout) = (documents.clone(), layout.clone());
        (threads.clone()).run(move |stop| encode(chunk, &documents, layout, stop))
    };
    let encoded = stream::iter(chunks(lists)).map(spawn);
    let mut batches = encoded.buffered(cores.count + 1).boxed();
    while let Some(batch) = batches.try_next().await? {
        writer.write_record_batch(batch).await?;
    }
    writer.finish().await.map(drop).map_err(Error::from)
}

fn encode(
    lists: Vec<List>,
    documents: &DocSet,
    (schema, with_positions): (SchemaRef, bool),
    stop: Stop<'_>,
) -> Result<RecordBatch> {
    let mut encoder = Encoder::default();
    for list in lists {
        let mut reader = list.reader(with_positions);
        let read = |block: &mut Block| match stop() {
            true => Err(stopped()),
            false => Ok(reader.read(block)),
        };
        encoder.add(list.len(), documents, with_positions, read)?;
    }
    encoder.finish(schema)
}

fn chunks(lists: Vec<List>) -> impl Iterator<Item = Vec<List>> {
    let mut lists = lists.into_iter();
    std::iter::from_fn(move || {
        let (mut chunk, mut bytes) = (Vec::new(), 0);
        while bytes < CHUNK_BYTES
            && let Some(list) = lists.next()
        {
            bytes += size_of::<List>() + list.heap_bytes();
            chunk.push(list);
        }
        (!chunk.is_empty()).then_some(chunk)
    })
}

async fn write_batch(
    store: &dyn IndexStore,
    name: &str,
    batch: RecordBatch,
    note: Option<(&str, u64)>,
) -> Result<()> {
    let mut writer = store.new_index_file(name, batch.schema()).await?;
    writer.write_record_batch(batch).await?;
    let note = note.map(|(key, value)| (key.to_string(), value.to_string()));
    (writer.finish_with_metadata(HashMap::from_iter(note))).await?;
    Ok(())
}

fn lance_list(list: &List, params: &InvertedIndexParams) -> Result<PostingListBuilder> {
    let mut built = PostingListBuilder::new_with_posting_tail_codec_and_block_size(
        params.has_positions(),
        params.resolved_format_version().posting_tail_codec(),
        params.posting_block_size(),
    );
    let (mut reader, mut block) = (list.reader(params.has_positions()), Block::default());
    while reader.read(&mut block) {
        let mut gaps = block.gaps.iter();
        for (&document, &frequency) in block.documents.iter().zip(&block.frequencies) {
            if !params.has_positions() {
                built.add(document, PositionRecorder::Count(frequency));
                continue;
            }
            let mut position = 0;
            for gap in gaps.by_ref().take(frequency as usize) {
                position += gap;
                built.add_occurrence(document, position)?;
            }
            built.finish_open_doc(document)?;
        }
    }
    Ok(built)
}
