//! Counts the rows and bytes that tasks move, for an engine's metrics.

use std::sync::{Arc, Mutex, PoisonError};

use serde::Serialize;

/// What tasks read and wrote.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Usage {
    /// Rows of the table that were rewritten.
    pub rows_read: u64,
    /// The size of the files that held them.
    pub bytes_read: u64,
    /// Rows that went into new fragments.
    pub rows_written: u64,
    /// The size of the new files, of data or of an index.
    pub bytes_written: u64,
}

/// A sum that its clones share.
#[derive(Debug, Clone, Default)]
pub(super) struct Meter(Arc<Mutex<Usage>>);

impl Meter {
    pub fn add(&self, more: Usage) {
        let mut sum = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        sum.rows_read += more.rows_read;
        sum.bytes_read += more.bytes_read;
        sum.rows_written += more.rows_written;
        sum.bytes_written += more.bytes_written;
    }

    pub fn sum(&self) -> Usage {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
