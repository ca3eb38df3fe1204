//! Turns the table's vectors into codes: assigns them to IVF partitions and quantizes them.

use std::sync::Arc;

use arrow::array::{FixedSizeListArray, Float32Array, RecordBatch, UInt32Array};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use lance_arrow::RecordBatchExt;
use lance_index::vector::bq::transform::RQTransformer;
use lance_index::vector::flat::transform::FlatTransformer;
use lance_index::vector::pq::transform::PQTransformer;
use lance_index::vector::quantizer::Quantizer;
use lance_index::vector::residual::ResidualTransform;
use lance_index::vector::sq::transform::SQTransformer;
use lance_index::vector::transform::Transformer;
use lance_index::vector::{
    CENTROID_DIST_COLUMN, CENTROID_DIST_FIELD, PART_ID_COLUMN, PART_ID_FIELD, PQ_CODE_COLUMN,
    SQ_CODE_COLUMN,
};
use lance_indexer_kernels::Stop;
use lance_linalg::distance::DistanceType;

use super::accounting::Account;
use super::assigner::Assigner;
use super::coders::Coder;
use super::settings::Settings;
use super::vectors::{self, Shape};
use crate::base::error::Result;
use crate::table::values::{Scan, VALUE};
use crate::table::{RowRange, Target};

const MAX_BATCHES_AT_ONCE: usize = 16;
const MAX_BATCH_ROWS: usize = 4096;

/// What a scanned batch gave.
pub(super) struct Codes {
    /// Row ids, IVF partitions and codes, unless it had no vector to index.
    pub batch: Option<RecordBatch>,
    pub account: Account,
    /// The sum of the distances to the centroids, which Lance keeps as a statistic.
    pub loss: f64,
}

/// Lance's chain of transformers, but for the assignment. That chain would build a graph of the
/// centroids even where it is given each vector's partition.
struct Encoder {
    metric: DistanceType,
    assigner: Assigner,
    residuals: Option<ResidualTransform>,
    coder: Coding,
}

enum Coding {
    Lance(Box<dyn Transformer>),
    Own(Coder),
}

impl Encoder {
    fn new(settings: &Settings, shape: &Shape, stop: Stop<'_>) -> Result<Self> {
        let (centroids, metric) = (settings.centroids()?, settings.metric()?);
        let quantizer = settings.quantizer.trained(shape)?;
        let coder = match Coder::new(&quantizer, &centroids, metric)? {
            Some(coder) => Coding::Own(coder),
            None => Coding::Lance(transformer(quantizer, &centroids, metric)?),
        };
        let needs_residuals = settings.quantizer.needs_residuals(metric);
        Ok(Self {
            metric,
            assigner: Assigner::new(&centroids, metric, stop)?,
            residuals: needs_residuals.then(|| residual_transform(centroids)),
            coder,
        })
    }

    fn encode(&self, scanned: &RecordBatch) -> Result<Codes> {
        let found = vectors::indexable(scanned, self.metric)?;
        let (partitions, distances) = self.assigner.assign(&found.normalized)?;
        let mut codes = Codes {
            batch: None,
            account: Account::of(scanned, &found),
            loss: distances.iter().copied().map(f64::from).sum(),
        };
        if partitions.is_empty() {
            return Ok(codes);
        }
        let batch = vectors::batch(found.row_ids, found.normalized)?;
        let distances = Arc::new(Float32Array::from(distances));
        let mut batch = with_partitions(&batch, partitions.clone())?
            .try_with_column(CENTROID_DIST_FIELD.clone(), distances)?;
        if let Some(residuals) = &self.residuals {
            batch = residuals.transform(&batch)?;
        }
        batch = match &self.coder {
            Coding::Lance(transformer) => transformer.transform(&batch)?,
            Coding::Own(coder) => {
                for (field, column) in coder.encode(vectors::of(&batch), &partitions)? {
                    batch = batch.try_with_column(field, column)?;
                }
                batch.drop_column(VALUE)?
            }
        };
        codes.batch = Some(batch.drop_column(CENTROID_DIST_COLUMN)?);
        Ok(codes)
    }
}

fn transformer(
    quantizer: Quantizer,
    centroids: &FixedSizeListArray,
    metric: DistanceType,
) -> Result<Box<dyn Transformer>> {
    Ok(match quantizer {
        Quantizer::Flat(_) | Quantizer::FlatBin(_) => Box::new(FlatTransformer::new(VALUE)),
        Quantizer::Product(pq) => Box::new(PQTransformer::new(pq, VALUE, PQ_CODE_COLUMN)),
        Quantizer::Scalar(sq) => {
            Box::new(SQTransformer::new(sq, VALUE.into(), SQ_CODE_COLUMN.into()))
        }
        Quantizer::Rabit(rq) => {
            let metric = match metric {
                DistanceType::Cosine => DistanceType::L2,
                other => other,
            };
            Box::new(RQTransformer::new(rq, metric, centroids.clone(), VALUE)?)
        }
    })
}

fn with_partitions(batch: &RecordBatch, partitions: Vec<u32>) -> Result<RecordBatch> {
    let partitions = Arc::new(UInt32Array::from(partitions));
    Ok(batch.try_with_column(PART_ID_FIELD.clone(), partitions)?)
}

fn residual_transform(centroids: FixedSizeListArray) -> ResidualTransform {
    ResidualTransform::new(centroids, PART_ID_COLUMN, VALUE)
}

/// Subtracts from vectors their nearest centroid by L2.
pub(super) struct Residuals(Assigner, ResidualTransform);

impl Residuals {
    pub fn new(centroids: FixedSizeListArray, stop: Stop<'_>) -> Result<Self> {
        let assigner = Assigner::new(&centroids, DistanceType::L2, stop)?;
        Ok(Self(assigner, residual_transform(centroids)))
    }

    pub fn of(&self, vectors: FixedSizeListArray) -> Result<FixedSizeListArray> {
        let (partitions, _) = self.0.assign(&vectors)?;
        let batch = RecordBatch::try_from_iter([(VALUE, Arc::new(vectors) as _)])?;
        let batch = self.1.transform(&with_partitions(&batch, partitions)?)?;
        Ok(vectors::of(&batch).clone())
    }
}

/// The codes of the vectors in `rows`, in the table's order.
pub(super) async fn encode(
    target: &Target,
    settings: Settings,
    rows: &RowRange,
) -> Result<BoxStream<'static, Result<Codes>>> {
    let (shape, threads) = (Shape::of(target)?, target.cores.start()?);
    // Two for each core, so that a thread which ends one batch does not wait to be given the next.
    let at_once = (2 * target.cores.count).clamp(2, MAX_BATCHES_AT_ONCE);
    // A batch is held as read, as normalised and as residuals, and a few are read ahead. The
    // kernels take 32 vectors at a time.
    let least = (64 * shape.vector_bytes()).min(4 << 20);
    let batches = Scan::new(target, rows)
        .with_row_id()
        .with_row_address()
        .batch_bytes((target.memory_budget / (16 * at_once)).max(least))
        .batch_rows(MAX_BATCH_ROWS)
        .stream()?;
    let prepare = move |stop: Stop<'_>| Encoder::new(&settings, &shape, stop);
    let encoder = Arc::new(threads.clone().run(prepare).await?);
    let codes = batches.map_ok(move |batch| {
        let encoder = encoder.clone();
        threads.clone().run(move |_| encoder.encode(&batch))
    });
    Ok(codes.try_buffered(at_once).boxed())
}
