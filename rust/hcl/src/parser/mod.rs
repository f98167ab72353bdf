//! Parses HCL's native syntax in one pass, without backtracking.
//!
//! Written here because the `hcl-edit` crate (0.10) misreads files that Nomad accepts: empty
//! heredocs, heredoc lines that begin with the delimiter, and maps that repeat a key.

mod expressions;
mod templates;

use std::collections::HashSet;
use std::mem;

use crate::error::{Error, Position, Result};
use crate::limits::MAX_NESTING;
use crate::syntax::{Attribute, Block, Body, Expression, Form};
use crate::value::{Text, Value};

pub fn parse_file(source: &str, file: usize) -> Result<Body> {
    let mut parser = Parser {
        source,
        file,
        at: 0,
        nesting: 0,
        skip_newlines: false,
    };
    let body = parser.body()?;
    parser.end("an argument or a block").map(|()| body)
}

pub fn parse_expression(source: &str) -> Result<Expression> {
    let mut parser = Parser {
        source,
        file: 0,
        at: 0,
        nesting: 0,
        skip_newlines: true,
    };
    let expression = parser.expression()?;
    parser.end("the end").map(|()| expression)
}

struct Parser<'a> {
    source: &'a str,
    file: usize,
    at: usize,
    nesting: usize,
    /// Between brackets, a newline is only space.
    skip_newlines: bool,
}

fn is_name_letter(letter: char) -> bool {
    letter.is_alphanumeric() || matches!(letter, '_' | '-')
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a str {
        &self.source[self.at..]
    }

    fn error(&self, offset: usize, cause: impl Into<String>) -> Error {
        Position {
            file: self.file,
            offset,
        }
        .error(cause)
    }

    fn expected<T>(&mut self, what: &str) -> Result<T> {
        let found = match self.peek().chars().next() {
            None => "the end of the file".into(),
            Some('\n') => "the end of the line".into(),
            Some(letter) => format!("`{}`", letter.escape_debug()).replace("\\\"", "\""),
        };
        Err(self.error(self.at, format!("expected {what}, not {found}")))
    }

    /// Skips space and comments, and gives what follows.
    fn peek(&mut self) -> &'a str {
        loop {
            let is_space = |c| matches!(c, ' ' | '\t' | '\r') || (c == '\n' && self.skip_newlines);
            let rest = self.rest().trim_start_matches(is_space);
            self.at = self.source.len() - rest.len();
            self.at += match rest.as_bytes() {
                [b'#', ..] | [b'/', b'/', ..] => rest.find('\n').unwrap_or(rest.len()),
                [b'/', b'*', ..] if rest[2..].contains("*/") => {
                    rest[2..].find("*/").map_or(0, |end| end + 4)
                }
                _ => return rest,
            };
        }
    }

    fn skip_lines(&mut self) -> &'a str {
        while self.eat("\n") {}
        self.rest()
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.peek().starts_with(token);
        self.at += if found { token.len() } else { 0 };
        found
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) {
            Ok(())
        } else {
            self.expected(&format!("`{token}`"))
        }
    }

    fn end(&mut self, otherwise: &str) -> Result<()> {
        if self.peek().is_empty() {
            Ok(())
        } else {
            self.expected(otherwise)
        }
    }

    /// The name that comes next, or "".
    fn peek_name(&mut self) -> &'a str {
        let rest = self.peek();
        if !rest.starts_with(|c: char| c.is_alphabetic() || c == '_') {
            return "";
        }
        &rest[..rest.find(|c| !is_name_letter(c)).unwrap_or(rest.len())]
    }

    fn name(&mut self, what: &str) -> Result<&'a str> {
        let name = self.peek_name();
        self.at += name.len();
        if name.is_empty() {
            self.expected(what)
        } else {
            Ok(name)
        }
    }

    fn keyword(&mut self, word: &str) -> bool {
        self.peek_name() == word && self.eat(word)
    }

    /// Every recursion of the parser passes through here.
    fn nested<T>(
        &mut self,
        skip_newlines: bool,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.nesting == MAX_NESTING {
            let cause = format!("nested more deeply than the limit of {MAX_NESTING} levels");
            return Err(self.error(self.at, cause));
        }
        let outer = mem::replace(&mut self.skip_newlines, skip_newlines);
        self.nesting += 1;
        let outcome = parse(self);
        self.nesting -= 1;
        self.skip_newlines = outer;
        outcome
    }

    fn body(&mut self) -> Result<Body> {
        let (mut body, mut names) = (Body::default(), HashSet::new());
        while !matches!(self.skip_lines().as_bytes(), [] | [b'}', ..]) {
            let offset = self.at;
            if self.rest().starts_with('"') {
                let cause = "a name cannot be quoted here; use a map, as in meta = { \"a.b\" = 1 }";
                return Err(self.error(offset, cause));
            }
            let name = self.name("an argument or a block")?;
            if !self.eat("=") {
                body.blocks.push(self.block(name, offset)?);
            } else if names.insert(name) {
                body.attributes.push(self.attribute(name, offset)?);
            } else {
                return Err(self.error(offset, format!("{name:.80} is set twice")));
            }
            if !self.eat("\n") {
                self.end("a new line")?;
            }
        }
        Ok(body)
    }

    fn attribute(&mut self, name: &str, offset: usize) -> Result<Attribute> {
        Ok(Attribute {
            name: name.into(),
            offset,
            value: self.expression()?,
        })
    }

    fn block(&mut self, kind: &str, offset: usize) -> Result<Block> {
        let mut labels = Vec::new();
        while !self.eat("{") {
            labels.push(self.label(if labels.is_empty() {
                "`=` or `{`"
            } else {
                "`{`"
            })?);
        }
        let body = self.nested(false, |this| match this.peek().as_bytes() {
            [] | [b'\n' | b'}', ..] => this.body(),
            _ => this.one_line_body(),
        })?;
        if !self.eat("}") {
            return Err(self.error(offset, format!("this {kind:.80} block is never closed")));
        }
        Ok(Block {
            kind: kind.into(),
            labels,
            offset,
            body,
        })
    }

    fn label(&mut self, otherwise: &str) -> Result<Text> {
        if !self.peek().starts_with('"') {
            return self.name(otherwise).map(Text::from);
        }
        let offset = self.at;
        match self.quoted()? {
            Form::Literal(Value::Text(label)) => Ok(label),
            _ => Err(self.error(offset, "a block's name must be plain text, with no ${ }")),
        }
    }

    fn one_line_body(&mut self) -> Result<Body> {
        let offset = self.at;
        let name = self.name("an argument")?;
        if self.eat("=") {
            let attributes = vec![self.attribute(name, offset)?];
            if self.peek().starts_with('}') {
                return Ok(Body {
                    attributes,
                    blocks: Vec::new(),
                });
            }
        }
        Err(self.error(
            self.at,
            "a block on one line holds one argument, and ends on that line",
        ))
    }
}
