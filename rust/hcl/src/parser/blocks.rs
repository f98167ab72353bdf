//! Bodies, with their attributes and blocks.

use std::collections::HashSet;

use super::Parser;
use crate::error::Result;
use crate::syntax::{Attribute, Block, Body, ExpressionKind};
use crate::value::{Text, Value};

impl Parser<'_> {
    pub(super) fn body(&mut self) -> Result<Body> {
        let mut body = Body::default();
        let mut names = HashSet::new();
        while !matches!(self.skip_lines().as_bytes(), [] | [b'}', ..]) {
            let offset = self.offset;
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
                self.expect_end("a new line")?;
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
            let expected = if labels.is_empty() {
                "`=` or `{`"
            } else {
                "`{`"
            };
            labels.push(self.label(expected)?);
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

    fn label(&mut self, expected: &str) -> Result<Text> {
        if !self.peek().starts_with('"') {
            return self.name(expected).map(Text::from);
        }
        let offset = self.offset;
        match self.quoted()? {
            ExpressionKind::Literal(Value::Text(label)) => Ok(label),
            _ => Err(self.error(offset, "a block's name must be plain text, with no ${ }")),
        }
    }

    fn one_line_body(&mut self) -> Result<Body> {
        let offset = self.offset;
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
            self.offset,
            "a block on one line holds one argument, and ends on that line",
        ))
    }
}
