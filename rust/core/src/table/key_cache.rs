//! Remembers the keys that lookups read from files, which never change. It names no version.
//!
//! Lance's caches cannot forget what has left the table, so a small table that keeps changing would
//! fill one.

use std::any::Any;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use ahash::AHashMap;
use futures::future::BoxFuture;
use lance::Dataset;
use lance_core::deepsize::DeepSizeOf;
use lance_table::format::IndexMetadata;
use uuid::Uuid;
use xxhash_rust::xxh3::Xxh3;

use crate::base::error::Result;

/// What an entry takes besides its value.
const ENTRY_BYTES: usize = 128;
const LOAD_LOCKS: usize = 256;

/// Values by their source and their number in it. Those unused for longest go first.
pub(crate) struct KeyCache {
    table: String,
    most_bytes: usize,
    entries: Mutex<Entries>,
    loading: [tokio::sync::Mutex<()>; LOAD_LOCKS],
}

/// The part of the table whose files a value was read from.
#[derive(Clone, Copy, Hash)]
pub(crate) enum Origin {
    Segment(Uuid),
    Fragment(u32),
}

#[derive(Default)]
struct Entries {
    by_key: AHashMap<(u128, u64), Entry>,
    bytes: usize,
    /// Counts uses.
    clock: u64,
    /// When the newest version seen was written.
    newest: u128,
}

struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    origin: Origin,
    bytes: usize,
    used: u64,
}

impl KeyCache {
    /// One for all who have the table open with this limit, such as an engine's tasks in a process.
    pub fn shared(table: String, most_bytes: usize) -> Arc<Self> {
        static OPEN: Mutex<Vec<Weak<KeyCache>>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|cache| cache.strong_count() > 0);
        let is_same = |cache: &Arc<Self>| cache.table == table && cache.most_bytes == most_bytes;
        if let Some(cache) = open.iter().filter_map(Weak::upgrade).find(is_same) {
            return cache;
        }
        let cache = Arc::new(Self {
            table,
            most_bytes,
            entries: Mutex::default(),
            loading: std::array::from_fn(|_| Default::default()),
        });
        open.push(Arc::downgrade(&cache));
        cache
    }

    /// Forgets the segments and fragments that have left the table, if this is its newest version.
    pub fn follow(&self, dataset: &Dataset, segments: &[IndexMetadata]) {
        let (mut entries, written) = (self.entries(), dataset.manifest().timestamp_nanos);
        if written > entries.newest {
            entries.newest = written;
            let mut listed = Vec::from_iter(segments.iter().map(|segment| segment.uuid));
            listed.sort_unstable();
            entries.retain(|entry| match entry.origin {
                Origin::Segment(uuid) => listed.binary_search(&uuid).is_ok(),
                Origin::Fragment(id) => dataset.fragment_bitmap().contains(id),
            });
        }
    }

    /// `contents` is all else that the parts depend on.
    pub fn parts(&self, origin: Origin, contents: impl Hash) -> Parts<'_> {
        let mut hasher = Xxh3::new();
        (origin, contents).hash(&mut hasher);
        Parts {
            cache: self,
            origin,
            digest: hasher.digest128(),
        }
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entries {
    fn retain(&mut self, is_kept: impl Fn(&Entry) -> bool) {
        self.by_key.retain(|_, entry| is_kept(entry));
        self.bytes = self.by_key.values().map(|entry| entry.bytes).sum();
    }

    fn shrink_to(&mut self, bytes: usize) {
        let mut uses = Vec::from_iter(self.by_key.values().map(|entry| (entry.used, entry.bytes)));
        uses.sort_unstable();
        let mut kept = 0;
        let last_dropped = uses.into_iter().rev().find(|(_, own)| {
            kept += own;
            kept > bytes
        });
        self.retain(|entry| last_dropped.is_none_or(|(used, _)| entry.used > used));
    }
}

/// The numbered parts of one thing, such as the pages of a segment.
#[derive(Clone, Copy)]
pub(crate) struct Parts<'a> {
    cache: &'a KeyCache,
    origin: Origin,
    digest: u128,
}

impl Parts<'_> {
    pub fn get<V: Any + Send + Sync>(self, part: u64) -> Option<Arc<V>> {
        let entries = &mut *self.cache.entries();
        let entry = entries.by_key.get_mut(&(self.digest, part))?;
        entries.clock += 1;
        entry.used = entries.clock;
        entry.value.clone().downcast().ok()
    }

    pub fn put<V: DeepSizeOf + Any + Send + Sync>(self, part: u64, value: Arc<V>) {
        let (bytes, most) = (ENTRY_BYTES + V::deep_size_of(&value), self.cache.most_bytes);
        // Shrinking sorts all entries, so it makes room for many.
        let after_shrinking = most - most / 8;
        if bytes > after_shrinking {
            return;
        }
        let entries = &mut *self.cache.entries();
        entries.clock += 1;
        let entry = Entry {
            value,
            origin: self.origin,
            bytes,
            used: entries.clock,
        };
        let replaced = entries.by_key.insert((self.digest, part), entry);
        entries.bytes = entries.bytes + bytes - replaced.map_or(0, |entry| entry.bytes);
        if entries.bytes > most {
            entries.shrink_to(after_shrinking);
        }
    }

    /// Callers that want the same part wait for one `read`, which must load no other.
    pub async fn load<V: DeepSizeOf + Any + Send + Sync>(
        self,
        part: u64,
        read: BoxFuture<'_, Result<V>>,
    ) -> Result<Arc<V>> {
        if let Some(value) = self.get(part) {
            return Ok(value);
        }
        let lock = (self.digest as usize).wrapping_add(part as usize) % LOAD_LOCKS;
        let _alone = self.cache.loading[lock].lock().await;
        if let Some(value) = self.get(part) {
            return Ok(value);
        }
        let value = Arc::new(read.await?);
        self.put(part, value.clone());
        Ok(value)
    }
}
