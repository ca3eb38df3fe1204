//! The envelope of every value that leaves the process: JSON with a name, a version and a checksum.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64;

use crate::base::error::{Error, Result};
use crate::base::limits;

/// Raise it when a document changes so that this release would misread it, and keep reading the
/// old one: `tests/indexer/frozen` has a sample.
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: String,
    version: u32,
    checksum: String,
    #[serde(borrow)]
    body: &'a RawValue,
}

fn checksum(body: &RawValue) -> String {
    format!("{:016x}", xxh3_64(body.get().as_bytes()))
}

pub(crate) fn encode(name: &str, value: &impl Serialize) -> Result<Vec<u8>> {
    let body = serde_json::value::to_raw_value(value)?;
    let bytes = serde_json::to_vec(&Envelope {
        format: format!("lance-indexer {name}"),
        version: VERSION,
        checksum: checksum(&body),
        body: &body,
    })?;
    limits::DOCUMENT_BYTES.check(bytes.len(), format_args!("the {name}"))?;
    Ok(bytes)
}

/// Whether the bytes claim to be the document `name`.
pub(crate) fn is(name: &str, bytes: &[u8]) -> bool {
    let envelope = serde_json::from_slice::<Envelope>(bytes);
    envelope.is_ok_and(|envelope| envelope.format == format!("lance-indexer {name}"))
}

pub(crate) fn decode<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> Result<T> {
    limits::DOCUMENT_BYTES.check(bytes.len(), format_args!("the {name}"))?;
    let refuse = |why: String| Error::invalid(format!("the {name} {why}"));
    // Editors on Windows put a byte order mark before what they save.
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    let envelope: Envelope = serde_json::from_slice(bytes).map_err(|error| {
        refuse(if error.is_eof() {
            "is truncated".into()
        } else {
            format!("was edited, or is something else: {error}")
        })
    })?;
    if envelope.format != format!("lance-indexer {name}") {
        return Err(refuse(format!("is in fact a '{}'", envelope.format)));
    }
    if envelope.version > VERSION {
        return Err(refuse(format!(
            "has format version {}, newer than this release's {VERSION}; upgrade lance-indexer",
            envelope.version
        )));
    }
    if envelope.version == 0 || envelope.checksum != checksum(envelope.body) {
        return Err(refuse(
            "was edited or damaged: its checksum does not match".into(),
        ));
    }
    serde_json::from_str(envelope.body.get()).map_err(|e| refuse(format!("is malformed: {e}")))
}

/// Gives a public type its `encode` and `decode`.
macro_rules! document {
    ($type:ty, $name:literal) => {
        impl $type {
            /// Its bytes, to store or to send to another process. They hold no credentials.
            pub fn encode(&self) -> $crate::base::error::Result<Vec<u8>> {
                $crate::base::document::encode($name, self)
            }

            /// Reads what `encode` wrote. Refuses what is truncated, edited or of a newer version.
            pub fn decode(bytes: &[u8]) -> $crate::base::error::Result<Self> {
                $crate::base::document::decode($name, bytes)
            }
        }
    };
}
pub(crate) use document;

/// Writes a byte vector as base64 text: `#[serde(with = "base64_bytes")]`.
pub(crate) mod base64_bytes {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        let text = String::deserialize(deserializer)?;
        STANDARD.decode(text).map_err(serde::de::Error::custom)
    }
}
