//! A stage's stream, which Java reads one item at a time.

use std::collections::VecDeque;
use std::sync::Mutex;

use futures::stream::{BoxStream, Fuse};
use futures::{FutureExt, StreamExt};
use jni::Env;

use crate::entry::{Result, invalid};
use crate::handles::{Closed, lock};
use crate::runtime;

type Items<T> = BoxStream<'static, lance_indexer::Result<T>>;

pub(crate) struct Pull<T> {
    /// A read takes the stream, and puts it back only with an item. So a failed or cancelled read
    /// stops the work, and what would follow it cannot pass for the rest of the stream.
    items: Mutex<Option<Fuse<Items<T>>>>,
    /// A stage starts in another thread, so small items are fetched many at a time.
    fetched: Mutex<VecDeque<T>>,
    at_once: usize,
    table: Closed,
}

impl<T: Send + 'static> Pull<T> {
    pub fn new(items: Items<T>, at_once: usize, table: Closed) -> Self {
        Self {
            items: Mutex::new(Some(items.fuse())),
            fetched: Mutex::default(),
            at_once,
            table,
        }
    }

    /// The next item. A close of `owner` or of the table cancels the read.
    pub fn next(&self, env: &mut Env, owner: &Closed) -> Result<Option<T>> {
        let owners = [owner.clone(), self.table.clone()];
        let mut items = lock(&self.items).take().ok_or_else(|| {
            invalid("an earlier read of this task failed or is still running: run the task again")
        })?;
        if lock(&self.fetched).is_empty() {
            let (at_once, fetched);
            at_once = self.at_once;
            (fetched, items) = runtime::run(env, &owners, async move || {
                let first = items.next().await;
                let ready = std::iter::from_fn(|| items.next().now_or_never().flatten());
                let fetched = first.into_iter().chain(ready).take(at_once);
                Ok((fetched.collect::<lance_indexer::Result<_>>()?, items))
            })?;
            *lock(&self.fetched) = fetched;
        } else {
            runtime::check_cancelled(env, &owners)?;
        }
        *lock(&self.items) = Some(items);
        Ok(lock(&self.fetched).pop_front())
    }
}
