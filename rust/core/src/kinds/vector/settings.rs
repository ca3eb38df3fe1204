//! The checked options and the model of a vector index.

use arrow::array::{Array, FixedSizeListArray};
use lance_index::IndexType;
use lance_index::vector::bq::RQRotationType;
use lance_index::vector::hnsw::builder::HnswBuildParams;
use lance_index::vector::ivf::IvfBuildParams;
use lance_index::vector::quantizer::QuantizationType;
use lance_linalg::distance::DistanceType;
use serde::{Deserialize, Serialize};

use super::matrix::{Matrix, Numbers};
use super::quantizer::QuantizerSettings;
use super::sizing;
use super::vectors::Shape;
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::options::Options;
use crate::table::Target;

pub(super) const MAX_PARTITIONS: usize = 1 << 20;
const MAX_ITERS: usize = 1000;
const MAX_SAMPLE_RATE: usize = 1 << 16;
/// A node's links cost the cube of this.
const MAX_M: usize = 256;
const MAX_EF_CONSTRUCTION: usize = 4096;
/// Lance draws a dense rotation in a time that grows with the fourth power of this.
const MAX_MATRIX_DIMENSION: usize = 1536;

/// Where options come from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    User,
    /// A committed segment, which is extended as it is, past the limits too.
    Segment,
}

impl Origin {
    fn limit(self, limit: usize) -> usize {
        match self {
            Self::User => limit,
            Self::Segment => usize::MAX,
        }
    }
}

/// A pair of sub-index and quantizer that Lance can read.
pub(super) struct VectorKind {
    pub name: &'static str,
    pub has_graph: bool,
    pub quantization: QuantizationType,
    pub index_type: IndexType,
}

const fn kind(
    name: &'static str,
    has_graph: bool,
    quantization: QuantizationType,
    index_type: IndexType,
) -> VectorKind {
    VectorKind {
        name,
        has_graph,
        quantization,
        index_type,
    }
}

pub(super) static KINDS: [VectorKind; 7] = {
    use QuantizationType::{Flat, Product, Rabit, Scalar};
    [
        kind("ivf_flat", false, Flat, IndexType::IvfFlat),
        kind("ivf_pq", false, Product, IndexType::IvfPq),
        kind("ivf_sq", false, Scalar, IndexType::IvfSq),
        kind("ivf_rq", false, Rabit, IndexType::IvfRq),
        kind("ivf_hnsw_flat", true, Flat, IndexType::IvfHnswFlat),
        kind("ivf_hnsw_pq", true, Product, IndexType::IvfHnswPq),
        kind("ivf_hnsw_sq", true, Scalar, IndexType::IvfHnswSq),
    ]
};

impl VectorKind {
    fn named(name: &str) -> Result<&'static Self> {
        (KINDS.iter().find(|kind| kind.name == name))
            .ok_or_else(|| Error::invalid(format!("{name} is not a kind of vector index")))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Settings {
    kind: String,
    metric: String,
    /// The user's count. Without one it follows the table's size, at each training.
    pub num_partitions: Option<usize>,
    pub target_partition_size: Option<usize>,
    pub max_iters: usize,
    pub sample_rate: usize,
    pub streaming_sample_rate: Option<usize>,
    pub graph: Option<GraphSettings>,
    #[serde(rename = "quantizing")]
    pub quantizer: QuantizerSettings,
    pub centroids: Option<Matrix>,
    /// Whether the user gave some of the model.
    pub model_given: bool,
    /// Whether this library is known to have trained all of the model from the table's rows.
    #[serde(default)]
    pub self_trained: bool,
    /// Whether the model is that of a committed segment.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_adopted: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct GraphSettings {
    m: usize,
    ef_construction: usize,
    max_level: u16,
}

impl Settings {
    pub fn take(target: &Target, options: &mut Options, origin: Origin) -> Result<Self> {
        let kind = VectorKind::named(target.kind)?;
        let shape = Shape::of(target)?;
        let metric = take_metric(target, kind, &shape, options)?;
        let expected = format!("auto or a number from 1 to {MAX_PARTITIONS}");
        let num_partitions = options.parsed("num_partitions", expected, |text| {
            if text.eq_ignore_ascii_case("auto") {
                return Some(None);
            }
            let count = text.parse().ok()?;
            (1..=MAX_PARTITIONS).contains(&count).then_some(Some(count))
        })?;
        let num_partitions = num_partitions.flatten();
        let expected = format!("a JSON array of vectors of {} numbers", shape.dimension);
        let centroids = options.parsed("ivf_centroids", expected, |text| {
            let given = Numbers::parse(text)?;
            let fits = given.shape.len() == 1 || given.shape.last() == Some(&shape.dimension);
            given.vectors(&shape).filter(|_| fits)
        })?;
        if let (Some(count), Some(centroids)) = (num_partitions, &centroids)
            && count != centroids.len()
        {
            return Err(Error::invalid(format!(
                "num_partitions is {count}, but ivf_centroids has {} vectors",
                centroids.len()
            )));
        }
        let quantizer = QuantizerSettings::take(kind.quantization, target, &shape, options)?;
        if origin == Origin::User {
            check_model_size(num_partitions, &quantizer, &shape)?;
            let count = num_partitions.or(centroids.as_ref().map(Array::len));
            sizing::check_centroids(target, &shape, count.unwrap_or(0))?;
        }
        let defaults = IvfBuildParams::default();
        let model_given = centroids.is_some() || quantizer.is_trained();
        let max_iters = options.number("max_iters", 1..=origin.limit(MAX_ITERS))?;
        let sample_rates = 1..=origin.limit(MAX_SAMPLE_RATE);
        let sample_rate = options.number("sample_rate", sample_rates.clone())?;
        let graph = (kind.has_graph).then(|| GraphSettings::take(options, origin));
        Ok(Self {
            kind: kind.name.into(),
            metric: metric.into(),
            num_partitions,
            target_partition_size: options.number("target_partition_size", 1..=1 << 30)?,
            max_iters: max_iters.unwrap_or(defaults.max_iters),
            sample_rate: sample_rate.unwrap_or(defaults.sample_rate),
            streaming_sample_rate: options.number("streaming_sample_rate", sample_rates)?,
            graph: graph.transpose()?,
            model_given,
            self_trained: !model_given,
            is_adopted: false,
            quantizer,
            centroids: centroids.as_ref().map(Matrix::new).transpose()?,
        })
    }

    pub fn kind(&self) -> Result<&'static VectorKind> {
        VectorKind::named(&self.kind)
    }

    pub fn metric(&self) -> Result<DistanceType> {
        Ok(DistanceType::try_from(self.metric.as_str())?)
    }

    /// The rate at which Lance's streaming trainer is to sample, if the user asked for it.
    pub fn streaming_rate(&self) -> Option<usize> {
        (self.streaming_sample_rate).filter(|rate| *rate < self.sample_rate)
    }

    pub fn centroids(&self) -> Result<FixedSizeListArray> {
        let centroids = self.centroids.as_ref();
        centroids.ok_or_else(super::quantizer::untrained)?.rows()
    }
}

fn check_model_size(
    num_partitions: Option<usize>,
    quantizer: &QuantizerSettings,
    shape: &Shape,
) -> Result<()> {
    let count = num_partitions.unwrap_or(0);
    let what = format!("the table of centroids for num_partitions={count}");
    limits::CENTROID_BYTES.check(count * shape.vector_bytes(), what)?;
    match quantizer {
        QuantizerSettings::Rabit {
            rotation_type: RQRotationType::Matrix,
            ..
        } if shape.dimension > MAX_MATRIX_DIMENSION => Err(Error::invalid(format!(
            "rotation_type=matrix takes a dimension of at most {MAX_MATRIX_DIMENSION}, not {}; \
             use rotation_type=fast",
            shape.dimension
        ))),
        _ => Ok(()),
    }
}

fn take_metric(
    target: &Target,
    kind: &VectorKind,
    shape: &Shape,
    options: &mut Options,
) -> Result<&'static str> {
    let allowed: &[&str] = match (shape.is_binary(), shape.multiple) {
        (false, false) => &["l2", "cosine", "dot"],
        (false, true) => &["cosine"],
        (true, false) if kind.quantization == QuantizationType::Flat => &["hamming"],
        (true, _) => return Err(target.column.wrong_type(kind.name, "vectors of floats")),
    };
    match options.choice("metric", &["l2", "euclidean", "cosine", "dot", "hamming"])? {
        None => Ok(allowed[0]),
        Some("euclidean") if allowed.contains(&"l2") => Ok("l2"),
        Some(metric) if allowed.contains(&metric) => Ok(metric),
        Some(metric) => Err(Error::invalid(format!(
            "metric {metric} does not apply to column {} of type {}; use {}",
            target.column.path,
            target.column.data_type,
            allowed.join(" or ")
        ))),
    }
}

impl GraphSettings {
    fn take(options: &mut Options, origin: Origin) -> Result<Self> {
        let defaults = HnswBuildParams::default();
        let m = (options.number("m", 4..=origin.limit(MAX_M))?).unwrap_or(defaults.m);
        let ef_construction =
            options.number("ef_construction", m..=origin.limit(MAX_EF_CONSTRUCTION))?;
        Ok(Self {
            m,
            ef_construction: ef_construction.unwrap_or(defaults.ef_construction.max(m)),
            max_level: (options.number("max_level", 1..=64)?).unwrap_or(defaults.max_level),
        })
    }

    pub fn params(&self) -> HnswBuildParams {
        HnswBuildParams {
            m: self.m,
            ef_construction: self.ef_construction,
            max_level: self.max_level,
            ..HnswBuildParams::default()
        }
    }
}
