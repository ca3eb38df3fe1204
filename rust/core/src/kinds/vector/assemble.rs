//! Writes a segment from codes that are grouped already, as Lance's `IvfIndexBuilder` lays it out.
//!
//! `auxiliary.idx` has the codes by IVF partition, and the quantizer. `index.idx` has the graphs,
//! and the centroids. Each records which of its rows belong to which IVF partition.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use futures::{StreamExt, TryStreamExt, stream};
use lance_arrow::deepcopy::deep_copy_batch_sliced;
use lance_core::ROW_ID_FIELD;
use lance_file::writer::FileWriter;
use lance_index::vector::DISTANCE_TYPE_KEY;
use lance_index::vector::flat::index::FlatIndex;
use lance_index::vector::hnsw::HNSW;
use lance_index::vector::ivf::storage::{IVF_METADATA_KEY, IvfModel};
use lance_index::vector::quantizer::{
    Quantization, QuantizationMetadata, QuantizationType, Quantizer, QuantizerMetadata,
};
use lance_index::vector::shared::{SupportedIvfIndexType, write_unified_ivf_and_index_metadata};
use lance_index::vector::storage::{STORAGE_METADATA_KEY, VectorStore};
use lance_index::vector::v3::subindex::IvfSubIndex;
use lance_index::{INDEX_AUXILIARY_FILE_NAME, INDEX_FILE_NAME, pb};
use lance_indexer_kernels::Stop;
use lance_linalg::distance::DistanceType;
use prost::Message;
use rayon::prelude::*;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::accounting::{Account, Checksum};
use super::details;
use super::parts::{Parts, Window};
use super::quantizer::storage;
use super::settings::Settings;
use super::vectors::Shape;
use crate::base::cores::Threads;
use crate::base::error::{Error, Result};
use crate::family::Task;
use crate::format::index_file;
use crate::format::output::Output;
use crate::format::pipelined_file::PipelinedFile;
use crate::table::values::row_ids;

/// One is written while the next is read.
const WINDOWS_AT_ONCE: usize = 2;

/// In the metadata of `index.idx`, if no part of the model was given. Lance ignores it.
pub(super) const SELF_TRAINED_KEY: &str = "io.lanceindexer.self_trained";

/// Writes a finished segment into the folder `attempt`, if the parts hold each vector once.
pub(super) async fn segment(
    task: Task<'_>,
    settings: &Settings,
    parts: Parts,
    attempt: Uuid,
) -> Result<Output> {
    let (target, parts) = (task.target, Arc::new(parts));
    let shape = Shape::of(target)?;
    let quantizer = settings.quantizer.trained(&shape)?;
    let (metric, threads) = (settings.metric()?, target.cores.start()?);
    let schema = (&code_schema(&quantizer, &shape)).try_into()?;
    let mut codes =
        PipelinedFile::create(target, attempt, INDEX_AUXILIARY_FILE_NAME, schema).await?;
    let (shared, model) = (parts.clone(), quantizer.clone());
    let reads = stream::iter(parts.windows()).map(move |window| {
        let read = read(
            shared.clone(),
            window,
            model.clone(),
            metric,
            threads.clone(),
        );
        let read = AbortOnDropHandle::new(tokio::spawn(read));
        async { read.await? }
    });
    let (mut reads, mut written) = (reads.buffered(WINDOWS_AT_ONCE).boxed(), Checksum::default());
    while let Some(batches) = reads.try_next().await? {
        for batch in batches {
            written += Checksum::of(row_ids(&batch).iter().copied());
            codes.write(&batch).await?;
        }
    }
    let account = match parts.account {
        Some(account) => account,
        None => Account::by_scan(target, task.fragments, metric).await?,
    };
    account.check(target, task.fragments, written).await?;

    let (graph_schema, graph_key) = match settings.graph {
        Some(_) => (HNSW::schema(), HNSW::metadata_key()),
        None => (FlatIndex::schema(), FlatIndex::metadata_key()),
    };
    let mut graphs = index_file::create(target, attempt, INDEX_FILE_NAME, &graph_schema).await?;
    let mut batches = parts.graph_rows();
    while let Some(batch) = batches.try_next().await? {
        graphs.write_batch(&batch).await?;
    }
    let mut code_rows = IvfModel::empty();
    let mut graph_rows = IvfModel::new(settings.centroids()?, Some(parts.loss));
    let mut graph_notes = Vec::new();
    for partition in &parts.partitions {
        code_rows.add_partition(partition.codes as u32);
        graph_rows.add_partition(partition.graph_rows as u32);
        graph_notes.push(partition.graph_metadata.as_str());
    }
    if settings.self_trained {
        graphs.add_schema_metadata(SELF_TRAINED_KEY, "true");
    }

    let mut codes = codes.end_rows().await?;
    describe_codes(&mut codes, &code_rows, &quantizer, metric).await?;
    let kind = SupportedIvfIndexType::from_index_type_str(&target.kind.to_uppercase());
    let kind = kind.ok_or_else(|| Error::internal("Lance does not know the kind of index"))?;
    write_unified_ivf_and_index_metadata(&mut graphs, &graph_rows, metric, kind).await?;
    graphs.add_schema_metadata(graph_key, json(&graph_notes)?);
    let mut files = Vec::new();
    for (name, mut file) in [
        (INDEX_AUXILIARY_FILE_NAME, codes),
        (INDEX_FILE_NAME, graphs),
    ] {
        files.push((name.to_string(), file.finish().await?.size_bytes));
    }
    details::output(settings, attempt, files)
}

fn code_schema(quantizer: &Quantizer, shape: &Shape) -> Schema {
    fn fields(quantizer: &impl Quantization) -> Vec<Field> {
        [vec![quantizer.field()], quantizer.extra_fields()].concat()
    }
    let fields = match quantizer {
        // Their own fields do not say what Lance's builder writes.
        Quantizer::Flat(_) | Quantizer::FlatBin(_) => {
            let (element, size) = (shape.element.clone(), shape.dimension as i32);
            let vector = DataType::new_fixed_size_list(element, size, true);
            vec![Field::new(quantizer.column(), vector, false)]
        }
        Quantizer::Product(pq) => fields(pq),
        Quantizer::Scalar(sq) => fields(sq),
        Quantizer::Rabit(rq) => fields(rq),
    };
    Schema::new([vec![ROW_ID_FIELD.clone()], fields].concat())
}

/// A window's codes, in the form that Lance searches.
async fn read(
    parts: Arc<Parts>,
    window: Window,
    quantizer: Quantizer,
    metric: DistanceType,
    threads: Threads,
) -> Result<Vec<RecordBatch>> {
    let partitions = parts.read(window).await?;
    let arrange = move |_: Stop<'_>| {
        let filled = partitions.into_par_iter().filter(|codes| !codes.is_empty());
        let arranged = filled.map(|codes| match quantizer.clone() {
            Quantizer::Flat(flat) => stored(flat, metric, codes),
            Quantizer::FlatBin(flat) => stored(flat, metric, codes),
            Quantizer::Product(pq) => stored(pq, metric, codes),
            Quantizer::Scalar(sq) => stored(sq, metric, codes),
            Quantizer::Rabit(rq) => stored(rq, metric, codes),
        });
        Ok(arranged.collect::<Result<Vec<_>>>()?.concat())
    };
    threads.run(arrange).await
}

fn stored<Q: Quantization>(
    quantizer: Q,
    metric: DistanceType,
    mut codes: Vec<RecordBatch>,
) -> Result<Vec<RecordBatch>> {
    // Joining several copies them, and a slice would count as its whole window towards a page.
    if let [only] = codes.as_mut_slice() {
        *only = deep_copy_batch_sliced(only)?;
    }
    Ok(storage(quantizer, metric, codes)?.to_batches()?.collect())
}

async fn describe_codes(
    file: &mut FileWriter,
    rows: &IvfModel,
    quantizer: &Quantizer,
    metric: DistanceType,
) -> Result<()> {
    file.add_schema_metadata(DISTANCE_TYPE_KEY, metric.to_string());
    let rows = pb::Ivf::try_from(rows)?.encode_to_vec();
    let buffer = file.add_global_buffer(rows.into()).await?;
    file.add_schema_metadata(IVF_METADATA_KEY, buffer.to_string());
    let model = match quantizer {
        Quantizer::Flat(flat) => write_model(file, flat).await,
        Quantizer::FlatBin(flat) => write_model(file, flat).await,
        Quantizer::Product(pq) => write_model(file, pq).await,
        Quantizer::Scalar(sq) => write_model(file, sq).await,
        Quantizer::Rabit(rq) => write_model(file, rq).await,
    };
    file.add_schema_metadata(STORAGE_METADATA_KEY, json(&[model?])?);
    Ok(())
}

/// Writes a quantizer's codebook or rotation, and gives the rest of it as JSON.
async fn write_model<Q: Quantization>(file: &mut FileWriter, quantizer: &Q) -> Result<String> {
    use QuantizationType::{Product, Rabit};
    let mut model = quantizer.metadata(Some(QuantizationMetadata {
        codebook_position: Some(0),
        codebook: None,
        transposed: matches!(Q::quantization_type(), Product | Rabit),
    }));
    if let Some(bytes) = model.extra_metadata()? {
        model.set_buffer_index(file.add_global_buffer(bytes).await?);
    }
    json(&model)
}

fn json(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|error| Error::internal(error.to_string()))
}
