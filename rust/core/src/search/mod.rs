//! Searches indexes in tasks like a build's: plan, gather statistics, search, fetch.
//!
//! Each index of a search gives one *ranking* of rows. All rankings read one version, their tasks
//! share the rounds, and the driver fuses them before it fetches the rows.

mod admission;
mod fusion;
pub(crate) mod job;
mod join;
pub(crate) mod plan;
mod planning;
pub(crate) mod ranking;
mod request;
pub(crate) mod segments;
mod stages;

pub(crate) use self::join::join;
pub use self::plan::{Hits, SearchPlan, Statistics};
pub(crate) use self::planning::{plan_search, plan_search_at};
pub use self::request::Search;
pub use self::stages::search_columns;
pub(crate) use self::stages::{fetch_hits, gather_statistics, search_task};
