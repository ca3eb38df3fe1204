//! The record of which appends a table holds.
//!
//! It lies in the table's metadata, which each version inherits from the one before, and changes in
//! the same manifest that adds the rows. So it outlives the cleanup of old versions, and a restore
//! takes rows and record back together.

use std::collections::BTreeMap;

use lance_table::format::Manifest;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::base::document;
use crate::base::error::{Error, Result};

pub(super) const KEY: &str = "lance_indexer.appends";
const DOCUMENT: &str = "append ledger";
/// Every manifest carries the ledger, at about 80 bytes a series.
const SERIES_KEPT: usize = 1000;

/// Names one append.
///
/// A committer draws a new series each time it starts, so a job that is rewound never uses a ticket
/// twice. It must commit the appends of a series in the order of their numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    /// The series.
    pub series: Uuid,
    /// The place in the series.
    pub number: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    series: BTreeMap<Uuid, Last>,
    /// A series whose last commit is this version or older may have been evicted.
    forgotten_through: u64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Last {
    number: u64,
    version: u64,
}

pub(super) enum Status {
    Committed,
    Pending,
    /// The series may have been evicted since the append.
    Evicted,
}

impl Ledger {
    pub fn of(manifest: &Manifest) -> Result<Self> {
        read(manifest, KEY, DOCUMENT)
    }

    pub fn encode(&self) -> Result<String> {
        to_text(DOCUMENT, self)
    }

    /// An append can only have made a version after `read_version`.
    pub fn status(&self, ticket: Ticket, read_version: u64) -> Status {
        match self.series.get(&ticket.series) {
            Some(last) if last.number >= ticket.number => Status::Committed,
            None if read_version < self.forgotten_through => Status::Evicted,
            _ => Status::Pending,
        }
    }

    pub fn record(&mut self, ticket: Ticket, version: u64) {
        let number = ticket.number;
        self.series.insert(ticket.series, Last { number, version });
        if self.series.len() > SERIES_KEPT
            && let Some(oldest) = self.series.values().map(|last| last.version).min()
        {
            self.series.retain(|_, last| last.version > oldest);
            self.forgotten_through = oldest;
        }
    }
}

/// Reads the document `name` under a key of the table's metadata.
pub(super) fn read<T: DeserializeOwned + Default>(
    manifest: &Manifest,
    key: &str,
    name: &str,
) -> Result<T> {
    match manifest.table_metadata.get(key) {
        Some(text) => document::decode(name, text.as_bytes()),
        None => Ok(T::default()),
    }
}

pub(super) fn to_text(name: &str, value: &impl Serialize) -> Result<String> {
    let bytes = document::encode(name, value)?;
    String::from_utf8(bytes).map_err(|error| Error::internal(error.to_string()))
}
