//! Storage options, given or vended: handed to Lance, replaceable while it works, and kept out of
//! messages.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use chrono::Utc;
use lance_io::object_store::{
    EXPIRES_AT_MILLIS_KEY, ObjectStoreParams, REFRESH_OFFSET_MILLIS_KEY, StorageOptionsAccessor,
    StorageOptionsProvider,
};
use uuid::Uuid;

use crate::base::error::{Error, Result};
use crate::table::address::Address;
use crate::table::catalog::{Locator, expiry_of};
use crate::table::secrets::Secrets;
use crate::table::versions::time_text;

/// How long Lance may go on using options before it asks again.
const LEASE_MILLIS: i64 = 200;
/// Lance's S3 client takes these from the environment only, and passes over them as options.
const AWS_IDENTITY_VARIABLES: [&str; 4] = [
    "AWS_PROFILE",
    "AWS_ROLE_ARN",
    "AWS_ROLE_SESSION_NAME",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
];
/// Stores take each option with its prefix or without.
const PREFIXES: [&str; 4] = ["aws_", "azure_storage_", "azure_", "google_"];
/// The options that say who calls a store, without their prefixes.
const CREDENTIALS: [&str; 16] = [
    "access_key",
    "access_key_id",
    "account_key",
    "application_credentials",
    "bearer_token",
    "client_secret",
    "master_key",
    "sas_key",
    "sas_token",
    "secret_access_key",
    "service_account",
    "service_account_key",
    "service_account_path",
    "session_token",
    "storage_token",
    "token",
];

pub(crate) struct Storage {
    id: Uuid,
    given: Mutex<HashMap<String, String>>,
    secrets: Arc<Secrets>,
    /// For a table that has a name: where it is, and the options that its catalog vends.
    pub(super) locator: Option<Arc<Locator>>,
}

impl Storage {
    pub fn new(address: &Address, options: HashMap<String, String>) -> Arc<Self> {
        let locator = Locator::of(address);
        let secrets = locator.as_ref().map(|locator| locator.secrets.clone());
        let storage = Self {
            id: Uuid::new_v4(),
            given: Mutex::default(),
            secrets: secrets.unwrap_or_default(),
            locator,
        };
        storage.update(options);
        Arc::new(storage)
    }

    fn given(&self) -> MutexGuard<'_, HashMap<String, String>> {
        self.given.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn update(&self, options: HashMap<String, String>) {
        self.secrets.add_environment();
        self.secrets.add_among(&options);
        if let Some(locator) = &self.locator {
            locator.use_storage_options(&options);
        }
        *self.given() = options;
    }

    /// Refuses an identity that Lance would ignore, and so call the store at `uri` as someone else.
    pub fn check_identity(&self, uri: &str) -> Result<()> {
        let options = self.options();
        let by_opendal = options.get("use_opendal").is_some_and(|on| on == "true");
        if !uri.starts_with("s3") || by_opendal {
            return Ok(());
        }
        for (name, value) in &options {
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

    fn options(&self) -> HashMap<String, String> {
        let vended = self.locator.as_ref().and_then(|locator| locator.known());
        let vended = vended.map(|location| location.storage_options);
        overlaid(self.given().clone(), vended.unwrap_or_default())
    }

    fn leased(&self) -> HashMap<String, String> {
        let mut options = self.options();
        let expiry = Utc::now().timestamp_millis() + LEASE_MILLIS;
        options.insert(EXPIRES_AT_MILLIS_KEY.into(), expiry.to_string());
        options.insert(REFRESH_OFFSET_MILLIS_KEY.into(), "0".into());
        options
    }

    /// Says so if the keys have expired. They are still tried, since clocks differ.
    pub fn expiry(&self) -> Option<String> {
        let expiry = expiry_of(&self.options()).filter(|expiry| *expiry <= Utc::now())?;
        let failure = self.locator.as_ref().and_then(|locator| locator.failure());
        let why = failure.map_or_else(String::new, |failure| format!(" ({failure})"));
        Some(format!(
            "the storage credentials expired at {}, and were not renewed{why}",
            time_text(expiry)
        ))
    }

    pub fn scrub(&self, message: &str) -> String {
        self.secrets.scrub(message)
    }
}

/// The options `over`, and those of `under` that they replace in no spelling. Credentials are
/// replaced as a whole, because a key with another's session token opens nothing.
pub(super) fn overlaid(
    mut under: HashMap<String, String>,
    over: HashMap<String, String>,
) -> HashMap<String, String> {
    let bare = |name: &str| {
        let name = name.to_lowercase();
        let stripped = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix));
        stripped
            .unwrap_or(&name)
            .replace("endpoint_url", "endpoint")
    };
    let mut replaced: HashSet<String> = over.keys().map(|name| bare(name)).collect();
    if CREDENTIALS.iter().any(|name| replaced.contains(*name)) {
        replaced.extend(CREDENTIALS.map(String::from));
        replaced.insert(EXPIRES_AT_MILLIS_KEY.into());
    }
    under.retain(|name, _| !replaced.contains(&bare(name)));
    under.extend(over);
    under
}

impl std::fmt::Debug for Storage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.provider_id())
    }
}

#[async_trait]
impl StorageOptionsProvider for Storage {
    async fn fetch_storage_options(&self) -> lance::Result<Option<HashMap<String, String>>> {
        if let Some(locator) = &self.locator {
            locator.keep_keys_fresh().await;
        }
        Ok(Some(self.leased()))
    }

    fn provider_id(&self) -> String {
        format!("lance-indexer-{}", self.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(pairs: &[(&str, &str)]) -> HashMap<String, String> {
        let owned = pairs.iter().map(|(k, v)| (k.to_string(), v.to_string()));
        owned.collect()
    }

    #[test]
    fn vended_keys_replace_all_given_credentials_and_keep_the_rest() {
        let kept = ("aws_sse_kms_key_id", "k");
        let given = [
            ("access_key_id", "a"),
            ("aws_session_token", "t"),
            ("endpoint", "e"),
            kept,
        ];
        let vended = [("aws_access_key_id", "b"), ("aws_endpoint_url", "f")];
        assert_eq!(
            overlaid(options(&given), options(&vended)),
            options(&[vended[0], vended[1], kept])
        );
        let region = [("aws_region", "r")];
        assert_eq!(
            overlaid(options(&given), options(&region)),
            options(&[&given[..], &region].concat())
        );
    }
}
