//! Expressions, by precedence climbing.

use super::Parser;
use crate::error::Result;
use crate::syntax::Operator::{self, *};
use crate::syntax::{Comprehension, Expression, Form, Loop, Step};
use crate::value::Value;

/// From the loosest to the tightest.
const PRECEDENCE: [&[(&str, Operator)]; 6] = [
    &[("||", Or)],
    &[("&&", And)],
    &[("==", Equal), ("!=", Unequal)],
    &[("<=", AtMost), (">=", AtLeast), ("<", Less), (">", Greater)],
    &[("+", Add), ("-", Subtract)],
    &[("*", Multiply), ("/", Divide), ("%", Remainder)],
];

fn digits(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Result<Expression> {
        let condition = self.chain(0)?;
        if !self.eat("?") {
            return Ok(condition);
        }
        self.nested(self.skip_newlines, |this| {
            let then = this.expression()?;
            this.expect(":")?;
            let otherwise = this.expression()?;
            let span = condition.span.start..otherwise.span.end;
            Ok(Expression {
                span,
                form: Form::Conditional([condition, then, otherwise].into()),
            })
        })
    }

    fn chain(&mut self, level: usize) -> Result<Expression> {
        let Some(operators) = PRECEDENCE.get(level) else {
            return self.operand();
        };
        let first = self.chain(level + 1)?;
        let mut rest = Vec::new();
        while let Some(&(_, operator)) = operators.iter().find(|(token, _)| self.eat(token)) {
            rest.push((operator, self.chain(level + 1)?));
        }
        let Some((_, last)) = rest.last() else {
            return Ok(first);
        };
        let span = first.span.start..last.span.end;
        Ok(Expression {
            span,
            form: Form::Chain(first.into(), rest),
        })
    }

    fn operand(&mut self) -> Result<Expression> {
        self.peek();
        let start = self.at;
        for (sign, form) in [("!", Form::Not as fn(_) -> _), ("-", Form::Negate)] {
            if self.eat(sign) {
                let inner = self.nested(self.skip_newlines, Self::operand)?;
                return Ok(Expression {
                    span: start..inner.span.end,
                    form: form(inner.into()),
                });
            }
        }
        let root = if self.eat("(") {
            self.enclosed(")", Self::expression)?
        } else {
            Expression {
                form: self.term()?,
                span: start..self.at,
            }
        };
        let (mut steps, mut end) = (Vec::new(), self.at);
        while let Some(step) = self.step()? {
            steps.push(step);
            end = self.at;
        }
        if steps.is_empty() {
            return Ok(root);
        }
        Ok(Expression {
            span: start..end,
            form: Form::Path(root.into(), steps),
        })
    }

    fn enclosed<T>(
        &mut self,
        close: &str,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.nested(true, |this| {
            let inner = parse(this)?;
            this.expect(close).map(|()| inner)
        })
    }

    fn step(&mut self) -> Result<Option<Step>> {
        if self.eat("[") {
            let index = |this: &mut Self| match this.eat("*") {
                true => Ok(Step::Splat),
                false => this.expression().map(Step::Index),
            };
            return self.enclosed("]", index).map(Some);
        }
        if self.peek().starts_with("...") || !self.eat(".") {
            return Ok(None);
        }
        if self.eat("*") {
            return Ok(Some(Step::DottedSplat));
        }
        Ok(Some(Step::Dotted(match digits(self.rest()) {
            0 => self.name("a name after the dot")?.into(),
            length => self.number(length)?,
        })))
    }

    fn term(&mut self) -> Result<Form> {
        let rest = self.rest();
        match rest.as_bytes() {
            [b'"', ..] => self.quoted(),
            [b'<', b'<', ..] => self.heredoc(),
            [b'0'..=b'9', ..] => self.number(number_length(rest)).map(Form::Literal),
            _ if self.eat("[") => self.enclosed("]", Self::list),
            _ if self.eat("{") => self.enclosed("}", Self::map),
            _ => Ok(match self.name("a value")? {
                name if self.eat_call() => self.enclosed(")", |this| {
                    let (arguments, spread) = (this.items(")")?, this.eat("..."));
                    Ok(Form::Call {
                        name: name.into(),
                        arguments,
                        spread,
                    })
                })?,
                "null" => Form::Literal(Value::Null),
                "true" => Form::Literal(Value::Bool(true)),
                "false" => Form::Literal(Value::Bool(false)),
                name => Form::Name(name.into()),
            }),
        }
    }

    /// Takes a `(`, or else nothing: space after a name must not end up in its span.
    fn eat_call(&mut self) -> bool {
        let end = self.at;
        let found = self.eat("(");
        self.at = if found { self.at } else { end };
        found
    }

    fn number(&mut self, length: usize) -> Result<Value> {
        let number = self.rest()[..length].parse().unwrap_or(f64::INFINITY);
        let value =
            Value::computed(number).map_err(|_| self.error(self.at, "the number is too large"));
        self.at += length;
        value
    }

    fn items(&mut self, close: &str) -> Result<Vec<Expression>> {
        let mut items = Vec::new();
        while !self.peek().starts_with(close) {
            items.push(self.expression()?);
            if !self.eat(",") {
                break;
            }
        }
        Ok(items)
    }

    fn list(&mut self) -> Result<Form> {
        if self.keyword("for") {
            self.comprehension(false)
        } else {
            self.items("]").map(Form::List)
        }
    }

    fn map(&mut self) -> Result<Form> {
        if self.keyword("for") {
            return self.comprehension(true);
        }
        self.skip_newlines = false;
        let mut entries = Vec::new();
        while !self.skip_lines().starts_with('}') {
            let (start, word) = (self.at, self.peek_name());
            let mut key = self.expression()?;
            if !word.is_empty() && key.span == (start..start + word.len()) {
                key.form = Form::Literal(word.into());
            }
            if !self.eat(":") {
                self.expect("=")?;
            }
            entries.push((key, self.expression()?));
            if !self.eat(",") && !self.eat("\n") {
                break;
            }
        }
        Ok(Form::Map(entries))
    }

    pub(super) fn loop_head(&mut self) -> Result<Loop> {
        let (mut key, mut value) = (None, self.name("a name")?.into());
        if self.eat(",") {
            (key, value) = (Some(value), self.name("a name")?.into());
        }
        if !self.keyword("in") {
            return self.expected("`in`");
        }
        Ok(Loop {
            key,
            value,
            collection: self.expression()?,
        })
    }

    fn comprehension(&mut self, keyed: bool) -> Result<Form> {
        let head = self.loop_head()?;
        self.expect(":")?;
        let key = keyed.then(|| self.expression()).transpose()?;
        if keyed {
            self.expect("=>")?;
        }
        let (value, grouped) = (self.expression()?, keyed && self.eat("..."));
        let filter = self.keyword("if").then(|| self.expression()).transpose()?;
        Ok(Form::Comprehension(
            Comprehension {
                head,
                key,
                value,
                grouped,
                filter,
            }
            .into(),
        ))
    }
}

fn number_length(text: &str) -> usize {
    let mut length = digits(text);
    for leads in [&["."][..], &["e+", "e-", "E+", "E-", "e", "E"]] {
        let after = leads
            .iter()
            .find_map(|lead| text[length..].strip_prefix(lead));
        if let Some(after) = after.filter(|after| digits(after) > 0) {
            length = text.len() - after.len() + digits(after);
        }
    }
    length
}
