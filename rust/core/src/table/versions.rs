//! Finds the version that a number, a tag or a time means.

use chrono::{DateTime, SecondsFormat, Utc};
use lance::Dataset;
use serde::Deserialize;

use crate::base::error::{Error, ErrorKind, Result};
use crate::table::is_absent;

/// A version to read in place of the latest.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum At {
    /// The version with this number.
    Number(u64),
    /// The version that this tag names when a call starts.
    Tag(String),
    /// The version that was the latest at this time.
    Time(DateTime<Utc>),
}

impl At {
    /// That version of the branch which `latest` ends, in the same session.
    pub(super) async fn find(&self, latest: Dataset) -> Result<Dataset> {
        match self {
            Self::Number(number) => numbered(&latest, *number).await,
            Self::Tag(tag) => tagged(&latest, tag).await,
            Self::Time(time) => current_at(latest, *time).await,
        }
    }
}

pub(super) fn time_text(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

fn not_found(message: String) -> Error {
    Error::new(ErrorKind::NotFound, message)
}

async fn numbered(latest: &Dataset, number: u64) -> Result<Dataset> {
    let newest = latest.version_id();
    if !(1..=newest).contains(&number) {
        return Err(not_found(format!(
            "there is no version {number}; the latest is {newest}"
        )));
    }
    match Box::pin(latest.checkout_version(number)).await {
        Err(error) if is_absent(&error) => {}
        opened => return Ok(opened?),
    }
    if let Some(branch) = &latest.manifest().branch {
        let first = latest.branches().get(branch).await?.parent_version;
        if number < first {
            return Err(not_found(format!(
                "the branch starts at version {first}; read version {number} on its parent"
            )));
        }
    }
    let mut left = latest.version_refs().await?.into_iter().map(|v| v.version);
    let next = left.find(|version| *version > number).unwrap_or(newest);
    Err(not_found(format!(
        "version {number} was cleaned up; the next that remains is {next}"
    )))
}

async fn tagged(latest: &Dataset, tag: &str) -> Result<Dataset> {
    let contents = match latest.tags().get(tag).await {
        Err(lance::Error::RefNotFound { .. }) => Err(not_found(format!("there is no tag '{tag}'"))),
        found => found.map_err(Error::from),
    }?;
    let branch = contents.branch.as_deref().unwrap_or("main");
    if branch != latest.manifest().branch.as_deref().unwrap_or("main") {
        return Err(Error::invalid(format!(
            "tag '{tag}' is on branch '{branch}'; give that branch with it"
        )));
    }
    numbered(latest, contents.version).await
}

/// Reads a few manifests, where Lance's list of versions with their times reads them all.
async fn current_at(latest: Dataset, time: DateTime<Utc>) -> Result<Dataset> {
    // Engines show times to the microsecond, and the time shown for a version must find it.
    let written = |dataset: &Dataset| dataset.manifest().timestamp().timestamp_micros();
    let wanted = time.timestamp_micros();
    if written(&latest) <= wanted {
        return Ok(latest);
    }
    let mut listed = latest.version_refs().await?;
    listed.retain(|listed| listed.version < latest.version_id());
    let (mut open, mut before, mut after) = (0..listed.len(), None, latest.clone());
    while !open.is_empty() {
        let middle = open.start.midpoint(open.end);
        let dataset = numbered(&latest, listed[middle].version).await?;
        if written(&dataset) <= wanted {
            (open.start, before) = (middle + 1, Some(dataset));
        } else {
            (open.end, after) = (middle, dataset);
        }
    }
    let (time, next) = (time_text(time), after.version_id());
    match before {
        Some(found) if found.version_id() + 1 == next || written(&found) == wanted => Ok(found),
        Some(found) => Err(not_found(format!(
            "the version at {time} is unknown, because those between {} and {next} were cleaned up",
            found.version_id()
        ))),
        None => Err(not_found(format!(
            "there is no version from {time}; the oldest that {} is {next}, from {}",
            if next == 1 { "exists" } else { "remains" },
            time_text(after.manifest().timestamp())
        ))),
    }
}
