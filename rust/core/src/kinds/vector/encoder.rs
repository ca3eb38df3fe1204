//! Assigns vectors to IVF partitions and quantizes them.

use std::sync::Arc;

use arrow::array::{Array, FixedSizeListArray, Float32Array, RecordBatch, UInt32Array};
use arrow::datatypes::Field;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future};
use lance_arrow::RecordBatchExt;
use lance_index::vector::ivf::{
    IvfTransformer, new_ivf_transformer, new_ivf_transformer_with_quantizer,
};
use lance_index::vector::quantizer::Quantizer;
use lance_index::vector::residual::ResidualTransform;
use lance_index::vector::transform::Transformer;
use lance_index::vector::{
    CENTROID_DIST_COLUMN, CENTROID_DIST_FIELD, LOSS_METADATA_KEY, PART_ID_COLUMN, PART_ID_FIELD,
    PQ_CODE_COLUMN,
};
use lance_indexer_kernels::Stop;
use lance_linalg::distance::DistanceType;

use super::kernels::{self, Assigner, ProductCoder};
use super::settings::Settings;
use super::vectors::{self, Shape};
use crate::base::cores::stopped;
use crate::base::error::{Error, Result};
use crate::table::Target;
use crate::table::values::{self, VALUE};

const MOST_BATCHES_AT_ONCE: usize = 16;
const MOST_BATCH_ROWS: usize = 4096;
/// With more numbers than this in the centroids, Lance's search of a graph of them is faster than
/// measuring them all.
const MOST_CENTROID_NUMBERS: usize = 4 << 20;

/// Some vectors' row ids, IVF partitions and codes.
pub(super) struct Codes {
    pub batch: RecordBatch,
    /// The sum of their distances to their centroids, which Lance keeps as a statistic.
    pub loss: f64,
}

struct Encoder {
    metric: DistanceType,
    /// Does all that the two below do not.
    transformer: IvfTransformer,
    assigner: Option<Assigner>,
    product: Option<(Option<ResidualTransform>, ProductCoder)>,
}

impl Encoder {
    fn new(settings: &Settings, shape: &Shape) -> Result<Self> {
        let (centroids, metric) = (settings.centroids()?, settings.metric()?);
        let quantizer = settings.quantizing.quantizer(shape)?;
        let is_own = kernels::take(&shape.element);
        let product = match &quantizer {
            Quantizer::Product(pq) if is_own => {
                let residual = settings.quantizing.needs_residuals(metric);
                let residual = residual.then(|| residual_transform(centroids.clone()));
                Some((residual, ProductCoder::new(pq)?))
            }
            _ => None,
        };
        let assigns = is_own && centroids.values().len() <= MOST_CENTROID_NUMBERS;
        Ok(Self {
            metric,
            assigner: (assigns.then(|| Assigner::new(&centroids, metric))).transpose()?,
            transformer: match product {
                Some(_) => IvfTransformer::new_partition_transformer(centroids, metric, VALUE),
                None => {
                    new_ivf_transformer_with_quantizer(centroids, metric, VALUE, quantizer, None)?
                }
            },
            product,
        })
    }

    /// `None` if the batch has no vector to index.
    fn encode(&self, scanned: &RecordBatch) -> Result<Option<Codes>> {
        let mut batch = vectors::indexable(scanned, self.metric)?;
        if batch.num_rows() == 0 {
            return Ok(None);
        }
        let mut loss = None;
        if let Some(assigner) = &self.assigner {
            let vectors = vectors::normalized(vectors::of(&batch), self.metric)?;
            let (partitions, distances) = assigner.assign(&vectors)?;
            loss = Some(distances.iter().copied().map(f64::from).sum());
            let distances = Arc::new(Float32Array::from(distances));
            batch = with_partitions(&batch, partitions)?
                .try_with_column(CENTROID_DIST_FIELD.clone(), distances)?;
        }
        batch = self.transformer.transform(&batch)?;
        let loss = loss.or_else(|| batch.metadata().get(LOSS_METADATA_KEY)?.parse().ok());
        if let Some((residual, coder)) = &self.product {
            if let Some(residual) = residual {
                batch = residual.transform(&batch)?;
            }
            let codes = coder.encode(vectors::of(&batch))?;
            let field = Field::new(PQ_CODE_COLUMN, codes.data_type().clone(), false);
            batch = (batch.try_with_column(field, Arc::new(codes))?).drop_column(VALUE)?;
        }
        let batch = batch.drop_column(CENTROID_DIST_COLUMN)?;
        Ok(Some(Codes {
            batch: batch.with_metadata(Default::default())?,
            loss: loss.unwrap_or(0.0),
        }))
    }
}

fn with_partitions(batch: &RecordBatch, partitions: Vec<u32>) -> Result<RecordBatch> {
    let partitions = Arc::new(UInt32Array::from(partitions));
    Ok(batch.try_with_column(PART_ID_FIELD.clone(), partitions)?)
}

fn residual_transform(centroids: FixedSizeListArray) -> ResidualTransform {
    ResidualTransform::new(centroids, PART_ID_COLUMN, VALUE)
}

/// Each vector less its nearest centroid by L2.
pub(super) fn residuals(
    sample: &FixedSizeListArray,
    centroids: FixedSizeListArray,
    stop: Stop<'_>,
) -> Result<FixedSizeListArray> {
    const METRIC: DistanceType = DistanceType::L2;
    if !kernels::take(&sample.value_type()) {
        return Ok(new_ivf_transformer(centroids, METRIC, Vec::new()).compute_residual(sample)?);
    }
    let kmeans = kernels::kmeans(sample.value_length() as usize, METRIC, 0, stop);
    let labels = kmeans.label(&kernels::floats(sample)?, &kernels::floats(&centroids)?);
    let batch = RecordBatch::try_from_iter([(VALUE, Arc::new(sample.clone()) as _)])?;
    let batch = with_partitions(&batch, labels.ok_or_else(stopped)?)?;
    Ok(vectors::of(&residual_transform(centroids).transform(&batch)?).clone())
}

/// The codes of the vectors in `fragments`, in the table's order.
pub(super) async fn encoded(
    target: &Target,
    settings: &Settings,
    fragments: &[u32],
) -> Result<BoxStream<'static, Result<Codes>>> {
    let (shape, threads) = (Shape::of(target)?, target.cores.start()?);
    let encoder = Arc::new(Encoder::new(settings, &shape)?);
    // Two for each core, so that a thread which ends one batch does not wait to be given the next.
    let at_once = (2 * target.cores.count).clamp(2, MOST_BATCHES_AT_ONCE);
    // A batch is held as read, as normalised and as residuals, and as many again are read ahead.
    let batch_rows = match shape.multiple {
        true => 0,
        false => target.memory_budget / (16 * at_once * shape.vector_bytes()),
    };
    let mut scanner = values::scan(target, fragments)?;
    scanner
        .with_row_id()
        .batch_size(batch_rows.clamp(64, MOST_BATCH_ROWS))
        .batch_readahead(at_once)
        .io_buffer_size(values::read_ahead_bytes(target));
    let batches = scanner.try_into_stream().await?.map_err(Error::from);
    let codes = batches.map_ok(move |batch| {
        let encoder = encoder.clone();
        threads.clone().run(move |_| encoder.encode(&batch))
    });
    Ok(codes
        .try_buffered(at_once)
        .try_filter_map(future::ok)
        .boxed())
}
