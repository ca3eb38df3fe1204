//! Writes a worker's share into the table's store: its codes in the order of the IVF partitions,
//! and for a kind that has them, those partitions' graphs.

use arrow::array::RecordBatch;
use lance::dataset::index::LanceIndexStoreExt;
use lance_index::scalar::lance_format::LanceIndexStore;
use lance_index::scalar::{IndexStore, IndexWriter};
use lance_indexer_kernels::Stop;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::runs::Grouped;
use super::settings::Settings;
use super::vectors::Shape;
use super::{details, graph};
use crate::error::Result;
use crate::family::{Opaque, Target};
use crate::output::Output;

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
}

/// A file that comes into being with its first rows.
struct LazyFile<'a> {
    store: &'a LanceIndexStore,
    name: &'static str,
    writer: Option<Box<dyn IndexWriter>>,
}

impl LazyFile<'_> {
    async fn write(&mut self, batch: RecordBatch) -> Result<()> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(self.store.new_index_file(self.name, batch.schema()).await?),
        };
        writer.write_record_batch(batch).await?;
        // The writer may never have to wait, and a cancel needs a pause.
        tokio::task::yield_now().await;
        Ok(())
    }
}

pub(super) async fn write(
    target: &Target,
    settings: &Settings,
    mut codes: Grouped,
    attempt: Uuid,
) -> Result<Output> {
    let store = &LanceIndexStore::from_dataset_for_new(&target.dataset, &attempt)?;
    let [mut code_file, mut graph_file] = [CODES, GRAPHS].map(|name| LazyFile {
        store,
        name,
        writer: None,
    });
    let quantizer = settings.quantizing.quantizer(&Shape::of(target)?)?;
    let (metric, threads) = (settings.metric()?, target.cores.start()?);
    let mut note = Note {
        first: codes.peek().unwrap_or(0) as usize,
        ..Note::default()
    };
    while let Some(id) = codes.peek() {
        let (mut size, mut nodes) = (0, Vec::new());
        while let Some(batch) = codes.next_of(id)? {
            size += batch.num_rows();
            nodes.extend(settings.graph.is_some().then(|| batch.clone()));
            code_file.write(batch).await?;
        }
        note.sizes.resize(id as usize - note.first, 0);
        note.sizes.push(size);
        if let Some(options) = &settings.graph {
            let (quantizer, params) = (quantizer.clone(), options.params());
            let build = move |stop: Stop<'_>| graph::build(nodes, quantizer, metric, params, stop);
            let built = threads.clone().run(build).await?;
            note.graphs.push((built.rows.num_rows(), built.metadata));
            graph_file.write(built.rows).await?;
        }
    }
    // JSON has no infinity, which distances between huge vectors can reach.
    note.loss = Some(codes.finish()?)
        .filter(|loss| loss.is_finite())
        .unwrap_or(0.0);
    let mut files = Vec::new();
    for mut writer in [code_file.writer, graph_file.writer].into_iter().flatten() {
        let file = writer.finish().await?;
        files.push((file.path, file.size_bytes));
    }
    let mut output = details::output(settings, attempt, files)?;
    output.note = Opaque::new(&note)?;
    Ok(output)
}
