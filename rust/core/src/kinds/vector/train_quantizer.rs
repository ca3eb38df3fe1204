//! Trains the quantizer that all workers share, on the driver.

use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use lance_index::vector::bq::builder::RabitQuantizer;
use lance_index::vector::bq::{RQBuildParams, RQRotationType};
use lance_index::vector::quantizer::Quantization;
use lance_indexer_kernels::{Stop, sq_bounds};
use lance_linalg::distance::DistanceType;

use super::codebooks::{self, Shares};
use super::kernels;
use super::quantizer::{QuantizerSettings, SQ_BITS};
use super::sample::{Reducer, Sampler};
use super::settings::Settings;
use super::train::require;
use super::vectors::Shape;
use crate::base::error::Result;

const MAX_SQ_SAMPLE: usize = 1 << 20;

/// `settings` has centroids.
pub(super) async fn train(sampler: &Sampler<'_>, settings: &Settings) -> Result<QuantizerSettings> {
    if let Some(shares) = Shares::fewest(sampler, settings).await? {
        let mut trained = Vec::new();
        for nth in 0..shares.count {
            trained.push(shares.train(sampler, settings, nth).await?.rows()?);
        }
        return codebooks::join(sampler, settings, trained);
    }
    match settings.quantizer {
        QuantizerSettings::Scalar { .. } => Ok(QuantizerSettings::Scalar {
            bounds: Some(train_bounds(sampler, settings.sample_rate).await?),
        }),
        QuantizerSettings::Rabit {
            bits,
            rotation_type,
            ..
        } => rotation(sampler, bits, rotation_type).await,
        _ => Ok(settings.quantizer.clone()),
    }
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
