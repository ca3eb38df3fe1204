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

#[doc(hidden)]
pub mod append;
mod builder;
mod clean;
mod column;
mod commit;
mod cores;
mod document;
mod error;
mod exchange;
mod execute;
mod family;
mod fragments;
mod journal;
mod limits;
mod listing;
mod local_file;
mod location;
mod options;
mod output;
mod page_cache;
mod plan;
mod planning;
#[doc(hidden)]
pub mod read;
mod request;
mod results;
mod resume;
mod search;
mod snapshots;
mod spill;
mod stamp;
mod storage;
mod table;
mod tasks;
mod verify;

pub use builder::DistributedIndexBuilder;
pub use clean::Cleaned;
pub use commit::Committed;
pub use error::{Error, ErrorKind, Result};
pub use exchange::{Block, Exchange};
pub use listing::{IndexInfo, SegmentInfo};
pub use plan::Plan;
#[doc(hidden)]
pub use planning::{Draft, Learnt};
pub use request::{IndexConfig, Request, Upkeep};
pub use results::{PartitionResult, SavedBuild, SegmentResult};
pub use resume::Remaining;
pub use search::{Hits, Search, SearchPlan, Statistics};
pub use tasks::Input;
pub use verify::Verdict;
#[doc(hidden)]
pub use verify::{CheckResult, VerifyPlan};
