//! Writes one build task's output into the table's store: its codes in the order of the IVF partitions,
//! and for a kind that has them, those partitions' graphs.

use lance_arrow::deepcopy::deep_copy_batch_sliced;
use lance_indexer_kernels::Stop;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::accounting::Account;
use super::code_buffer::CodeBuffer;
use super::runs::RunMerger;
use super::settings::Settings;
use super::vectors::Shape;
use super::{details, graph};
use crate::base::error::Result;
use crate::base::opaque::Opaque;
use crate::format::index_file;
use crate::format::output::Output;
use crate::format::pipelined_file::PipelinedFile;
use crate::table::Target;

pub(super) const CODES: &str = "codes.lance";
pub(super) const GRAPHS: &str = "graphs.lance";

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
}

pub(super) async fn write(
    target: &Target,
    settings: &Settings,
    mut codes: RunMerger,
    attempt: Uuid,
) -> Result<Output> {
    // A file comes into being with its first rows.
    let (mut code_file, mut graph_file) = (None, None);
    let quantizer = settings.quantizer.trained(&Shape::of(target)?)?;
    let (metric, threads) = (settings.metric()?, target.cores.start()?);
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
            let file = match &mut code_file {
                Some(file) => file,
                none => {
                    let schema = batch.schema().as_ref().try_into()?;
                    none.insert(PipelinedFile::create(target, attempt, CODES, schema).await?)
                }
            };
            file.write(&deep_copy_batch_sliced(&batch)?).await?;
            // The writer may never have to wait, and a cancel needs a pause.
            tokio::task::yield_now().await;
        }
        note.sizes.resize(id as usize - note.first, 0);
        note.sizes.push(size);
        if let (Some(options), Some(nodes)) = (&settings.graph, nodes) {
            let nodes = vec![nodes.finish()?];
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
    let trailer = codes.finish()?;
    (note.loss, note.account) = (trailer.loss, Some(trailer.account));
    let mut files = Vec::new();
    if let Some(file) = code_file {
        files.push((
            CODES.into(),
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
