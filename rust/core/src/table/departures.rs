//! Where the rows that left their fragments went, as far as the table's history tells.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use futures::FutureExt;
use lance::Dataset;
use lance::dataset::transaction::{Operation, Transaction};
use roaring::RoaringBitmap;

use crate::base::concurrent::read_each;
use crate::base::error::Result;
use crate::table::is_absent;

/// The property of a sink's transaction that deletes rows and gives their successors new row ids.
pub(crate) const UPSERT_PROPERTY: &str = "lance_indexer.upsert";

/// What some versions did.
#[derive(Clone, Default)]
pub(crate) struct Departures {
    pub has_overwrite: bool,
    pub has_restore: bool,
    /// The fragments that compactions replaced.
    pub compacted: RoaringBitmap,
    /// The fragments that lost their last rows to upserts.
    pub superseded: RoaringBitmap,
    /// Whether an update may have moved rows under their stable row ids.
    pub may_have_updates: bool,
}

impl Departures {
    /// `None` stands for a version that has been cleaned up.
    fn of(transaction: Option<Transaction>) -> Self {
        let mut own = Self::default();
        let Some(transaction) = transaction else {
            own.may_have_updates = true;
            return own;
        };
        let properties = transaction.transaction_properties;
        let is_upsert = properties.is_some_and(|it| it.contains_key(UPSERT_PROPERTY));
        match transaction.operation {
            Operation::Overwrite { .. } => own.has_overwrite = true,
            Operation::Restore { .. } => own.has_restore = true,
            Operation::Rewrite { groups, .. } => {
                let sources = groups.iter().flat_map(|group| &group.old_fragments);
                own.compacted.extend(sources.map(|it| it.id as u32));
            }
            Operation::Update {
                removed_fragment_ids: ids,
                ..
            } if is_upsert => own.superseded.extend(ids.iter().map(|id| *id as u32)),
            Operation::Update { .. } => own.may_have_updates = true,
            _ => {}
        }
        own
    }

    fn add(&mut self, other: &Self) {
        self.has_overwrite |= other.has_overwrite;
        self.has_restore |= other.has_restore;
        self.compacted |= &other.compacted;
        self.superseded |= &other.superseded;
        self.may_have_updates |= other.may_have_updates;
    }
}

/// The versions that the tries of one commit have read. If each try read them all, it would take
/// longer the longer its job had run, and never win against a steady writer.
#[derive(Default)]
pub(crate) struct History(Mutex<HashMap<u64, Departures>>);

impl History {
    fn read(&self) -> MutexGuard<'_, HashMap<u64, Departures>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What the versions after `version` did, up to and with `latest`.
    pub async fn since(&self, latest: &Dataset, version: u64) -> Result<Departures> {
        let versions = version + 1..=latest.version_id();
        let unread = versions.clone().filter(|it| !self.read().contains_key(it));
        let new = read_each(Vec::from_iter(unread), |version| async move {
            let transaction = match latest.read_transaction_by_version(version).boxed().await {
                Err(error) if is_absent(&error) => None,
                other => other?,
            };
            Ok((version, Departures::of(transaction)))
        });
        let new = new.await?;
        let (mut read, mut all) = (self.read(), Departures::default());
        read.extend(new);
        versions.for_each(|version| all.add(&read[&version]));
        Ok(all)
    }
}
