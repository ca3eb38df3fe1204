//! An upload on a file system: a file under another name, into which parts go at their offsets.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::IntoRawFd;
use std::path::PathBuf;

use lance_indexer_macros::boxed_async;
use lance_io::local::to_local_path;
use object_store::path::Path;

use super::{Part, Upload, Uploads, gone};
use crate::base::error::Result;

/// Machines that share a file system must not write into the same page.
const LARGEST_PAGE_BYTES: u64 = 64 << 10;

pub(super) struct FileSystem;

fn unfinished(upload: &Upload) -> PathBuf {
    format!("{}.{}", to_local_path(&upload.path), upload.id).into()
}

async fn blocking(
    upload: &Upload,
    work: impl FnOnce(PathBuf) -> io::Result<()> + Send + 'static,
) -> Result<()> {
    use io::ErrorKind::{NotFound, UnexpectedEof};
    let file = unfinished(upload);
    match tokio::task::spawn_blocking(move || work(file)).await? {
        Err(error) if matches!(error.kind(), NotFound | UnexpectedEof) => Err(gone(&upload.path)),
        done => Ok(done?),
    }
}

/// Between files, `io::copy` leaves the work to the kernel, or to the server.
fn write(file: PathBuf, part: Part) -> io::Result<()> {
    let mut file = File::options().write(true).open(file)?;
    file.seek(SeekFrom::Start(part.offset))?;
    for piece in part.pieces {
        let mut source = File::open(to_local_path(&piece.path))?;
        source.seek(SeekFrom::Start(piece.bytes.start))?;
        if io::copy(&mut source.take(piece.size()), &mut file)? != piece.size() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    // NFS may report a failed write only here, and the hole would not show in the file's size.
    // SAFETY: the descriptor is open, and has no other owner.
    match unsafe { libc::close(file.into_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[boxed_async]
impl Uploads for FileSystem {
    fn least_part_bytes(&self) -> u64 {
        LARGEST_PAGE_BYTES
    }

    fn parts_at_once(&self, _: u64, _: usize) -> usize {
        1
    }

    async fn begin(&self, path: Path) -> Result<Upload> {
        let id = "upload".to_string();
        let upload = Upload { path, id };
        blocking(&upload, |file| {
            file.parent().map_or(Ok(()), fs::create_dir_all)?;
            File::create_new(file).map(drop)
        })
        .await?;
        Ok(upload)
    }

    async fn put(&self, upload: &Upload, part: Part) -> Result<String> {
        blocking(upload, |file| write(file, part)).await?;
        Ok(String::new())
    }

    async fn complete(&self, upload: &Upload, _: Vec<String>) -> Result<()> {
        let name = to_local_path(&upload.path);
        blocking(upload, |file| fs::rename(file, name)).await
    }

    async fn abort(&self, upload: &Upload) -> Result<()> {
        blocking(upload, |file| match fs::remove_file(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        })
        .await
    }
}
