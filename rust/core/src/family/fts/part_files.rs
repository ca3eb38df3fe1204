//! Writes the three files of a part: postings, terms and documents.
//!
//! Lance encodes them one after another on one thread. A small part, as of a refresh, often has the
//! other cores idle, and its terms are most of its cost. So several builders each encode a share
//! into memory, and the files are put together from those.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::future::{try_join, try_join_all};
use lance_index::scalar::inverted::builder::InnerBuilder;
use lance_index::scalar::inverted::{
    DocSet, INVERT_LIST_FILE, InvertedIndexParams, PostingListBuilder, TokenSet, TokenSetFormat,
};
use lance_index::scalar::{IndexFile, IndexWriter};
use uuid::Uuid;

use super::folder::Folder;
use crate::error::Result;
use crate::family::Target;

/// Each builder needs its own copy of the documents.
const MOST_DOCUMENTS_SHARED: usize = 1 << 16;
const FEWEST_TERMS_IN_SHARE: usize = 1024;
/// The encoded postings wait in memory, so the part may take only this share of a task's.
const SHARED_IN_BUDGET: usize = 8;

/// A finished part, in memory.
pub(super) struct Contents {
    pub params: InvertedIndexParams,
    pub id: u64,
    pub terms: TokenSet,
    pub lists: Vec<PostingListBuilder>,
    pub documents: DocSet,
    /// About how much memory it takes.
    pub bytes: usize,
}

impl Contents {
    fn builder(&self, documents: DocSet, lists: Vec<PostingListBuilder>) -> InnerBuilder {
        let mut builder = InnerBuilder::new_with_format_version_and_block_size(
            self.id,
            self.params.has_positions(),
            TokenSetFormat::default(),
            self.params.resolved_format_version(),
            self.params.posting_block_size(),
        );
        builder.set_docs(documents);
        builder.set_posting_lists(lists);
        builder
    }

    pub async fn write(mut self, target: &Target, attempt: Uuid) -> Result<()> {
        let store = Folder::open(&target.dataset, attempt).await?;
        let mut lists = std::mem::take(&mut self.lists);
        let documents = std::mem::take(&mut self.documents);
        let count = (target.cores.count).min(lists.len() / FEWEST_TERMS_IN_SHARE);
        let is_small = documents.len() <= MOST_DOCUMENTS_SHARED
            && self.bytes <= target.memory_budget / SHARED_IN_BUDGET;
        if count < 2 || !is_small {
            let mut whole = self.builder(documents, lists);
            whole.set_tokens(self.terms);
            Box::pin(whole.write(store.as_ref())).await?;
            return Ok(());
        }

        let each = lists.len() / count;
        let mut shares: Vec<_> = (0..count)
            .rev()
            .map(|nth| self.builder(documents.clone(), lists.split_off(nth * each)))
            .collect();
        shares.reverse();
        let mut rest = self.builder(documents, Vec::new());
        rest.set_tokens(self.terms);
        let encode = |mut builder: InnerBuilder| async move {
            let kept = Kept::default();
            let folder = Folder::keeping(&target.dataset, attempt, Some(kept.clone())).await?;
            Box::pin(builder.write(folder.as_ref())).await?;
            lance::Result::Ok(kept.take())
        };
        let shares: Vec<_> = shares.into_iter().map(encode).collect();
        let (files, shares) = try_join(encode(rest), try_join_all(shares)).await?;
        let is_postings = |file: &File| file.name.ends_with(INVERT_LIST_FILE);
        let postings = shares.into_iter().flatten().filter(is_postings);
        let mut postings: Vec<_> = postings.flat_map(|file| file.batches).collect();
        for mut file in files {
            if is_postings(&file) {
                file.batches.append(&mut postings);
            }
            let mut writer = store.new_index_file(&file.name, file.schema).await?;
            for batch in file.batches {
                writer.write_record_batch(batch).await?;
            }
            writer.finish_with_metadata(file.metadata).await?;
        }
        Ok(())
    }
}

#[derive(Debug, Clone)]
struct File {
    name: String,
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    metadata: HashMap<String, String>,
}

/// Finished files that were kept in memory.
#[derive(Debug, Clone, Default)]
pub(super) struct Kept(Arc<Mutex<Vec<File>>>);

impl Kept {
    pub fn writer(&self, name: &str, schema: SchemaRef) -> Box<dyn IndexWriter> {
        let file = File {
            name: name.into(),
            schema,
            batches: Vec::new(),
            metadata: HashMap::new(),
        };
        Box::new(Keeper(file, self.clone()))
    }

    fn take(&self) -> Vec<File> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

struct Keeper(File, Kept);

#[async_trait]
impl IndexWriter for Keeper {
    async fn write_record_batch(&mut self, batch: RecordBatch) -> lance::Result<u64> {
        self.0.batches.push(batch);
        Ok(self.0.batches.len() as u64 - 1)
    }

    async fn finish(&mut self) -> lance::Result<IndexFile> {
        self.finish_with_metadata(HashMap::new()).await
    }

    async fn finish_with_metadata(
        &mut self,
        metadata: HashMap<String, String>,
    ) -> lance::Result<IndexFile> {
        let Self(file, Kept(kept)) = self;
        file.metadata = metadata;
        (kept.lock().unwrap_or_else(PoisonError::into_inner)).push(file.clone());
        Ok(IndexFile {
            path: file.name.clone(),
            size_bytes: 0,
        })
    }
}
