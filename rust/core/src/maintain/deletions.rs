//! Carries over to new fragments what other writers deleted from the old ones during a rewrite.
//!
//! An update deletes its rows too, and so does a compaction that takes a fragment away. Wherever
//! those rows are now, the rewritten copies must not be seen.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use lance::Dataset;
use lance_core::utils::deletion::DeletionVector;
use lance_table::format::{DeletionFile, Fragment};
use lance_table::io::deletion::{deletion_file_path, write_deletion_file};
use roaring::RoaringBitmap;

use super::rewrite::{Rewritten, physical_rows};
use crate::base::concurrent::read_each;
use crate::base::error::Result;
use crate::format::output::remove_files;
use crate::table::fragments;

/// For each rewrite, the deleted rows of each new fragment, or `None` if it no longer holds.
pub(super) async fn carried(
    latest: &Dataset,
    rewrites: &[Rewritten],
) -> Result<Vec<Option<Vec<RoaringBitmap>>>> {
    let now = fragments::by_id(latest);
    read_each(rewrites, |rewritten| carried_by(latest, &now, rewritten)).await
}

async fn carried_by(
    latest: &Dataset,
    now: &HashMap<u32, &Fragment>,
    rewritten: &Rewritten,
) -> Result<Option<Vec<RoaringBitmap>>> {
    if !rewritten.has_columns_of(latest) || !rewritten.has_source_in(latest) {
        return Ok(None);
    }
    let (mut deleted, mut changed, mut start) = (RoaringBitmap::new(), Vec::new(), 0);
    for source in &rewritten.sources {
        let end = start + source.rows as u32;
        match now.get(&source.id) {
            None => drop(deleted.insert_range(start..end)),
            Some(now) if !source.has_files_of(now) => return Ok(None),
            Some(now) if !source.has_deletions_of(now) => changed.push((start, source, *now)),
            Some(_) => {}
        }
        start = end;
    }
    let changed = read_each(changed, |(start, source, now)| async move {
        let now = fragments::deleted_rows(latest, now).await?;
        Ok((start, source.deleted_rows()?, now))
    });
    for (start, then, now) in changed.await? {
        if !then.is_subset(&now) {
            return Ok(None);
        }
        let places = (now - &then).into_iter();
        deleted.extend(places.map(|offset| start + offset - then.rank(offset) as u32));
    }
    let mut start = 0;
    let own_share = |fragment: &Fragment| {
        let rows = start..start + physical_rows(fragment) as u32;
        start = rows.end;
        let own = deleted.range(rows.clone());
        own.map(|place| place - rows.start).collect()
    };
    Ok(Some(rewritten.fragments.iter().map(own_share).collect()))
}

/// The deletion files that the tries of one commit have written, by fragment.
#[derive(Default)]
pub(super) struct DeletionFiles(Mutex<Written>);

#[derive(Default)]
struct Written {
    current: HashMap<u64, (RoaringBitmap, DeletionFile)>,
    all: Vec<(u64, DeletionFile)>,
}

impl DeletionFiles {
    fn written(&self) -> MutexGuard<'_, Written> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The fragment without the `deleted` rows, unless it has no others.
    pub async fn apply(
        &self,
        latest: &Dataset,
        mut fragment: Fragment,
        deleted: RoaringBitmap,
    ) -> Result<Option<Fragment>> {
        if deleted.len() == physical_rows(&fragment) {
            return Ok(None);
        }
        let known = self.written().current.get(&fragment.id).cloned();
        fragment.deletion_file = known.and_then(|(rows, file)| (rows == deleted).then_some(file));
        if fragment.deletion_file.is_none() && !deleted.is_empty() {
            let (store, base) = (latest.object_store(None).await?, latest.branch_location());
            let (id, rows) = (fragment.id, DeletionVector::Bitmap(deleted.clone()));
            let write = write_deletion_file(&base.path, id, latest.version_id(), &rows, &store);
            fragment.deletion_file = write.await?;
            if let Some(file) = &fragment.deletion_file {
                let mut written = self.written();
                written.current.insert(id, (deleted, file.clone()));
                written.all.push((id, file.clone()));
            }
        }
        Ok(Some(fragment))
    }

    /// Removes them but for those of `committed`. No try may be in doubt.
    pub async fn remove_unused(&self, dataset: &Dataset, committed: &[Fragment]) -> Result<()> {
        let (base, mut unused) = (dataset.branch_location(), self.written().all.clone());
        let used = committed.iter().filter_map(|it| it.deletion_file.as_ref());
        let used: Vec<u64> = used.map(|file| file.id).collect();
        unused.retain(|(_, file)| !used.contains(&file.id));
        let path = |(id, file): (u64, DeletionFile)| deletion_file_path(&base.path, id, &file);
        let paths = Vec::from_iter(unused.into_iter().map(path));
        remove_files(&*dataset.object_store(None).await?, paths).await
    }
}
