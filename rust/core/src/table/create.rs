//! Makes a table that has no rows yet.

use std::time::Duration;

use arrow::array::{RecordBatchIterator, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use lance::Dataset;
use lance::dataset::{CommitBuilder, InsertBuilder, WriteMode, WriteParams};
use lance_file::version::LanceFileVersion;

use crate::base::error::{ErrorKind, Result};
use crate::table::Table;
use crate::table::source::INDEX_CACHE_BYTES;

impl Table {
    /// Creates the table without rows, and declares its name. Fails if there is one.
    pub async fn create(
        &self,
        schema: SchemaRef,
        version: LanceFileVersion,
        stable_row_ids: bool,
    ) -> Result<Dataset> {
        if self.source.branch.is_some() {
            return Err(self.source.missing());
        }
        self.source.check_is_latest()?;
        let location = match (self.locate(Duration::ZERO).await, &self.storage.locator) {
            (Err(error), Some(locator)) if error.kind() == ErrorKind::NotFound => {
                let namespace = locator.namespace().ok_or(error)?;
                Box::pin(namespace.declare(&locator.name)).await?;
                self.locate(Duration::ZERO).await?
            }
            (found, _) => found?,
        };
        self.check_may_commit(&location)?;
        // Lance finds any other handler from the URI, and for DynamoDB refuses to be given one.
        let (managed, uri) = (self.managed(&location)?, location.uri);
        let params = WriteParams {
            mode: WriteMode::Create,
            store_params: Some(self.storage.params()),
            commit_handler: managed.clone(),
            session: Some(self.session(INDEX_CACHE_BYTES)),
            data_storage_version: Some(version),
            enable_stable_row_ids: stable_row_ids,
            ..WriteParams::default()
        };
        let no_rows: Box<dyn RecordBatchReader + Send> =
            Box::new(RecordBatchIterator::new(Vec::new(), schema));
        let insert = InsertBuilder::new(&uri).with_params(&params);
        let transaction = Box::pin(insert.execute_uncommitted_stream(no_rows)).await?;
        // Lance creates a table by an overwrite, which it would rebase onto a table that has
        // appeared since. With no retries, it commits as the first version or not at all.
        let mut commit = CommitBuilder::new(&uri)
            .with_store_params(self.storage.params())
            .with_session(self.session(INDEX_CACHE_BYTES))
            .with_storage_format(version)
            .use_stable_row_ids(stable_row_ids)
            .with_max_retries(0);
        if let Some(managed) = managed {
            commit = commit.with_commit_handler(managed);
        }
        Ok(Box::pin(commit.execute(transaction)).await?)
    }
}
