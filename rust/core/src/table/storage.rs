//! Storage options: handed to Lance, replaceable while it works, and kept out of messages.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use lance_io::object_store::{
    EXPIRES_AT_MILLIS_KEY, ObjectStoreParams, REFRESH_OFFSET_MILLIS_KEY, StorageOptionsAccessor,
    StorageOptionsProvider,
};
use uuid::Uuid;

use crate::base::error::{Error, Result};

/// How long Lance may go on using options before it asks again.
const LEASE_MILLIS: i64 = 200;
const STORE_VARIABLES: [&str; 3] = ["AWS_", "AZURE_", "GOOGLE_"];
/// A store's error repeats parts of the request in these elements, with credentials from any source.
const ECHOES: [&str; 7] = [
    "AWSAccessKeyId",
    "AuthenticationErrorDetail",
    "CanonicalRequest",
    "CanonicalRequestBytes",
    "SignatureProvided",
    "Token-0",
    "Token",
];
/// Lance's S3 client takes these from the environment only, and passes over them as options.
const AWS_IDENTITY_VARIABLES: [&str; 4] = [
    "AWS_PROFILE",
    "AWS_ROLE_ARN",
    "AWS_ROLE_SESSION_NAME",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
];
const BLANK: &str = "***";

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
        // Lance also takes credentials from the environment.
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            let name = name.into_string().ok()?;
            let is_a_stores = STORE_VARIABLES.iter().any(|start| name.starts_with(start));
            is_a_stores.then_some((name, value.into_string().ok()?))
        });
        for (name, value) in variables.chain(options.clone()) {
            if is_secret(&name) {
                // A SAS token is a query string, which a URL may repeat in another order.
                let signature = value.split('&').filter_map(|p| p.strip_prefix("sig="));
                let secrets = signature.chain([value.as_str()]);
                let secrets = secrets.filter(|secret| could_be_secret(secret));
                state.secrets.extend(secrets.map(str::to_string));
            }
        }
        state.options = options;
    }

    /// Refuses an identity that Lance would ignore, and so call the store at `uri` as someone else.
    pub fn check_identity(&self, uri: &str) -> Result<()> {
        let options = &self.state().options;
        let by_opendal = options.get("use_opendal").is_some_and(|on| on == "true");
        if !uri.starts_with("s3") || by_opendal {
            return Ok(());
        }
        for (name, value) in options {
            let variable = format!("AWS_{}", name.to_uppercase().trim_start_matches("AWS_"));
            if AWS_IDENTITY_VARIABLES.contains(&variable.as_str())
                && std::env::var(&variable).as_ref() != Ok(value)
            {
                return Err(Error::invalid(format!(
                    "Lance ignores the storage option {name}; set the environment variable \
                     {variable} in every process, or give keys as options"
                )));
            }
        }
        Ok(())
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
        let text = secrets.fold(message.to_string(), |text, s| text.replace(s, BLANK));
        ECHOES.into_iter().fold(text, blank_element)
    }
}

fn blank_element(text: String, element: &str) -> String {
    let (open, close) = (format!("<{element}>"), format!("</{element}>"));
    let mut pieces = text.split(&open);
    let before = pieces.next().unwrap_or_default().to_string();
    pieces.fold(before, |blanked, piece| {
        let after = piece.split_once(&close).map_or("", |(_, after)| after);
        format!("{blanked}{open}{BLANK}{close}{after}")
    })
}

/// Blanking a flag's value or a few letters would garble messages, and hide nothing.
fn could_be_secret(value: &str) -> bool {
    value.len() >= 4 && value.to_lowercase().parse::<bool>().is_err()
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
