//! The shape that all distributed work has, and the context that it runs in.

mod context;
pub(crate) mod results;

pub use self::context::Context;
