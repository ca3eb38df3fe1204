//! Remembers what was read from segments' files, which never change.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::OnceCell;

use crate::base::error::Result;

/// What an entry takes besides its value's own allocations.
const ENTRY_BYTES: usize = 256;

/// Values by a digest of all that they depend on. It empties itself when it is full.
pub(super) struct Cache<V> {
    most_bytes: usize,
    bytes_of: fn(&V) -> usize,
    entries: Mutex<Entries<V>>,
}

struct Entries<V> {
    by_key: BTreeMap<u128, Arc<OnceCell<V>>>,
    bytes: usize,
}

impl<V: Clone> Cache<V> {
    pub const fn new(most_bytes: usize, bytes_of: fn(&V) -> usize) -> Self {
        Self {
            most_bytes,
            bytes_of,
            entries: Mutex::new(Entries {
                by_key: BTreeMap::new(),
                bytes: 0,
            }),
        }
    }

    /// Callers with the same key wait for one `load`. A failure is not remembered.
    pub async fn get(&self, key: u128, load: impl Future<Output = Result<V>>) -> Result<V> {
        let cell = self.cell(key);
        let value = cell.get_or_try_init(|| async {
            let value = load.await?;
            self.charge((self.bytes_of)(&value));
            Ok(value)
        });
        value.await.cloned()
    }

    pub fn forget(&self, key: u128) {
        let mut entries = self.entries();
        if entries.by_key.remove(&key).is_some() {
            entries.bytes -= ENTRY_BYTES;
        }
    }

    fn cell(&self, key: u128) -> Arc<OnceCell<V>> {
        let mut entries = self.entries();
        if let Some(cell) = entries.by_key.get(&key) {
            return cell.clone();
        }
        entries.add(ENTRY_BYTES, self.most_bytes);
        entries.by_key.entry(key).or_default().clone()
    }

    fn charge(&self, bytes: usize) {
        self.entries().add(bytes, self.most_bytes);
    }

    fn entries(&self) -> MutexGuard<'_, Entries<V>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<V> Entries<V> {
    fn add(&mut self, bytes: usize, most_bytes: usize) {
        if self.bytes + bytes > most_bytes {
            self.by_key.clear();
            self.bytes = 0;
        }
        self.bytes += bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::error::Error;

    #[tokio::test]
    async fn a_value_is_loaded_once_and_a_failure_again() {
        let cache = Cache::new(1 << 20, |_: &u32| 0);
        let failed = cache.get(1, async { Err(Error::internal("down")) }).await;
        assert!(failed.is_err());
        assert_eq!(cache.get(1, async { Ok(7) }).await.unwrap(), 7);
        assert_eq!(cache.get(1, async { Ok(8) }).await.unwrap(), 7);
        cache.forget(1);
        assert_eq!(cache.get(1, async { Ok(9) }).await.unwrap(), 9);
    }

    #[tokio::test]
    async fn the_entries_stay_within_the_limit() {
        let cache = Cache::new(10_000, |_: &u32| 1000);
        for key in 0..100 {
            cache.get(key, async { Ok(0) }).await.unwrap();
            assert!(cache.entries().by_key.len() <= 10);
        }
    }
}
