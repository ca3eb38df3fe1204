//! Trains the one model that all workers share, as Lance trains it on one node.

use std::future::Future;

use arrow::array::{Array, FixedSizeListArray};
use lance::index::vector::ivf::{build_ivf_model, train_ivf_model_from_sample};
use lance::index::vector::utils::{filter_finite_training_data, maybe_sample_training_data};
use lance_index::progress::noop_progress;
use lance_index::vector::ivf::builder::recommended_num_partitions;
use lance_index::vector::ivf::{IvfBuildParams, new_ivf_transformer};
use lance_linalg::distance::DistanceType;
use lance_linalg::kernels::normalize_fsl;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use super::matrix::Matrix;
use super::settings::Settings;
use super::vectors::Shape;
use crate::error::{Error, ErrorKind, Result};
use crate::family::Target;
use crate::fragments;

/// Learns what the settings lack from the vectors of `fragments`.
pub(super) async fn complete(
    target: &Target,
    mut settings: Settings,
    fragments: &[u32],
) -> Result<Settings> {
    let metric = settings.metric()?;
    let source = Source {
        target,
        fragments,
        metric,
    };
    let mut sample = None;
    if !settings.quantizing.has_learnt() {
        // Drawn first, so that a table that is too small is refused before any k-means.
        let (least, best) = settings.quantizing.sample_sizes(settings.sample_rate);
        let vectors = source.sample(best).await?;
        source.require(&vectors, least, "its quantizer")?;
        sample = Some(vectors);
    }
    if settings.centroids.is_none() {
        settings.centroids = Some(Matrix::new(&centroids(&source, &settings).await?)?);
    }
    let Some(mut sample) = sample else {
        return Ok(settings);
    };
    spawn_blocking(move || {
        if settings.quantizing.needs_residuals(metric) && !sample.is_empty() {
            let ivf = new_ivf_transformer(settings.centroids()?, DistanceType::L2, Vec::new());
            sample = ivf.compute_residual(&sample)?;
        }
        let (max_iters, sample_rate) = (settings.max_iters, settings.sample_rate);
        settings.quantizing.train(&sample, max_iters, sample_rate)?;
        Ok(settings)
    })
    .await?
}

async fn centroids(source: &Source<'_>, settings: &Settings) -> Result<FixedSizeListArray> {
    let (target, metric) = (source.target, source.metric);
    let shape = Shape::of(target)?;
    let rows = fragments::live_rows(&target.dataset, source.fragments)?;
    let size = settings.target_partition_size;
    let size = size.unwrap_or(settings.kind()?.index_type.target_partition_size());
    let chosen = settings.num_partitions;
    let mut count = chosen.unwrap_or_else(|| recommended_num_partitions(rows as usize, size));
    if count == 1 && !settings.quantizing.needs_residuals(metric) {
        // Every vector falls into the only partition, wherever its centroid lies.
        return shape.zeros(1);
    }

    let streams = (settings.streaming_sample_rate).filter(|&rate| rate < settings.sample_rate);
    let wanted = count * streams.map_or(settings.sample_rate, |_| 2);
    let sample = source.sample(wanted).await?;
    if chosen.is_none() && sample.len() < count {
        // The rows that the default count went by are mostly null.
        count = recommended_num_partitions(sample.len(), size);
    }
    source.require(&sample, count, format!("{count} partitions"))?;
    let params = IvfBuildParams {
        max_iters: settings.max_iters,
        sample_rate: settings.sample_rate,
        streaming_sample_rate: streams,
        ..IvfBuildParams::new(count)
    };
    let (dataset, path) = (target.dataset.clone(), target.column.path.clone());
    let fragments = source.subset().map(<[u32]>::to_vec);
    let model = off_runtime(async move {
        let progress = noop_progress();
        if streams.is_none() {
            return train_ivf_model_from_sample(sample, metric, &params, progress).await;
        }
        let (dimension, fragments) = (shape.dimension, fragments.as_deref());
        build_ivf_model(
            &dataset, &path, dimension, metric, &params, fragments, progress,
        )
        .await
    });
    (model.await??.centroids).ok_or_else(|| Error::internal("k-means gave no centroids"))
}

/// Lance's k-means never yields. On a thread of its own it holds up neither other tasks nor a
/// caller who cancels.
async fn off_runtime<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> Result<T> {
    let runtime = Handle::current();
    Ok(spawn_blocking(move || runtime.block_on(work)).await?)
}

/// The vectors to learn from.
struct Source<'a> {
    target: &'a Target,
    fragments: &'a [u32],
    metric: DistanceType,
}

impl Source<'_> {
    /// `None` for the whole table, which Lance samples faster.
    fn subset(&self) -> Option<&[u32]> {
        (self.fragments.len() < self.target.dataset.count_fragments()).then_some(self.fragments)
    }

    /// About `size` finite vectors, normalised under the cosine metric.
    async fn sample(&self, size: usize) -> Result<FixedSizeListArray> {
        let (dataset, path) = (&self.target.dataset, &self.target.column.path);
        let sample = maybe_sample_training_data(dataset, path, size, self.subset()).await?;
        let sample = filter_finite_training_data(sample)?;
        if self.metric != DistanceType::Cosine || sample.is_empty() {
            return Ok(sample);
        }
        Ok(filter_finite_training_data(normalize_fsl(&sample)?)?)
    }

    fn require(
        &self,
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
                self.target.kind,
                self.target.column.path,
                sample.len()
            ),
        ))
    }
}
