//! Finds the data file behind a failed read. Lance's errors seldom name it.

use lance::Dataset;
use lance_file::format::MAGIC;
use lance_table::format::DataFile;
use object_store::ObjectStoreExt;

use crate::base::concurrent::read_each;
use crate::base::error::{Error, ErrorKind, Result};
use crate::table::{Target, fragments};

/// Fails if a file that holds the column in `fragments` is missing or cut short.
pub(crate) async fn check(target: &Target, fragments: &[u32]) -> Result<()> {
    let stored = fragments::select(&target.dataset, fragments)?.into_iter();
    let holds_column = |file: &DataFile| {
        let mut fields = file.fields.iter();
        fields.any(|field| target.column.stored_under.contains(field))
    };
    // Lance does not tell where the files of another base are.
    let files = stored.flat_map(|fragment| fragment.files);
    let files: Vec<_> = (files.filter(|f| f.base_id.is_none() && holds_column(f))).collect();
    read_each(files, |file| check_file(&target.dataset, file)).await?;
    Ok(())
}

/// Adds to the failure of work that read `fragments` which of their files is at fault, if one is.
pub(crate) async fn explain<T>(target: &Target, fragments: &[u32], result: Result<T>) -> Result<T> {
    use ErrorKind::{Internal, InvalidInput, Storage};
    let error = match result {
        Err(error) if matches!(error.kind(), Storage | Internal | InvalidInput) => error,
        other => return other,
    };
    match check(target, fragments).await {
        Err(cause) if cause.to_string().starts_with(DATA_FILE) => Err(cause),
        _ => Err(error),
    }
}

/// How the error of a read of the table's rows starts.
pub(crate) const DATA_FILE: &str = "data file ";

async fn check_file(dataset: &Dataset, file: DataFile) -> Result<()> {
    let store = dataset.object_store(None).await?;
    let path = (file.path.split('/')).fold(dataset.data_dir(), |path, part| path.join(part));
    let fault = match store.inner.head(&path).await {
        Err(object_store::Error::NotFound { .. }) => "is missing".to_string(),
        Err(error) => return Err(error.into()),
        Ok(object) => {
            let (size, magic) = (object.size, MAGIC.len() as u64);
            match file.file_size_bytes.get().map(u64::from) {
                Some(written) if written != size => {
                    format!("has {size} bytes where {written} were written")
                }
                _ if size >= magic
                    && store.inner.get_range(&path, size - magic..size).await? == MAGIC[..] =>
                {
                    return Ok(());
                }
                _ => "does not end as a Lance file does".to_string(),
            }
        }
    };
    let way_out = "put it back, or restore a version of the table without it";
    let message = format!("{DATA_FILE}{} {fault}; {way_out}", file.path);
    Err(Error::new(ErrorKind::Storage, message))
}
