//! The table that a path or a URI means.

use std::path::{Component, PathBuf};

use url::Url;

use crate::base::error::{Error, Result};

const DYNAMODB: &str = "s3+ddb://";

/// The one spelling of a location that means the same on every worker.
pub(crate) fn canonical(given: &str) -> Result<String> {
    if given.trim().is_empty() {
        return Err(Error::invalid("the table's path is empty"));
    }
    if given.starts_with(DYNAMODB) {
        return with_dynamodb(given);
    }
    let path = match Url::parse(given) {
        Ok(url) if url.password().is_some() || url.query().is_some() => {
            return Err(Error::invalid(
                "a table's URI cannot hold a password or a query; give them as storage options, \
                 and write a ? in a name as %3F",
            ));
        }
        Ok(url) if url.fragment().is_some() && url.path().starts_with('/') => {
            return Err(Error::invalid("write a # in a table's URI as %23"));
        }
        Ok(url) if url.scheme() == "file" => url.to_file_path().map_err(|()| malformed())?,
        Ok(url) if url.has_host() => {
            let scheme = match url.scheme() {
                "s3a" | "s3n" => "s3",
                other => other,
            };
            let (_, rest) = given.split_once("://").ok_or_else(malformed)?;
            return Ok(format!("{scheme}://{}", rest.trim_end_matches('/')));
        }
        _ if has_scheme(given) => return Err(malformed()),
        _ => given.into(),
    };
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        if component == Component::ParentDir {
            // Lance would drop the name before it, even that of a link.
            resolved = resolved.canonicalize().unwrap_or(resolved);
            resolved.pop();
        } else {
            resolved.push(component);
        }
    }
    Ok(resolved.to_string_lossy().into_owned())
}

/// Such a URI alone has a query, which names the DynamoDB table that records its commits.
fn with_dynamodb(given: &str) -> Result<String> {
    let (path, query) = split_query(given);
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let table = query.strip_prefix("?ddbTableName=");
    if !table.is_some_and(|name| !name.is_empty() && name.chars().all(is_name)) {
        return Err(Error::invalid(
            "write a table with DynamoDB commits as s3+ddb://bucket/table?ddbTableName=NAME",
        ));
    }
    let on_s3 = canonical(&path.replacen(DYNAMODB, "s3://", 1))?;
    Ok(on_s3.replacen("s3://", DYNAMODB, 1) + query)
}

/// What comes before a query, and the query with its `?`. In a path, `?` is a letter like any other.
pub(super) fn split_query(location: &str) -> (&str, &str) {
    let start = location
        .find('?')
        .filter(|_| location.starts_with(DYNAMODB));
    location.split_at(start.unwrap_or(location.len()))
}

pub(super) fn is_absolute(location: &str) -> bool {
    has_scheme(location) || std::path::Path::new(location).is_absolute()
}

fn has_scheme(text: &str) -> bool {
    text.split_once(":/").is_some_and(|(scheme, _)| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
        scheme.starts_with(|c: char| c.is_ascii_alphabetic()) && scheme.chars().all(is_allowed)
    })
}

/// It does not repeat the URI, which may hold a password.
fn malformed() -> Error {
    Error::invalid(
        "the table's URI is malformed; write it as s3://bucket/table or file:///folder/table",
    )
}
