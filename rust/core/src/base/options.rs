//! Index options as users type them: text under names in any letter case.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::base::error::{Error, Result};
use crate::base::limits;

/// Options that are taken one by one. What nobody took is an error in [`Options::finish`].
#[derive(Debug, Clone)]
pub(crate) struct Options {
    given: BTreeMap<String, String>,
    asked: Vec<&'static str>,
}

impl Options {
    pub fn new(pairs: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let mut given = BTreeMap::new();
        for (name, value) in pairs {
            let name = name.trim().to_lowercase();
            limits::OPTION_BYTES.check(value.len(), format_args!("option {name}"))?;
            if given.get(&name).is_some_and(|other| *other != value) {
                return Err(Error::invalid(format!(
                    "option {name} is given twice, with different values"
                )));
            }
            given.insert(name, value);
        }
        Ok(Self {
            given,
            asked: Vec::new(),
        })
    }

    /// The options not taken yet.
    pub fn remaining(&self) -> &BTreeMap<String, String> {
        &self.given
    }

    /// Takes an option as it was typed.
    pub fn text(&mut self, name: &'static str) -> Option<String> {
        self.asked.push(name);
        self.given.remove(name)
    }

    /// Takes an option through `parse`. `expected` completes the sentence "must be ...".
    pub fn parsed<T>(
        &mut self,
        name: &'static str,
        expected: impl Display,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(text) = self.text(name) else {
            return Ok(None);
        };
        parse(text.trim()).map(Some).ok_or_else(|| {
            let shown: String = text.chars().take(60).collect();
            Error::invalid(format!("option {name} must be {expected}, not '{shown}'"))
        })
    }

    pub fn number<T>(&mut self, name: &'static str, range: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: FromStr + PartialOrd + Display,
    {
        let expected = format!("a number from {} to {}", range.start(), range.end());
        self.parsed(name, expected, |text| {
            text.parse().ok().filter(|number| range.contains(number))
        })
    }

    pub fn flag(&mut self, name: &'static str) -> Result<Option<bool>> {
        self.parsed(name, "true or false", |text| {
            text.to_lowercase().parse().ok()
        })
    }

    /// Takes one of `choices`, in any letter case.
    pub fn choice(
        &mut self,
        name: &'static str,
        choices: &[&'static str],
    ) -> Result<Option<&'static str>> {
        self.parsed(name, format!("one of {}", choices.join(", ")), |text| {
            let mut choices = choices.iter().copied();
            choices.find(|choice| choice.eq_ignore_ascii_case(text))
        })
    }

    /// Refuses an option that nobody took. `owner` says what the options were for.
    pub fn finish(self, owner: impl Display) -> Result<()> {
        match self.given.keys().next() {
            None => Ok(()),
            Some(name) => Err(Error::invalid(format!(
                "unknown option '{name}' for {owner}{}",
                suggestion(name, "options", self.asked)
            ))),
        }
    }
}

/// The end of a message about an unknown name: the nearest known one, and the known ones.
pub(crate) fn suggestion(
    unknown: &str,
    plural: &str,
    known: impl IntoIterator<Item = impl AsRef<str>>,
) -> String {
    const MOST_LISTED: usize = 40;
    let mut known: Vec<String> = known.into_iter().map(|n| n.as_ref().into()).collect();
    known.sort();
    known.dedup();
    if known.is_empty() {
        return format!("; there are no {plural}");
    }
    let unknown = unknown.to_lowercase();
    let likeness =
        |name: &str| strsim::normalized_damerau_levenshtein(&unknown, &name.to_lowercase());
    let nearest = known
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
        .filter(|name| likeness(name) >= 0.5)
        .map_or(".".to_string(), |name| format!("; did you mean '{name}'?"));
    if known.len() > MOST_LISTED {
        known.truncate(MOST_LISTED);
        known.push("...".into());
    }
    format!("{nearest} The {plural} are: {}", known.join(", "))
}
