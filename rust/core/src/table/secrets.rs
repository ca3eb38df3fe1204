//! The credentials that a table has been given, so that messages can be cleared of them.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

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
const BLANK: &str = "***";

/// Former credentials too, because a request in flight may still carry them.
#[derive(Default)]
pub(super) struct Secrets(Mutex<BTreeSet<String>>);

impl Secrets {
    fn known(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, secret: &str) {
        if could_be_secret(secret) {
            self.known().insert(secret.to_string());
        }
    }

    /// Adds the values of the options that are named as credentials are.
    pub fn add_among<'a>(&self, options: impl IntoIterator<Item = (&'a String, &'a String)>) {
        for (_, value) in options.into_iter().filter(|(name, _)| is_secret(name)) {
            // A SAS token is a query string, which a URL may repeat in another order.
            let signature = value.split('&').filter_map(|p| p.strip_prefix("sig="));
            for secret in signature.chain([value.as_str()]) {
                self.add(secret);
            }
        }
    }

    /// Lance also takes credentials from the environment.
    pub fn add_environment(&self) {
        for (name, value) in std::env::vars_os() {
            if let (Ok(name), Ok(value)) = (name.into_string(), value.into_string())
                && STORE_VARIABLES.iter().any(|start| name.starts_with(start))
            {
                self.add_among([(&name, &value)]);
            }
        }
    }

    pub fn scrub(&self, message: &str) -> String {
        // In reverse, so that a secret goes before one that it starts with.
        let known = self.known();
        let secrets = known.iter().rev();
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

pub(super) fn is_secret(option: &str) -> bool {
    let option = option.to_lowercase();
    ["key", "secret", "token", "password", "sas", "authorization"]
        .iter()
        .any(|word| option.contains(word))
}
