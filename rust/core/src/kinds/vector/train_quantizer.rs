//! Trains the quantizer that all workers share, on the driver.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, AsArray, FixedSizeListArray};
use arrow::compute::{cast, filter};
use arrow::datatypes::{DataType, Float64Type};
use lance_arrow::FixedSizeListArrayExt;
use lance_index::vector::bq::builder::RabitQuantizer;
use lance_index::vector::bq::{RQBuildParams, RQRotationType};
use lance_index::vector::pq::PQBuildParams;
use lance_index::vector::quantizer::Quantization;
use lance_indexer_kernels::kmeans::KMeans;
use lance_indexer_kernels::{Stop, sq_bounds};
use lance_linalg::distance::DistanceType;

use super::encoder::Residuals;
use super::kernels;
use super::matrix::Matrix;
use super::quantizer::{QuantizerSettings, SQ_BITS};
use super::sample::{Reducer, Sampler, joined};
use super::settings::Settings;
use super::train::require;
use super::vectors::Shape;
use crate::base::error::Result;

/// However wide the vectors are, PQ gets this many for each codeword.
const MIN_SAMPLE_RATE: usize = 64;
const MAX_SQ_SAMPLE: usize = 1 << 20;

/// `settings` has centroids.
pub(super) async fn train(sampler: &Sampler<'_>, settings: &Settings) -> Result<QuantizerSettings> {
    let mut quantizer = settings.quantizer.clone();
    match &mut quantizer {
        QuantizerSettings::Flat => {}
        QuantizerSettings::Product {
            sub_vectors,
            bits,
            kmeans_redos,
            codebook,
        } => {
            let params = PQBuildParams {
                max_iters: settings.max_iters,
                sample_rate: settings.sample_rate,
                kmeans_redos: *kmeans_redos,
                ..PQBuildParams::new(*sub_vectors, *bits)
            };
            *codebook = Some(train_codebook(sampler, settings, params).await?);
        }
        QuantizerSettings::Scalar { bounds } => {
            *bounds = Some(train_bounds(sampler, settings.sample_rate).await?);
        }
        QuantizerSettings::Rabit {
            bits,
            rotation_type,
            ..
        } => return rotation(sampler, *bits, *rotation_type).await,
    }
    Ok(quantizer)
}

/// Keeps only each sampled vector's least and greatest number.
async fn train_bounds(sampler: &Sampler<'_>, sample_rate: usize) -> Result<(f64, f64)> {
    let extents: Reducer<Vec<sq_bounds::Extent>> = Arc::new(|vectors, _| {
        let numbers = cast(vectors.values(), &DataType::Float64)?;
        let rows = numbers.as_primitive::<Float64Type>().values();
        let rows = rows.chunks_exact(vectors.value_length() as usize);
        Ok(rows.take(vectors.len()).map(sq_bounds::extent).collect())
    });
    let size = (sample_rate << SQ_BITS).min(MAX_SQ_SAMPLE);
    let extents = sampler.draw_with(1, size, extents).await?.concat();
    require(sampler, extents.len(), 1, "its quantizer")?;
    let (metric, threads) = (sampler.metric, sampler.target.cores.start()?);
    let choose = move |_: Stop<'_>| Ok(sq_bounds::choose(&extents, kernels::metric(metric)));
    threads.run(choose).await
}

/// Where the sample does not fit the driver, each pass over it keeps and trains some sub-vectors.
async fn train_codebook(
    sampler: &Sampler<'_>,
    settings: &Settings,
    params: PQBuildParams,
) -> Result<Matrix> {
    let (shape, threads) = (Shape::of(sampler.target)?, sampler.target.cores.start()?);
    let (codewords, width) = (
        1 << params.num_bits,
        shape.dimension / params.num_sub_vectors,
    );
    let (metric, capacity) = (sampler.metric, sampler.capacity()?);
    let size = (params.sample_rate * codewords).min(capacity.max(MIN_SAMPLE_RATE * codewords));
    let passes = size
        .min(sampler.estimated_vectors().await?)
        .div_ceil(capacity);
    let step = width * params.num_sub_vectors.div_ceil(passes.max(1));
    let mut residuals = None;
    if settings.quantizer.needs_residuals(metric) {
        let centroids = settings.centroids()?;
        let prepare = move |stop: Stop<'_>| Residuals::new(centroids, stop);
        residuals = Some(Arc::new(threads.clone().run(prepare).await?));
    }
    let mut codebooks = Vec::new();
    for first in (0..shape.dimension).step_by(step) {
        let (kept, residuals) = (first..shape.dimension.min(first + step), residuals.clone());
        let reduce: Reducer<_> = Arc::new(move |vectors, _| match &residuals {
            Some(residuals) => columns(residuals.of(vectors)?, kept.clone()),
            None => columns(vectors, kept.clone()),
        });
        let sample = joined(sampler.draw_with(codewords, size, reduce).await?, &shape)?;
        require(sampler, sample.len(), codewords, "its quantizer")?;
        let params = PQBuildParams {
            num_sub_vectors: sample.value_length() as usize / width,
            ..params.clone()
        };
        let train = move |stop: Stop<'_>| codebook(sample, &params, metric, stop);
        codebooks.push(threads.clone().run(train).await?);
    }
    // A codebook is one sub-vector's codewords after another's, in rows of the vectors' dimension.
    let numbers: Vec<_> = codebooks
        .iter()
        .map(|part| part.values().as_ref())
        .collect();
    let (numbers, dimension) = (arrow::compute::concat(&numbers)?, shape.dimension as i32);
    Matrix::new(&FixedSizeListArray::try_new_from_values(
        numbers, dimension,
    )?)
}

fn codebook(
    sample: FixedSizeListArray,
    params: &PQBuildParams,
    metric: DistanceType,
    stop: Stop<'_>,
) -> Result<FixedSizeListArray> {
    let codewords = 1 << params.num_bits;
    // Under the dot product, the longest vectors are the answers to most queries.
    let outliers = match metric {
        DistanceType::Dot => vec![false; sample.len()],
        _ => kernels::outliers(&sample)?,
    };
    if !kernels::supports(&sample.value_type()) {
        let sample = kernels::without(sample, &outliers, codewords)?;
        return Ok(params.build(&sample, DistanceType::L2)?.codebook);
    }
    let width = sample.value_length() as usize / params.num_sub_vectors;
    let kmeans = KMeans {
        redos: params.kmeans_redos,
        balances: false,
        // In a sub-vector of sparse data, all that is not zero would seem an outlier.
        isolates_outliers: false,
        ..kernels::kmeans(width, DistanceType::L2, params.max_iters, stop)
    };
    kernels::codebook(&sample, &outliers, codewords, kmeans)
}

/// Some neighbouring coordinates of each vector.
fn columns(vectors: FixedSizeListArray, kept: Range<usize>) -> Result<FixedSizeListArray> {
    let dimension = vectors.value_length() as usize;
    if kept.len() == dimension {
        return Ok(vectors);
    }
    let row: Vec<bool> = (0..dimension).map(|at| kept.contains(&at)).collect();
    let numbers = filter(vectors.values(), &row.repeat(vectors.len()).into())?;
    let width = kept.len() as i32;
    Ok(FixedSizeListArray::try_new_from_values(numbers, width)?)
}

async fn rotation(
    sampler: &Sampler<'_>,
    bits: u8,
    rotation_type: RQRotationType,
) -> Result<QuantizerSettings> {
    let no_vectors = Shape::of(sampler.target)?.zeros(0)?;
    let draw = move |_: Stop<'_>| {
        let params = RQBuildParams::with_rotation_type(bits, rotation_type);
        let drawn = RabitQuantizer::build(&no_vectors, DistanceType::L2, &params)?;
        Ok(QuantizerSettings::of(&drawn.into())?.with_seeded_rotation())
    };
    sampler.target.cores.start()?.run(draw).await
}
