//! A stage's stream, which Java reads one item at a time.

use std::sync::Mutex;

use futures::StreamExt;
use futures::stream::{BoxStream, Fuse};
use jni::Env;

use crate::entry::{Result, invalid};
use crate::handles::{Closed, lock};
use crate::runtime;

type Items<T> = BoxStream<'static, lance_indexer::Result<T>>;

pub(crate) struct Pull<T> {
    /// A read takes the stream, and puts it back only with an item. So a failed or cancelled read
    /// stops the work, and what would follow it cannot pass for the rest of the stream.
    items: Mutex<Option<Fuse<Items<T>>>>,
    table: Closed,
}

impl<T: Send + 'static> Pull<T> {
    pub fn new(items: Items<T>, table: Closed) -> Self {
        Self {
            items: Mutex::new(Some(items.fuse())),
            table,
        }
    }

    /// The next item. A close of `owner` or of the table cancels the read.
    pub fn next(&self, env: &mut Env, owner: &Closed) -> Result<Option<T>> {
        let mut items = lock(&self.items).take().ok_or_else(|| {
            invalid("an earlier read of this task failed or is still running: run the task again")
        })?;
        let owners = [owner.clone(), self.table.clone()];
        let (item, items) = runtime::run(env, &owners, async move || {
            Ok((items.next().await.transpose()?, items))
        })?;
        *lock(&self.items) = Some(items);
        Ok(item)
    }
}
