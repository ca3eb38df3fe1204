//! Reads by IVF partition the outputs of build tasks that each have some codes of every one.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::future::try_join_all;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use lance::dataset::index::LanceIndexStoreExt;
use lance_arrow::DataTypeExt;
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::scalar::{IndexReader, IndexStore};

use super::census::Census;
use super::part::{CODES, GRAPHS, Note};
use super::settings::Settings;
use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::format::output::Output;
use crate::table::Target;

/// A window may fill this fraction of a task's memory.
const WINDOWS_IN_BUDGET: usize = 8;
/// Larger reads of a part save a store little time, and overlap less with the writing.
const READ_BYTES: usize = 8 << 20;

pub(super) struct Parts {
    /// The number of codes in each IVF partition.
    sizes: Vec<usize>,
    parts: Vec<Part>,
    window_rows: usize,
    /// Whether an IVF partition can be written a piece at a time.
    is_row_major: bool,
    graph_batch_rows: usize,
}

/// Codes that are read at once.
pub(super) struct Window {
    partitions: Range<usize>,
    /// Of a single IVF partition that is too large, only these codes.
    rows: Option<Range<usize>>,
}

struct Part {
    codes: Arc<dyn IndexReader>,
    /// The first IVF partition with codes.
    first: usize,
    /// The first row of each from there on, and the number of rows.
    offsets: Vec<usize>,
    graphs: Option<Arc<dyn IndexReader>>,
}

impl Parts {
    pub async fn open(target: &Target, settings: &Settings, census: &Census) -> Result<Self> {
        let parts = read_each(&census.parts, |(output, note)| {
            Part::open(target, output, note)
        });
        let parts = parts.await?;
        let fields = parts.iter().take(1).flat_map(|p| &p.codes.schema().fields);
        let widths = fields.filter_map(|field| field.data_type().byte_width_opt());
        let window_bytes = (target.memory_budget / WINDOWS_IN_BUDGET).min(parts.len() * READ_BYTES);
        // A node has up to twice m edges, each a number and a distance.
        let node_bytes = (settings.graph.as_ref()).map_or(1, |graph| 16 * graph.params().m);
        Ok(Self {
            window_rows: (window_bytes / widths.sum::<usize>().max(1)).max(1),
            is_row_major: settings.quantizer.is_row_major(),
            graph_batch_rows: (window_bytes / node_bytes).max(1),
            parts,
            sizes: census.partitions.iter().map(|it| it.codes).collect(),
        })
    }

    /// All codes, in order.
    pub fn windows(&self) -> Vec<Window> {
        let (mut windows, mut held) = (Vec::<Window>::new(), 0);
        for (id, size) in self.sizes.iter().copied().enumerate() {
            held += size;
            match windows.last_mut().filter(|_| held <= self.window_rows) {
                Some(window) => window.partitions.end += 1,
                None => {
                    let window = |rows| Window {
                        partitions: id..id + 1,
                        rows,
                    };
                    match self.is_row_major && size > self.window_rows {
                        true => {
                            windows.extend(ranges(size, self.window_rows).map(Some).map(window))
                        }
                        false => windows.push(window(None)),
                    }
                    held = size;
                }
            }
        }
        windows
    }

    /// The codes of each of the window's IVF partitions, by one read of each part.
    pub async fn read(&self, window: Window) -> Result<Vec<Vec<RecordBatch>>> {
        let (ids, mut reads, mut earlier) = (window.partitions, Vec::new(), 0);
        for part in &self.parts {
            let mut rows = part.offset(ids.start)..part.offset(ids.end);
            if let Some(wanted) = &window.rows {
                let (first, count) = (rows.start, rows.len());
                let own = |row: usize| first + row.saturating_sub(earlier).min(count);
                rows = own(wanted.start)..own(wanted.end);
                earlier += count;
            }
            reads.push(part.read(ids.clone(), rows));
        }
        let mut partitions = vec![Vec::new(); ids.len()];
        for (id, codes) in try_join_all(reads).await?.into_iter().flatten() {
            partitions[id - ids.start].push(codes);
        }
        Ok(partitions)
    }

    /// The rows of all graphs, in the order of their IVF partitions.
    pub fn graph_rows(&self) -> BoxStream<'static, Result<RecordBatch>> {
        let mut reads = Vec::new();
        for file in self.parts.iter().filter_map(|part| part.graphs.as_ref()) {
            let all = ranges(file.num_rows(), self.graph_batch_rows);
            reads.extend(all.map(|rows| (file.clone(), rows)));
        }
        let reads = reads
            .into_iter()
            .map(|(file, rows)| async move { Ok::<_, Error>(file.read_range(rows, None).await?) });
        stream::iter(reads.collect::<Vec<_>>()).buffered(2).boxed()
    }
}

fn ranges(count: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    let starts = (0..count).step_by(step);
    starts.map(move |start| start..count.min(start + step))
}

impl Part {
    async fn open(target: &Target, output: &Output, note: &Note) -> Result<Self> {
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
        Ok(Self {
            codes: open(CODES, offsets[offsets.len() - 1]).await?,
            first: note.first,
            offsets,
            graphs: match note.graph_rows() {
                0 => None,
                rows => Some(open(GRAPHS, rows).await?),
            },
        })
    }

    /// Where an IVF partition's codes start, or would.
    fn offset(&self, id: usize) -> usize {
        self.offsets[id.saturating_sub(self.first).min(self.offsets.len() - 1)]
    }

    /// Reads `rows`, and divides them among the IVF partitions `ids`.
    async fn read(
        &self,
        ids: Range<usize>,
        rows: Range<usize>,
    ) -> Result<Vec<(usize, RecordBatch)>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let all = self.codes.read_range(rows.clone(), None).await?;
        let start = |id: usize| self.offset(id).clamp(rows.start, rows.end) - rows.start;
        let filled = ids.filter(|id| start(*id) < start(id + 1));
        let slice = |id: usize| (id, all.slice(start(id), start(id + 1) - start(id)));
        Ok(filled.map(slice).collect())
    }
}
