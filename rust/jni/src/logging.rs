//! Passes Rust's log to SLF4J.
//!
//! Records wait in a queue until a Java thread that is inside a call writes them, because a thread
//! that is attached to the JVM for good would keep it from exiting.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use jni::sys::jint;
use jni::{Env, JValue, jni_sig, jni_str};
use lance_indexer::{DistributedIndexBuilder, Namespace};
use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::handles::{self, lock};
use crate::table::Table;

/// Records past this many are dropped.
const QUEUE_LENGTH: usize = 10_000;

/// How long a warning of Lance's is not repeated. It gives some for every scan or commit.
const QUIET: Duration = Duration::from_secs(3600);

/// When each such warning was passed on.
static WARNED: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

static QUEUE: Queue = Queue(Mutex::new(Vec::new()));

struct Line {
    level: Level,
    module: String,
    message: String,
}

struct Queue(Mutex<Vec<Line>>);

/// The level at which a record is passed on, if it is.
fn level_for(metadata: &Metadata) -> Option<Level> {
    let level = match (metadata.level(), metadata.target()) {
        (level, target) if level <= Level::Warn || target.starts_with("lance_indexer") => level,
        // Lance reports each file and each scan as information.
        (level, target) if target.starts_with("lance") => level.max(Level::Debug),
        // The details that HTTP clients and cloud SDKs log can hold credentials.
        _ => return None,
    };
    (level <= log::max_level()).then_some(level)
}

fn is_repeated(warning: &str) -> bool {
    let mut warned = lock(&WARNED);
    warned.retain(|_, at| at.elapsed() < QUIET);
    let known = warned.contains_key(warning);
    if !known && warned.len() < QUEUE_LENGTH {
        warned.insert(warning.to_owned(), Instant::now());
    }
    known
}

/// Lance logs the errors of stores, and those can echo keys and tokens.
fn without_credentials(message: String) -> String {
    let namespaces = handles::all::<Namespace>();
    let message = (namespaces.iter()).fold(message, |text, namespace| namespace.redact(&text));
    let indexed = handles::all::<Table>();
    let appended = handles::all::<DistributedIndexBuilder>();
    let builders = indexed.iter().map(|table| &table.builder);
    builders
        .chain(appended.iter().map(AsRef::as_ref))
        .fold(message, |text, builder| builder.redact(&text))
}

impl Log for Queue {
    fn enabled(&self, metadata: &Metadata) -> bool {
        level_for(metadata).is_some()
    }

    fn log(&self, record: &Record) {
        let Some(level) = level_for(record.metadata()) else {
            return;
        };
        let line = Line {
            level,
            module: record.target().to_owned(),
            message: without_credentials(record.args().to_string()),
        };
        let ours = line.module.starts_with("lance_indexer");
        if level == Level::Warn && !ours && is_repeated(&line.message) {
            return;
        }
        let mut lines = lock(&self.0);
        if lines.len() < QUEUE_LENGTH {
            lines.push(line);
        }
    }

    fn flush(&self) {}
}

/// Starts to collect records up to `level`, which is numbered as `LevelFilter` is.
pub(crate) fn start(level: usize) {
    // This fails only when an earlier class loader has set the same logger.
    let _ = log::set_logger(&QUEUE);
    log::set_max_level(LevelFilter::iter().nth(level).unwrap_or(LevelFilter::Trace));
    std::panic::set_hook(Box::new(|panic| log::error!("{panic}")));
}

/// Writes the queued records. A logger that throws does not fail the call.
pub(crate) fn flush(env: &mut Env) {
    if env.exception_check() {
        return;
    }
    let lines = std::mem::take(&mut *lock(&QUEUE.0));
    for line in lines {
        if env.with_local_frame(4, |env| write(env, &line)).is_err() {
            env.exception_clear();
        }
    }
}

fn write(env: &mut Env, line: &Line) -> jni::errors::Result<()> {
    let module = env.new_string(&line.module)?;
    let message = env.new_string(&line.message)?;
    env.call_static_method(
        jni_str!("io/lanceindexer/internal/jni/NativeLog"),
        jni_str!("write"),
        jni_sig!("(ILjava/lang/String;Ljava/lang/String;)V"),
        &[
            JValue::Int(line.level as jint),
            JValue::Object(&module),
            JValue::Object(&message),
        ],
    )?
    .v()
}
