//! Reads all workers' shares by IVF partition, as if one node had shuffled the codes.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use async_trait::async_trait;
use futures::future::try_join_all;
use futures::stream;
use lance::dataset::index::LanceIndexStoreExt;
use lance_arrow::DataTypeExt;
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::scalar::{IndexReader, IndexStore};
use lance_index::vector::v3::shuffler::{
    ShufflePartition, ShufflePartitionWindow, ShufflePartitionWindowPlan, ShuffleReader,
};
use lance_io::stream::{RecordBatchStream, RecordBatchStreamAdapter};
use tokio_util::task::AbortOnDropHandle;

use super::graph::Built;
use super::part::{CODES, GRAPHS, Note};
use super::prebuilt::Waiting;
use super::settings::Settings;
use crate::error::{Error, Result};
use crate::family::Target;
use crate::family::values::row_ids;
use crate::fragments::read_each;
use crate::output::Output;

/// The share of a task's memory that one read of consecutive IVF partitions may fill.
const WINDOWS_IN_BUDGET: usize = 8;
/// Local reads are cheap. Small ones overlap with the writing, and their memory is used again.
const LOCAL_READ_BYTES: usize = 4 << 20;

pub(super) struct Parts {
    /// Gets each graph when its codes are read.
    pub graphs: Waiting,
    parts: Vec<Arc<Part>>,
    sizes: Vec<usize>,
    loss: f64,
    row_bytes: usize,
    window_bytes: usize,
}

struct Part {
    codes: Arc<dyn IndexReader>,
    /// The first IVF partition with codes.
    first: usize,
    /// The first row of each from there on, and the number of rows.
    offsets: Vec<usize>,
    graph_file: Option<Arc<dyn IndexReader>>,
    /// The rows and the metadata of each IVF partition's graph.
    graphs: HashMap<usize, (Range<usize>, String)>,
}

type Batches = Box<dyn RecordBatchStream + Unpin>;

impl Parts {
    pub async fn open(target: &Target, settings: &Settings, outputs: &[Output]) -> Result<Self> {
        let (mut sizes, mut loss) = (vec![0; settings.centroids()?.len()], 0.0);
        let mut written = Vec::new();
        for output in outputs {
            let note: Note = output.note.read()?;
            let totals = sizes.get_mut(note.first..note.first + note.sizes.len());
            let totals =
                totals.ok_or_else(|| Error::invalid("a partition was built from another model"))?;
            (totals.iter_mut().zip(&note.sizes)).for_each(|(total, size)| *total += size);
            loss += note.loss;
            written.extend((!note.sizes.is_empty()).then_some((output, note)));
        }
        let parts = read_each(written, |(output, note)| Part::open(target, output, note)).await?;
        let fields = parts.iter().take(1).flat_map(|p| &p.codes.schema().fields);
        let widths = fields.filter_map(|field| field.data_type().byte_width_opt());
        // A node has up to twice m edges, each a number and a distance.
        let edge_bytes = (settings.graph.as_ref()).map_or(0, |graph| 16 * graph.params().m);
        let mut window_bytes = target.memory_budget / WINDOWS_IN_BUDGET;
        if target.dataset.object_store(None).await?.is_local() {
            window_bytes = window_bytes.min(parts.len() * LOCAL_READ_BYTES);
        }
        Ok(Self {
            graphs: Waiting::default(),
            row_bytes: widths.sum::<usize>().max(1) + edge_bytes,
            window_bytes,
            parts: parts.into_iter().map(Arc::new).collect(),
            sizes,
            loss,
        })
    }

    /// One read of each part's codes, however many IVF partitions the range has.
    async fn read(&self, range: Range<usize>) -> lance::Result<Vec<Option<Batches>>> {
        let mut partitions = vec![Vec::new(); range.len()];
        // As tasks, because Lance does not poll a read while it writes.
        let reads = self.parts.iter().cloned().map(|part| {
            let (range, graphs) = (range.clone(), self.graphs.clone());
            let read = async move { part.read(range, &graphs).await };
            let read = AbortOnDropHandle::new(tokio::spawn(read));
            async { read.await? }
        });
        for (partition, codes) in try_join_all(reads.collect::<Vec<_>>()).await?.concat() {
            partitions[partition - range.start].push(codes);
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
    async fn open(target: &Target, output: &Output, note: Note) -> Result<Self> {
        let store = &LanceIndexStore::from_dataset_for_new(&target.dataset, &output.uuid)?;
        let open = |name: &'static str, rows: usize| async move {
            let reader = store.open_index_file(name).await?;
            match reader.num_rows() == rows {
                true => Ok(reader),
                false => Err(Error::stale(format!(
                    "the index file _indices/{}/{name} does not have the rows that were written",
                    output.uuid
                ))),
            }
        };
        let mut offsets = vec![0];
        (note.sizes.iter()).for_each(|size| offsets.push(offsets[offsets.len() - 1] + size));
        let (mut graphs, mut graph_rows) = (HashMap::new(), 0);
        let filled = (note.first..).zip(note.sizes).filter(|(_, size)| *size > 0);
        for ((partition, _), (rows, metadata)) in filled.zip(note.graphs) {
            graphs.insert(partition, (graph_rows..graph_rows + rows, metadata));
            graph_rows += rows;
        }
        Ok(Self {
            codes: open(CODES, offsets[offsets.len() - 1]).await?,
            first: note.first,
            offsets,
            graph_file: match graph_rows {
                0 => None,
                rows => Some(open(GRAPHS, rows).await?),
            },
            graphs,
        })
    }

    /// The codes of each IVF partition in the range that has some.
    async fn read(
        &self,
        range: Range<usize>,
        waiting: &Waiting,
    ) -> lance::Result<Vec<(usize, RecordBatch)>> {
        let last = self.offsets.len() - 1;
        let offset =
            |partition: usize| self.offsets[partition.saturating_sub(self.first).min(last)];
        let (start, end) = (offset(range.start), offset(range.end));
        if start == end {
            return Ok(Vec::new());
        }
        let all = self.codes.read_range(start..end, None).await?;
        let filled = range.filter(|partition| offset(*partition) < offset(partition + 1));
        let slice = |p: usize| (p, all.slice(offset(p) - start, offset(p + 1) - offset(p)));
        let codes: Vec<_> = filled.map(slice).collect();
        let graphs = codes.iter().filter_map(|(partition, codes)| {
            let (file, (rows, metadata)) = (self.graph_file.as_ref()?, self.graphs.get(partition)?);
            Some(async move {
                let (rows, metadata) =
                    (file.read_range(rows.clone(), None).await?, metadata.clone());
                waiting.add(
                    *partition,
                    row_ids(codes),
                    Built { rows, metadata }.to_batch()?,
                );
                Ok::<_, lance::Error>(())
            })
        });
        try_join_all(graphs.collect::<Vec<_>>()).await?;
        Ok(codes)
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
