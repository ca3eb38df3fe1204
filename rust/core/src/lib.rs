//! Builds Lance indexes in stages that a cluster can run: plan, split, build, merge, commit.
//!
//! [`DistributedIndexBuilder`] has one method for each stage, and
//! [`execute`](DistributedIndexBuilder::execute) runs them all on this node.
//!
//! ```no_run
//! use lance_indexer::{DistributedIndexBuilder, IndexConfig};
//!
//! # async fn build() -> lance_indexer::Result<()> {
//! let builder = DistributedIndexBuilder::new("events.lance");
//! builder.execute(IndexConfig::new("by_id", "id", "btree")).await?;
//! # Ok(())
//! # }
//! ```

// Lance's futures nest deeply.
#![recursion_limit = "512"]

mod base;
mod build;
mod builder;
mod family;
mod format;
mod health;
mod job;
#[doc(hidden)]
pub mod jobs;
mod kinds;
mod lookup;
mod maintain;
#[doc(hidden)]
pub mod read;
mod search;
mod shuffle;
mod table;
mod tune;
mod verify;
#[doc(hidden)]
pub mod write;

pub use base::error::{Error, ErrorKind, Result};
pub use build::clean::Cleaned;
pub use build::commit::Committed;
pub use build::plan::Plan;
pub use build::planning::Estimate;
pub use build::request::{IndexConfig, Request, Upkeep};
pub use build::results::{PartitionResult, SavedBuild, SegmentResult};
pub use build::resume::Remaining;
pub use build::tasks::Input;
pub use builder::DistributedIndexBuilder;
pub use family::search::Queries;
pub use health::listing::{IndexInfo, IndexState, SegmentInfo};
#[doc(hidden)]
pub use job::Context;
pub use lookup::request::Lookup;
pub use lookup::rows::Rows;
pub use maintain::report::{Compacted, IndexAction, Maintained, MaintainedIndex, RemovedVersions};
pub use maintain::request::Maintenance;
pub use search::{Hits, Search, SearchPlan, Statistics};
pub use shuffle::exchange::{Block, Exchange};
#[doc(hidden)]
pub use table::address::Source;
pub use table::catalog::{Namespace, TableLocation};
pub use table::versions::At;
pub use tune::{Tuned, Tuning};
pub use verify::Verdict;
