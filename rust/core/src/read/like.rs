//! The patterns of SQL's `LIKE`.

/// A pattern's texts, which its wildcards lie between.
pub(super) struct Pattern {
    /// One more than there are wildcards. Any may be empty.
    texts: Vec<String>,
    has_underscore: bool,
}

impl Pattern {
    /// `None` if the escape character stands before anything but a wildcard or itself. Engines
    /// differ on that.
    pub fn parse(pattern: &str, escape: Option<char>) -> Option<Self> {
        let (mut texts, mut has_underscore) = (vec![String::new()], false);
        let mut rest = pattern.chars();
        while let Some(next) = rest.next() {
            if Some(next) == escape {
                let escaped = rest.next().filter(|c| ['%', '_', next].contains(c))?;
                texts.last_mut()?.push(escaped);
            } else if matches!(next, '%' | '_') {
                has_underscore |= next == '_';
                texts.push(String::new());
            } else {
                texts.last_mut()?.push(next);
            }
        }
        Some(Self {
            texts,
            has_underscore,
        })
    }

    /// The text of a pattern `%text%`.
    pub fn needle(&self) -> Option<&str> {
        match self.texts.as_slice() {
            [before, text, after] if before.is_empty() && after.is_empty() => {
                (!self.has_underscore).then_some(text.as_str())
            }
            _ => None,
        }
    }

    /// What every match starts with.
    pub fn prefix(&self) -> &str {
        &self.texts[0]
    }

    /// What every match contains.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        let texts = self.texts.iter().map(String::as_str);
        texts.filter(|text| !text.is_empty())
    }
}
