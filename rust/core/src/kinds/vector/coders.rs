//! The quantizers that this project's own kernels encode for, with Lance's columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, FixedSizeListArray, Float32Array, UInt8Array};
use arrow::datatypes::{DataType, Field};
use lance_arrow::FixedSizeListArrayExt;
use lance_index::vector::bq::RQRotationType;
use lance_index::vector::bq::builder::RabitQuantizer;
use lance_index::vector::bq::ex_dot::{blocked_ex_code_bytes, pack_blocked_row};
use lance_index::vector::bq::storage::RabitQueryEstimator;
use lance_index::vector::pq::ProductQuantizer;
use lance_index::vector::quantizer::{Quantization, Quantizer};
use lance_index::vector::{PQ_CODE_COLUMN, SQ_CODE_COLUMN};
use lance_indexer_kernels::{codebook, rabit, scaling};
use lance_linalg::distance::DistanceType;

use super::kernels::{self, floats};
use crate::base::error::Result;

pub(super) enum Coder {
    Scalar((f64, f64)),
    Product(codebook::Coder),
    Rabit(rabit::Coder, Box<RabitQuantizer>),
}

impl Coder {
    /// `None` where Lance is to encode, as for float64, whose digits the kernels would lose.
    pub fn new(
        quantizer: &Quantizer,
        centroids: &FixedSizeListArray,
        metric: DistanceType,
    ) -> Result<Option<Self>> {
        Ok(match quantizer {
            _ if centroids.value_type() == DataType::Float64 => None,
            Quantizer::Flat(_) | Quantizer::FlatBin(_) => None,
            Quantizer::Scalar(sq) => Some(Self::Scalar((sq.bounds().start, sq.bounds().end))),
            Quantizer::Product(pq) => Some(Self::product(pq)?),
            Quantizer::Rabit(rq) => Self::rabit(rq, centroids, metric)?,
        })
    }

    fn product(pq: &ProductQuantizer) -> Result<Self> {
        let (width, codewords) = (pq.dimension / pq.num_sub_vectors, floats(&pq.codebook)?);
        let coder = codebook::Coder::new(&codewords, width, pq.num_bits as usize);
        Ok(Self::Product(coder))
    }

    fn rabit(
        rq: &RabitQuantizer,
        centroids: &FixedSizeListArray,
        metric: DistanceType,
    ) -> Result<Option<Self>> {
        let (model, dimension) = (rq.metadata_ref(), centroids.value_length() as usize);
        let is_usual = model.query_estimator == RabitQueryEstimator::RawQuery
            && model.rotation_type == RQRotationType::Fast
            && dimension >= rabit::MIN_DIMENSION
            && rq.code_dim() == dimension;
        let Some(signs) = model.fast_rotation_signs.as_ref().filter(|_| is_usual) else {
            return Ok(None);
        };
        let (metric, centroids) = (kernels::metric(metric), floats(centroids)?.to_vec());
        let coder = rabit::Coder::new(signs, model.num_bits, metric, centroids);
        Ok(Some(Self::Rabit(coder, Box::new(rq.clone()))))
    }

    /// The columns for one vector or more, which are residuals if the quantizer needs those.
    pub fn encode(
        &self,
        vectors: &FixedSizeListArray,
        partitions: &[u32],
    ) -> Result<Vec<(Field, ArrayRef)>> {
        let numbers = floats(vectors)?;
        let (name, codes) = match self {
            Self::Scalar(bounds) => (SQ_CODE_COLUMN, scaling::scalar_codes(&numbers, *bounds)),
            Self::Product(coder) => (PQ_CODE_COLUMN, coder.encode(&numbers)),
            Self::Rabit(coder, rq) => return rabit_columns(coder.encode(&numbers, partitions), rq),
        };
        let codes = lists(codes, vectors.len())?;
        Ok(vec![(
            Field::new(name, codes.data_type().clone(), false),
            codes,
        )])
    }
}

fn lists(bytes: Vec<u8>, rows: usize) -> Result<ArrayRef> {
    let size = (bytes.len() / rows) as i32;
    let lists = FixedSizeListArray::try_new_from_values(UInt8Array::from(bytes), size)?;
    Ok(Arc::new(lists))
}

fn rabit_columns(codes: rabit::Codes, rq: &RabitQuantizer) -> Result<Vec<(Field, ArrayRef)>> {
    let (rows, dimension, extra_bits) = (codes.factors[0].len(), rq.code_dim(), rq.num_bits() - 1);
    let column = |factors: Vec<f32>| Arc::new(Float32Array::from(factors)) as ArrayRef;
    let mut columns = vec![lists(codes.signs, rows)?];
    columns.extend(codes.factors.map(column));
    if extra_bits > 0 {
        let size = blocked_ex_code_bytes(dimension, extra_bits);
        let mut packed = vec![0; rows * size];
        for (steps, packed) in codes.extra.chunks(dimension).zip(packed.chunks_mut(size)) {
            pack_blocked_row(steps, extra_bits, packed);
        }
        columns.push(lists(packed, rows)?);
        columns.extend(codes.extra_factors.map(column));
    }
    let fields = std::iter::once(rq.field()).chain(rq.extra_fields());
    Ok(fields.zip(columns).collect())
}
