//! Trains IVF centroids on the driver.

use arrow::array::{Array, FixedSizeListArray};
use lance::index::vector::ivf::{build_ivf_model, train_ivf_model_from_sample};
use lance_index::progress::noop_progress;
use lance_index::vector::ivf::IvfBuildParams;
use lance_indexer_kernels::Stop;
use lance_indexer_kernels::points::Frame;
use lance_indexer_kernels::sample::Sample;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::clustering::Clustering;
use super::sample::Sampler;
use super::settings::Settings;
use super::vectors::Shape;
use super::{kernels, sizing};
use crate::base::error::{Error, ErrorKind, Result};

/// Up to `count` centroids from a sample of up to `most` vectors, and how many that sample had.
pub(super) async fn centroids(
    sampler: &Sampler<'_>,
    settings: &Settings,
    count: usize,
    most: usize,
) -> Result<(FixedSizeListArray, usize)> {
    let (target, metric) = (sampler.target, sampler.metric);
    let shape = Shape::of(target)?;
    if count == 1 && !settings.quantizer.needs_residuals(metric) {
        // Every vector falls into the only partition, wherever its centroid lies.
        return Ok((shape.zeros(1)?, 0));
    }
    let size = most.min(count * settings.sample_rate);
    if shape.is_binary() || settings.streaming_rate().is_some() {
        return Ok((by_lance(sampler, settings, count, size).await?, size));
    }

    let like = (sampler.draw(1, Frame::wanted_vectors(shape.dimension, count))).await?;
    if like.is_empty() {
        count_for(sampler, settings, count, 0)?;
    }
    let (max_iters, threads) = (settings.max_iters, target.cores.start()?);
    let prepare = move |_: Stop<'_>| Clustering::new(&like, count, metric, max_iters);
    let clustering = threads.clone().run(prepare).await?;
    let parts = sampler.draw_with(count, size, clustering.reducer()).await?;
    let found = parts.iter().map(Sample::count).sum();
    let count = count_for(sampler, settings, count, found)?;
    let train = move |stop: Stop<'_>| kernels::distinct(&clustering.train(parts, count, stop)?);
    Ok((threads.run(train).await?, found))
}

/// How many centroids a sample of `found` vectors gets, which was drawn for `count`.
fn count_for(
    sampler: &Sampler<'_>,
    settings: &Settings,
    count: usize,
    found: usize,
) -> Result<usize> {
    let count = match found < count {
        // The rows that a default count went by are mostly null.
        true => sizing::partitions_by_rows(sampler.target, settings, found)?,
        false => count,
    };
    require(sampler, found, count, format!("{count} partitions"))?;
    Ok(count)
}

/// For vectors of bits, and for Lance's streaming trainer.
async fn by_lance(
    sampler: &Sampler<'_>,
    settings: &Settings,
    count: usize,
    size: usize,
) -> Result<FixedSizeListArray> {
    let (target, metric) = (sampler.target, sampler.metric);
    let (dimension, streaming_rate) = (Shape::of(target)?.dimension, settings.streaming_rate());
    // The streaming trainer draws its own samples, so this one only shows that there are enough.
    let size = streaming_rate.map_or(size, |_| 2 * count);
    let sample = sampler.draw(count, size).await?;
    let params = IvfBuildParams {
        max_iters: settings.max_iters,
        sample_rate: settings.sample_rate,
        streaming_sample_rate: streaming_rate,
        ..IvfBuildParams::new(count_for(sampler, settings, count, sample.len())?)
    };
    let (dataset, path) = (target.dataset.clone(), target.column.path.clone());
    // Lance samples a whole table faster.
    let is_subset = sampler.fragments.len() < dataset.count_fragments();
    let fragments = is_subset.then(|| sampler.fragments.to_vec());
    let train = async move {
        let progress = noop_progress();
        if streaming_rate.is_none() {
            return train_ivf_model_from_sample(sample, metric, &params, progress).await;
        }
        let fragments = fragments.as_deref();
        build_ivf_model(
            &dataset, &path, dimension, metric, &params, fragments, progress,
        )
        .await
    };
    // Lance's k-means never yields. On a thread of its own it holds up neither other tasks nor a
    // caller who cancels.
    let runtime = Handle::current();
    let model = spawn_blocking(move || runtime.block_on(train)).await??;
    (model.centroids).ok_or_else(|| Error::internal("k-means gave no centroids"))
}

/// Refuses a sample of `found` vectors, which is all that there are, if `what` needs more.
pub(super) fn require(
    Sampler { target, .. }: &Sampler<'_>,
    found: usize,
    least: usize,
    what: impl std::fmt::Display,
) -> Result<()> {
    if found >= least {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::TooFewRows,
        format!(
            "too few rows to train: an {} index needs at least {least} vectors for {what}, \
             and column {} has {found}",
            target.kind, target.column.path
        ),
    ))
}
