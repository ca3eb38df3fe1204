//! Remembers what lookups read from files, which never change. Its keys name no version.

use std::borrow::Cow;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;

use futures::future::BoxFuture;
use lance_core::cache::{CacheKey, KeyBuilder, LanceCache};
use lance_core::deepsize::DeepSizeOf;
use xxhash_rust::xxh3::Xxh3;

use crate::base::error::Result;
use crate::job::Context;

/// The numbered parts of one thing, such as the pages of a segment.
#[derive(Clone, Copy)]
pub(super) struct Parts<'a> {
    cache: &'a LanceCache,
    digest: u128,
}

impl<'a> Parts<'a> {
    /// `source` is all that the parts depend on.
    pub fn of(context: &'a Context, source: impl Hash) -> Self {
        let mut hasher = Xxh3::new();
        source.hash(&mut hasher);
        Self {
            cache: context.table().lookup_cache(),
            digest: hasher.digest128(),
        }
    }

    pub async fn get<V: Value>(self, part: u64) -> Option<Arc<V>> {
        self.cache.get_with_key(&self.key::<V>(part)).await
    }

    pub async fn put<V: Value>(self, part: u64, value: Arc<V>) {
        self.cache.insert_with_key(&self.key(part), value).await;
    }

    /// Callers that want the same part wait for one `load`. A failure is not remembered.
    pub async fn load<V: Value>(self, part: u64, load: BoxFuture<'_, Result<V>>) -> Result<Arc<V>> {
        let mut failure = None;
        let loaded = async {
            load.await
                .map_err(|error| lance::Error::io(failure.insert(error).to_string()))
        };
        let loaded = (self.cache.get_or_insert_with_key(self.key(part), || loaded)).await;
        loaded.map_err(|error| failure.unwrap_or_else(|| error.into()))
    }

    fn key<V>(self, part: u64) -> Key<V> {
        Key(self.digest, part, PhantomData)
    }
}

pub(super) trait Value: DeepSizeOf + Send + Sync + 'static {}

impl<V: DeepSizeOf + Send + Sync + 'static> Value for V {}

struct Key<V>(u128, u64, PhantomData<fn() -> V>);

impl<V: 'static> CacheKey for Key<V> {
    type ValueType = V;

    fn key(&self) -> Cow<'_, str> {
        format!("{:x}/{}", self.0, self.1).into()
    }

    fn type_name() -> &'static str {
        "Lookup"
    }

    fn write_key(&self, builder: &mut KeyBuilder) {
        builder.write_u64((self.0 >> 64) as u64);
        builder.write_u64(self.0 as u64);
        builder.write_u64(self.1);
    }
}
