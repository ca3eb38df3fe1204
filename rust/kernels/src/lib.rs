//! The inner loops of vector builds, on plain slices.
//!
//! Lance has the vector arithmetic too. Its Python wheels are compiled for recent processors with
//! link-time optimisation; as a portable library, its versions run at about half that speed. The
//! vector kernels are several times faster, can be stopped, and run on the current Rayon pool.
//!
//! Only `lance-indexer` uses this crate, and any release may change it.

pub mod centroid_index;
pub mod codebook;
pub mod distance;
pub mod graph;
pub mod kmeans;
pub mod nearest;
pub mod outliers;
pub mod points;
mod principal_axes;
pub mod products;
pub mod rabit;
pub mod sample;
pub mod scaling;
pub mod simd;
pub mod sq_bounds;

/// Says whether to give up. Work that is stopped returns `None`.
pub type Stop<'a> = &'a (dyn Fn() -> bool + Sync);
