//! A worker's share: assigns its vectors to IVF partitions, quantizes them and groups the codes.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use futures::{StreamExt, TryStreamExt, future, stream};
use lance_core::utils::tokio::get_num_compute_intensive_cpus;
use lance_index::vector::ivf::{IvfTransformer, new_ivf_transformer_with_quantizer};
use lance_index::vector::transform::Transformer;
use lance_index::vector::v3::shuffler::{ShuffleReader, Shuffler, TwoFileShuffler};
use lance_io::stream::RecordBatchStreamAdapter;
use lance_linalg::distance::DistanceType;
use object_store::path::Path;
use tokio::task::spawn_blocking;

use super::part::Parts;
use super::settings::Settings;
use super::vectors::{self, Shape};
use crate::error::{Error, Result};
use crate::family::Target;
use crate::family::values::{self, VALUE};

/// How many batches one task encodes at once. A cluster's tasks already fill its cores.
const MOST_BATCHES_AT_ONCE: usize = 4;

/// The one place that chooses how codes are grouped by IVF partition.
fn shuffler(scratch: Path, partitions: usize) -> impl Shuffler {
    TwoFileShuffler::new(scratch, partitions)
}

/// Turns vectors into codes with a trained model.
struct Encoder {
    metric: DistanceType,
    transformer: IvfTransformer,
}

impl Encoder {
    fn new(settings: &Settings, shape: &Shape) -> Result<Self> {
        let (centroids, metric) = (settings.centroids()?, settings.metric()?);
        let quantizer = settings.quantizing.quantizer(shape)?;
        let transformer =
            new_ivf_transformer_with_quantizer(centroids, metric, VALUE, quantizer, None)?;
        Ok(Self {
            metric,
            transformer,
        })
    }

    /// Row ids, IVF partitions and codes. `None` if the batch has no vector to index.
    fn encode(&self, scanned: &RecordBatch) -> Result<Option<RecordBatch>> {
        let vectors = vectors::indexable(scanned, self.metric)?;
        if vectors.num_rows() == 0 {
            return Ok(None);
        }
        Ok(Some(self.transformer.transform(&vectors)?))
    }
}

/// The codes of the vectors in `fragments`, by IVF partition. They are kept in `scratch`.
pub(super) async fn shuffled(
    target: &Target,
    settings: &Settings,
    fragments: &[u32],
    scratch: &std::path::Path,
) -> Result<Box<dyn ShuffleReader>> {
    let shape = Shape::of(target)?;
    let partitions = settings.centroids()?.len();
    let encoder = Arc::new(Encoder::new(settings, &shape)?);
    let at_once = get_num_compute_intensive_cpus().clamp(2, MOST_BATCHES_AT_ONCE);
    // A batch is held as read, as normalised and as residuals, and as many again are read ahead.
    let batch_rows = target.memory_budget / (8 * at_once * shape.vector_bytes());
    let batch_rows = if shape.multiple {
        64
    } else {
        batch_rows.clamp(64, 8192)
    };

    let mut scanner = values::scan(target, fragments)?;
    scanner
        .with_row_id()
        .batch_size(batch_rows)
        .batch_readahead(at_once);
    let mut encoded = (scanner.try_into_stream().await?)
        .map(move |batch| {
            let encoder = encoder.clone();
            async move {
                let batch = batch?;
                let codes = spawn_blocking(move || encoder.encode(&batch)).await?;
                codes.map_err(|error| lance::Error::index(error.to_string()))
            }
        })
        .buffered(at_once)
        .try_filter_map(future::ok)
        .boxed();
    let Some(first) = encoded.try_next().await? else {
        return Ok(Box::new(Parts::empty(partitions)));
    };
    let schema = first.schema();
    let encoded = stream::iter([Ok(first)]).chain(encoded);
    let scratch = Path::from_filesystem_path(scratch)
        .map_err(|error| Error::from(object_store::Error::from(error)))?;
    let encoded = Box::new(RecordBatchStreamAdapter::new(schema, encoded));
    Ok(shuffler(scratch, partitions).shuffle(encoded).await?)
}
