//! Vector indexes: IVF, with a flat or graph sub-index, over a quantizer.
//!
//! The plan trains one model. Each worker assigns and quantizes the vectors of its fragments with
//! it, and writes the codes in the order of the IVF partitions. The merge feeds those to Lance's
//! `IvfIndexBuilder`, so the segment is the one that a single node would write from the same
//! model, and each graph is built once.

mod assemble;
mod check;
mod codes;
mod details;
mod matrix;
mod part;
mod quantizer;
mod recall;
mod settings;
mod train;
mod vectors;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use lance::dataset::index::LanceIndexStoreExt;
use lance::index::DatasetIndexInternalExt;
use lance::index::vector::ivf::IVFIndex as LegacyIndex;
use lance_index::INDEX_AUXILIARY_FILE_NAME;
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::vector::VectorIndex;
use lance_table::format::IndexMetadata;
use roaring::RoaringTreemap;
use uuid::Uuid;

use self::matrix::Matrix;
use self::quantizer::Quantizing;
use self::settings::{KINDS, Settings};
use super::coverage::if_current;
use super::search::{Nearest, Searcher};
use super::{Family, Opaque, Rows, Target, Task, not_sorted, values};
use crate::error::{Error, Result};
use crate::options::Options;
use crate::output::Output;
use crate::verify::Findings;

pub(super) struct Vector;

#[async_trait]
impl Family for Vector {
    fn kinds(&self) -> Vec<&'static str> {
        KINDS.iter().map(|kind| kind.name).collect()
    }

    fn kind_of(&self, segment: &IndexMetadata) -> Option<&'static str> {
        details::kind_of(segment)
    }

    fn configure(&self, target: &Target, options: &mut Options) -> Result<Opaque> {
        Opaque::new(&Settings::take(target, options)?)
    }

    async fn train(&self, target: &Target, settings: Opaque, fragments: &[u32]) -> Result<Opaque> {
        Opaque::new(&train::complete(target, settings.read()?, fragments).await?)
    }

    async fn options_of(
        &self,
        _: &Target,
        segment: &IndexMetadata,
    ) -> Result<BTreeMap<String, String>> {
        details::options_of(segment)
    }

    async fn adopt(&self, target: &Target, segment: &IndexMetadata) -> Result<Opaque> {
        let mut options = Options::new(details::options_of(segment)?)?;
        let mut settings = Settings::take(target, &mut options)?;
        if has_model(segment) {
            let index = open(target, segment).await?.ok_or_else(|| {
                Error::invalid(format!(
                    "index {} has Lance's legacy vector format; optimize it with retrain=true",
                    target.name
                ))
            })?;
            let centroids = (index.ivf_model().centroids_array())
                .ok_or_else(|| Error::internal("the segment has no centroids"))?;
            settings.centroids = Some(Matrix::new(centroids)?);
            settings.quantizing = Quantizing::of(&index.quantizer())?;
        }
        Opaque::new(&settings)
    }

    async fn build(&self, task: Task<'_>, rows: Rows<'_>, attempt: Uuid) -> Result<Output> {
        let Rows::Fragments(fragments) = rows else {
            return Err(not_sorted(task.target));
        };
        let settings: Settings = task.settings.read()?;
        let scratch = tempfile::tempdir()?;
        let codes = codes::shuffled(task.target, &settings, fragments, scratch.path()).await?;
        if task.layout.partitions.len() == 1 {
            assemble::segment(task.target, &settings, codes, attempt).await
        } else {
            part::write(task.target, &settings, codes.as_ref(), attempt).await
        }
    }

    async fn merge(&self, task: Task<'_>, mut parts: Vec<Output>, attempt: Uuid) -> Result<Output> {
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let settings: Settings = task.settings.read()?;
        let codes = part::Parts::open(task.target, &settings, &parts).await?;
        assemble::segment(task.target, &settings, Box::new(codes), attempt).await
    }

    /// As in Lance, an untrained vector index is its details and no files.
    async fn create_empty(&self, task: Task<'_>, attempt: Uuid) -> Result<Output> {
        let settings: Settings = task.settings.read()?;
        if settings.model_given {
            return Err(Error::invalid(
                "a vector index without rows cannot keep a given model; create it with the model \
                 once there are rows to index",
            ));
        }
        details::output(&settings, attempt, Vec::new())
    }

    async fn held_rows(
        &self,
        target: &Target,
        segment: &IndexMetadata,
    ) -> Result<Option<RoaringTreemap>> {
        if !has_model(segment) {
            return Ok(Some(RoaringTreemap::new()));
        }
        if open(target, segment).await?.is_none() {
            return Ok(None);
        }
        let store = LanceIndexStore::from_dataset_for_existing(&target.dataset, segment).await?;
        let held = values::stored_row_ids(&store, INDEX_AUXILIARY_FILE_NAME).await?;
        if_current(target, held).await
    }

    fn searcher(&self) -> Option<&'static dyn Searcher> {
        Some(&Nearest)
    }

    async fn plan_checks(
        &self,
        target: &Target,
        segments: &[IndexMetadata],
        workers: usize,
    ) -> Result<Vec<Opaque>> {
        check::plan(target, segments, workers).await
    }

    async fn check(
        &self,
        target: &Target,
        segments: &[IndexMetadata],
        check: &Opaque,
    ) -> Result<Findings> {
        check::run(target, segments, check.read()?).await
    }

    async fn conclude(
        &self,
        _: &Target,
        _: &[IndexMetadata],
        evidence: Vec<Opaque>,
    ) -> Result<Findings> {
        recall::conclude(&evidence)
    }
}

fn has_model(segment: &IndexMetadata) -> bool {
    let has_files = segment.files.as_ref().is_some_and(|f| !f.is_empty());
    has_files || (segment.fragment_bitmap.as_ref()).is_none_or(|covered| !covered.is_empty())
}

/// Opens a segment that has a model. `None` for the legacy format, which does not give it out.
async fn open(target: &Target, segment: &IndexMetadata) -> Result<Option<Arc<dyn VectorIndex>>> {
    let index = (target.dataset)
        .open_vector_index_from_metadata(&target.column.path, segment, &NoOpMetricsCollector)
        .await?;
    Ok((!index.as_any().is::<LegacyIndex>()).then_some(index))
}
