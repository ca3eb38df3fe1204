//! What each kind's files look like: how they are built and merged, and which rows they hold.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use futures::StreamExt;
use lance::dataset::index::LanceIndexStoreExt;
use lance_arrow::iter_str_array;
use lance_core::ROW_ID;
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::scalar::minhash_lsh::{MinHashLshIndexParams, SIGNATURES_FILENAME};
use lance_index::scalar::{CreatedIndex, IndexReader, IndexStore};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use super::input::{Chunk, Input, ids};
use super::kinds::{self, ScalarKind};
use super::row_sets::partition::Summary;
#[cfg(feature = "geo")]
use super::rtree;
use super::sort::{Keys, Sorter, flatten};
use super::{fm, json, minhash, row_sets, zones};
use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::family::accounting::{Held, LeftOut, Omissions, Reason};
use crate::family::{Merged, Task};
use crate::format::output::Output;
use crate::format::row_sets::Layout;
use crate::format::zones::{BLOOMFILTER_FILE, concatenate_filters};
use crate::shuffle::exchange::Run;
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

/// What a partition tells the merge, unless it is of row sets. Those of release 0.1.0 tell nothing.
#[derive(Serialize, Deserialize)]
struct Note {
    left_out: LeftOut,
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

    /// Writes a partition over `rows`, and accounts for them. Without any it is a finished segment.
    pub async fn build(&self, rows: &RowRange, attempt: Uuid) -> Result<Output> {
        let store = self.store(attempt)?;
        let input = || self.input(rows);
        let created = match self.kind.files {
            Files::RowSets(layout) => {
                let built = row_sets::build_alone(input()?, rows, layout, &store);
                let (created, summary) = Box::pin(built).await?;
                return self.output(attempt, created, &summary);
            }
            Files::Zones(file) => Box::pin(zones::build(input()?, file, &store)).await?,
            Files::Fm => Box::pin(fm::build(input()?, attempt)).await?,
            Files::Btree => Box::pin(sorted(input()?).await?.train(&store)).await?,
            #[cfg(feature = "geo")]
            Files::Rtree => Box::pin(rtree::build(self.target, &self.params, rows, &store)).await?,
            Files::MinHash if !rows.fragments().is_empty() => {
                let empty = self.empty().await?;
                Box::pin(minhash::sign(input()?, empty, &store)).await?
            }
            Files::MinHash | Files::Json => Box::pin(input()?.train(&store)).await?,
        };
        let held = self.held(&store).await?;
        let left_out = held.account(self.target, rows, || self.omissions()).await?;
        self.output(attempt, created, &Note { left_out })
    }

    /// Writes a range of keys from the runs of so many splits.
    pub async fn build_range(
        &self,
        layout: Layout,
        runs: Vec<Run>,
        splits: usize,
        attempt: Uuid,
    ) -> Result<Output> {
        let (target, store) = (self.target, self.store(attempt)?);
        let schema = layout.schema(&target.column.data_type);
        let written = row_sets::partition::write(target, layout, schema, runs, splits, &store);
        let (created, summary) = Box::pin(written).await?;
        self.output(attempt, created, &summary)
    }

    fn output(&self, folder: Uuid, created: CreatedIndex, note: &impl Serialize) -> Result<Output> {
        let created = match self.target.kind {
            json::KIND => json::wrap(created, &self.settings)?,
            _ => created,
        };
        let files = created.files.into_iter();
        let files = files.map(|file| (file.path, file.size_bytes));
        let version = created.index_version as i32;
        let mut output = Output::new(folder, created.index_details, version, files);
        output.note = Opaque::new(note)?;
        Ok(output)
    }

    /// The index that Lance builds without rows, in memory.
    async fn empty(&self) -> Result<Chunk> {
        let mut chunks = self.input(&RowRange::default())?.chunks();
        let chunk = Box::pin(chunks.next(&mut |_| true)).await?;
        chunk.ok_or_else(|| Error::internal("Lance built no empty index"))
    }

    fn input(&self, rows: &RowRange) -> Result<Input<'a>> {
        let target = self.target;
        let request =
            ScalarKind::of(target)?.request(target, &kinds::field(target)?, &self.settings)?;
        let scan = match request.criteria().needs_row_addrs {
            true => Scan::new(target, rows).with_row_address(),
            false => Scan::new(target, rows).with_row_id(),
        };
        let scan = match self.kind.files {
            Files::RowSets(layout) => scan.batch_rows(row_sets::batch_rows(layout)),
            _ => scan,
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

    /// Makes one segment of the partitions, and fails unless it has all rows of the task's fragments.
    pub async fn merge(&self, task: Task<'_>, parts: Vec<Output>, attempt: Uuid) -> Result<Merged> {
        if let Files::RowSets(layout) = self.kind.files {
            let is_one_task = matches!(&parts[..], [only] if only.note.read::<Summary>().is_ok());
            if task.layout.splits.is_empty() && !is_one_task {
                // Release 0.1.0 planned runs of fragments. Merging them costs more than building.
                let built = Box::pin(self.build(&task.fragments.into(), attempt)).await;
                return built.map(Merged::from);
            }
            return row_sets::merge::merge(self.target, layout, &parts, attempt).await;
        }
        let notes = parts.iter().map(|part| part.note.read());
        let notes: Option<Vec<Note>> = notes.collect::<Result<_>>()?;
        let (merged, held) = match parts.as_slice() {
            [] => return Err(Error::internal("a merge needs at least one partition")),
            [only] if self.kind.files != Files::MinHash => self.read_back(only.clone()).await?,
            _ if self.kind.files == Files::Zones(BLOOMFILTER_FILE) => {
                let files = open_each(self.stores(&parts)?, BLOOMFILTER_FILE).await?;
                let joined = concatenate_filters(&self.target.dataset, &parts, &files).await?;
                let merged = Merged {
                    output: like(&parts[0], attempt, Vec::new()),
                    concatenations: vec![joined],
                };
                (merged, zones::held(files).await?)
            }
            several => {
                let joined = Box::pin(self.join(several, attempt)).await?;
                self.read_back(joined).await?
            }
        };
        let left_out = notes.map(|notes| notes.into_iter().map(|note| note.left_out).collect());
        held.confirm(self.target, task.fragments, left_out, || self.omissions())
            .await?;
        Ok(merged)
    }

    async fn read_back(&self, segment: Output) -> Result<(Merged, Held)> {
        let held = self.held(&self.store(segment.uuid)?).await?;
        Ok((segment.into(), held))
    }

    fn stores(&self, parts: &[Output]) -> Result<Vec<Arc<dyn IndexStore>>> {
        let store = |part: &Output| Ok(Arc::new(self.store(part.uuid)?) as _);
        parts.iter().map(store).collect()
    }

    async fn join(&self, parts: &[Output], attempt: Uuid) -> Result<Output> {
        let (target, store) = (self.target, self.store(attempt)?);
        let stores = self.stores(parts)?;
        let like_first = |files| like(&parts[0], attempt, files);
        Ok(match self.kind.files {
            Files::Zones(name) => {
                let file = zones::merge(name, open_each(stores, name).await?, &store).await?;
                like_first(vec![(file.path, file.size_bytes)])
            }
            Files::Fm => like_first(fm::merge(target, parts, attempt).await?),
            Files::MinHash => {
                let parts = open_each(stores, SIGNATURES_FILENAME).await?;
                let empty = self.empty().await?;
                let created = minhash::merge(target, &self.params, parts, empty, &store).await?;
                self.output(attempt, created, &())?
            }
            #[cfg(feature = "geo")]
            Files::Rtree => {
                let created = rtree::merge(target, &self.params, &stores, &store).await?;
                self.output(attempt, created, &())?
            }
            Files::RowSets(_) | Files::Btree | Files::Json => {
                return Err(Error::internal("these files are not joined by rows"));
            }
        })
    }

    /// The rows in the files of one folder.
    pub async fn held(&self, store: &dyn IndexStore) -> Result<Held> {
        let (file, column) = match self.kind.files {
            Files::RowSets(layout) => return row_sets::held::rows(layout, store).await,
            Files::Zones(file) => {
                return zones::held(vec![store.open_index_file(file).await?]).await;
            }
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
                Box::new(move |batch, row| row_sets::held::omission(layout, batch.column(0), row))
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

/// A segment with a partition's details.
fn like(part: &Output, folder: Uuid, files: Vec<(String, u64)>) -> Output {
    let mut segment = part.clone();
    (segment.uuid, segment.files, segment.note) = (folder, files, Opaque::default());
    segment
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
