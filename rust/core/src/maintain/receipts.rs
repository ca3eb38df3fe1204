//! The journal of an unfinished compaction, in `<table>/_compactions/<request digest>/`.
//!
//! | Entry | Written |
//! |---|---|
//! | `rewrite-<attempt>.json` | when a task has written its data files: its receipt |
//! | `dropped-<attempt>.json` | in the place of a receipt: see [`super::leftovers`] |
//! | `reserved.json` | when the new fragments have their ids |
//! | `setbacks.json` | when another writer has spoilt a rewrite |

use std::collections::BTreeMap;

use lance::Dataset;
use lance::dataset::transaction::{Operation, Transaction};
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::rewrite::Rewritten;
use crate::base::concurrent::read_each;
use crate::base::error::{Error, Result};
use crate::build::journal::{Journal, Listing};
use crate::table::commit::{until_known, until_won};
use crate::table::{Table, fragments};

pub(super) const FOLDER: &str = "_compactions";
pub(super) const RECEIPT: &str = "rewrite-";
pub(super) const DROPPED: &str = "dropped-";
pub(super) const RESERVED: &str = "reserved.json";
const SETBACKS: &str = "setbacks.json";

pub(super) fn entry(prefix: &str, rewritten: &Rewritten) -> String {
    format!("{prefix}{}.json", rewritten.attempt)
}

pub(super) async fn open(dataset: &Dataset, id: Uuid) -> Result<Journal> {
    Journal::open_in(FOLDER, dataset, id).await
}

pub(super) async fn read_all(
    journal: &Journal,
    listing: &Listing,
    prefix: &str,
) -> Result<Vec<Rewritten>> {
    let read = read_each(listing.names(prefix), |name| journal.read(name)).await?;
    Ok(read.into_iter().flatten().collect())
}

/// What earlier runs of the same request have left.
#[derive(Default)]
pub(super) struct Earlier {
    /// Of different fragments, which are exactly as they were.
    pub rewrites: Vec<Rewritten>,
    pub setbacks: Setbacks,
}

impl Earlier {
    /// A rewrite that lacks a deletion does not count. Its row may have moved to a fragment that
    /// this run indexes, and with stable row ids would then be found with its old value too.
    pub async fn read(dataset: &Dataset, id: Uuid) -> Result<Self> {
        let journal = open(dataset, id).await?;
        let listing = journal.list().await?;
        let (now, mut taken) = (fragments::by_id(dataset), RoaringBitmap::new());
        let mut rewrites = read_all(&journal, &listing, RECEIPT).await?;
        rewrites.retain(|rewritten| {
            rewritten.has_columns_of(dataset)
                && rewritten.sources.iter().all(|source| {
                    let now = now.get(&source.id);
                    now.is_some_and(|now| source.has_files_of(now) && source.has_deletions_of(now))
                })
        });
        let whole = read_each(&rewrites, |rewritten| rewritten.is_whole(dataset)).await?;
        let mut whole = whole.into_iter();
        rewrites.retain(|rewritten| {
            let sources = rewritten.source_ids();
            let is_usable = whole.next() == Some(true) && taken.is_disjoint(&sources);
            taken.extend(sources.iter().filter(|_| is_usable));
            is_usable
        });
        let setbacks = match listing.has(SETBACKS) {
            true => journal.read(SETBACKS).await?.unwrap_or_default(),
            false => Setbacks::default(),
        };
        Ok(Self { rewrites, setbacks })
    }
}

/// How other writers have got in the way of this request's rewrites so far.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Setbacks {
    pub count: u32,
    /// The old fragments of the spoilt rewrites.
    pub fragments: usize,
}

impl Setbacks {
    pub async fn add(journal: &Journal, fragments: usize) -> Result<()> {
        let mut setbacks: Self = journal.read(SETBACKS).await?.unwrap_or_default();
        setbacks.count += 1;
        setbacks.fragments += fragments;
        journal.write(SETBACKS, &setbacks).await
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Reserved {
    /// The id of each attempt's first fragment.
    first_ids: BTreeMap<Uuid, u64>,
    /// The journals of the builds that read the fragments, which show whether the run is alive.
    pub builds: Vec<Uuid>,
}

/// Gives the new fragments their ids, which segments hold as part of each row's address.
///
/// A resumed rewrite gets the ids that it had, so that the segments over it are resumed too.
pub(super) async fn assign_ids(
    table: &Table,
    latest: &Dataset,
    journal: &Journal,
    rewrites: &mut [Rewritten],
    builds: Vec<Uuid>,
) -> Result<()> {
    let earlier: Reserved = journal.read(RESERVED).await?.unwrap_or_default();
    let known = |rewritten: &Rewritten| {
        let first = *earlier.first_ids.get(&rewritten.attempt)?;
        let mut ids = first..first + rewritten.fragments.len() as u64;
        ids.all(|id| is_reserved(latest, id)).then_some(first)
    };
    let lacking = rewrites.iter().filter(|it| known(it).is_none());
    let mut next = match lacking.map(|it| it.fragments.len() as u32).sum() {
        0 => 0,
        count => reserve(table, count).await?,
    };
    let mut first_ids = BTreeMap::new();
    for rewritten in rewrites {
        let first = known(rewritten).unwrap_or_else(|| {
            let first = next;
            next += rewritten.fragments.len() as u64;
            first
        });
        for (id, fragment) in (first..).zip(&mut rewritten.fragments) {
            fragment.id = id;
        }
        first_ids.insert(rewritten.attempt, first);
    }
    journal
        .write(RESERVED, &Reserved { first_ids, builds })
        .await
}

/// After a restore, an older Lance gives ids out again.
pub(super) fn is_reserved(latest: &Dataset, id: u64) -> bool {
    Some(id) <= latest.manifest().max_fragment_id() && !latest.fragment_bitmap().contains(id as u32)
}

/// Gives the first of `count` ids. After a lost reply it reserves others, which does no harm.
async fn reserve(table: &Table, count: u32) -> Result<u64> {
    let attempt = || async {
        let latest = table.latest_writable().await?;
        let operation = Operation::ReserveFragments {
            num_fragments: count,
        };
        let transaction = Transaction::new(latest.version_id(), operation, None);
        let Some(reserved) = table.commit_onto(latest, transaction).await? else {
            return Ok(None);
        };
        // A stalled commit can take the number of a version that a cleanup has removed.
        let version = reserved.version_id();
        let follows = table.version(version - 1).await?.is_some();
        Ok((follows || table.latest().await?.version_id() == version).then_some(reserved))
    };
    let reserved = until_known(|| until_won(attempt)).await?;
    let last = reserved.manifest().max_fragment_id();
    let first = last.and_then(|last| (last + 1).checked_sub(count.into()));
    first.ok_or_else(|| Error::internal("Lance reserved no fragment ids"))
}
