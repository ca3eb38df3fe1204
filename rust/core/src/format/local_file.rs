//! Lets Lance write into a local file directly.
//!
//! Its own writer copies every byte once more, and hands each piece to another thread.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use async_trait::async_trait;
use lance_io::object_writer::WriteResult;
use lance_io::traits::Writer;
use tokio::io::AsyncWrite;

use crate::shuffle::page_cache::reserve;

/// Allocating ahead does not repay a smaller write.
const RESERVED_BYTES: usize = 1 << 20;

/// Only for an attempt's own folder, since the file has its name before it is whole.
pub(crate) struct LocalFile {
    pub file: Arc<File>,
    /// Where the next bytes go.
    pub end: u64,
}

impl LocalFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        let file = Arc::new(File::create_new(path)?);
        Ok(Self { file, end: 0 })
    }

    /// Takes all the bytes, and gives their number.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append_reserving(bytes, reserve)
    }

    /// As [`Self::append`], with another way to allocate the range of a large write.
    pub fn append_reserving(
        &mut self,
        bytes: &[u8],
        reserve: impl FnOnce(&File, Range<u64>),
    ) -> io::Result<usize> {
        let range = self.end..self.end + bytes.len() as u64;
        if bytes.len() >= RESERVED_BYTES {
            reserve(&self.file, range.clone());
        }
        self.file.write_all_at(bytes, range.start)?;
        self.end = range.end;
        Ok(bytes.len())
    }
}

/// Gives a file a second name, in a folder that may be new.
pub(crate) fn link(from: &Path, to: &Path) -> io::Result<()> {
    std::fs::create_dir_all(to.parent().unwrap_or(to))?;
    std::fs::hard_link(from, to)
}

impl AsyncWrite for LocalFile {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(self.get_mut().append(bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[async_trait]
impl Writer for LocalFile {
    async fn tell(&mut self) -> lance::Result<usize> {
        Ok(self.end as usize)
    }

    async fn shutdown(&mut self) -> lance::Result<WriteResult> {
        let size = self.end as usize;
        Ok(WriteResult { size, e_tag: None })
    }
}
