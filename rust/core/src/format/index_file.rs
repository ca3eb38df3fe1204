//! Starts the large files of an index, with fewer copies of their rows than Lance's store makes.

use arrow::datatypes::Schema;
use lance_file::version::ConcreteFileVersion;
use lance_file::versions::create_writer;
use lance_file::writer::{FileWriter, FileWriterOptions};
use lance_io::traits::Writer;
use uuid::Uuid;

use crate::base::error::Result;
use crate::format::output::folder_of;
use crate::table::Target;

/// Lance aligns its buffers to this.
pub(crate) const BUFFER_BYTES: u64 = 64;

/// The format that Lance gives the table's index files.
pub(crate) fn version(target: &Target) -> ConcreteFileVersion {
    match (target.dataset.manifest().data_storage_format).lance_file_format() {
        ConcreteFileVersion::V1 => ConcreteFileVersion::V2_0,
        current => current,
    }
}

/// A new file in an attempt's folder, for bytes.
pub(crate) async fn sink(target: &Target, attempt: Uuid, name: &str) -> Result<Box<dyn Writer>> {
    let store = target.dataset.object_store(None).await?;
    let path = folder_of(&target.dataset, attempt).join(name);
    Ok(store.create(&path).await?)
}

/// A new file in an attempt's folder, for rows. It holds their arrays until a page is full, so
/// none may be a small slice.
pub(crate) async fn create(
    target: &Target,
    attempt: Uuid,
    name: &str,
    schema: &Schema,
) -> Result<FileWriter> {
    let sink = sink(target, attempt, name).await?;
    let options = FileWriterOptions {
        keep_original_array: Some(true),
        ..FileWriterOptions::default()
    };
    let schema = schema.try_into()?;
    Ok(create_writer(version(target), sink, schema, options)?)
}

/// Pads a file for its next buffer. For version 2.0 Lance leaves that to whoever writes buffers.
pub(crate) async fn align(file: &mut FileWriter) -> Result<()> {
    let end = file.write_external_buffer(&[]).await?.0;
    let padding = end.next_multiple_of(BUFFER_BYTES) - end;
    (file.write_external_buffer(&[0; BUFFER_BYTES as usize][..padding as usize])).await?;
    Ok(())
}
