//! The versions that searches and reads have opened, which share one bounded cache of indexes.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lance::Dataset;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, ErrorKind, Result};
use crate::table::{Table, is_absent, local_reads};

const KEPT: usize = 4;
const RETRIES: usize = 2;

/// A version of a table. Its time tells it from that of a table written again at the same path.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub version: u64,
    written_at_nanos: u64,
}

impl Snapshot {
    pub fn of(dataset: &Dataset) -> Self {
        Self {
            version: dataset.version_id(),
            written_at_nanos: dataset.manifest().timestamp_nanos as u64,
        }
    }
}

#[derive(Clone)]
struct Opened {
    /// As the table source gave it, to find other versions from.
    source: Arc<Dataset>,
    for_queries: Arc<Dataset>,
}

/// Newest first. All have one session.
#[derive(Default)]
pub(crate) struct Snapshots(Mutex<VecDeque<Opened>>);

impl Snapshots {
    fn opened(&self) -> MutexGuard<'_, VecDeque<Opened>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The wanted version, or else the one that the table was opened at.
    pub async fn open(&self, table: &Table, wanted: Option<Snapshot>) -> Result<Arc<Dataset>> {
        if let Some(open) = wanted.and_then(|wanted| self.find(wanted)) {
            return Ok(open);
        }
        let mut source = self.load(table, wanted).await;
        // A cleanup can remove the latest version between its being found and its being read.
        for _ in 0..RETRIES {
            if source
                .as_ref()
                .is_err_and(|e| e.kind() == ErrorKind::NotFound)
            {
                source = self.load(table, wanted).await;
            }
        }
        let source = source?;
        let found = Snapshot::of(&source);
        if let Some(wanted) = wanted.filter(|wanted| *wanted != found) {
            return Err(gone(wanted.version));
        }
        if let Some(open) = self.find(found) {
            return Ok(open);
        }
        let for_queries = Arc::new(local_reads::pooled(&source).await?);
        let mut opened = self.opened();
        opened.truncate(KEPT - 1);
        opened.push_front(Opened {
            source: Arc::new(source),
            for_queries: for_queries.clone(),
        });
        Ok(for_queries)
    }

    async fn load(&self, table: &Table, wanted: Option<Snapshot>) -> Result<Dataset> {
        let recent = self.opened().front().cloned();
        let dataset = if let Some(recent) = recent
            && (wanted.is_some() || table.leads_to(&recent.source).await?)
            && let Some(dataset) = beside(&recent.source, wanted).await?
        {
            dataset
        } else {
            let dataset = table.open_for_queries(wanted.map(|wanted| wanted.version));
            let dataset = dataset.await?;
            self.opened().clear();
            dataset
        };
        match wanted {
            Some(_) => Ok(dataset),
            None => table.source.choose(dataset).await,
        }
    }

    fn find(&self, wanted: Snapshot) -> Option<Arc<Dataset>> {
        let opened = self.opened();
        let found = opened.iter().find(|o| Snapshot::of(&o.source) == wanted);
        found.map(|opened| opened.for_queries.clone())
    }
}

pub(crate) fn gone(version: u64) -> Error {
    Error::stale(format!(
        "version {version}, which is being read, is no longer there"
    ))
}

/// Another version in the session of `recent`, unless the table is plainly no longer the same one.
async fn beside(recent: &Dataset, wanted: Option<Snapshot>) -> Result<Option<Dataset>> {
    let opened = match wanted {
        Some(wanted) => Box::pin(recent.checkout_version(wanted.version)).await,
        None => {
            let mut latest = recent.clone();
            Box::pin(latest.checkout_latest()).await.map(|()| latest)
        }
    };
    let dataset = match opened {
        Err(error) if is_absent(&error) => return Ok(None),
        other => other?,
    };
    let (old, new) = (Snapshot::of(recent), Snapshot::of(&dataset));
    let in_step = old.version.cmp(&new.version) == old.written_at_nanos.cmp(&new.written_at_nanos);
    Ok((in_step && wanted.is_none_or(|wanted| wanted == new)).then_some(dataset))
}
