//! Storage options: handed to Lance, replaceable while it works, and kept out of messages.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use lance_io::object_store::{
    EXPIRES_AT_MILLIS_KEY, ObjectStoreParams, REFRESH_OFFSET_MILLIS_KEY, StorageOptionsAccessor,
    StorageOptionsProvider,
};
use uuid::Uuid;

/// How long Lance may go on using options before it asks again.
const LEASE_MILLIS: i64 = 200;
/// Replacing anything shorter would garble messages, and hide nothing worth hiding.
const SHORTEST_SECRET: usize = 4;

pub(crate) struct Storage {
    id: Uuid,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    options: HashMap<String, String>,
    /// Former credentials too, because a request in flight may still carry them.
    secrets: BTreeSet<String>,
}

impl Storage {
    pub fn new(options: HashMap<String, String>) -> Arc<Self> {
        let storage = Self {
            id: Uuid::new_v4(),
            state: Mutex::default(),
        };
        storage.update(options);
        Arc::new(storage)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn update(&self, options: HashMap<String, String>) {
        let mut state = self.state();
        for (name, value) in &options {
            if is_secret(name) {
                // A SAS token is a query string, which a URL may repeat in another order.
                let signature = value.split('&').filter_map(|p| p.strip_prefix("sig="));
                let secrets = signature.chain([value.as_str()]);
                let secrets = secrets.filter(|secret| secret.len() >= SHORTEST_SECRET);
                state.secrets.extend(secrets.map(str::to_string));
            }
        }
        state.options = options;
    }

    pub fn params(self: &Arc<Self>) -> ObjectStoreParams {
        let accessor =
            StorageOptionsAccessor::with_initial_and_provider(self.leased(), self.clone());
        ObjectStoreParams {
            storage_options_accessor: Some(Arc::new(accessor)),
            ..ObjectStoreParams::default()
        }
    }

    fn leased(&self) -> HashMap<String, String> {
        let mut options = self.state().options.clone();
        let expiry = chrono::Utc::now().timestamp_millis() + LEASE_MILLIS;
        options.insert(EXPIRES_AT_MILLIS_KEY.into(), expiry.to_string());
        options.insert(REFRESH_OFFSET_MILLIS_KEY.into(), "0".into());
        options
    }

    pub fn scrub(&self, message: &str) -> String {
        // In reverse, so that a secret goes before one that it starts with.
        let state = self.state();
        let secrets = state.secrets.iter().rev();
        secrets.fold(message.to_string(), |text, s| text.replace(s, "***"))
    }
}

fn is_secret(option: &str) -> bool {
    let option = option.to_lowercase();
    ["key", "secret", "token", "password", "sas", "authorization"]
        .iter()
        .any(|word| option.contains(word))
}

impl std::fmt::Debug for Storage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.provider_id())
    }
}

#[async_trait]
impl StorageOptionsProvider for Storage {
    async fn fetch_storage_options(&self) -> lance::Result<Option<HashMap<String, String>>> {
        Ok(Some(self.leased()))
    }

    fn provider_id(&self) -> String {
        format!("lance-indexer-{}", self.id)
    }
}
