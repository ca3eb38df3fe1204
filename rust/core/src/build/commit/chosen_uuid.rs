//! Gives a segment the UUID that the user chose, by copying the finished segment there.
//!
//! Attempts cannot write there, because two of them would mix their files. And unlike an attempt's
//! folder, this one may be wanted by other requests and used again after it was deleted, so no
//! decision about it can be final. It is locked instead.
//!
//! Whoever copies into it, commits it or deletes it first writes a marker
//! `_index_builds/<uuid>/reserved-<source>-<random>`, then lists the markers, and backs off if one
//! is for another source. Of two rivals at least one sees the other. Commits of the same source
//! copy the same bytes, so they share the lock. The folder has uncommitted files only while it has
//! a marker. `clean` breaks a lock that is a day old, and fences off its holder's manifest.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use lance::Dataset;
use object_store::ObjectMeta;
use uuid::Uuid;

use crate::base::concurrent::read_each;
use crate::base::error::{Error, ErrorKind, Result};
use crate::build::journal::{Journal, Listing};
use crate::format::copy::{copy, within};
use crate::format::output::{Output, files_in, folder_of, remove_folder};
use crate::table::{Table, history};

const MARKER: &str = "reserved-";
/// How often to give way to a rival, which may itself be giving way.
const BACK_OFFS: usize = 10;

fn markers_of(source: Uuid) -> String {
    format!("{MARKER}{source}-")
}

fn new_marker(source: Uuid) -> String {
    format!("{}{}", markers_of(source), Uuid::new_v4())
}

pub(crate) fn is_reservation(listing: &Listing) -> bool {
    !listing.names(MARKER).is_empty()
}

/// Refuses a UUID that a segment has, in this version or an older one.
pub(crate) async fn check_unused(dataset: &Dataset, uuid: Uuid) -> Result<()> {
    let lock = Journal::open(dataset, uuid).await?;
    let has_files = !files_in(dataset, uuid).await?.is_empty();
    if (has_files && !is_reservation(&lock.list().await?))
        || history::segments_in(dataset).await?.contains(&uuid)
    {
        return Err(Error::invalid(format!(
            "the index UUID {uuid} is in use; choose another"
        )));
    }
    Ok(())
}

/// One commit's hold on a chosen UUID. It lasts through lost races, so the files are copied once.
pub(super) struct Reservation {
    uuid: Uuid,
    source: Output,
    marker: String,
    is_held: AtomicBool,
    back_offs: AtomicUsize,
}

impl Reservation {
    pub fn new(uuid: Uuid, source: Output) -> Self {
        Self {
            uuid,
            marker: new_marker(source.uuid),
            source,
            is_held: AtomicBool::new(false),
            back_offs: AtomicUsize::new(0),
        }
    }

    /// Takes the lock, or confirms that it is still held. Gives `false` to be called again.
    pub async fn hold(&self, table: &Table, latest: &Dataset) -> Result<bool> {
        let (uuid, lock) = (self.uuid, Journal::open(latest, self.uuid).await?);
        if self.is_held.load(Ordering::Relaxed) && lock.has(&self.marker).await? {
            return Ok(true);
        }
        self.is_held.store(false, Ordering::Relaxed);
        lock.touch(&self.marker).await?;
        let has_files = !files_in(latest, uuid).await?.is_empty();
        let listing = lock.list().await?;
        let sharers = listing.names(&markers_of(self.source.uuid));
        if listing.names(MARKER).len() > sharers.len() {
            lock.remove([&self.marker]).await?;
            if self.back_offs.fetch_add(1, Ordering::Relaxed) < BACK_OFFS {
                return Ok(false);
            }
            return Err(conflict(format!(
                "another build is being committed with the index UUID {uuid}; choose another, or \
                 if that commit died, run clean once it is a day old"
            )));
        }
        let was_begun = sharers.iter().any(|name| *name != self.marker);
        if has_files && (!was_begun || is_in_history(table, latest, uuid).await?) {
            lock.remove([&self.marker]).await?;
            return Err(conflict(format!(
                "the index UUID {uuid} is in use: another segment has taken it, or this build was \
                 committed before and its index has since been dropped or replaced"
            )));
        }
        self.is_held.store(true, Ordering::Relaxed);
        Ok(true)
    }

    /// Copies the files that are not there yet.
    pub async fn copy(&self, latest: &Dataset) -> Result<()> {
        let store = &latest.object_store(None).await?;
        let present = files_in(latest, self.uuid).await?;
        let path = |folder, name: &str| within(folder_of(latest, folder), name);
        let mut missing = Vec::new();
        for (name, size) in &self.source.files {
            let to = path(self.uuid, name);
            if !present
                .iter()
                .any(|it| it.location == to && it.size == *size)
            {
                missing.push((path(self.source.uuid, name), to));
            }
        }
        // Every copy runs to its end, or one could arrive after the folder has been deleted.
        let copies = read_each(missing, |(from, to)| async move {
            Ok(copy(store, &from, &to).await)
        });
        for copied in copies.await? {
            copied?;
        }
        Ok(())
    }

    /// Lifts the lock once the segment is committed, for those that share it too.
    pub async fn finish(&self, latest: &Dataset) -> Result<()> {
        let lock = Journal::open(latest, self.uuid).await?;
        let listing = lock.list().await?;
        let markers = listing.names(&markers_of(self.source.uuid));
        lock.remove(markers).await
    }

    /// Deletes the copy after a commit that is known not to have landed, unless the lock is shared.
    pub async fn give_up(&self, table: &Table) -> Result<()> {
        if !self.is_held.load(Ordering::Relaxed) {
            return Ok(());
        }
        let latest = table.latest().await?;
        let lock = Journal::open(&latest, self.uuid).await?;
        if let Some(marker) = take_over(&lock, &[&self.marker]).await? {
            delete(table, &latest, &lock, marker).await?;
        }
        Ok(())
    }
}

/// Breaks a lock whose holders have died, and deletes their copy. Gives the files that go.
pub(crate) async fn remove_abandoned(
    table: &Table,
    lock: &Journal,
    listing: &Listing,
    dry_run: bool,
) -> Result<Vec<ObjectMeta>> {
    let holders = listing.names(MARKER);
    if holders.iter().any(|name| listing.is_recent(name)) {
        return Ok(Vec::new());
    }
    let mut files: Vec<_> = listing.entries().map(|(_, file)| file.clone()).collect();
    let latest = table.latest().await?;
    if !is_in_history(table, &latest, lock.id).await? {
        files.extend(files_in(&latest, lock.id).await?);
    }
    if dry_run {
        return Ok(files);
    }
    let Some(marker) = take_over(lock, &holders).await? else {
        return Ok(Vec::new());
    };
    // A holder looks for its marker after reading the latest version, so at worst it is about to
    // write the next one.
    let mut latest = table.latest().await?;
    if !history::segments_in(&latest).await?.contains(&lock.id) {
        latest = table.fence(latest.version_id() + 1).await?;
    }
    delete(table, &latest, lock, marker).await?;
    Ok(files)
}

/// Replaces the markers of `holders` by one that nobody shares, unless there are others.
async fn take_over(lock: &Journal, holders: &[&str]) -> Result<Option<String>> {
    let marker = new_marker(Uuid::new_v4());
    lock.touch(&marker).await?;
    let listing = lock.list().await?;
    let is_other = |name: &&str| *name != marker && !holders.contains(name);
    if listing.names(MARKER).iter().any(is_other) {
        lock.remove([marker]).await?;
        return Ok(None);
    }
    lock.remove(holders.to_vec()).await?;
    Ok(Some(marker))
}

async fn delete(table: &Table, latest: &Dataset, lock: &Journal, marker: String) -> Result<()> {
    if !is_in_history(table, latest, lock.id).await? {
        remove_folder(latest, lock.id).await?;
    }
    lock.remove([marker]).await?;
    lock.remove_empty_directories().await
}

async fn is_in_history(table: &Table, latest: &Dataset, uuid: Uuid) -> Result<bool> {
    let segments = history::segments_since(table, latest, 0).await?;
    Ok(segments.contains(&uuid))
}

fn conflict(message: String) -> Error {
    Error::new(ErrorKind::Conflict, format!("conflict: {message}"))
}
