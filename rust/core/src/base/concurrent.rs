//! Runs many small reads side by side.

use futures::{StreamExt, TryStreamExt, stream};

use crate::base::error::Result;

/// How many small files to read at once.
pub(crate) const CONCURRENT_READS: usize = 16;

/// Runs `read` on each item, a few at a time, and keeps their order.
pub(crate) async fn read_each<I, T, F>(
    items: impl IntoIterator<Item = I>,
    read: impl FnMut(I) -> F,
) -> Result<Vec<T>>
where
    F: Future<Output = Result<T>>,
{
    let reads: Vec<F> = items.into_iter().map(read).collect();
    let reads = stream::iter(reads).buffered(CONCURRENT_READS);
    reads.try_collect().await
}
