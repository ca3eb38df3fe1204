//! Filters in Lance's SQL, checked before Lance parses them.
//!
//! Lance and DataFusion recurse once for each operator of a chain, with no limit, and Lance ignores
//! whatever follows the first complete expression. So the tokens are measured first, in a loop.

use std::any::TypeId;
use std::fmt::{Display, Write};
use std::mem::take;

use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use lance::Dataset;

use crate::base::error::{Error, Result};
use crate::base::limits;

/// A longer chain of ANDs or ORs is put in groups of this many.
const GROUP: usize = 8;

/// The same filter with its long chains of AND and OR made shallow, unless it is past a limit or is
/// not one whole expression.
pub(crate) fn checked(filter: &str) -> Result<String> {
    limits::FILTER_BYTES.check(filter.len(), "the filter")?;
    let shallow = regrouped(filter)?;
    let parse = || {
        let parser = Parser::new(&LanceDialect).with_recursion_limit(limits::FILTER_NESTING);
        let mut parser = parser.try_with_sql(&shallow)?;
        parser.parse_expr()?;
        let _ = parser.consume_token(&Token::SemiColon);
        Ok(parser.peek_token().token)
    };
    match parse() {
        Ok(Token::EOF) => Ok(shallow),
        Ok(next) => Err(wrong(format_args!(
            "'{next}' follows a complete condition; join conditions with AND or OR"
        ))),
        Err(ParserError::RecursionLimitExceeded) => Err(Error::invalid(format!(
            "the filter is nested too deeply, and the limit is {} levels",
            limits::FILTER_NESTING
        ))),
        Err(ParserError::ParserError(why) | ParserError::TokenizerError(why)) => {
            // The position is one in the regrouped text, which the user has not seen.
            Err(wrong(why.split(" at Line: ").next().unwrap_or(&why)))
        }
    }
}

/// Lance's simplified expression for a filter that [`checked`] gave.
pub(crate) fn parse(dataset: &Dataset, filter: &str) -> Result<Expr> {
    let mut scan = dataset.scan();
    let parsed = scan.filter(filter).and_then(|scan| scan.get_expr_filter());
    let parsed = parsed.map_err(|error| wrong(Error::from(error)))?;
    parsed.ok_or_else(|| wrong("it is empty"))
}

fn wrong(why: impl Display) -> Error {
    Error::invalid(format!("the filter is wrong: {why}"))
}

fn regrouped(filter: &str) -> Result<String> {
    // Unescaped strings would not print as they were written.
    let mut tokenizer = Tokenizer::new(&LanceDialect, filter).with_unescape(false);
    let (mut level, mut outer, mut conditions) = (Level::default(), Vec::new(), 1);
    for token in tokenizer.tokenize().map_err(wrong)? {
        let keyword = match &token {
            Token::Word(word) => word.keyword,
            _ => Keyword::NoKeyword,
        };
        match (&token, keyword) {
            (Token::Whitespace(_), _) => level.term.text.push(' '),
            (Token::LParen | Token::LBracket, _) => {
                level.push(&token, 1);
                outer.push(take(&mut level));
                limits::FILTER_DEPTH.check(outer.len(), "the filter")?;
            }
            (Token::RParen | Token::RBracket, _) => {
                let inner = level.finish();
                level =
                    (outer.pop()).ok_or_else(|| wrong(format_args!("'{token}' closes nothing")))?;
                level.term.text.push_str(&inner.text);
                level.term.depth = level.term.depth.max(inner.depth);
                level.push(&token, 0);
            }
            (Token::Comma, _) | (_, Keyword::AS) => level.end_item(&token),
            (_, Keyword::AND) if level.open_betweens > 0 => {
                level.open_betweens -= 1;
                level.push(&token, 0);
            }
            (_, Keyword::AND) => {
                conditions += 1;
                level.end_term();
            }
            (_, Keyword::OR) => {
                conditions += 1;
                level.end_conjunction();
            }
            (_, Keyword::BETWEEN) => {
                level.open_betweens += 1;
                level.push(&token, 1);
            }
            (
                Token::Word(_) | Token::Number(..) | Token::SingleQuotedString(_),
                Keyword::NoKeyword,
            ) => {
                level.push(&token, 0);
            }
            _ => level.push(&token, 1),
        }
    }
    if !outer.is_empty() {
        return Err(wrong("a parenthesis or bracket is not closed"));
    }
    let whole = level.finish();
    limits::FILTER_CONDITIONS.check(conditions, "the filter")?;
    limits::FILTER_DEPTH.check(whole.depth, "the filter")?;
    Ok(whole.text)
}

/// Some text, and a bound on the depth of its expression tree.
#[derive(Default)]
struct Operand {
    text: String,
    depth: usize,
}

/// What has been read within one pair of parentheses: a list of ORs of ANDs of terms.
#[derive(Default)]
struct Level {
    items: Operand,
    disjuncts: Vec<Operand>,
    conjuncts: Vec<Operand>,
    term: Operand,
    /// Each of the term's operators may lie above all its others.
    operators: usize,
    /// The BETWEENs whose AND is still to come.
    open_betweens: usize,
}

impl Level {
    fn push(&mut self, token: &Token, operators: usize) {
        let _ = write!(self.term.text, "{token}");
        self.operators += operators;
    }

    fn end_term(&mut self) {
        self.term.depth += take(&mut self.operators);
        self.conjuncts.push(take(&mut self.term));
    }

    fn end_conjunction(&mut self) {
        self.end_term();
        self.disjuncts.push(chain(take(&mut self.conjuncts), "AND"));
    }

    fn end_item(&mut self, separator: impl Display) {
        self.end_conjunction();
        let item = chain(take(&mut self.disjuncts), "OR");
        let _ = write!(self.items.text, "{}{separator}", item.text);
        self.items.depth = self.items.depth.max(item.depth);
    }

    fn finish(&mut self) -> Operand {
        self.end_item("");
        take(&mut self.items)
    }
}

fn chain(mut operands: Vec<Operand>, operator: &str) -> Operand {
    let join = |operands: &[Operand], open: &str, close: &str| {
        let texts: Vec<&str> = operands.iter().map(|o| o.text.as_str()).collect();
        let deepest = operands.iter().map(|o| o.depth).max().unwrap_or(0);
        Operand {
            text: [open, &texts.join(operator), close].concat(),
            depth: deepest + operands.len() - 1,
        }
    };
    while operands.len() > GROUP {
        let groups = operands.chunks(GROUP).map(|group| join(group, " (", ") "));
        operands = groups.collect();
    }
    join(&operands, "", "")
}

/// Lance's own is private.
#[derive(Debug)]
struct LanceDialect;

impl Dialect for LanceDialect {
    fn dialect(&self) -> TypeId {
        GenericDialect.dialect()
    }

    fn is_identifier_start(&self, letter: char) -> bool {
        GenericDialect.is_identifier_start(letter)
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        GenericDialect.is_identifier_part(letter)
    }

    fn is_delimited_identifier_start(&self, letter: char) -> bool {
        letter == '`'
    }

    fn supports_bitwise_shift_operators(&self) -> bool {
        GenericDialect.supports_bitwise_shift_operators()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_filter_is_kept_as_it_was_written() {
        for filter in [
            "`a``b` = 'it''s' AND s.x == \"q\" OR n BETWEEN - -1 AND 1e5",
            "array_has_any(l, [1, 2]) AND CAST(x AS int) IN (1,2) AND b = X'00'",
            "t LIKE 'a\\%' OR t = ' OR ( '",
        ] {
            assert_eq!(checked(filter).unwrap(), filter);
        }
    }

    #[test]
    fn a_long_chain_is_grouped_around_its_betweens() {
        let term = "a BETWEEN 1 AND 2";
        let grouped = checked(&format!("{} OR b", [term; 9].join(" AND "))).unwrap();
        let words = |text: &str| text.replace(' ', "");
        let right = format!("({}) AND ({term}) OR b", [term; 8].join(" AND "));
        assert_eq!(words(&grouped), words(&right));
    }
}
