//! Removes old versions, and the files that only they name.
//!
//! Lance says which files no remaining version, tag or branch needs. Its own cleanup would also
//! delete any file that no version names once it is a week old, such as the rows in a savepoint or a
//! saved build. So the files are deleted here, and only those that a removed version vouches for.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use lance::Dataset;
use lance::dataset::cleanup::{CleanupCandidateFile, CleanupFileKind, CleanupPolicy};
use lance_table::io::deletion::relative_deletion_file_path;
use object_store::path::Path;
use uuid::Uuid;

use super::report::RemovedVersions;
use crate::base::concurrent::{CONCURRENT_READS, read_each};
use crate::base::error::{Error, Result};
use crate::format::output::{remove_files, remove_folder};
use crate::table::{Table, history};

/// Removes the versions that had a successor `age` ago, so that the table can still be read as it
/// was at any time since.
pub(super) async fn remove_versions(
    table: &Table,
    age: Duration,
    dry_run: bool,
) -> Result<RemovedVersions> {
    let latest = table.latest().await?;
    let listed = latest.version_refs().await?;
    let mut versions: Vec<u64> = listed.iter().map(|listed| listed.version).collect();
    versions.retain(|version| *version <= latest.version_id());
    let current_then = count_older(table, &versions, age).await?.saturating_sub(1);
    versions.truncate(current_then);
    if versions.is_empty() {
        return Ok(RemovedVersions::default());
    }
    // Lance sees what a branch needs only if the table's URI is spelt as it was for that.
    for branch in latest.list_branches().await?.into_values() {
        if branch.parent_branch == latest.manifest().branch {
            versions.retain(|version| *version != branch.parent_version);
        }
    }
    let policy = CleanupPolicy {
        versions: Some(versions.iter().copied().collect()),
        error_if_tagged_old_versions: false,
        ..CleanupPolicy::default()
    };
    let cleanup = latest.cleanup(policy).with_max_candidate_files(usize::MAX);
    let mut files = Box::pin(cleanup.explain()).await?.candidate_files;
    // Lance calls every week-old file unverified, without looking.
    if files.iter().any(|file| file.unverified) {
        let vouched = named_by(table, &versions).await?;
        let root = latest.branch_location().path;
        files.retain(|file| !file.unverified || is_among(&root, file, &vouched));
    }
    let bytes_removed = files.iter().map(|file| file.size_bytes).sum();
    let is_manifest = |file: &CleanupCandidateFile| file.kind == CleanupFileKind::Manifest;
    let (manifests, others): (Vec<_>, Vec<_>) = files.into_iter().partition(is_manifest);
    let removed = RemovedVersions {
        versions_removed: manifests.len(),
        files_removed: manifests.len() + others.len(),
        bytes_removed,
    };
    if !dry_run {
        delete(&latest, others, manifests).await?;
    }
    Ok(removed)
}

/// How many of the ascending `versions` were committed at least `age` ago.
async fn count_older(table: &Table, versions: &[u64], age: Duration) -> Result<usize> {
    if age.is_zero() {
        return Ok(versions.len());
    }
    let (now, mut low, mut high) = (chrono::Utc::now(), 0, versions.len());
    while low < high {
        let middle = low.midpoint(high);
        let is_older = |dataset: Arc<Dataset>| {
            let own = now - dataset.manifest().timestamp();
            own.to_std().is_ok_and(|own| own >= age)
        };
        match table.version(versions[middle]).await?.is_some_and(is_older) {
            true => low = middle + 1,
            false => high = middle,
        }
    }
    Ok(low)
}

/// The files and index folders of the versions, as paths within the table.
async fn named_by(table: &Table, versions: &[u64]) -> Result<HashSet<String>> {
    let mut named = HashSet::new();
    for some in versions.chunks(CONCURRENT_READS) {
        for dataset in read_each(some, |version| table.version(*version)).await? {
            let Some(dataset) = dataset else { continue };
            let stems = history::data_files_in(&dataset).map(|it| it.trim_end_matches(".lance"));
            named.extend(stems.map(|stem| format!("data/{stem}")));
            named.extend(dataset.fragments().iter().filter_map(|fragment| {
                let file = fragment.deletion_file.as_ref()?;
                Some(relative_deletion_file_path(fragment.id, file))
            }));
            let transaction = dataset.manifest().transaction_file.iter();
            named.extend(transaction.map(|name| format!("_transactions/{name}")));
            let segments = history::segments_in(&dataset).await?;
            named.extend(segments.iter().map(|uuid| format!("_indices/{uuid}")));
        }
    }
    Ok(named)
}

/// A data file's blobs lie in a folder with its name.
fn is_among(root: &Path, file: &CleanupCandidateFile, named: &HashSet<String>) -> bool {
    let within = file.path.strip_prefix(root.as_ref()).unwrap_or(&file.path);
    let parts = within.split('/').filter(|part| !part.is_empty()).take(2);
    let owner = Vec::from_iter(parts).join("/");
    named.contains(owner.trim_end_matches(".lance"))
}

/// The manifests go last, so that the next run finds whatever this one leaves.
async fn delete(
    latest: &Dataset,
    others: Vec<CleanupCandidateFile>,
    manifests: Vec<CleanupCandidateFile>,
) -> Result<()> {
    let parse = |file: &CleanupCandidateFile| {
        Path::parse(&file.path).map_err(|error| Error::internal(error.to_string()))
    };
    let paths =
        |files: &[CleanupCandidateFile]| files.iter().map(parse).collect::<Result<Vec<_>>>();
    let (store, indices) = (latest.object_store(None).await?, latest.indices_dir());
    let (mut segments, mut others) = (HashSet::new(), paths(&others)?);
    others.retain(|path| {
        let folder = path
            .prefix_match(&indices)
            .and_then(|mut parts| parts.next());
        let segment = folder.and_then(|folder| Uuid::parse_str(folder.as_ref()).ok());
        segments.extend(segment);
        segment.is_none()
    });
    remove_files(&store, others).await?;
    read_each(segments, |segment| remove_folder(latest, segment)).await?;
    remove_files(&store, paths(&manifests)?).await
}
