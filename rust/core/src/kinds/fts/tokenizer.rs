//! Turns text options into Lance's full-text parameters, and back.

use std::collections::BTreeMap;
use std::path::PathBuf;

use lance_index::scalar::inverted::document_tokenizer::LanceTokenizer;
use lance_index::scalar::inverted::{InvertedIndexParams, Language, language_model_home};
use serde_json::{Map, Value};

use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::options::Options;

const FLAGS: [&str; 9] = [
    "lower_case",
    "stem",
    "remove_stop_words",
    "ascii_folding",
    "prefix_only",
    "split_identifiers",
    "split_on_numerics",
    "preserve_original",
    "index_operators",
];

/// Stands for no limit in `max_token_length`.
const UNLIMITED: &str = "none";

/// Takes the options that say how text is cut into tokens. Only those given are in the result.
pub(in crate::kinds) fn take(options: &mut Options) -> Result<Map<String, Value>> {
    let mut given = Map::new();
    for name in FLAGS {
        put(&mut given, name, options.flag(name)?);
    }
    for name in ["min_ngram_length", "max_ngram_length"] {
        put(&mut given, name, options.number(name, 1..=1024u32)?);
    }
    let analyzer = options.choice("analyzer", &["text", "code"])?;
    put(&mut given, "analyzer", analyzer);
    // What follows a slash may name a dictionary's folder, whose case matters.
    let base = options
        .text("base_tokenizer")
        .map(|text| match text.trim().split_once('/') {
            Some((base, rest)) => format!("{}/{rest}", base.to_lowercase()),
            None => text.trim().to_lowercase(),
        });
    put(&mut given, "base_tokenizer", base);
    let expected = "a language that Lance can stem, such as English or German";
    let language = options.parsed("language", expected, language)?;
    put(&mut given, "language", language);
    let longest = options.parsed("max_token_length", "a positive number or none", |text| {
        if text.eq_ignore_ascii_case(UNLIMITED) {
            return Some(Value::Null);
        }
        text.parse::<u32>().ok().filter(|&n| n > 0).map(Value::from)
    })?;
    put(&mut given, "max_token_length", longest);
    Ok(given)
}

/// Takes the options that only a full-text index has.
pub(in crate::kinds) fn take_layout(
    options: &mut Options,
    given: &mut Map<String, Value>,
) -> Result<()> {
    put(given, "with_position", options.flag("with_position")?);
    let expected = "a JSON array of words, or words between commas";
    let stop_words = options.parsed("custom_stop_words", expected, words)?;
    limits::STOP_WORDS.check(
        stop_words.as_ref().map_or(0, Vec::len),
        "option custom_stop_words",
    )?;
    put(given, "custom_stop_words", stop_words);
    let version = options.parsed("format_version", "1, 2 or 3, or v1, v2 or v3", |text| {
        let number = text.strip_prefix(['v', 'V']).unwrap_or(text);
        number
            .parse::<u32>()
            .ok()
            .filter(|number| (1..=3).contains(number))
    })?;
    put(given, "format_version", version);
    for (name, choices) in [
        ("lance_tokenizer", ["text", "json"]),
        ("document_granularity", ["row", "list_element"]),
    ] {
        put(given, name, options.choice(name, &choices)?);
    }
    for (name, range) in [
        ("block_size", 128..=256u32),
        ("memory_limit", 1..=1 << 24),
        ("num_workers", 1..=1024),
    ] {
        put(given, name, options.number(name, range)?);
    }
    Ok(())
}

/// Each character of a text begins an n-gram of every length, unless only prefixes count.
pub(in crate::kinds) fn check_ngram_lengths(given: &Map<String, Value>) -> Result<()> {
    /// Lance's default for both.
    const LENGTH: u64 = 3;
    let is = |name: &str, value: Value| given.get(name) == Some(&value);
    if !is("base_tokenizer", "ngram".into()) || is("prefix_only", true.into()) {
        return Ok(());
    }
    let length = |name: &str| given.get(name).and_then(Value::as_u64).unwrap_or(LENGTH);
    let lengths = (length("max_ngram_length") + 1).saturating_sub(length("min_ngram_length"));
    let range = "the range from min_ngram_length to max_ngram_length";
    limits::NGRAM_LENGTHS.check(lengths as usize, range)
}

/// Fills in Lance's defaults, and refuses options that do not go together.
pub(super) fn resolve(given: Map<String, Value>) -> Result<InvertedIndexParams> {
    check_ngram_lengths(&given)?;
    let params: InvertedIndexParams = serde_json::from_value(given.into())
        .map_err(|error| Error::invalid(format!("the full-text options do not fit: {error}")))?;
    params.validate_format_version()?;
    build(&params)?;
    Ok(params)
}

/// Sets up the tokenizer, whose dictionary this machine may lack.
pub(super) fn build(params: &InvertedIndexParams) -> Result<Box<dyn LanceTokenizer>> {
    params.build().map_err(|error| {
        let file = unreadable_dictionary(params).map(|file| format!("{}: ", file.display()));
        let (file, error) = (file.unwrap_or_default(), Error::from(error));
        Error::invalid(format!("the tokenizer cannot be set up: {file}{error}"))
    })
}

/// Lance does not say which of a jieba tokenizer's files it could not read.
fn unreadable_dictionary(params: &InvertedIndexParams) -> Option<PathBuf> {
    let params = params.to_training_json().ok()?;
    let name = match params["base_tokenizer"].as_str()? {
        "jieba" => "jieba/default",
        name => name.starts_with("jieba/").then_some(name)?,
    };
    let folder = language_model_home()?.join(name);
    let config_file = folder.join("config.json");
    let config = std::fs::read(&config_file).map(|bytes| serde_json::from_slice(&bytes));
    let Ok::<Value, _>(config) = config.unwrap_or(Ok(Value::Null)) else {
        return Some(config_file);
    };
    let users = config["users"].as_array().into_iter().flatten();
    let names = [config["main"].as_str().unwrap_or("dict.txt")];
    let names = names.into_iter().chain(users.filter_map(Value::as_str));
    names
        .map(|name| folder.join(name))
        .find(|file| std::fs::File::open(file).is_err())
}

/// Lance's parameters, in JSON, as the options that give them.
pub(in crate::kinds) fn as_options(params: &Value) -> BTreeMap<String, String> {
    let pairs = params.as_object().into_iter().flatten();
    pairs
        .filter_map(|(name, value)| {
            let text = match value {
                Value::Null if name == "max_token_length" => UNLIMITED.to_string(),
                Value::Null => return None,
                Value::String(text) => text.clone(),
                other => other.to_string(),
            };
            Some((name.clone(), text))
        })
        .collect()
}

pub(in crate::kinds) fn put(
    given: &mut Map<String, Value>,
    name: &str,
    value: Option<impl Into<Value>>,
) {
    if let Some(value) = value {
        given.insert(name.to_string(), value.into());
    }
}

fn language(text: &str) -> Option<Value> {
    let (first, rest) = text.split_at_checked(1)?;
    let name = Value::from(first.to_uppercase() + &rest.to_lowercase());
    serde_json::from_value::<Language>(name.clone()).ok()?;
    Some(name)
}

fn words(text: &str) -> Option<Vec<String>> {
    if text.starts_with('[') {
        return serde_json::from_str(text).ok();
    }
    let words = text.split(',').map(str::trim).filter(|w| !w.is_empty());
    Some(words.map(String::from).collect())
}
