//! Keeps the long notes of partitions in the journal, out of the messages that engines carry.
//!
//! A note may have a number for each fragment or centroid, and a merge needs those of thousands of
//! partitions. The driver needs none.

use crate::base::concurrent::read_each;
use crate::base::error::Result;
use crate::base::opaque::Opaque;
use crate::build::journal::{Journal, discarded, note};
use crate::format::output::Output;

const MOST_CARRIED_BYTES: usize = 1024;
/// Stands in for such a note.
const STORED: &str = "in the journal";

pub(super) async fn store(journal: &Journal, output: &mut Output) -> Result<()> {
    if serde_json::to_vec(&output.note)?.len() > MOST_CARRIED_BYTES {
        journal.write(&note(output.uuid), &output.note).await?;
        output.note = Opaque::new(&STORED)?;
    }
    Ok(())
}

/// The outputs as their family made them.
pub(super) async fn load(journal: &Journal, outputs: &[Output]) -> Result<Vec<Output>> {
    let stored = &Opaque::new(&STORED)?;
    read_each(outputs.to_vec(), |mut output| async move {
        if output.note == *stored {
            let read = journal.read(&note(output.uuid)).await?;
            output.note = read.ok_or_else(discarded)?;
        }
        Ok(output)
    })
    .await
}
