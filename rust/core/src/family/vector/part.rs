//! A worker's codes in the table's store: one file, in the order of the IVF partitions.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use async_trait::async_trait;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use lance::dataset::index::LanceIndexStoreExt;
use lance_arrow::{DataTypeExt, RecordBatchExt};
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::scalar::{IndexReader, IndexStore};
use lance_index::vector::PART_ID_COLUMN;
use lance_index::vector::v3::shuffler::{
    ShufflePartition, ShufflePartitionWindow, ShufflePartitionWindowPlan, ShuffleReader,
};
use lance_io::stream::{RecordBatchStream, RecordBatchStreamAdapter};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::details;
use super::settings::Settings;
use crate::error::{Error, Result};
use crate::family::{Opaque, Target};
use crate::output::Output;

const FILE: &str = "codes.lance";

/// The share of a task's memory that one read of consecutive IVF partitions may fill.
const WINDOWS_IN_BUDGET: usize = 8;

#[derive(Serialize, Deserialize)]
struct Note {
    /// The number of codes in each IVF partition.
    sizes: Vec<usize>,
    /// The sum of the vectors' distances to their centroids, which Lance keeps as a statistic.
    loss: f64,
}

/// Writes the codes into the folder `attempt`. Without any there is no file.
pub(super) async fn write(
    target: &Target,
    settings: &Settings,
    codes: &dyn ShuffleReader,
    attempt: Uuid,
) -> Result<Output> {
    let store = LanceIndexStore::from_dataset_for_new(&target.dataset, &attempt)?;
    let mut sizes = vec![0; settings.centroids()?.len()];
    let mut open = None;
    let mut next = 0;
    while next < sizes.len() {
        let window = codes.read_partition_window(next, window_bytes(target));
        let window = window.await?;
        next = window.partition_range.end;
        for partition in window.partitions {
            let Some(mut batches) = partition.data else {
                continue;
            };
            while let Some(batch) = batches.try_next().await? {
                let batch = batch.drop_column(PART_ID_COLUMN)?;
                sizes[partition.partition_id] += batch.num_rows();
                let writer = match &mut open {
                    Some(writer) => writer,
                    None => open.insert(store.new_index_file(FILE, batch.schema()).await?),
                };
                writer.write_record_batch(batch).await?;
            }
        }
    }
    let mut files = Vec::new();
    if let Some(mut writer) = open {
        let file = writer.finish().await?;
        files.push((file.path, file.size_bytes));
    }
    // JSON has no infinity, which distances between huge vectors can reach.
    let loss = codes.total_loss().filter(|loss| loss.is_finite());
    let mut output = details::output(settings, attempt, files)?;
    output.note = Opaque::new(&Note {
        sizes,
        loss: loss.unwrap_or(0.0),
    })?;
    Ok(output)
}

fn window_bytes(target: &Target) -> usize {
    (target.memory_budget / WINDOWS_IN_BUDGET).max(1)
}

/// All workers' codes, read by IVF partition as if one node had shuffled them.
pub(super) struct Parts {
    parts: Vec<Part>,
    sizes: Vec<usize>,
    loss: f64,
    row_bytes: usize,
    window_bytes: usize,
}

struct Part {
    reader: Arc<dyn IndexReader>,
    /// The first row of each IVF partition, and the number of rows.
    offsets: Vec<usize>,
}

type Batches = Box<dyn RecordBatchStream + Unpin>;

impl Parts {
    pub fn empty(partitions: usize) -> Self {
        Self {
            parts: Vec::new(),
            sizes: vec![0; partitions],
            loss: 0.0,
            row_bytes: 1,
            window_bytes: usize::MAX,
        }
    }

    pub async fn open(target: &Target, settings: &Settings, outputs: &[Output]) -> Result<Self> {
        let mut all = Self::empty(settings.centroids()?.len());
        all.window_bytes = window_bytes(target);
        let mut opening = Vec::new();
        for output in outputs {
            let note: Note = output.note.read()?;
            if note.sizes.len() != all.sizes.len() {
                return Err(Error::invalid("a partition was built from another model"));
            }
            let mut offsets = vec![0];
            for (total, size) in all.sizes.iter_mut().zip(&note.sizes) {
                *total += size;
                offsets.push(offsets[offsets.len() - 1] + size);
            }
            all.loss += note.loss;
            if note.sizes.iter().any(|&size| size > 0) {
                opening.push(Part::open(target, output.uuid, offsets));
            }
        }
        let parallelism = target.dataset.object_store(None).await?.io_parallelism();
        let opening = stream::iter(opening).buffered(parallelism);
        all.parts = opening.try_collect().await?;
        if let Some(part) = all.parts.first() {
            let fields = part.reader.schema().fields.iter();
            let widths = fields.filter_map(|field| field.data_type().byte_width_opt());
            all.row_bytes = widths.sum::<usize>().max(1);
        }
        Ok(all)
    }

    /// One read of each part, however many IVF partitions the range has.
    async fn read(&self, range: Range<usize>) -> lance::Result<Vec<Option<Batches>>> {
        let mut partitions = vec![Vec::new(); range.len()];
        let reads = self.parts.iter().map(|part| part.read(range.clone()));
        for slices in try_join_all(reads.collect::<Vec<_>>()).await? {
            for (partition, slice) in partitions.iter_mut().zip(slices) {
                partition.extend((slice.num_rows() > 0).then_some(slice));
            }
        }
        let streams = partitions.into_iter().map(|batches: Vec<RecordBatch>| {
            let schema = batches.first()?.schema();
            let batches = stream::iter(batches.into_iter().map(Ok));
            Some(Box::new(RecordBatchStreamAdapter::new(schema, batches)) as Batches)
        });
        Ok(streams.collect())
    }
}

impl Part {
    async fn open(target: &Target, folder: Uuid, offsets: Vec<usize>) -> Result<Self> {
        let store = LanceIndexStore::from_dataset_for_new(&target.dataset, &folder)?;
        let reader = store.open_index_file(FILE).await?;
        if offsets.last() != Some(&reader.num_rows()) {
            return Err(Error::stale(format!(
                "the index file _indices/{folder}/{FILE} does not have the rows that were written"
            )));
        }
        Ok(Self { reader, offsets })
    }

    /// A batch for each IVF partition of the range, or none at all if they are all empty.
    async fn read(&self, range: Range<usize>) -> lance::Result<Vec<RecordBatch>> {
        let offsets = &self.offsets[range.start..=range.end];
        let rows = offsets[0]..offsets[range.len()];
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let batch = self.reader.read_range(rows.clone(), None).await?;
        let bounds = offsets.windows(2);
        Ok(bounds
            .map(|bounds| batch.slice(bounds[0] - rows.start, bounds[1] - bounds[0]))
            .collect())
    }
}

#[async_trait]
impl ShuffleReader for Parts {
    async fn read_partition(&self, partition: usize) -> lance::Result<Option<Batches>> {
        Ok(self.read(partition..partition + 1).await?.pop().flatten())
    }

    fn plan_partition_window(
        &self,
        start: usize,
        most_bytes: usize,
    ) -> lance::Result<ShufflePartitionWindowPlan> {
        let most_rows = most_bytes.min(self.window_bytes) / self.row_bytes;
        let (mut end, mut rows) = (start + 1, self.partition_size(start)?);
        while let Some(size) = self.sizes.get(end).filter(|&size| rows + size <= most_rows) {
            rows += size;
            end += 1;
        }
        Ok(ShufflePartitionWindowPlan {
            partition_range: start..end,
            estimated_decoded_bytes: rows * self.row_bytes,
        })
    }

    async fn read_partition_window(
        &self,
        start: usize,
        most_bytes: usize,
    ) -> lance::Result<ShufflePartitionWindow> {
        let plan = self.plan_partition_window(start, most_bytes)?;
        let range = plan.partition_range;
        let partitions = range.clone().zip(self.read(range.clone()).await?);
        Ok(ShufflePartitionWindow {
            partition_range: range,
            partitions: partitions
                .map(|(partition_id, data)| ShufflePartition { partition_id, data })
                .collect(),
            materialized_decoded_bytes: Some(plan.estimated_decoded_bytes),
        })
    }

    fn partition_size(&self, partition: usize) -> lance::Result<usize> {
        Ok(self.sizes.get(partition).copied().unwrap_or(0))
    }

    fn total_loss(&self) -> Option<f64> {
        Some(self.loss)
    }
}
