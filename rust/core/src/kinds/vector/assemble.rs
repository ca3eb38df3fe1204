//! Makes a segment of codes that are grouped already, as Lance's `IvfIndexBuilder` lays it out.
//!
//! `auxiliary.idx` has the codes by IVF partition, and the quantizer. `index.idx` has the graphs,
//! and the centroids. Each records which of its rows belong to which IVF partition.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use lance_file::writer::FileWriter;
use lance_index::vector::DISTANCE_TYPE_KEY;
use lance_index::vector::flat::index::FlatIndex;
use lance_index::vector::hnsw::HNSW;
use lance_index::vector::ivf::storage::{IVF_METADATA_KEY, IvfModel};
use lance_index::vector::quantizer::{
    Quantization, QuantizationMetadata, QuantizationType, Quantizer, QuantizerMetadata,
};
use lance_index::vector::storage::STORAGE_METADATA_KEY;
use lance_index::vector::v3::subindex::IvfSubIndex;
use lance_index::{
    INDEX_AUXILIARY_FILE_NAME, INDEX_FILE_NAME, INDEX_METADATA_SCHEMA_KEY, IndexMetadata, pb,
};
use lance_indexer_kernels::Stop;
use prost::Message;
use rayon::prelude::*;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::accounting::{Account, Checksum};
use super::census::Census;
use super::part::{GRAPHS, STORED_CODES};
use super::parts::Parts;
use super::settings::Settings;
use super::vectors::Shape;
use super::{details, stored};
use crate::base::error::Result;
use crate::family::{Merged, Task};
use crate::format::concat::{Concatenation, Input};
use crate::format::index_file;
use crate::format::output::Output;
use crate::format::pipelined_file::PipelinedFile;
use crate::table::Target;
use crate::table::values::row_ids;

/// One is written while the next is read.
const WINDOWS_AT_ONCE: usize = 2;

/// In the metadata of `index.idx`, if no part of the model was given. Lance ignores it.
pub(super) const SELF_TRAINED_KEY: &str = "io.lanceindexer.self_trained";
/// Likewise where the user gave some of it.
pub(super) const MODEL_GIVEN_KEY: &str = "io.lanceindexer.model_given";

/// Makes a segment in the folder `attempt`, if the outputs hold each vector once.
pub(super) async fn segment(
    task: Task<'_>,
    settings: &Settings,
    outputs: Vec<Output>,
    attempt: Uuid,
) -> Result<Merged> {
    let (target, census) = (task.target, Census::of(settings, outputs)?);
    let mut codes = codes_file(target, settings, &census)?;
    let mut graphs = graphs_file(target, settings, &census)?;
    let (mut files, mut concatenations) = (Vec::new(), Vec::new());
    let mut graph_rows = stream::empty().boxed();
    let written = if let Some(written) = census.stored {
        for (output, note) in &census.parts {
            let input = |name, rows: usize| Input::of(&target.dataset, output, name, rows as u64);
            codes
                .inputs
                .push(input(STORED_CODES, note.sizes.iter().sum())?);
            if settings.graph.is_some() {
                graphs.inputs.push(input(GRAPHS, note.graph_rows())?);
            }
        }
        concatenations.push(codes);
        written
    } else {
        let parts = Arc::new(Parts::open(target, settings, &census).await?);
        graph_rows = parts.graph_rows();
        let (file, written) = interleave(target, settings, parts, attempt).await?;
        files.push(finish(file, codes).await?);
        written
    };
    let account = match census.account {
        Some(account) => account,
        None => Account::by_scan(target, task.fragments, settings.metric()?).await?,
    };
    account.check(target, task.fragments, written).await?;

    if graphs.inputs.is_empty() {
        let schema = match settings.graph {
            Some(_) => HNSW::schema(),
            None => FlatIndex::schema(),
        };
        let mut file = index_file::create(target, attempt, INDEX_FILE_NAME, &schema).await?;
        while let Some(batch) = graph_rows.try_next().await? {
            file.write_batch(&batch).await?;
        }
        files.push(finish(file, graphs).await?);
    } else {
        concatenations.push(graphs);
    }
    Ok(Merged {
        output: details::output(settings, attempt, files)?,
        concatenations,
    })
}

/// Writes the codes of tasks that each had some of every IVF partition. Gives their row ids.
async fn interleave(
    target: &Target,
    settings: &Settings,
    parts: Arc<Parts>,
    attempt: Uuid,
) -> Result<(FileWriter, Checksum)> {
    let shape = Shape::of(target)?;
    let quantizer = settings.quantizer.trained(&shape)?;
    let (metric, threads) = (settings.metric()?, target.cores.start()?);
    let schema = (&stored::schema(&quantizer, &shape)).try_into()?;
    let mut file =
        PipelinedFile::create(target, attempt, INDEX_AUXILIARY_FILE_NAME, schema).await?;
    let reads = stream::iter(parts.windows()).map(move |window| {
        let (parts, quantizer, threads) = (parts.clone(), quantizer.clone(), threads.clone());
        let read = AbortOnDropHandle::new(tokio::spawn(async move {
            let partitions = parts.read(window).await?;
            let arrange = move |_: Stop<'_>| {
                let filled = partitions.into_par_iter().filter(|codes| !codes.is_empty());
                let arranged = filled.map(|it| stored::arrange(quantizer.clone(), metric, it));
                Ok(arranged.collect::<Result<Vec<_>>>()?.concat())
            };
            threads.run(arrange).await
        }));
        async { read.await? }
    });
    let (mut reads, mut written) = (reads.buffered(WINDOWS_AT_ONCE).boxed(), Checksum::default());
    while let Some(batches) = reads.try_next().await? {
        for batch in batches {
            written += Checksum::of(row_ids(&batch).iter().copied());
            file.write(&batch).await?;
        }
    }
    Ok((file.end_rows().await?, written))
}

/// Ends a file whose rows were written here, as a concatenation of them would end.
async fn finish(mut file: FileWriter, like: Concatenation) -> Result<(String, u64)> {
    like.describe(&mut file).await?;
    Ok((like.name, file.finish().await?.size_bytes))
}

/// `auxiliary.idx` without its rows.
fn codes_file(target: &Target, settings: &Settings, census: &Census) -> Result<Concatenation> {
    let mut rows = IvfModel::empty();
    (census.partitions.iter()).for_each(|partition| rows.add_partition(partition.codes as u32));
    let mut file = ivf_file(INDEX_AUXILIARY_FILE_NAME, &rows)?;
    let buffers = &mut file.global_buffers;
    let model = match &settings.quantizer.trained(&Shape::of(target)?)? {
        Quantizer::Flat(flat) => model(flat, buffers),
        Quantizer::FlatBin(flat) => model(flat, buffers),
        Quantizer::Product(pq) => model(pq, buffers),
        Quantizer::Scalar(sq) => model(sq, buffers),
        Quantizer::Rabit(rq) => model(rq, buffers),
    };
    file.metadata.extend([
        (DISTANCE_TYPE_KEY.into(), settings.metric()?.to_string()),
        (
            STORAGE_METADATA_KEY.into(),
            serde_json::to_string(&[model?])?,
        ),
    ]);
    Ok(file)
}

/// `index.idx` without its rows.
fn graphs_file(target: &Target, settings: &Settings, census: &Census) -> Result<Concatenation> {
    let mut rows = IvfModel::new(settings.centroids()?, Some(census.loss));
    let mut notes = Vec::new();
    for partition in &census.partitions {
        rows.add_partition(partition.graph_rows as u32);
        notes.push(partition.graph_metadata.as_str());
    }
    let notes_key = match settings.graph {
        Some(_) => HNSW::metadata_key(),
        None => FlatIndex::metadata_key(),
    };
    let index = IndexMetadata {
        index_type: target.kind.to_uppercase(),
        distance_type: settings.metric()?.to_string(),
    };
    let mut file = ivf_file(INDEX_FILE_NAME, &rows)?;
    file.metadata.extend([
        (
            INDEX_METADATA_SCHEMA_KEY.into(),
            serde_json::to_string(&index)?,
        ),
        (notes_key.into(), serde_json::to_string(&notes)?),
    ]);
    if settings.model_given {
        file.metadata.push((MODEL_GIVEN_KEY.into(), "true".into()));
    }
    if settings.self_trained {
        file.metadata.push((SELF_TRAINED_KEY.into(), "true".into()));
    }
    Ok(file)
}

fn ivf_file(name: &str, rows: &IvfModel) -> Result<Concatenation> {
    Ok(Concatenation {
        metadata: vec![(IVF_METADATA_KEY.into(), "1".into())],
        global_buffers: vec![pb::Ivf::try_from(rows)?.encode_to_vec().into()],
        ..Concatenation::new(name, Vec::new())
    })
}

/// Adds a quantizer's codebook or rotation to a file's buffers, and gives the rest of it as JSON.
fn model<Q: Quantization>(quantizer: &Q, buffers: &mut Vec<Bytes>) -> Result<String> {
    use QuantizationType::{Product, Rabit};
    let mut model = quantizer.metadata(Some(QuantizationMetadata {
        codebook_position: Some(0),
        codebook: None,
        transposed: matches!(Q::quantization_type(), Product | Rabit),
    }));
    if let Some(bytes) = model.extra_metadata()? {
        buffers.push(bytes);
        model.set_buffer_index(buffers.len() as u32);
    }
    Ok(serde_json::to_string(&model)?)
}
