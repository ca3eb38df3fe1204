//! What the table's manifest records of a vector segment.

use std::collections::{BTreeMap, HashMap};

use lance_index::pb::vector_index_details::{Compression, rabit_quantization::RotationType};
use lance_index::pb::{VectorIndexDetails, VectorMetricType};
use lance_index::vector::ivf::IvfBuildParams;
use lance_index::vector::quantizer::QuantizationType;
use lance_linalg::distance::DistanceType;
use lance_table::format::IndexMetadata;
use prost::Message;
use prost_types::Any;
use uuid::Uuid;

use super::quantizer::QuantizerSettings;
use super::settings::{KINDS, Settings};
use crate::base::error::{Error, Result};
use crate::format::output::Output;

/// The hints that are options too. Lance has none for the last two, and ignores ours.
const OPTION_HINTS: [(&str, &str); 5] = [
    ("max_iters", "lance.ivf.max_iters"),
    ("sample_rate", "lance.ivf.sample_rate"),
    ("kmeans_redos", "lance.pq.kmeans_redos"),
    ("num_partitions", NUM_PARTITIONS),
    ("streaming_sample_rate", STREAMING_SAMPLE_RATE),
];
const NUM_PARTITIONS: &str = "io.lanceindexer.num_partitions";
const STREAMING_SAMPLE_RATE: &str = "io.lanceindexer.streaming_sample_rate";

/// An output with these files, and the details and version that Lance gives such an index.
pub(super) fn output(settings: &Settings, uuid: Uuid, files: Vec<(String, u64)>) -> Result<Output> {
    let graph = settings.graph.as_ref().map(|graph| graph.params());
    let details = VectorIndexDetails {
        metric_type: VectorMetricType::from(settings.metric()?).into(),
        target_partition_size: settings.target_partition_size.unwrap_or(0) as u64,
        hnsw_index_config: graph.as_ref().map(Into::into),
        compression: Some(settings.quantizer.compression()),
        runtime_hints: hints(settings),
    };
    let version = settings.kind()?.index_type.version();
    Ok(Output::new(uuid, Any::from_msg(&details)?, version, files))
}

/// The build preferences that Lance reads back when it trains the index itself.
fn hints(settings: &Settings) -> HashMap<String, String> {
    let ivf = IvfBuildParams::default();
    let (max_iters, sample_rate) = (Some(settings.max_iters), Some(settings.sample_rate));
    let graph = settings.graph.as_ref().map(|graph| graph.params());
    let mut hints = vec![
        ("lance.ivf.max_iters", max_iters),
        ("lance.ivf.sample_rate", sample_rate),
        (
            "lance.ivf.shuffle_partition_batches",
            Some(ivf.shuffle_partition_batches),
        ),
        (
            "lance.ivf.shuffle_partition_concurrency",
            Some(ivf.shuffle_partition_concurrency),
        ),
        (
            "lance.hnsw.prefetch_distance",
            graph.and_then(|graph| graph.prefetch_distance),
        ),
        (NUM_PARTITIONS, settings.num_partitions),
        (STREAMING_SAMPLE_RATE, settings.streaming_sample_rate),
    ];
    match settings.quantizer {
        QuantizerSettings::Product { kmeans_redos, .. } => hints.extend([
            ("lance.pq.max_iters", max_iters),
            ("lance.pq.sample_rate", sample_rate),
            ("lance.pq.kmeans_redos", Some(kmeans_redos)),
        ]),
        QuantizerSettings::Scalar { .. } => hints.push(("lance.sq.sample_rate", sample_rate)),
        QuantizerSettings::Flat | QuantizerSettings::Rabit { .. } => {}
    }
    hints
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_string(), value?.to_string())))
        .chain([("lance.skip_transpose".to_string(), false.to_string())])
        .collect()
}

fn details_of(segment: &IndexMetadata) -> Result<VectorIndexDetails> {
    let details = (segment.index_details.as_ref())
        .filter(|details| details.type_url.ends_with("VectorIndexDetails"))
        .ok_or_else(|| Error::internal("the segment is not a vector index"))?;
    Ok(VectorIndexDetails::decode(details.value.as_slice())?)
}

pub(super) fn kind_of(segment: &IndexMetadata) -> Option<&'static str> {
    let details = details_of(segment).ok()?;
    let quantization = match details.compression {
        None | Some(Compression::Flat(_)) => QuantizationType::Flat,
        Some(Compression::Pq(_)) => QuantizationType::Product,
        Some(Compression::Sq(_)) => QuantizationType::Scalar,
        Some(Compression::Rq(_)) => QuantizationType::Rabit,
    };
    let has_graph = details.hnsw_index_config.is_some();
    let mut kinds = KINDS.iter();
    let kind = kinds.find(|kind| (kind.has_graph, kind.quantization) == (has_graph, quantization));
    kind.map(|kind| kind.name)
}

pub(super) fn has_graph(segment: &IndexMetadata) -> bool {
    details_of(segment).is_ok_and(|details| details.hnsw_index_config.is_some())
}

pub(super) fn metric_of(segment: &IndexMetadata) -> Result<DistanceType> {
    Ok(details_of(segment)?.metric_type().into())
}

pub(super) fn options_of(segment: &IndexMetadata) -> Result<BTreeMap<String, String>> {
    let details = details_of(segment)?;
    let mut options = BTreeMap::from([("metric".into(), metric_of(segment)?.to_string())]);
    let mut numbers = vec![("target_partition_size", details.target_partition_size)];
    if let Some(graph) = details.hnsw_index_config {
        numbers.push(("m", graph.max_connections.into()));
        numbers.push(("ef_construction", graph.construction_ef.into()));
        numbers.push(("max_level", graph.max_level.into()));
    }
    match details.compression {
        None | Some(Compression::Flat(_)) => {}
        Some(Compression::Pq(pq)) => {
            numbers.push(("num_bits", pq.num_bits.into()));
            numbers.push(("num_sub_vectors", pq.num_sub_vectors.into()));
        }
        Some(Compression::Sq(sq)) => numbers.push(("num_bits", sq.num_bits.into())),
        Some(Compression::Rq(rq)) => {
            numbers.push(("num_bits", rq.num_bits.into()));
            let rotation = match rq.rotation_type() {
                RotationType::Fast => "fast",
                RotationType::Matrix => "matrix",
            };
            options.insert("rotation_type".into(), rotation.into());
        }
    }
    // Zero stands for a number that was not recorded.
    let recorded = numbers.into_iter().filter(|(_, number)| *number > 0);
    options.extend(recorded.map(|(name, number)| (name.into(), number.to_string())));
    for (name, hint) in OPTION_HINTS {
        if let Some(value) = details.runtime_hints.get(hint) {
            options.insert(name.into(), value.clone());
        }
    }
    Ok(options)
}
