//! What each kind's files look like: how they are built and merged, and which rows they hold.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use futures::StreamExt;
use lance::dataset::index::LanceIndexStoreExt;
use lance_arrow::iter_str_array;
use lance_core::ROW_ID;
use lance_core::cache::LanceCache;
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::scalar::minhash_lsh::{
    MinHashLshIndex, MinHashLshIndexParams, SIGNATURES_FILENAME, merge_minhash_indices,
};
use lance_index::scalar::{CreatedIndex, IndexReader, IndexStore};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::input::{Input, ids};
use super::kinds::{self, ScalarKind};
#[cfg(feature = "geo")]
use super::rtree;
use super::sort::{Keys, Sorter, flatten};
use super::{fm, json, row_sets, zones};
use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::family::accounting::{Held, LeftOut, Omissions, Reason};
use crate::format::output::Output;
use crate::format::row_sets::Layout;
use crate::table::values::Scan;
use crate::table::{RowRange, Target};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Files {
    RowSets(Layout),
    /// With the file's name.
    Zones(&'static str),
    Fm,
    MinHash,
    #[cfg(feature = "geo")]
    Rtree,
    /// Only within a `json` index.
    Btree,
    /// Those of the kind that it wraps.
    Json,
}

/// What a partition tells the merge. Those of release 0.1.0 tell nothing.
#[derive(Serialize, Deserialize)]
struct Note {
    left_out: LeftOut,
    widest_key: usize,
}

/// One index's files, in any of its segments or partitions.
pub(super) struct IndexFiles<'a> {
    target: &'a Target,
    /// The index's own parameters.
    settings: Value,
    /// For a `json` index, the kind that it wraps, with that kind's parameters.
    pub kind: &'static ScalarKind,
    params: Value,
}

impl<'a> IndexFiles<'a> {
    pub fn new(target: &'a Target, settings: Value) -> Result<Self> {
        let (kind, params) = match ScalarKind::of(target)? {
            kind if kind.files == Files::Json => json::wrapped(&settings)?,
            kind => (kind, settings.clone()),
        };
        Ok(Self {
            target,
            settings,
            kind,
            params,
        })
    }

    fn store(&self, folder: Uuid) -> Result<LanceIndexStore> {
        Ok(LanceIndexStore::from_dataset_for_new(
            &self.target.dataset,
            &folder,
        )?)
    }

    /// Writes a finished segment over `rows`, and accounts for them.
    pub async fn build(&self, rows: &RowRange, attempt: Uuid) -> Result<Output> {
        let (store, mut widest_key) = (self.store(attempt)?, 0);
        let input = || self.input(rows);
        let mut created = match self.kind.files {
            Files::RowSets(layout) => {
                let built = Box::pin(row_sets::build(input()?, layout, &store)).await?;
                widest_key = built.1;
                built.0
            }
            Files::Zones(file) => Box::pin(zones::build(input()?, file, &store)).await?,
            Files::Fm => Box::pin(fm::build(input()?, attempt)).await?,
            Files::Btree => Box::pin(sorted(input()?).await?.train(&store)).await?,
            #[cfg(feature = "geo")]
            Files::Rtree => Box::pin(rtree::build(self.target, &self.params, rows, &store)).await?,
            Files::MinHash | Files::Json => Box::pin(input()?.train(&store)).await?,
        };
        if self.target.kind == json::KIND {
            created = json::wrap(created, &self.settings)?;
        }
        let held = self.held(&store).await?;
        let left_out = held.account(self.target, rows, || self.omissions()).await?;
        let mut output = output(attempt, created);
        output.note = Opaque::new(&Note {
            left_out,
            widest_key,
        })?;
        Ok(output)
    }

    fn input(&self, rows: &RowRange) -> Result<Input<'a>> {
        let target = self.target;
        let request =
            ScalarKind::of(target)?.request(target, &kinds::field(target)?, &self.settings)?;
        let scan = match request.criteria().needs_row_addrs {
            true => Scan::new(target, rows).with_row_address(),
            false => Scan::new(target, rows).with_row_id(),
        };
        let input = Input {
            target,
            kind: self.kind,
            params: self.params.clone(),
            schema: scan.schema(),
            batches: scan.stream()?,
        };
        match target.kind {
            json::KIND => json::extract(input, &self.settings),
            _ => Ok(input),
        }
    }

    /// Makes one segment of the partitions, and fails unless it has all rows of `fragments`.
    pub async fn merge(
        &self,
        fragments: &[u32],
        parts: Vec<Output>,
        attempt: Uuid,
    ) -> Result<Output> {
        let notes = parts.iter().map(|part| part.note.read());
        let notes: Option<Vec<Note>> = notes.collect::<Result<_>>()?;
        let merged = match parts.as_slice() {
            [] => return Err(Error::internal("a merge needs at least one partition")),
            [only] => only.clone(),
            several => Box::pin(self.join(several, notes.as_deref(), attempt)).await?,
        };
        let held = self.held(&self.store(merged.uuid)?).await?;
        let left_out = notes.map(|notes| notes.into_iter().map(|note| note.left_out).collect());
        held.confirm(self.target, fragments, left_out, || self.omissions())
            .await?;
        Ok(merged)
    }

    async fn join(
        &self,
        parts: &[Output],
        notes: Option<&[Note]>,
        attempt: Uuid,
    ) -> Result<Output> {
        let (target, store) = (self.target, self.store(attempt)?);
        let mut stores: Vec<Arc<dyn IndexStore>> = Vec::new();
        for part in parts {
            stores.push(Arc::new(self.store(part.uuid)?));
        }
        let like_first = |files| {
            let mut merged = parts[0].clone();
            (merged.uuid, merged.files, merged.note) = (attempt, files, Opaque::default());
            merged
        };
        Ok(match self.kind.files {
            Files::RowSets(layout) => {
                let files = open_each(stores, layout.file())
                    .await?
                    .into_iter()
                    .enumerate();
                let files =
                    files.map(|(nth, file)| (file, notes.map_or(0, |notes| notes[nth].widest_key)));
                let files = files.collect();
                output(
                    attempt,
                    row_sets::merge(target, layout, files, &store).await?,
                )
            }
            Files::Zones(name) => {
                let file = zones::merge(name, open_each(stores, name).await?, &store).await?;
                like_first(vec![(file.path, file.size_bytes)])
            }
            Files::Fm => like_first(fm::merge(target, parts, attempt).await?),
            Files::MinHash => output(attempt, self.merge_minhash(parts, stores, &store).await?),
            #[cfg(feature = "geo")]
            Files::Rtree => output(
                attempt,
                rtree::merge(target, &self.params, &stores, &store).await?,
            ),
            Files::Btree | Files::Json => {
                return Err(Error::internal("a json index does not merge"));
            }
        })
    }

    async fn merge_minhash(
        &self,
        parts: &[Output],
        stores: Vec<Arc<dyn IndexStore>>,
        store: &dyn IndexStore,
    ) -> Result<CreatedIndex> {
        let first = parts[0].to_metadata(self.target, &[]);
        let (details, version) = (
            first.index_details.unwrap_or_default(),
            first.index_version as u32,
        );
        let (plugin, cache, mut indexes) =
            (self.kind.plugin()?, LanceCache::no_cache(), Vec::new());
        for part in stores {
            indexes.push(
                plugin
                    .load_index(part, &details, version, None, &cache)
                    .await?,
            );
        }
        let mut sources = Vec::new();
        for index in &indexes {
            let index = index.as_any().downcast_ref::<MinHashLshIndex>();
            sources.push((
                index.ok_or_else(|| Error::internal("a partition is not a MinHash index"))?,
                None,
            ));
        }
        Ok(merge_minhash_indices(&sources, store).await?)
    }

    /// The rows in the files of one folder.
    pub async fn held(&self, store: &dyn IndexStore) -> Result<Held> {
        let (file, column) = match self.kind.files {
            Files::RowSets(layout) => return row_sets::held(layout, store).await,
            Files::Zones(file) => return zones::held(file, store).await,
            Files::Fm => return fm::held(store).await,
            #[cfg(feature = "geo")]
            Files::Rtree => return rtree::held(store).await,
            Files::MinHash => (SIGNATURES_FILENAME, ROW_ID),
            Files::Btree | Files::Json => ("page_data.lance", "ids"),
        };
        let (file, mut held) = (store.open_index_file(file).await?, Held::default());
        held.read(file.as_ref(), column, file.num_rows()).await?;
        Ok(held)
    }

    /// Which rows the files need not hold.
    pub fn omissions(&self) -> Result<Omissions> {
        let reason: Reason = match self.kind.files {
            Files::RowSets(layout) => {
                Box::new(move |batch, row| row_sets::omission(layout, batch.column(0), row))
            }
            #[cfg(feature = "geo")]
            Files::Rtree => Box::new(rtree::omission),
            Files::MinHash => {
                let params = MinHashLshIndexParams::from_json(&self.params.to_string())?;
                let mut tokenizer = params.tokenizer.build()?;
                Box::new(move |batch, row| {
                    let value = batch.column(0).slice(row, 1);
                    let Some(text) = iter_str_array(&value).next()? else {
                        return Some("null");
                    };
                    let has_token = tokenizer.token_stream_for_doc(text).advance();
                    (!has_token).then_some("no token")
                })
            }
            _ => Box::new(|_, _| None),
        };
        let column = self.target.column.clone();
        Ok(Omissions { column, reason })
    }
}

async fn open_each(
    stores: Vec<Arc<dyn IndexStore>>,
    file: &'static str,
) -> Result<Vec<Arc<dyn IndexReader>>> {
    let opening: Vec<_> = (stores.into_iter())
        .map(|store| {
            futures::FutureExt::boxed(async move { Ok(store.open_index_file(file).await?) })
        })
        .collect();
    read_each(opening, std::convert::identity).await
}

/// The same rows in the order of their values.
async fn sorted(mut input: Input<'_>) -> Result<Input<'_>> {
    let (keys, schema) = (
        Keys::new([input.field().data_type().clone()])?,
        input.schema.clone(),
    );
    let add =
        |sorter: &mut Sorter, batch: &RecordBatch| sorter.add(&batch.columns()[..1], ids(batch));
    let blocks = Sorter::sort(input.target, &keys, input.batches, add).await?;
    let batches = flatten(blocks, keys).map(move |sorted| {
        let (mut columns, ids) = sorted?;
        columns.push(Arc::new(ids));
        Ok(RecordBatch::try_new(schema.clone(), columns)?)
    });
    input.batches = batches.boxed();
    Ok(input)
}

fn output(folder: Uuid, created: CreatedIndex) -> Output {
    let files = created
        .files
        .into_iter()
        .map(|file| (file.path, file.size_bytes));
    Output::new(
        folder,
        created.index_details,
        created.index_version as i32,
        files,
    )
}
