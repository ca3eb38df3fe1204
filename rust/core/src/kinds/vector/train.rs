//! Trains the one model that all workers share.

use arrow::array::{Array, FixedSizeListArray};
use lance::index::vector::ivf::{build_ivf_model, train_ivf_model_from_sample};
use lance_index::progress::noop_progress;
use lance_index::vector::ivf::IvfBuildParams;
use lance_index::vector::ivf::builder::recommended_num_partitions;
use lance_indexer_kernels::Stop;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::matrix::Matrix;
use super::sample::Sampler;
use super::settings::Settings;
use super::vectors::Shape;
use super::{kernels, train_quantizer};
use crate::base::cores::stopped;
use crate::base::error::{Error, ErrorKind, Result};

/// However wide the vectors are, k-means gets this many for each centroid.
const MIN_SAMPLE_RATE: usize = 32;
/// The budget does not make IVF partitions smaller than this, or more than Lance ever would.
const MIN_PARTITION_BYTES: usize = 16 << 20;
const MAX_AUTO_PARTITIONS: usize = 4096;

/// Trains on this node what the settings lack.
pub(super) async fn complete(sampler: &Sampler<'_>, mut settings: Settings) -> Result<Settings> {
    if settings.centroids.is_none() {
        settings.centroids = Some(Matrix::new(&centroids(sampler, &settings).await?)?);
    }
    if !settings.quantizer.is_trained() {
        settings.quantizer = train_quantizer::train(sampler, &settings).await?;
    }
    Ok(settings)
}

/// How many IVF partitions the rows get.
pub(super) async fn partition_count(sampler: &Sampler<'_>, settings: &Settings) -> Result<usize> {
    let by_rows = partitions_by_rows(settings, sampler.rows()?)?;
    if settings.num_partitions.is_some() || settings.target_partition_size.is_some() {
        return Ok(by_rows);
    }
    // A graph's build holds an IVF partition whole, and so does every search of any kind. Both
    // copy it once, and the largest is a few times the mean.
    let target = sampler.target;
    let code_bytes = settings.quantizer.code_bytes(&Shape::of(target)?);
    let partition_bytes = (target.memory_budget / 4).max(MIN_PARTITION_BYTES);
    let by_bytes = (sampler.estimated_vectors().await? * code_bytes).div_ceil(partition_bytes);
    Ok(by_rows.max(by_bytes.min(MAX_AUTO_PARTITIONS)))
}

fn partitions_by_rows(settings: &Settings, rows: usize) -> Result<usize> {
    let size = settings.target_partition_size;
    let size = size.unwrap_or(settings.kind()?.index_type.target_partition_size());
    let chosen = settings.num_partitions;
    Ok(chosen.unwrap_or_else(|| recommended_num_partitions(rows, size)))
}

/// How many of `wanted` vectors the driver samples for `count` centroids.
pub(super) fn sample_size(sampler: &Sampler<'_>, count: usize, wanted: usize) -> Result<usize> {
    Ok(wanted.min(sampler.capacity()?.max(count * MIN_SAMPLE_RATE)))
}

async fn centroids(sampler: &Sampler<'_>, settings: &Settings) -> Result<FixedSizeListArray> {
    let (target, metric) = (sampler.target, sampler.metric);
    let shape = Shape::of(target)?;
    let mut count = partition_count(sampler, settings).await?;
    if count == 1 && !settings.quantizer.needs_residuals(metric) {
        // Every vector falls into the only partition, wherever its centroid lies.
        return shape.zeros(1);
    }

    let streaming_rate = settings.streaming_rate();
    let wanted = count * streaming_rate.map_or(settings.sample_rate, |_| 2);
    let size = sample_size(sampler, count, wanted)?;
    let sample = sampler.draw(count, size).await?;
    if sample.len() < count {
        // The rows that a default count went by are mostly null.
        count = partitions_by_rows(settings, sample.len())?;
    }
    require(sampler, sample.len(), count, format!("{count} partitions"))?;
    let (max_iters, threads) = (settings.max_iters, target.cores.start()?);
    if streaming_rate.is_none() && kernels::supports(&shape.element) {
        let train = move |stop: Stop<'_>| {
            let kmeans = kernels::kmeans(shape.dimension, metric, max_iters, stop);
            let centroids = kmeans.train(&kernels::floats(&sample)?, count);
            kernels::distinct(&kernels::vectors(centroids.ok_or_else(stopped)?, &sample)?)
        };
        return threads.run(train).await;
    }

    let is_binary = shape.is_binary();
    let sample = threads.run(move |_| match is_binary {
        true => Ok(sample),
        false => kernels::without(sample.clone(), &kernels::outliers(&sample)?, count),
    });
    let sample = sample.await?;
    let params = IvfBuildParams {
        max_iters,
        sample_rate: settings.sample_rate,
        streaming_sample_rate: streaming_rate,
        ..IvfBuildParams::new(count)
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
        let (dimension, fragments) = (shape.dimension, fragments.as_deref());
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
