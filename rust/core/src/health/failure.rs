//! Tells a read that failed because of an index from one that failed for another reason.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;

use crate::base::error::{Error, ErrorKind, Result};
use crate::table::data_files::DATA_FILE;

/// Runs a read of an index. The inner error is why its files make Lance's reader fail or panic.
pub(crate) async fn of_index<T>(
    read: impl Future<Output = Result<T>>,
) -> Result<Result<T, String>> {
    let error = match AssertUnwindSafe(read).catch_unwind().await {
        Ok(Ok(value)) => return Ok(Ok(value)),
        Ok(Err(error)) => error,
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            Error::internal(format!("Lance panics: {}", text.unwrap_or("no message")))
        }
    };
    match blames_index(&error) {
        true => Ok(Err(error.to_string())),
        false => Err(error),
    }
}

/// Lance and DataFusion pass errors between their tasks as text, under whatever kind the last of
/// them chose. So the text decides, and in doubt the index is not blamed.
fn blames_index(error: &Error) -> bool {
    const OF_THE_ENVIRONMENT: [&str; 10] = [
        DATA_FILE,
        "LanceError(IO)",
        "os error",
        "Os {",
        "Not found:",
        "Object at location",
        "Error performing",
        "timed out",
        "Resources exhausted",
        "was cancelled",
    ];
    const OF_THE_CONTENTS: [&str; 4] = [
        "Encountered corrupt file",
        "Invalid user input",
        "LanceError(Index)",
        "LanceError(Arrow)",
    ];
    let message = error.to_string();
    let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    !has_any(&OF_THE_ENVIRONMENT)
        && (error.kind() == ErrorKind::Internal || has_any(&OF_THE_CONTENTS))
}

#[cfg(test)]
mod tests {
    use datafusion::error::DataFusionError;

    use super::*;

    #[test]
    fn only_the_contents_of_an_index_are_its_fault() {
        let no_files = || lance::Error::from(std::io::Error::from_raw_os_error(24));
        let no_memory = DataFusionError::ResourcesExhausted("the pool is full".into());
        let corrupt = || lance::Error::corrupt_file_named("a.lance", "no footer");
        let cases: [(Error, bool); 7] = [
            (corrupt().into(), true),
            (lance::Error::index("more nodes than vectors").into(), true),
            (Error::from(corrupt()).at("data file a.lance"), false),
            (no_files().into(), false),
            (lance::Error::index(no_files().to_string()).into(), false),
            (lance::Error::internal(no_memory.to_string()).into(), false),
            (Error::invalid("the dictionary is not installed"), false),
        ];
        for (error, is_blamed) in cases {
            assert_eq!(blames_index(&error), is_blamed, "{error}");
        }
    }
}
