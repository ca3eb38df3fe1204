//! Where a named table is, and its vended keys, which are renewed when they are half spent.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};
use lance_io::object_store::EXPIRES_AT_MILLIS_KEY;
use serde::{Deserialize, Serialize};

use super::Namespace;
use crate::base::error::{Error, Result};
use crate::table::address::Address;
use crate::table::location;
use crate::table::secrets::Secrets;

/// With less time left on the keys, requests wait for their renewal.
const MARGIN: TimeDelta = TimeDelta::seconds(5);
const LEAST_PAUSE: TimeDelta = TimeDelta::milliseconds(100);
const PAUSE_AFTER_EXPIRY: TimeDelta = TimeDelta::seconds(1);

/// What a catalog says of a table. It holds vended keys, but none of the catalog's own credentials.
#[derive(Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TableLocation {
    /// The table's absolute path, or its URI.
    pub uri: String,
    /// Lance's storage options, with `expires_at_millis` if the keys among them expire.
    pub storage_options: HashMap<String, String>,
    /// Whether the catalog manages the table's versions, so that every commit goes through it.
    pub managed: bool,
}

impl TableLocation {
    pub(super) fn canonical(self) -> Result<Self> {
        if !location::is_absolute(&self.uri) {
            return Err(Error::invalid(
                "the table's location is neither a URI nor an absolute path",
            ));
        }
        let uri = location::canonical(&self.uri)?;
        Ok(Self { uri, ..self })
    }

    fn expiry(&self) -> Option<DateTime<Utc>> {
        expiry_of(&self.storage_options)
    }

    /// When half of the time that the keys have left will have passed.
    fn next_renewal(&self) -> Option<DateTime<Utc>> {
        let now = Utc::now();
        let pause = match self.expiry()? - now {
            left if left > TimeDelta::zero() => (left / 2).max(LEAST_PAUSE),
            _ => PAUSE_AFTER_EXPIRY,
        };
        Some(now + pause)
    }
}

impl fmt::Debug for TableLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableLocation")
            .field("uri", &self.uri)
            .field("managed", &self.managed)
            .finish_non_exhaustive()
    }
}

pub(crate) fn expiry_of(options: &HashMap<String, String>) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp_millis(options.get(EXPIRES_AT_MILLIS_KEY)?.parse().ok()?)
}

pub(crate) struct Locator {
    pub name: Vec<String>,
    pub(in crate::table) secrets: Arc<Secrets>,
    /// As the caller gave it. Without one, the caller supplies the location and fresh keys.
    given: Option<Namespace>,
    state: Mutex<State>,
    renewing: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct State {
    namespace: Option<Namespace>,
    location: Option<TableLocation>,
    asked: Option<Instant>,
    renew_at: Option<DateTime<Utc>>,
    /// Why the last renewal failed.
    failure: Option<String>,
}

impl Locator {
    pub fn of(address: &Address) -> Option<Arc<Self>> {
        let (name, given, location) = match address.clone() {
            Address::Uri { .. } => return None,
            Address::Name { name, namespace } => (name, Some(namespace), None),
            Address::Located { name, location } => (name, None, Some(location)),
        };
        let secrets = given.as_ref().map(|namespace| namespace.secrets.clone());
        let locator = Self {
            name,
            secrets: secrets.unwrap_or_default(),
            given,
            state: Mutex::default(),
            renewing: Arc::default(),
        };
        if let Some(location) = location {
            locator.update(location);
        }
        Some(Arc::new(locator))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Passes the table's own storage options on to a `dir` namespace.
    pub fn use_storage_options(&self, options: &HashMap<String, String>) {
        self.state().namespace = self.given.as_ref().map(|given| given.reading_with(options));
    }

    pub fn namespace(&self) -> Option<Namespace> {
        self.state().namespace.clone()
    }

    /// The last answer, however old.
    pub fn known(&self) -> Option<TableLocation> {
        self.state().location.clone()
    }

    pub fn failure(&self) -> Option<String> {
        self.state().failure.clone()
    }

    /// Takes what someone else was told, unless it knows later keys for the same place.
    pub fn update(&self, location: TableLocation) {
        self.secrets.add_among(&location.storage_options);
        let mut state = self.state();
        let is_older = |known: &TableLocation| {
            let expiries = location.expiry().zip(known.expiry());
            known.uri == location.uri && expiries.is_some_and(|(new, old)| new < old)
        };
        if !state.location.as_ref().is_some_and(is_older) {
            state.location = Some(location);
        }
    }

    /// Where the name led at most `max_age` ago, with fresh keys if they can be had.
    pub async fn locate(&self, max_age: Duration) -> Result<TableLocation> {
        let asked = self.state().asked;
        if asked.is_none_or(|asked| asked.elapsed() >= max_age) {
            self.ask().await?;
        } else if self.is_due() {
            let _turn = self.renewing.lock().await;
            self.renew().await;
        }
        let known = self.known();
        (known.ok_or_else(|| Error::internal("the table has no location"))?).canonical()
    }

    /// For each request to the store. A slow catalog holds up none while the keys still serve.
    pub async fn keep_keys_fresh(self: &Arc<Self>) {
        if !self.is_due() {
            return;
        }
        let expiry = self.known().and_then(|location| location.expiry());
        if expiry.is_some_and(|expiry| expiry - Utc::now() < MARGIN) {
            let _turn = self.renewing.lock().await;
            self.renew().await;
        } else if let Ok(turn) = self.renewing.clone().try_lock_owned() {
            let locator = self.clone();
            tokio::spawn(async move {
                locator.renew().await;
                drop(turn);
            });
        }
    }

    fn is_due(&self) -> bool {
        self.state().renew_at.is_some_and(|at| at <= Utc::now())
    }

    /// A failure leaves the old keys in use, and is reported if they then expire.
    async fn renew(&self) {
        if self.is_due()
            && let Err(error) = self.ask().await
        {
            let failed_before = {
                let mut state = self.state();
                state.renew_at = (state.location.as_ref()).and_then(TableLocation::next_renewal);
                state.failure.replace(error.to_string()).is_some()
            };
            if !failed_before {
                log::warn!("could not renew the storage credentials, and will try again: {error}");
            }
        }
    }

    async fn ask(&self) -> Result<()> {
        let Some(namespace) = self.namespace() else {
            return Ok(());
        };
        let location = Box::pin(namespace.locate(&self.name)).await?;
        let mut state = self.state();
        state.asked = Some(Instant::now());
        state.renew_at = location.next_renewal();
        state.failure = None;
        state.location = Some(location);
        Ok(())
    }
}
