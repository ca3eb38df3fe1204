//! Writes one build task's output into the table's store: its codes in the order of the IVF partitions,
//! and for a kind that has them, those partitions' graphs.

use arrow::array::RecordBatch;
use lance_arrow::deepcopy::deep_copy_batch_sliced;
use lance_index::vector::quantizer::Quantizer;
use lance_indexer_kernels::Stop;
use lance_linalg::distance::DistanceType;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::accounting::{Account, Checksum};
use super::code_buffer::CodeBuffer;
use super::runs::RunMerger;
use super::settings::Settings;
use super::vectors::Shape;
use super::{details, graph, stored};
use crate::base::cores::Threads;
use crate::base::error::Result;
use crate::base::opaque::Opaque;
use crate::format::index_file;
use crate::format::output::Output;
use crate::format::pipelined_file::PipelinedFile;
use crate::table::Target;
use crate::table::values::row_ids;

pub(super) const CODES: &str = "codes.lance";
/// For codes as Lance stores them, which no merge must arrange again.
pub(super) const STORED_CODES: &str = "stored_codes.lance";
pub(super) const GRAPHS: &str = "graphs.lance";

/// Codes that are stored row by row go to their file in batches of about this size.
const BATCH_BYTES: usize = 1 << 20;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Note {
    /// The first IVF partition with codes.
    pub first: usize,
    /// The number of codes in each from there on.
    pub sizes: Vec<usize>,
    /// For each of those that has codes, the rows and the metadata of its graph.
    pub graphs: Vec<(usize, String)>,
    pub loss: f64,
    /// For the rows that the splits scanned. Release 0.1.0 kept none.
    pub account: Option<Account>,
    /// The row ids of the codes, if those are as Lance stores them.
    pub stored: Option<Checksum>,
}

impl Note {
    pub fn graph_rows(&self) -> usize {
        self.graphs.iter().map(|(rows, _)| rows).sum()
    }
}

/// The file of a task's codes. It comes into being with its first rows.
struct CodeFile<'a> {
    target: &'a Target,
    attempt: Uuid,
    quantizer: Quantizer,
    metric: DistanceType,
    threads: Threads,
    /// The row ids written so far, if codes are written as Lance stores them.
    stored: Option<Checksum>,
    /// How many of those may wait, unless they must wait for the end of their IVF partition.
    batch_rows: Option<usize>,
    waiting: Vec<RecordBatch>,
    waiting_rows: usize,
    file: Option<PipelinedFile>,
}

impl CodeFile<'_> {
    fn name(&self) -> &'static str {
        self.stored.map_or(CODES, |_| STORED_CODES)
    }

    async fn push(&mut self, codes: RecordBatch) -> Result<()> {
        if self.stored.is_none() {
            return self.write(&deep_copy_batch_sliced(&codes)?).await;
        }
        self.waiting_rows += codes.num_rows();
        self.waiting.push(codes);
        if self
            .batch_rows
            .is_some_and(|most| self.waiting_rows >= most)
        {
            self.flush().await?;
        }
        Ok(())
    }

    async fn end_ivf_partition(&mut self) -> Result<()> {
        match self.batch_rows {
            Some(_) => Ok(()),
            None => self.flush().await,
        }
    }

    async fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.waiting_rows) == 0 {
            return Ok(());
        }
        let codes = std::mem::take(&mut self.waiting);
        let (quantizer, metric) = (self.quantizer.clone(), self.metric);
        let arrange = move |_: Stop<'_>| stored::arrange(quantizer, metric, codes);
        for batch in self.threads.clone().run(arrange).await? {
            *self.stored.get_or_insert_default() += Checksum::of(row_ids(&batch).iter().copied());
            self.write(&batch).await?;
        }
        Ok(())
    }

    async fn write(&mut self, codes: &RecordBatch) -> Result<()> {
        let name = self.name();
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                let schema = match self.stored {
                    Some(_) => &stored::schema(&self.quantizer, &Shape::of(self.target)?),
                    None => codes.schema_ref().as_ref(),
                };
                let file =
                    PipelinedFile::create(self.target, self.attempt, name, schema.try_into()?);
                none.insert(file.await?)
            }
        };
        file.write(codes).await?;
        // The writer may never have to wait, and a cancel needs a pause.
        tokio::task::yield_now().await;
        Ok(())
    }
}

/// A task that has `whole` IVF partitions writes them as Lance stores them, so that the merge only
/// has to copy its pages.
pub(super) async fn write(
    target: &Target,
    settings: &Settings,
    mut codes: RunMerger,
    whole: bool,
    attempt: Uuid,
) -> Result<Output> {
    let shape = Shape::of(target)?;
    let quantizer = settings.quantizer.trained(&shape)?;
    let (metric, threads) = (settings.metric()?, target.cores.start()?);
    let batch_rows = BATCH_BYTES / settings.quantizer.code_bytes(&shape).max(1);
    let mut code_file = CodeFile {
        target,
        attempt,
        quantizer: quantizer.clone(),
        metric,
        threads: threads.clone(),
        stored: whole.then(Checksum::default),
        batch_rows: settings.quantizer.is_row_major().then_some(batch_rows),
        waiting: Vec::new(),
        waiting_rows: 0,
        file: None,
    };
    let mut graph_file = None;
    let mut note = Note {
        first: codes.peek().unwrap_or(0) as usize,
        ..Note::default()
    };
    while let Some(id) = codes.peek() {
        let (mut size, mut nodes) = (0, None::<CodeBuffer>);
        while let Some(batch) = codes.next_of(id)? {
            size += batch.num_rows();
            if settings.graph.is_some() {
                let empty = || CodeBuffer::new(batch.schema(), target.memory_budget);
                nodes.get_or_insert_with(empty).push(&batch);
            }
            code_file.push(batch).await?;
        }
        code_file.end_ivf_partition().await?;
        note.sizes.resize(id as usize - note.first, 0);
        note.sizes.push(size);
        if let (Some(options), Some(nodes)) = (&settings.graph, nodes) {
            let nodes = nodes.finish()?;
            let (quantizer, params) = (quantizer.clone(), options.params());
            let build = move |stop: Stop<'_>| graph::build(nodes, quantizer, metric, params, stop);
            let built = threads.clone().run(build).await?;
            note.graphs.push((built.rows.num_rows(), built.metadata));
            let (rows, schema) = (&built.rows, built.rows.schema_ref());
            let file = match &mut graph_file {
                Some(file) => file,
                none => none.insert(index_file::create(target, attempt, GRAPHS, schema).await?),
            };
            file.write_batch(rows).await?;
        }
    }
    code_file.flush().await?;
    note.stored = code_file.stored;
    let trailer = codes.finish()?;
    (note.loss, note.account) = (trailer.loss, Some(trailer.account));
    let mut files = Vec::new();
    let name = code_file.name();
    if let Some(file) = code_file.file {
        files.push((
            name.into(),
            file.end_rows().await?.finish().await?.size_bytes,
        ));
    }
    if let Some(mut file) = graph_file {
        files.push((GRAPHS.into(), file.finish().await?.size_bytes));
    }
    let mut output = details::output(settings, attempt, files)?;
    output.note = Opaque::new(&note)?;
    Ok(output)
}

#[cfg(test)]
mod tests {
    use super::Note;

    #[test]
    fn a_frozen_note_of_stored_codes_opens() {
        let frozen = r#"{"first":3,"sizes":[2,0,1],"graphs":[],"loss":0.5,"account":null,"stored":{"count":3,"sum":7}}"#;
        let note: Note = serde_json::from_str(frozen).unwrap();
        assert_eq!(serde_json::to_string(&note).unwrap(), frozen);
    }
}
