//! The wrapper around every entry point, and the conversions of arguments and results.

use std::any::Any;

use jni::errors::ErrorPolicy;
use jni::objects::{JByteArray, JObjectArray, JString};
use jni::strings::{JNIStr, JNIString};
use jni::{Env, EnvUnowned, jni_str};
use lance_indexer::{Error, ErrorKind};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{logging, runtime};

pub(crate) type Result<T> = std::result::Result<T, Failure>;

/// Java's `byte[][]`.
pub(crate) type ByteArrays<'local> = JObjectArray<'local, JByteArray<'local>>;

/// Why a call ends in an exception.
pub(crate) enum Failure {
    Core(Error),
    /// The handle was closed before the call.
    Closed,
    Cancelled(&'static str),
    /// A Java exception that is pending stays as it is.
    Jni(jni::errors::Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Core(error)
    }
}

impl From<jni::errors::Error> for Failure {
    fn from(error: jni::errors::Error) -> Self {
        Self::Jni(error)
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

pub(crate) fn panicked(payload: &(dyn Any + Send)) -> Error {
    let literal = payload.downcast_ref::<&str>().copied();
    let text = literal.or(payload.downcast_ref::<String>().map(String::as_str));
    let message = format!("native code panicked: {}", text.unwrap_or("no message"));
    Error::new(ErrorKind::Internal, message)
}

/// Runs the body of an entry point, and turns its failure or panic into a Java exception.
pub(crate) fn entry<'local, T: Default>(
    mut env: EnvUnowned<'local>,
    body: impl FnOnce(&mut Env<'local>) -> Result<T>,
) -> T {
    env.with_env(|env| {
        // Some of Lance's destructors spawn tasks.
        let runtime = runtime::handle()?;
        let _context = runtime.enter();
        let result = body(env);
        logging::flush(env);
        result
    })
    .resolve::<Throw>()
}

struct Throw;

impl<T: Default> ErrorPolicy<T, Failure> for Throw {
    type Captures<'local: 'method, 'method> = ();

    fn on_error<'local: 'method, 'method>(
        env: &mut Env<'local>,
        (): &mut (),
        failure: Failure,
    ) -> jni::errors::Result<T> {
        throw(env, failure);
        Ok(T::default())
    }

    fn on_panic<'local: 'method, 'method>(
        env: &mut Env<'local>,
        (): &mut (),
        payload: Box<dyn Any + Send>,
    ) -> jni::errors::Result<T> {
        throw(env, panicked(&*payload).into());
        Ok(T::default())
    }
}

fn throw(env: &mut Env, failure: Failure) {
    use jni::errors::{Error as Jni, JniError};
    if env.exception_check() {
        return;
    }
    let (class, message) = match failure {
        Failure::Core(error) => (exception_class(error.kind()), error.to_string()),
        Failure::Closed => (
            jni_str!("java/lang/IllegalStateException"),
            "this object is closed".to_owned(),
        ),
        Failure::Cancelled(why) => (
            jni_str!("io/lanceindexer/CancelledException"),
            why.to_owned(),
        ),
        Failure::Jni(Jni::NullPtr(_)) => (
            jni_str!("java/lang/NullPointerException"),
            "an argument is null".to_owned(),
        ),
        Failure::Jni(Jni::JniCall(JniError::NoMemory)) => (
            jni_str!("java/lang/OutOfMemoryError"),
            "the Java heap has no room for a native result".to_owned(),
        ),
        Failure::Jni(error) => (exception_class(ErrorKind::Internal), error.to_string()),
    };
    // `throw_new` reports the exception that it threw as an error.
    let _ = env.throw_new(class, JNIString::new(&message));
    if !env.exception_check() {
        // The class could not be loaded, as after its loader was closed. A failed call must still
        // not look like a successful one.
        let _ = env.throw(message);
    }
}

/// Any other kind is an `InternalException`.
const EXCEPTIONS: [(ErrorKind, &JNIStr); 8] = [
    (
        ErrorKind::InvalidInput,
        jni_str!("io/lanceindexer/InvalidInputException"),
    ),
    (
        ErrorKind::TooFewRows,
        jni_str!("io/lanceindexer/TooFewRowsException"),
    ),
    (
        ErrorKind::NotFound,
        jni_str!("io/lanceindexer/NotFoundException"),
    ),
    (
        ErrorKind::AlreadyExists,
        jni_str!("io/lanceindexer/AlreadyExistsException"),
    ),
    (
        ErrorKind::Stale,
        jni_str!("io/lanceindexer/StalePlanException"),
    ),
    (
        ErrorKind::Conflict,
        jni_str!("io/lanceindexer/ConflictException"),
    ),
    (
        ErrorKind::Storage,
        jni_str!("io/lanceindexer/StorageException"),
    ),
    (
        ErrorKind::CommitUnknown,
        jni_str!("io/lanceindexer/CommitUnknownException"),
    ),
];

fn exception_class(kind: ErrorKind) -> &'static JNIStr {
    let found = EXCEPTIONS.into_iter().find(|(known, _)| *known == kind);
    found.map_or(
        jni_str!("io/lanceindexer/InternalException"),
        |(_, class)| class,
    )
}

/// The kind of error that an exception stands for, by the name that `Class.getName` gives.
pub(crate) fn kind_of_exception(name: &str) -> ErrorKind {
    let path = name.replace('.', "/");
    let found = EXCEPTIONS
        .into_iter()
        .find(|(_, class)| class.to_str() == path);
    found.map_or(ErrorKind::Internal, |(kind, _)| kind)
}

/// A count or an index, which Java can only pass with a sign.
pub(crate) fn unsigned(value: impl Into<i64>, what: &str) -> Result<usize> {
    let value = value.into();
    usize::try_from(value)
        .map_err(|_| invalid(format!("{what} must not be negative, but is {value}")).into())
}

pub(crate) fn from_json<T: DeserializeOwned>(env: &Env, text: &JString) -> Result<T> {
    serde_json::from_str(&text.try_to_string(env)?)
        .map_err(|error| invalid(format!("malformed argument: {error}")).into())
}

pub(crate) fn to_json<'local>(
    env: &mut Env<'local>,
    value: &impl Serialize,
) -> Result<JString<'local>> {
    Ok(env.new_string(serde_json::to_string(value).map_err(Error::from)?)?)
}

pub(crate) fn decode_all<T>(
    env: &mut Env,
    arrays: &ByteArrays,
    decode: fn(&[u8]) -> lance_indexer::Result<T>,
) -> Result<Vec<T>> {
    (0..arrays.len(env)?)
        .map(|index| {
            let array = arrays.get_element(env, index)?;
            let bytes = env.convert_byte_array(&array)?;
            env.delete_local_ref(array);
            Ok(decode(&bytes)?)
        })
        .collect()
}

pub(crate) fn from_byte_arrays(env: &mut Env, arrays: &ByteArrays) -> Result<Vec<Vec<u8>>> {
    decode_all(env, arrays, |bytes| Ok(bytes.to_vec()))
}

pub(crate) fn to_byte_arrays<'local>(
    env: &mut Env<'local>,
    values: &[Vec<u8>],
) -> Result<ByteArrays<'local>> {
    let arrays = JObjectArray::<JByteArray>::new(env, values.len(), JByteArray::null())?;
    for (index, bytes) in values.iter().enumerate() {
        let array = env.byte_array_from_slice(bytes)?;
        arrays.set_element(env, index, &array)?;
        env.delete_local_ref(array);
    }
    Ok(arrays)
}
