//! Builds, refreshes and optimizes an index: plan, split, build, merge, commit.

pub(crate) mod clean;
pub(crate) mod commit;
pub(crate) mod committing;
mod copying;
mod decision;
pub(crate) mod job;
pub(crate) mod journal;
pub(crate) mod merging;
mod notes;
pub(crate) mod plan;
pub(crate) mod planning;
mod rebase;
pub(crate) mod request;
pub(crate) mod results;
pub(crate) mod resume;
pub(crate) mod several;
mod shared_reads;
pub(crate) mod tasks;
