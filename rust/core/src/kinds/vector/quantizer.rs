//! How vectors become codes. A new quantizer is a variant here, and an arm where it is matched.

use arrow::array::{Array, RecordBatch};
use lance_index::pb::vector_index_details::{Compression, FlatCompression};
use lance_index::vector::bq::builder::RabitQuantizer;
use lance_index::vector::bq::storage::RabitQuantizationMetadata;
use lance_index::vector::bq::{RQBuildParams, RQRotationType};
use lance_index::vector::flat::index::{FlatBinQuantizer, FlatQuantizer};
use lance_index::vector::pq::{PQBuildParams, ProductQuantizer};
use lance_index::vector::quantizer::{Quantization, QuantizationType, Quantizer};
use lance_index::vector::sq::ScalarQuantizer;
use lance_index::vector::sq::builder::SQBuildParams;
use lance_index::vector::storage::StorageBuilder;
use lance_linalg::distance::DistanceType;
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};
use serde::{Deserialize, Serialize};

use super::matrix::{Matrix, Numbers};
use super::vectors::Shape;
use crate::base::error::{Error, Result};
use crate::base::options::Options;
use crate::table::Target;
use crate::table::values::VALUE;

/// The only width of scalar codes that Lance writes.
pub(super) const SQ_BITS: u16 = 8;

/// A quantizer's options, and its model once it is trained.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum QuantizerSettings {
    Flat,
    Product {
        sub_vectors: usize,
        bits: usize,
        kmeans_redos: usize,
        codebook: Option<Matrix>,
    },
    Scalar {
        bounds: Option<(f64, f64)>,
    },
    Rabit {
        bits: u8,
        rotation_type: RQRotationType,
        rotation: Option<Box<Rotation>>,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Rotation {
    metadata: RabitQuantizationMetadata,
    /// Lance leaves a dense rotation out of the serialized metadata.
    matrix: Option<Matrix>,
}

impl QuantizerSettings {
    pub fn take(
        quantization: QuantizationType,
        target: &Target,
        shape: &Shape,
        options: &mut Options,
    ) -> Result<Self> {
        match quantization {
            QuantizationType::Flat | QuantizationType::FlatBin => Ok(Self::Flat),
            QuantizationType::Product => take_product(target, shape, options),
            QuantizationType::Scalar => take_scalar(options),
            QuantizationType::Rabit => take_rabit(target, shape, options),
        }
    }

    /// A trained quantizer, for a plan.
    pub fn of(quantizer: &Quantizer) -> Result<Self> {
        Ok(match quantizer {
            Quantizer::Flat(_) | Quantizer::FlatBin(_) => Self::Flat,
            Quantizer::Product(pq) => Self::Product {
                sub_vectors: pq.num_sub_vectors,
                bits: pq.num_bits as usize,
                kmeans_redos: PQBuildParams::default().kmeans_redos,
                codebook: Some(Matrix::new(&pq.codebook)?),
            },
            Quantizer::Scalar(sq) => Self::Scalar {
                bounds: Some((sq.bounds().start, sq.bounds().end)),
            },
            Quantizer::Rabit(rq) => {
                let metadata = rq.metadata(None);
                let matrix = metadata.rotate_mat.as_ref().map(Matrix::new).transpose()?;
                Self::Rabit {
                    bits: metadata.num_bits,
                    rotation_type: metadata.rotation_type,
                    rotation: Some(Box::new(Rotation { metadata, matrix })),
                }
            }
        })
    }

    /// The trained quantizer that every worker encodes with.
    pub fn trained(&self, shape: &Shape) -> Result<Quantizer> {
        // Codes are the nearest by L2 whatever the metric, as on one node. Choosing them by dot
        // product, as a quantizer read from an index would, favours long codewords and loses recall.
        const METRIC: DistanceType = DistanceType::L2;
        let dimension = shape.dimension;
        Ok(match self {
            Self::Flat if shape.is_binary() => {
                FlatBinQuantizer::new(dimension, DistanceType::Hamming).into()
            }
            Self::Flat => FlatQuantizer::new(dimension, METRIC).into(),
            Self::Product {
                sub_vectors,
                bits,
                codebook,
                ..
            } => {
                let codebook = codebook.as_ref().ok_or_else(untrained)?.rows()?;
                ProductQuantizer::new(*sub_vectors, *bits as u32, dimension, codebook, METRIC)
                    .into()
            }
            Self::Scalar { bounds } => {
                let (least, most) = bounds.ok_or_else(untrained)?;
                ScalarQuantizer::with_bounds(SQ_BITS, dimension, least..most).into()
            }
            Self::Rabit { rotation, .. } => {
                let rotation = rotation.as_ref().ok_or_else(untrained)?;
                let mut metadata = rotation.metadata.clone();
                metadata.rotate_mat = rotation.matrix.as_ref().map(Matrix::rows).transpose()?;
                RabitQuantizer::from_metadata(&metadata, METRIC)?
            }
        })
    }

    pub fn is_trained(&self) -> bool {
        match self {
            Self::Flat => false,
            Self::Product { codebook, .. } => codebook.is_some(),
            Self::Scalar { bounds } => bounds.is_some(),
            Self::Rabit { rotation, .. } => rotation.is_some(),
        }
    }

    /// Whether codes describe a vector's offset from its centroid.
    pub fn needs_residuals(&self, metric: DistanceType) -> bool {
        match self {
            Self::Flat | Self::Scalar { .. } => false,
            Self::Product { .. } => ProductQuantizer::use_residual(metric),
            Self::Rabit { .. } => true,
        }
    }

    /// About how large a vector's code is.
    pub fn code_bytes(&self, shape: &Shape) -> usize {
        match self {
            Self::Flat => shape.vector_bytes(),
            Self::Product {
                sub_vectors, bits, ..
            } => sub_vectors * bits / 8,
            Self::Scalar { .. } => shape.dimension,
            Self::Rabit { bits, .. } => shape.dimension * usize::from(*bits) / 8,
        }
    }

    /// Whether a partition's codes are stored row by row. Lance transposes the others for its scans.
    pub fn is_row_major(&self) -> bool {
        matches!(self, Self::Flat | Self::Scalar { .. })
    }

    /// Lance draws a fast rotation's signs afresh, and all else in a model follows from the table.
    pub fn with_seeded_rotation(mut self) -> Self {
        if let Self::Rabit {
            rotation: Some(rotation),
            ..
        } = &mut self
            && let Some(signs) = &mut rotation.metadata.fast_rotation_signs
        {
            SmallRng::seed_from_u64(0).fill_bytes(signs);
        }
        self
    }

    /// What a segment's details record of it.
    pub fn compression(&self) -> Compression {
        match self {
            Self::Flat => Compression::Flat(FlatCompression {}),
            Self::Product {
                sub_vectors, bits, ..
            } => Compression::Pq((&PQBuildParams::new(*sub_vectors, *bits)).into()),
            Self::Scalar { .. } => Compression::Sq((&SQBuildParams::default()).into()),
            Self::Rabit {
                bits,
                rotation_type,
                ..
            } => {
                Compression::Rq((&RQBuildParams::with_rotation_type(*bits, *rotation_type)).into())
            }
        }
    }
}

/// Codes in the form that Lance searches.
pub(super) fn storage<Q: Quantization>(
    quantizer: Q,
    metric: DistanceType,
    codes: Vec<RecordBatch>,
) -> Result<Q::Storage> {
    Ok(StorageBuilder::new(VALUE.into(), metric, quantizer, None)?.build(codes)?)
}

pub(super) fn untrained() -> Error {
    Error::invalid("the plan holds no trained vector model")
}

fn take_product(
    target: &Target,
    shape: &Shape,
    options: &mut Options,
) -> Result<QuantizerSettings> {
    let dimension = shape.dimension;
    let bits = options.parsed("num_bits", "4 or 8", |text| {
        text.parse().ok().filter(|bits| matches!(bits, 4 | 8))
    })?;
    let bits: usize = bits.unwrap_or(8);
    // Four-bit codes are stored in pairs.
    let fits = |count: usize| dimension.is_multiple_of(count) && (count * bits).is_multiple_of(8);
    let by_default = [8, 4, 2, 1]
        .into_iter()
        .filter(|&width| dimension.is_multiple_of(width))
        .map(|width| dimension / width)
        .find(|&count| fits(count));
    let codebook = options.parsed("pq_codebook", "a JSON array of numbers", Numbers::parse)?;
    let of_codebook = (codebook.as_ref()).and_then(|given| match given.shape[..] {
        [sub_vectors, codewords, _] if codewords == 1 << bits => Some(sub_vectors),
        _ => None,
    });
    let sub_vectors = (options.number("num_sub_vectors", 1..=dimension)?)
        .or(of_codebook)
        .or(by_default)
        .unwrap_or(dimension);
    if !fits(sub_vectors) {
        let and_even = if bits == 4 { " and be even" } else { "" };
        return Err(Error::invalid(format!(
            "num_sub_vectors is {sub_vectors}, but must divide the dimension {dimension} of \
             column {}{and_even}",
            target.column.path
        )));
    }
    let expected = [sub_vectors, 1 << bits, dimension / sub_vectors];
    let codebook = codebook.map(|given| {
        // As pylance does, this reads the numbers of a list of vectors in order, whatever its width.
        let fits = given.shape.len() < 3 || given.shape == expected;
        let rows = given.vectors(shape);
        (rows.filter(|rows| fits && rows.len() == 1 << bits)).ok_or_else(|| {
            Error::invalid(format!(
                "option pq_codebook has the shape {:?}, but must be {expected:?} numbers that \
                 fit {}: sub-vectors, codewords and their dimension",
                given.shape, shape.element
            ))
        })
    });
    let codebook = codebook.transpose()?;
    let kmeans_redos = options.number("kmeans_redos", 1..=100)?;
    Ok(QuantizerSettings::Product {
        sub_vectors,
        bits,
        kmeans_redos: kmeans_redos.unwrap_or(PQBuildParams::default().kmeans_redos),
        codebook: codebook.as_ref().map(Matrix::new).transpose()?,
    })
}

fn take_scalar(options: &mut Options) -> Result<QuantizerSettings> {
    options.parsed("num_bits", SQ_BITS, |text| {
        text.parse().ok().filter(|bits: &u16| *bits == SQ_BITS)
    })?;
    let bounds = options.parsed("sq_bounds", "[least, most] in JSON", |text| {
        let (least, most): (f64, f64) = serde_json::from_str(text).ok()?;
        (least < most).then_some((least, most))
    })?;
    Ok(QuantizerSettings::Scalar { bounds })
}

fn take_rabit(target: &Target, shape: &Shape, options: &mut Options) -> Result<QuantizerSettings> {
    if !shape.dimension.is_multiple_of(8) {
        let wanted = "a dimension that 8 divides";
        return Err(target.column.wrong_type(target.kind, wanted));
    }
    let bits = options.number("num_bits", 1..=9)?;
    let rotation_type = options.parsed("rotation_type", "fast or matrix", |text| {
        text.parse::<RQRotationType>().ok()
    })?;
    let expected = "the JSON of a RaBitQ model, as Lance writes it";
    let model = options.parsed("rabitq_model", expected, |text| {
        serde_json::from_str::<RabitQuantizationMetadata>(text).ok()
    })?;
    let defaults = RQBuildParams::default();
    let Some(model) = model else {
        return Ok(QuantizerSettings::Rabit {
            bits: bits.unwrap_or(defaults.num_bits),
            rotation_type: rotation_type.unwrap_or(defaults.rotation_type),
            rotation: None,
        });
    };
    let params = RQBuildParams {
        num_bits: bits.unwrap_or(model.num_bits),
        rotation_type: model.rotation_type,
        rotation: Some(model),
    };
    let checked = RabitQuantizer::build(&shape.zeros(0)?, DistanceType::L2, &params)?;
    QuantizerSettings::of(&checked.into())
}
