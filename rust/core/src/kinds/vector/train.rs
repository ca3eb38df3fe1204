//! Trains the one model that all workers share.

use arrow::array::{Array, FixedSizeListArray};
use futures::future::try_join;
use lance::index::vector::ivf::{build_ivf_model, train_ivf_model_from_sample};
use lance_index::progress::noop_progress;
use lance_index::vector::ivf::IvfBuildParams;
use lance_index::vector::ivf::builder::recommended_num_partitions;
use lance_indexer_kernels::Stop;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::matrix::Matrix;
use super::quantizer::Quantizing;
use super::sample::{Source, thinned};
use super::settings::Settings;
use super::vectors::Shape;
use super::{encoder, kernels};
use crate::base::cores::stopped;
use crate::base::error::{Error, ErrorKind, Result};

/// Learns on this node what the settings lack.
pub(super) async fn complete(source: &Source<'_>, mut settings: Settings) -> Result<Settings> {
    let mut sample = None;
    if !settings.quantizing.has_learnt() {
        // Drawn first, so that a table that is too small is refused before any k-means.
        let (least, best) = settings.quantizing.sample_sizes(settings.sample_rate);
        let vectors = source.draw(least, best).await?;
        require(source, &vectors, least, "its quantizer")?;
        sample = Some(vectors);
    }
    let drawn = sample.clone();
    let ivf = async {
        match &settings.centroids {
            Some(given) => given.rows(),
            None => centroids(source, &settings, drawn).await,
        }
    };
    let (ivf, quantizing) = if settings.quantizing.needs_residuals(source.metric) {
        let ivf = ivf.await?;
        let quantizing = quantizer(source, &settings, sample, Some(ivf.clone())).await?;
        (ivf, quantizing)
    } else {
        try_join(ivf, quantizer(source, &settings, sample, None)).await?
    };
    settings.centroids = Some(Matrix::new(&ivf)?);
    settings.quantizing = quantizing;
    Ok(settings)
}

/// Trains the quantizer, if there is a sample: on its residuals, if there are centroids.
async fn quantizer(
    source: &Source<'_>,
    settings: &Settings,
    sample: Option<FixedSizeListArray>,
    centroids: Option<FixedSizeListArray>,
) -> Result<Quantizing> {
    let mut quantizing = settings.quantizing.clone();
    let Some(mut sample) = sample else {
        return Ok(quantizing);
    };
    let (max_iters, sample_rate) = (settings.max_iters, settings.sample_rate);
    let train = move |stop: Stop<'_>| {
        if let Some(centroids) = centroids.filter(|_| !sample.is_empty()) {
            sample = encoder::residuals(&sample, centroids, stop)?;
        }
        quantizing.train(&sample, max_iters, sample_rate, stop)?;
        Ok(quantizing)
    };
    source.target.cores.start()?.run(train).await
}

/// How many IVF partitions that many vectors get.
pub(super) fn partition_count(settings: &Settings, vectors: usize) -> Result<usize> {
    let size = settings.target_partition_size;
    let size = size.unwrap_or(settings.kind()?.index_type.target_partition_size());
    let chosen = settings.num_partitions;
    Ok(chosen.unwrap_or_else(|| recommended_num_partitions(vectors, size)))
}

/// `drawn` is the quantizer's sample, which saves reading another if it is large enough.
async fn centroids(
    source: &Source<'_>,
    settings: &Settings,
    drawn: Option<FixedSizeListArray>,
) -> Result<FixedSizeListArray> {
    let (target, metric) = (source.target, source.metric);
    let shape = Shape::of(target)?;
    let mut count = partition_count(settings, source.rows()?)?;
    if count == 1 && !settings.quantizing.needs_residuals(metric) {
        // Every vector falls into the only partition, wherever its centroid lies.
        return shape.zeros(1);
    }

    let streams = settings.streams();
    let wanted = count * streams.map_or(settings.sample_rate, |_| 2);
    let enough = wanted.min(source.rows()?).max(count);
    let sample = match drawn.filter(|drawn| drawn.len() >= enough) {
        Some(drawn) => thinned(drawn, wanted)?,
        None => source.draw(count, wanted).await?,
    };
    if sample.len() < count {
        // The rows that a default count went by are mostly null.
        count = partition_count(settings, sample.len())?;
    }
    require(source, &sample, count, format!("{count} partitions"))?;
    let max_iters = settings.max_iters;
    if streams.is_none() && kernels::take(&shape.element) {
        let train = move |stop: Stop<'_>| {
            let kmeans = kernels::kmeans(shape.dimension, metric, max_iters, stop);
            let centroids = kmeans.train(&kernels::floats(&sample)?, count);
            kernels::distinct(&kernels::vectors(centroids.ok_or_else(stopped)?, &sample)?)
        };
        return target.cores.start()?.run(train).await;
    }

    let params = IvfBuildParams {
        max_iters,
        sample_rate: settings.sample_rate,
        streaming_sample_rate: streams,
        ..IvfBuildParams::new(count)
    };
    let (dataset, path) = (target.dataset.clone(), target.column.path.clone());
    let fragments = source.subset().map(<[u32]>::to_vec);
    let train = async move {
        let progress = noop_progress();
        if streams.is_none() {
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

fn require(
    Source { target, .. }: &Source<'_>,
    sample: &FixedSizeListArray,
    least: usize,
    what: impl std::fmt::Display,
) -> Result<()> {
    if sample.len() >= least {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::TooFewRows,
        format!(
            "too few rows to train: an {} index needs at least {least} vectors for {what}, \
             and column {} has {}",
            target.kind,
            target.column.path,
            sample.len()
        ),
    ))
}
