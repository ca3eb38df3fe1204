//! Vector indexes: IVF, with a flat or graph sub-index, over a quantizer.
//!
//! The plan trains one model, with which workers assign and quantize their fragments' vectors.
//! For a large segment, or a kind with graphs, the codes then move, so that a worker has all of some
//! IVF partitions and the merge only concatenates. It also checks that no vector is lost.

mod accounting;
mod assemble;
mod assigner;
pub(crate) mod brute_force;
mod census;
mod check;
mod clustering;
mod code_buffer;
mod codebooks;
mod coders;
mod codes_check;
mod coordinates;
pub(crate) mod cost;
mod damage;
mod details;
mod drift;
mod encoder;
mod graph;
pub(crate) mod held_out;
mod kernels;
pub(crate) mod matrix;
mod part;
mod parts;
mod probes;
mod quantizer;
mod recall;
mod rounds;
mod runs;
mod sample;
mod search;
mod settings;
mod sizing;
mod stored;
mod train;
mod train_quantizer;
mod vectors;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::Array;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use lance::dataset::index::LanceIndexStoreExt;
use lance::index::DatasetIndexInternalExt;
use lance::index::vector::ivf::IVFIndex as LegacyIndex;
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::scalar::IndexStore;
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::vector::VectorIndex;
use lance_index::vector::quantizer::QuantizationType;
use lance_index::{INDEX_AUXILIARY_FILE_NAME, INDEX_FILE_NAME};
use lance_indexer_macros::boxed_async;
use lance_table::format::IndexMetadata;
use roaring::RoaringTreemap;
use uuid::Uuid;

use self::assemble::{MODEL_GIVEN_KEY, SELF_TRAINED_KEY};
use self::matrix::Matrix;
use self::quantizer::QuantizerSettings;
use self::runs::{RunMerger, RunWriter};
use self::sample::Sampler;
use self::settings::{KINDS, Origin, Settings};
use self::vectors::Shape;
use crate::base::error::{Error, Result};
use crate::base::opaque::Opaque;
use crate::base::options::Options;
use crate::family::coverage::remapped;
use crate::family::search::Searcher;
use crate::family::{
    Family, Findings, Layout, Merged, Parallelism, PartitionInput, Rows, Task, Training, not_sorted,
};
use crate::format::concat::small_segment_bytes;
use crate::format::output::Output;
use crate::kinds::vector::search::Nearest;
use crate::shuffle::exchange::{Block, Exchange, Label};
use crate::table::{RowRange, Target, fragments, values};

pub(super) struct Vector;

#[boxed_async]
impl Family for Vector {
    fn kinds(&self) -> Vec<&'static str> {
        KINDS.iter().map(|kind| kind.name).collect()
    }

    fn kind_of(&self, segment: &IndexMetadata) -> Option<&'static str> {
        details::kind_of(segment)
    }

    fn configure(&self, target: &Target, options: &mut Options) -> Result<Opaque> {
        Opaque::new(&Settings::take(target, options, Origin::User)?)
    }

    async fn train(
        &self,
        target: &Target,
        settings: Opaque,
        fragments: &[u32],
        workers: usize,
    ) -> Result<Training> {
        let settings: Settings = settings.read()?;
        let sampler = Sampler {
            target,
            fragments,
            metric: settings.metric()?,
        };
        rounds::start(&sampler, settings, workers).await
    }

    async fn train_task(&self, target: &Target, state: &Opaque, task: usize) -> Result<Opaque> {
        rounds::run(target, state, task).await
    }

    async fn advance(&self, on: &Target, state: &Opaque, results: Vec<Opaque>) -> Result<Training> {
        rounds::advance(on, state, results).await
    }

    async fn options_of(
        &self,
        _: &Target,
        segment: &IndexMetadata,
    ) -> Result<BTreeMap<String, String>> {
        details::options_of(segment)
    }

    fn recorded_options(
        &self,
        _: &Target,
        segment: &IndexMetadata,
    ) -> Result<BTreeMap<String, String>> {
        details::options_of(segment)
    }

    async fn adopt(&self, target: &Target, segment: &IndexMetadata) -> Result<Opaque> {
        let mut options = Options::new(details::options_of(segment)?)?;
        let mut settings = Settings::take(target, &mut options, Origin::Segment)?;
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
            settings.quantizer = QuantizerSettings::of(&index.quantizer())?;
            settings.is_adopted = true;
            settings.self_trained = is_marked(target, segment, SELF_TRAINED_KEY).await?;
            settings.model_given = is_marked(target, segment, MODEL_GIVEN_KEY).await?;
        }
        Opaque::new(&settings)
    }

    async fn may_retrain(&self, target: &Target, segment: &IndexMetadata) -> Result<bool> {
        if !has_model(segment) {
            return Ok(true);
        }
        Ok(open(target, segment).await?.is_some()
            && is_marked(target, segment, SELF_TRAINED_KEY).await?)
    }

    /// Other tools do not record whether the user chose the number of partitions.
    async fn unrecorded_options(
        &self,
        target: &Target,
        segment: &IndexMetadata,
    ) -> Result<BTreeMap<String, String>> {
        let mut options = BTreeMap::new();
        if !details::options_of(segment)?.contains_key("target_partition_size")
            && !self.may_retrain(target, segment).await?
            && let Some(index) = open(target, segment).await?
        {
            let count = index.total_partitions().to_string();
            options.insert("num_partitions".to_string(), count);
        }
        Ok(options)
    }

    async fn has_drifted(&self, target: &Target, segments: &[IndexMetadata]) -> Result<bool> {
        drift::has_drifted(target, segments).await
    }

    /// No quantizer takes more than a byte for each dimension.
    fn row_bytes(&self, target: &Target, value_bytes: u64) -> Result<u64> {
        const ID_AND_FACTOR_BYTES: u64 = 24;
        const GRAPH_BYTES: u64 = 384;
        let shape = vectors::Shape::of(target)?;
        let kind = KINDS.iter().find(|kind| kind.name == target.kind);
        let code_bytes = match kind.is_some_and(|it| it.quantization == QuantizationType::Flat) {
            true => shape.vector_bytes(),
            false => shape.dimension,
        };
        let graph_bytes = kind.map_or(0, |kind| u64::from(kind.has_graph) * GRAPH_BYTES);
        let vectors = (value_bytes / shape.vector_bytes() as u64).max(1);
        Ok(vectors * (code_bytes as u64 + ID_AND_FACTOR_BYTES + graph_bytes))
    }

    async fn lay_out(
        &self,
        target: &Target,
        settings: &Opaque,
        ids: &[u32],
        parallelism: Parallelism,
    ) -> Result<Layout> {
        let settings: Settings = settings.read()?;
        let sampler = Sampler {
            target,
            fragments: ids,
            metric: settings.metric()?,
        };
        sizing::check_partitions(&sampler, &settings).await?;
        let shape = Shape::of(target)?;
        let vectors_in_row = match shape.multiple {
            true => {
                (values::value_bytes(target, ids).await? as usize).div_ceil(shape.vector_bytes())
            }
            false => 1,
        };
        let row_bytes = vectors_in_row * (settings.quantizer.code_bytes(&shape) + size_of::<u64>());
        let bytes = fragments::live_rows(&target.dataset, ids)? * row_bytes as u64;
        if settings.graph.is_none() && bytes <= small_segment_bytes(target) {
            return Layout::by_fragments(target, ids, parallelism);
        }
        // IVF partitions differ in size, so there are more tasks than workers.
        let count = parallelism.partitions.unwrap_or(2 * parallelism.workers);
        let count = count.min(settings.centroids()?.len());
        Ok(Layout {
            splits: RowRange::balanced(&target.dataset, ids, parallelism.workers)?,
            partitions: vec![PartitionInput::Range(Opaque::default()); count],
        })
    }

    async fn split(&self, task: Task<'_>, nth: usize) -> Result<BoxStream<'static, Result<Block>>> {
        let (label, partitions) = (task.first_label(nth), task.layout.partitions.len());
        blocks(
            task,
            &task.layout.splits[nth],
            task.fragments,
            label,
            partitions,
        )
        .await
    }

    async fn build(&self, task: Task<'_>, rows: Rows<'_>, attempt: Uuid) -> Result<Output> {
        let whole = matches!(rows, Rows::Runs { .. });
        let codes = match rows {
            Rows::Runs { runs, .. } => RunMerger::new(runs, task.layout.splits.len())?,
            Rows::Sorted(_) => return Err(not_sorted(task.target)),
            Rows::Fragments(own) => {
                let folder = task.target.spill_folder.clone();
                let exchange = Exchange::new(task.target.memory_budget / 2, folder);
                let mut blocks = blocks(task, own, own.fragments(), Label::default(), 1).await?;
                while let Some(block) = blocks.try_next().await? {
                    exchange.put(block)?;
                }
                RunMerger::new(exchange.runs(Uuid::nil(), 0), 1)?
            }
        };
        part::write(task.target, &task.settings.read()?, codes, whole, attempt).await
    }

    async fn merge(&self, task: Task<'_>, parts: Vec<Output>, attempt: Uuid) -> Result<Merged> {
        assemble::segment(task, &task.settings.read()?, parts, attempt).await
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
        remapped(target, held).await
    }

    async fn damage(&self, target: &Target, segment: &IndexMetadata) -> Result<Option<String>> {
        damage::of(target, segment).await
    }

    fn searcher(&self, _: &Target) -> Option<&'static dyn Searcher> {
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

/// The codes of the rows `own` as blocks, which will meet those of the fragments `all`.
async fn blocks(
    Task {
        target, settings, ..
    }: Task<'_>,
    own: &RowRange,
    all: &[u32],
    label: Label,
    partitions: usize,
) -> Result<BoxStream<'static, Result<Block>>> {
    let settings: Settings = settings.read()?;
    let (ivf_partitions, budget) = (settings.centroids()?.len(), target.memory_budget);
    let total_rows = fragments::live_rows(&target.dataset, all)? as usize;
    let writer = RunWriter::new(label, partitions, ivf_partitions, total_rows, budget);
    Ok(writer.blocks(encoder::encode(target, settings, own).await?))
}

fn has_model(segment: &IndexMetadata) -> bool {
    let has_files = segment.files.as_ref().is_some_and(|f| !f.is_empty());
    has_files || (segment.fragment_bitmap.as_ref()).is_none_or(|covered| !covered.is_empty())
}

/// For a segment that has a model, in the current format.
async fn is_marked(target: &Target, segment: &IndexMetadata, key: &str) -> Result<bool> {
    let store = LanceIndexStore::from_dataset_for_existing(&target.dataset, segment).await?;
    let file = store.open_index_file(INDEX_FILE_NAME).await?;
    Ok((file.schema().metadata).contains_key(key))
}

/// Opens a segment that has a model. `None` for the legacy format, which does not expose it.
async fn open(target: &Target, segment: &IndexMetadata) -> Result<Option<Arc<dyn VectorIndex>>> {
    let index = (target.dataset)
        .open_vector_index_from_metadata(&target.column.path, segment, &NoOpMetricsCollector)
        .await?;
    Ok((!index.as_any().is::<LegacyIndex>()).then_some(index))
}
