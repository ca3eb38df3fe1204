//! The record of segments that were known to hold no row outside their fragments.
//!
//! That stays so while a segment's bitmap does not change. The table's history shows it too, but only
//! while it lasts, and reading the segment's row ids takes as long as it is large.
//! The record lies in the table's metadata, which each version inherits from the one before.

use std::collections::BTreeMap;

use lance_table::format::{IndexMetadata, Manifest};
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::Xxh3;

use crate::base::document;
use crate::base::error::Result;

const KEY: &str = "lance_indexer.segments";
const DOCUMENT: &str = "record of segments";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct SoundSegments(BTreeMap<Uuid, Entry>);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Entry {
    /// A digest of the bitmap.
    fragments: u64,
    next_row_id: u64,
}

impl SoundSegments {
    /// It only saves work, so one that cannot be read counts as empty.
    pub fn of(manifest: &Manifest) -> Self {
        let text = manifest.table_metadata.get(KEY);
        let record = text.and_then(|text| document::decode(DOCUMENT, text.as_bytes()).ok());
        record.unwrap_or_default()
    }

    /// If the segment covers what it did then, a stable row id above all that it holds.
    pub fn if_unchanged(&self, segment: &IndexMetadata) -> Option<u64> {
        let entry = self.0.get(&segment.uuid)?;
        (entry.fragments == digest(segment)).then_some(entry.next_row_id)
    }

    /// `next_row_id` is that of the version in which the segment was sound.
    pub fn add(&mut self, segment: &IndexMetadata, next_row_id: u64) {
        let entry = Entry {
            fragments: digest(segment),
            next_row_id,
        };
        self.0.insert(segment.uuid, entry);
    }

    /// The metadata entry for the version after `latest`, which has `segments`.
    pub fn entry_after(
        mut self,
        latest: &Manifest,
        segments: &[IndexMetadata],
    ) -> Result<(String, String)> {
        for (uuid, entry) in Self::of(latest).0 {
            self.0.entry(uuid).or_insert(entry);
        }
        (self.0).retain(|uuid, _| segments.iter().any(|segment| segment.uuid == *uuid));
        let text = document::encode(DOCUMENT, &self)?;
        Ok((KEY.into(), String::from_utf8_lossy(&text).into_owned()))
    }
}

fn digest(segment: &IndexMetadata) -> u64 {
    let mut digest = Xxh3::new();
    for id in segment.fragment_bitmap.iter().flatten() {
        digest.update(&id.to_le_bytes());
    }
    digest.digest()
}
