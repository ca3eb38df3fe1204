//! Finds data files that a cleanup has deleted from under an append.
//!
//! With `delete_unverified`, Lance's cleanup deletes the files that no version named when it began.
//! It may do so before or after their commit, and Lance's commit does not look for them.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, future, stream};
use lance::Dataset;
use lance_table::format::Fragment;

use super::prepare::existing;
use super::written::Written;
use crate::base::error::{Error, ErrorKind, Result, numbered};
use crate::job::Context;
use crate::table::Table;

/// Bounds the requests of a recovery. A cleanup can only have raced with recent commits.
const RECENT_FRAGMENTS: usize = 1000;

/// Fails if the table names a data file of `parts` that is gone.
pub async fn check_committed_files(context: &Context, parts: &[Written]) -> Result<()> {
    let table = context.table();
    let work = async { check_committed(table, &*table.latest().await?, parts).await };
    table.reporting(work).await
}

/// Fails if a data file of the table's newest fragments is gone, whoever wrote it.
pub async fn check_recent_files(context: &Context) -> Result<()> {
    let table = context.table();
    let work = async {
        let Some(dataset) = existing(table).await? else {
            return Ok(());
        };
        let fragments = dataset.manifest.fragments.as_slice();
        let recent = &fragments[fragments.len().saturating_sub(RECENT_FRAGMENTS)..];
        check_named(table, &dataset, names(recent).collect()).await
    };
    table.reporting(work).await
}

pub(super) async fn check_uncommitted(dataset: &Dataset, parts: &[Written]) -> Result<()> {
    let gone = missing(dataset, names_of_parts(parts)).await?;
    if gone.is_empty() {
        return Ok(());
    }
    let message = format!(
        "uncommitted data is gone, probably to a cleanup: {}; write its rows again from an \
         earlier checkpoint or savepoint",
        numbered("file", gone)
    );
    Err(Error::new(ErrorKind::Conflict, message))
}

pub(super) async fn check_committed(
    table: &Table,
    dataset: &Dataset,
    parts: &[Written],
) -> Result<()> {
    check_named(table, dataset, named_by(dataset, names_of_parts(parts))).await
}

/// Whether `dataset` names a data file of `parts`.
pub(super) fn any_committed(dataset: &Dataset, parts: &[Written]) -> bool {
    !named_by(dataset, names_of_parts(parts)).is_empty()
}

async fn check_named(table: &Table, dataset: &Dataset, files: Vec<String>) -> Result<()> {
    let gone = missing(dataset, files).await?;
    if gone.is_empty() {
        return Ok(());
    }
    // A compaction and a cleanup since `dataset` delete files rightly.
    let latest = table.latest().await?;
    let gone = named_by(&latest, gone);
    if gone.is_empty() {
        return Ok(());
    }
    let message = format!(
        "committed data of version {} is gone, probably to a cleanup with delete_unverified: {}; \
         put it back, or restore the table to a version without it and start from a checkpoint or \
         savepoint of that time",
        latest.manifest.version,
        numbered("file", gone)
    );
    Err(Error::new(ErrorKind::Conflict, message))
}

/// Leaves out the files that a shallow clone shares with its source.
fn names(fragments: &[Fragment]) -> impl Iterator<Item = String> {
    let files = fragments.iter().flat_map(|fragment| &fragment.files);
    let own = files.filter(|file| file.base_id.is_none());
    own.map(|file| file.path.clone())
}

fn names_of_parts(parts: &[Written]) -> Vec<String> {
    let of_each = parts.iter().flat_map(|part| names(&part.fragments));
    of_each.collect()
}

fn named_by(dataset: &Dataset, mut files: Vec<String>) -> Vec<String> {
    let named = dataset.manifest.fragments.iter().flat_map(|f| &f.files);
    let named: HashSet<&str> = named.map(|file| file.path.as_str()).collect();
    files.retain(|name| named.contains(name.as_str()));
    files
}

async fn missing(dataset: &Dataset, files: Vec<String>) -> Result<Vec<String>> {
    let store = dataset.object_store(None).await?;
    let probes = stream::iter(files).map(|name| {
        let (store, path) = (store.clone(), dataset.data_dir().join(name.as_str()));
        async move { Ok((!store.exists(&path).await?).then_some(name)) }
    });
    let probes = probes.buffered(store.io_parallelism());
    probes.try_filter_map(future::ok).try_collect().await
}
