//! Writes deletion files for a commit that may take several tries.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use lance::Dataset;
use lance_core::utils::deletion::DeletionVector;
use lance_table::format::{DeletionFile, Fragment};
use lance_table::io::deletion::{deletion_file_path, write_deletion_file};
use roaring::RoaringBitmap;

use crate::base::error::Result;
use crate::format::output::remove_files;

/// The deletion files that the tries of one commit have written, by fragment.
#[derive(Default)]
pub(crate) struct DeletionFiles(Mutex<Written>);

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
        if Some(deleted.len() as usize) == fragment.physical_rows {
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
        let used: HashSet<u64> = used.map(|file| file.id).collect();
        unused.retain(|(_, file)| !used.contains(&file.id));
        if unused.is_empty() {
            return Ok(());
        }
        let path = |(id, file): (u64, DeletionFile)| deletion_file_path(&base.path, id, &file);
        let paths = Vec::from_iter(unused.into_iter().map(path));
        remove_files(&*dataset.object_store(None).await?, paths).await
    }
}
