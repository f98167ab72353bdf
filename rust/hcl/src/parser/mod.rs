//! A recursive descent parser for HCL's native syntax, in one pass and without backtracking.
//!
//! This file holds the cursor and reads tokens. Each submodule adds the methods for one part of the
//! grammar.
//!
//! Written here because the `hcl-edit` crate (0.10) misreads files that Nomad accepts: empty
//! heredocs, heredoc lines that begin with the delimiter, and maps that repeat a key.

mod blocks;
mod expressions;
mod templates;

use std::mem;

use crate::error::{Error, FileId, Result};
use crate::limits::MAX_NESTING;
use crate::syntax::{Body, Expression};

pub fn parse_file(source: &str, file: FileId) -> Result<Body> {
    let mut parser = Parser {
        source,
        file,
        offset: 0,
        nesting: 0,
        skip_newlines: false,
    };
    let body = parser.body()?;
    parser.expect_end("an argument or a block")?;
    Ok(body)
}

pub fn parse_expression(source: &str) -> Result<Expression> {
    let mut parser = Parser {
        source,
        file: FileId::MAIN,
        offset: 0,
        nesting: 0,
        skip_newlines: true,
    };
    let expression = parser.expression()?;
    parser.expect_end("the end")?;
    Ok(expression)
}

struct Parser<'a> {
    source: &'a str,
    file: FileId,
    /// How many bytes of `source` have been read.
    offset: usize,
    nesting: usize,
    /// Between brackets, a newline is only space.
    skip_newlines: bool,
}

fn is_identifier_character(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '-')
}

/// The length of the comment that `text` starts with. An unclosed `/*` is not a comment.
fn comment_length(text: &str) -> Option<usize> {
    match text.as_bytes() {
        [b'#', ..] | [b'/', b'/', ..] => Some(text.find('\n').unwrap_or(text.len())),
        [b'/', b'*', ..] => text[2..].find("*/").map(|length| length + "/**/".len()),
        _ => None,
    }
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.source[self.offset..]
    }

    fn error(&self, offset: usize, cause: impl Into<String>) -> Error {
        self.file.at(offset).error(cause)
    }

    fn expected<T>(&mut self, what: &str) -> Result<T> {
        let found = match self.peek().chars().next() {
            None => "the end of the file".into(),
            Some('\n') => "the end of the line".into(),
            Some(character) => format!("`{}`", character.escape_debug()).replace("\\\"", "\""),
        };
        Err(self.error(self.offset, format!("expected {what}, not {found}")))
    }

    /// Skips space and comments, and returns what follows.
    fn peek(&mut self) -> &'a str {
        loop {
            let is_space = |c| matches!(c, ' ' | '\t' | '\r') || (c == '\n' && self.skip_newlines);
            let rest = self.rest().trim_start_matches(is_space);
            self.offset = self.source.len() - rest.len();
            match comment_length(rest) {
                Some(length) => self.offset += length,
                None => return rest,
            }
        }
    }

    fn skip_lines(&mut self) -> &'a str {
        while self.eat("\n") {}
        self.rest()
    }

    /// Consumes `token` if it comes next.
    fn eat(&mut self, token: &str) -> bool {
        let found = self.peek().starts_with(token);
        if found {
            self.offset += token.len();
        }
        found
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) {
            Ok(())
        } else {
            self.expected(&format!("`{token}`"))
        }
    }

    /// Fails unless the source ends here. `what` names the thing that could have come next.
    fn expect_end(&mut self, what: &str) -> Result<()> {
        if self.peek().is_empty() {
            Ok(())
        } else {
            self.expected(what)
        }
    }

    fn peek_name(&mut self) -> Option<&'a str> {
        let rest = self.peek();
        if !rest.starts_with(|c: char| c.is_alphabetic() || c == '_') {
            return None;
        }
        let end = rest
            .find(|c| !is_identifier_character(c))
            .unwrap_or(rest.len());
        Some(&rest[..end])
    }

    fn name(&mut self, what: &str) -> Result<&'a str> {
        let Some(name) = self.peek_name() else {
            return self.expected(what);
        };
        self.offset += name.len();
        Ok(name)
    }

    fn eat_keyword(&mut self, word: &str) -> bool {
        self.peek_name() == Some(word) && self.eat(word)
    }

    /// Every recursion of the parser passes through here.
    fn nested<T>(
        &mut self,
        skip_newlines: bool,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.nesting == MAX_NESTING {
            let cause = format!("nested more deeply than the limit of {MAX_NESTING} levels");
            return Err(self.error(self.offset, cause));
        }
        let outer = mem::replace(&mut self.skip_newlines, skip_newlines);
        self.nesting += 1;
        let result = parse(self);
        self.nesting -= 1;
        self.skip_newlines = outer;
        result
    }
}
