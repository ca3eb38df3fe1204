//! The record of which appends a table holds.
//!
//! It lies in the table's metadata, which each version inherits from the one before, and changes in
//! the same manifest that adds the rows. So it outlives the cleanup of old versions, and a restore
//! takes rows and record back together.

use std::collections::BTreeMap;

use lance_table::format::Manifest;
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
#[derive(Debug, Clone, Copy)]
pub struct Ticket {
    /// The series.
    pub series: Uuid,
    /// The place in the series.
    pub number: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    series: BTreeMap<Uuid, Last>,
    /// Series that made no version after this one may have been dropped.
    forgotten_through: u64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Last {
    number: u64,
    version: u64,
}

pub(super) enum Standing {
    Committed,
    Pending,
    /// The series may have been dropped since the append.
    Forgotten,
}

impl Ledger {
    pub fn of(manifest: &Manifest) -> Result<Self> {
        match manifest.table_metadata.get(KEY) {
            Some(text) => document::decode(DOCUMENT, text.as_bytes()),
            None => Ok(Self::default()),
        }
    }

    pub fn encode(&self) -> Result<String> {
        let bytes = document::encode(DOCUMENT, self)?;
        String::from_utf8(bytes).map_err(|error| Error::internal(error.to_string()))
    }

    /// An append can only have made a version after `read_version`.
    pub fn standing(&self, ticket: Ticket, read_version: u64) -> Standing {
        match self.series.get(&ticket.series) {
            Some(last) if last.number >= ticket.number => Standing::Committed,
            None if read_version < self.forgotten_through => Standing::Forgotten,
            _ => Standing::Pending,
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
