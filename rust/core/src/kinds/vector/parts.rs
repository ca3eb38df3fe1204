//! Reads all workers' shares by IVF partition, as if one node had shuffled the codes.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use futures::future::try_join_all;
use lance::dataset::index::LanceIndexStoreExt;
use lance_arrow::DataTypeExt;
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::scalar::{IndexReader, IndexStore};

use super::graph::Built;
use super::part::{CODES, GRAPHS, Note};
use super::settings::Settings;
use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::format::output::Output;
use crate::table::Target;

/// The share of a task's memory that one read of consecutive IVF partitions may fill.
const WINDOWS_IN_BUDGET: usize = 8;
/// Local reads are cheap. Small ones overlap with the writing, and their memory is used again.
const LOCAL_READ_BYTES: usize = 4 << 20;

pub(super) struct Parts {
    pub loss: f64,
    parts: Vec<Part>,
    sizes: Vec<usize>,
    window_rows: usize,
    has_graphs: bool,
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

/// An IVF partition.
#[derive(Default)]
pub(super) struct Partition {
    pub codes: Vec<RecordBatch>,
    pub graph: Option<Built>,
}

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
            window_rows: window_bytes / (widths.sum::<usize>().max(1) + edge_bytes),
            has_graphs: settings.graph.is_some(),
            parts,
            sizes,
            loss,
        })
    }

    /// All IVF partitions, in ranges that are small enough to read at once.
    pub fn windows(&self) -> Vec<Range<usize>> {
        let (mut windows, mut rows) = (Vec::<Range<usize>>::new(), 0);
        for (partition, size) in self.sizes.iter().enumerate() {
            rows += size;
            match windows.last_mut().filter(|_| rows <= self.window_rows) {
                Some(window) => window.end += 1,
                None => {
                    windows.push(partition..partition + 1);
                    rows = *size;
                }
            }
        }
        windows
    }

    /// One read of each part's codes, however many IVF partitions the range has.
    pub async fn read(&self, range: Range<usize>) -> Result<Vec<Partition>> {
        let mut partitions: Vec<_> = range.clone().map(|_| Partition::default()).collect();
        let reads = self.parts.iter().map(|part| part.read(range.clone()));
        let read = try_join_all(reads.collect::<Vec<_>>()).await?;
        for (number, codes, graph) in read.into_iter().flatten() {
            let partition = &mut partitions[number - range.start];
            // A graph numbers its nodes by one part's codes.
            if self.has_graphs && (graph.is_none() || partition.graph.is_some()) {
                return Err(Error::invalid("a graph does not match its codes"));
            }
            partition.codes.push(codes);
            partition.graph = graph;
        }
        Ok(partitions)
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

    /// The codes and the graph of each IVF partition in the range that has some.
    async fn read(&self, range: Range<usize>) -> Result<Vec<(usize, RecordBatch, Option<Built>)>> {
        let last = self.offsets.len() - 1;
        let offset =
            |partition: usize| self.offsets[partition.saturating_sub(self.first).min(last)];
        let (start, end) = (offset(range.start), offset(range.end));
        if start == end {
            return Ok(Vec::new());
        }
        let all = self.codes.read_range(start..end, None).await?;
        let filled = range.filter(|partition| offset(*partition) < offset(partition + 1));
        let reads = filled.map(|partition| {
            let (first, end) = (offset(partition), offset(partition + 1));
            let codes = all.slice(first - start, end - first);
            async move { Ok((partition, codes, self.graph(partition).await?)) }
        });
        try_join_all(reads.collect::<Vec<_>>()).await
    }

    async fn graph(&self, partition: usize) -> Result<Option<Built>> {
        let (Some(file), Some((rows, metadata))) = (&self.graph_file, self.graphs.get(&partition))
        else {
            return Ok(None);
        };
        Ok(Some(Built {
            rows: file.read_range(rows.clone(), None).await?,
            metadata: metadata.clone(),
        }))
    }
}
