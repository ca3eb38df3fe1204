//! What the notes of a segment's build tasks say about it, all together.

use arrow::array::Array;

use super::accounting::{Account, Checksum};
use super::part::Note;
use super::settings::Settings;
use crate::base::error::{Error, Result};
use crate::format::output::Output;

pub(super) struct Census {
    pub loss: f64,
    /// Unless a task kept none.
    pub account: Option<Account>,
    pub partitions: Vec<IvfPartition>,
    /// The outputs that have codes.
    pub parts: Vec<(Output, Note)>,
    /// The row ids of all codes, if the tasks wrote them as Lance stores them.
    pub stored: Option<Checksum>,
}

#[derive(Clone, Default)]
pub(super) struct IvfPartition {
    pub codes: usize,
    pub graph_rows: usize,
    pub graph_metadata: String,
}

impl Census {
    pub fn of(settings: &Settings, outputs: Vec<Output>) -> Result<Self> {
        let mut all = Self {
            loss: 0.0,
            account: Some(Account::default()),
            partitions: vec![IvfPartition::default(); settings.centroids()?.len()],
            parts: Vec::new(),
            stored: None,
        };
        for output in outputs {
            let note: Note = output.note.read()?;
            all.loss += note.loss;
            match (&mut all.account, note.account) {
                (Some(all), Some(own)) => *all += own,
                _ => all.account = None,
            }
            if !note.sizes.is_empty() {
                all.add(output, note, settings.graph.is_some())?;
            }
        }
        Ok(all)
    }

    fn add(&mut self, output: Output, note: Note, has_graphs: bool) -> Result<()> {
        if let Some((_, before)) = self.parts.last() {
            if before.stored.is_some() != note.stored.is_some() {
                return Err(Error::stale(
                    "some partitions were built by another release of lance-indexer",
                ));
            }
            // Graphs and stored codes are copied in order, and each is of a whole IVF partition.
            let overlaps = note.first < before.first + before.sizes.len();
            if overlaps && (has_graphs || note.stored.is_some()) {
                return Err(Error::invalid("the partitions overlap or are out of order"));
            }
        }
        let filled = note.sizes.iter().filter(|size| **size > 0).count();
        if has_graphs && note.graphs.len() != filled {
            return Err(Error::invalid("a graph does not match its codes"));
        }
        let own = (self.partitions).get_mut(note.first..note.first + note.sizes.len());
        let own = own.ok_or_else(|| Error::invalid("a partition was built from another model"))?;
        let mut graphs = note.graphs.iter().cloned();
        for (partition, size) in own.iter_mut().zip(&note.sizes).filter(|own| *own.1 > 0) {
            partition.codes += size;
            (partition.graph_rows, partition.graph_metadata) = graphs.next().unwrap_or_default();
        }
        if let Some(own) = note.stored {
            *self.stored.get_or_insert_default() += own;
        }
        self.parts.push((output, note));
        Ok(())
    }
}
