//! A client of a Lance namespace, whose errors name their cause and no credential.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use lance_namespace::LanceNamespace;
use lance_namespace_impls::ConnectBuilder;
use serde::{Deserialize, Deserializer};
use tokio::sync::OnceCell;
use url::Url;

use super::replies;
use crate::base::error::{Error, ErrorKind, Result};
use crate::table::location;
use crate::table::secrets::{Secrets, is_secret};
use crate::table::storage::overlaid;

const STORAGE: &str = "storage.";
const TIMEOUT: &str = "timeout_seconds";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const PAUSES_MILLIS: [u64; 3] = [100, 400, 1600];
/// A header of any name may hold a token. A shorter value is more likely a word that messages need.
const TOKEN_LENGTH: usize = 12;

pub(super) type Client = Arc<dyn LanceNamespace>;

/// A catalog in which tables have names. An id is the parts of a name, and the root's is empty.
///
/// Clones share a connection.
#[derive(Clone)]
pub struct Namespace {
    implementation: String,
    options: HashMap<String, String>,
    pub(super) secrets: Arc<Secrets>,
    client: Arc<OnceCell<Client>>,
}

impl Namespace {
    /// A `dir` namespace, with the option `root`, or a `rest` one, with `uri` and `headers.NAME`.
    /// Nothing is contacted yet.
    pub fn new(implementation: impl Into<String>, options: HashMap<String, String>) -> Self {
        let secrets = Secrets::default();
        secrets.add_environment();
        secrets.add_among(&options);
        for (option, value) in options.iter().filter(|(o, _)| o.starts_with("header")) {
            // The last word of `Bearer TOKEN`.
            let token = value.split_whitespace().last().unwrap_or_default();
            if is_secret(option) || token.len() >= TOKEN_LENGTH {
                secrets.add(token);
            }
        }
        Self {
            implementation: implementation.into(),
            options,
            secrets: Arc::new(secrets),
            client: Arc::default(),
        }
    }

    /// Blanks out its tokens and the keys that it has vended, for a log line.
    #[doc(hidden)]
    pub fn redact(&self, text: &str) -> String {
        self.secrets.scrub(text)
    }

    pub(super) fn storage_options(&self) -> HashMap<String, String> {
        let options = self.options.iter();
        let own = options.filter_map(|(k, v)| Some((k.strip_prefix(STORAGE)?.into(), v.clone())));
        own.collect()
    }

    /// What the catalog joins the parts of a name with.
    pub(super) fn delimiter(&self) -> &str {
        self.options.get("delimiter").map_or("$", String::as_str)
    }

    /// The same catalog. A `dir` one reads its root with `defaults` where it has no option of its own.
    pub(super) fn reading_with(&self, defaults: &HashMap<String, String>) -> Self {
        let mut copy = self.clone();
        if self.implementation == "dir" && !defaults.is_empty() {
            let all = overlaid(defaults.clone(), self.storage_options()).into_iter();
            let prefixed = all.map(|(option, value)| (format!("{STORAGE}{option}"), value));
            copy.options.extend(prefixed);
            copy.client = Arc::default();
        }
        copy
    }

    /// Makes a request that changes nothing, and repeats it through a short outage.
    pub(super) async fn read<T, F>(&self, question: impl Fn(Client) -> F) -> Result<T>
    where
        F: Future<Output = lance::Result<T>>,
    {
        let repeated = self.ask(|client| async move {
            for pause in PAUSES_MILLIS.map(Duration::from_millis) {
                match question(client.clone()).await {
                    Err(error) if replies::is_transient(&error) => {}
                    answer => return answer,
                }
                tokio::time::sleep(pause).await;
            }
            question(client).await
        });
        repeated.await
    }

    /// Makes one request.
    pub(super) async fn ask<T, F>(&self, question: impl FnOnce(Client) -> F) -> Result<T>
    where
        F: Future<Output = lance::Result<T>>,
    {
        let client = self.client.get_or_try_init(|| Box::pin(self.connect()));
        let answer = Box::pin(question(client.await?.clone()));
        // Lance's REST client would wait for ever. A `dir` namespace has its store's limits.
        let answer = if self.implementation == "rest" {
            let timeout = self.timeout()?;
            tokio::time::timeout(timeout, answer).await.map_err(|_| {
                let message = format!("{} did not answer in {timeout:?}", self.label());
                Error::new(ErrorKind::Storage, message)
            })?
        } else {
            answer.await
        };
        answer.map_err(|error| self.explain(error))
    }

    async fn connect(&self) -> Result<Client> {
        let mut options = self.options.clone();
        options.extend([self.place()?]);
        // Lance would leave such a header out, and the catalog would blame the token.
        let mut headers = options.iter().filter(|(o, _)| o.starts_with("header"));
        if let Some((option, _)) = headers.find(|(_, value)| value.contains(['\r', '\n'])) {
            return Err(Error::invalid(format!(
                "the namespace option {option} has a line break"
            )));
        }
        let builder = ConnectBuilder::new(&self.implementation).properties(options);
        builder.connect().await.map_err(|error| self.explain(error))
    }

    /// The option that says where the catalog is, and its checked value.
    fn place(&self) -> Result<(String, String)> {
        let implementation = self.implementation.as_str();
        let option = match implementation {
            "dir" => "root",
            "rest" => "uri",
            other => {
                let message = format!("unknown namespace '{other}'; give dir or rest");
                return Err(Error::invalid(message));
            }
        };
        let given = self.options.get(option).ok_or_else(|| {
            Error::invalid(format!(
                "a {implementation} namespace needs the option {option}"
            ))
        })?;
        let is_plain_http = |url: Url| {
            matches!(url.scheme(), "http" | "https")
                && url.password().is_none()
                && url.query().is_none()
        };
        let checked = match option {
            "root" => location::canonical(given).map_err(|e| e.at("the namespace's root"))?,
            _ if Url::parse(given).is_ok_and(is_plain_http) => given.trim_end_matches('/').into(),
            _ => {
                return Err(Error::invalid(
                    "write the namespace's uri as https://host/path, and give credentials as \
                     options such as headers.Authorization",
                ));
            }
        };
        Ok((option.into(), checked))
    }

    fn timeout(&self) -> Result<Duration> {
        let Some(given) = self.options.get(TIMEOUT) else {
            return Ok(DEFAULT_TIMEOUT);
        };
        let seconds = given.parse().ok().filter(|seconds: &u32| *seconds > 0);
        let seconds = seconds.ok_or_else(|| {
            Error::invalid(format!(
                "the namespace option {TIMEOUT} must be a whole number above 0, not '{given}'"
            ))
        })?;
        Ok(Duration::from_secs(seconds.into()))
    }

    pub(super) fn label(&self) -> String {
        let place = self.place().map(|(_, place)| format!(" at {place}"));
        format!("the catalog{}", place.unwrap_or_default())
    }

    fn explain(&self, error: lance::Error) -> Error {
        replies::explain(&self.label(), error, &|text| self.redact(text))
    }
}

impl fmt::Debug for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label())
    }
}

#[doc(hidden)]
impl<'de> Deserialize<'de> for Namespace {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Given {
            implementation: String,
            options: HashMap<String, String>,
        }
        let given = Given::deserialize(deserializer)?;
        Ok(Self::new(given.implementation, given.options))
    }
}
