//! The native side of `io.lanceindexer`.
//!
//! Who owns what:
//! - Java holds ids in the handle table, never pointers.
//! - Stages run on the runtime's threads, which are never attached to the JVM. Everything that
//!   calls Java (the interrupt check, the log, pulling a stream) happens on the calling thread.
//! - Java's Arrow memory is copied and released before the call that brought it returns.
//! - Rust's Arrow memory belongs to the Java vectors that import it.

// Lance's futures nest deeply.
#![recursion_limit = "512"]

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod allocator;
mod append;
mod blocks;
mod calls;
mod entry;
mod export;
mod handles;
mod import;
mod jobs;
mod library;
mod logging;
mod lookup;
mod namespace;
mod pull;
mod read;
mod runtime;
mod search;
mod streams;
mod table;
mod values;
