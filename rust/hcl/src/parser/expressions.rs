//! Expressions, with one level of recursion for each level of precedence.

use super::Parser;
use crate::error::Result;
use crate::syntax::NumericOperator::*;
use crate::syntax::Operator::{self, And, Equal, NotEqual, Numeric, Or};
use crate::syntax::{
    Call, Conditional, Expression, ExpressionKind, ForClause, ForExpression, Step,
};
use crate::value::Value;

/// From the loosest to the tightest.
const PRECEDENCE: [&[(&str, Operator)]; 6] = [
    &[("||", Or)],
    &[("&&", And)],
    &[("==", Equal), ("!=", NotEqual)],
    &[
        ("<=", Numeric(LessOrEqual)),
        (">=", Numeric(GreaterOrEqual)),
        ("<", Numeric(Less)),
        (">", Numeric(Greater)),
    ],
    &[("+", Numeric(Add)), ("-", Numeric(Subtract))],
    &[
        ("*", Numeric(Multiply)),
        ("/", Numeric(Divide)),
        ("%", Numeric(Remainder)),
    ],
];

fn count_digits(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Result<Expression> {
        let condition = self.operations(0)?;
        if !self.eat("?") {
            return Ok(condition);
        }
        self.nested(self.skip_newlines, |this| {
            let then = this.expression()?;
            this.expect(":")?;
            let otherwise = this.expression()?;
            let span = condition.span.start..otherwise.span.end;
            let conditional = Conditional {
                condition,
                then,
                otherwise,
            };
            Ok(Expression {
                span,
                kind: ExpressionKind::Conditional(conditional.into()),
            })
        })
    }

    /// Parses operators of `PRECEDENCE[level]`, whose operands hold only tighter ones.
    fn operations(&mut self, level: usize) -> Result<Expression> {
        let Some(operators) = PRECEDENCE.get(level) else {
            return self.operand();
        };
        let first = self.operations(level + 1)?;
        let mut rest = Vec::new();
        while let Some(operator) = self.eat_operator(operators) {
            rest.push((operator, self.operations(level + 1)?));
        }
        let Some((_, last)) = rest.last() else {
            return Ok(first);
        };
        let span = first.span.start..last.span.end;
        Ok(Expression {
            span,
            kind: ExpressionKind::Operations(first.into(), rest),
        })
    }

    fn eat_operator(&mut self, operators: &[(&str, Operator)]) -> Option<Operator> {
        for &(token, operator) in operators {
            if self.eat(token) {
                return Some(operator);
            }
        }
        None
    }

    fn operand(&mut self) -> Result<Expression> {
        self.peek();
        let start = self.offset;
        if self.eat("!") {
            self.unary(start, ExpressionKind::Not)
        } else if self.eat("-") {
            self.unary(start, ExpressionKind::Negate)
        } else {
            self.traversal(start)
        }
    }

    fn unary(
        &mut self,
        start: usize,
        kind: fn(Box<Expression>) -> ExpressionKind,
    ) -> Result<Expression> {
        let operand = self.nested(self.skip_newlines, Self::operand)?;
        Ok(Expression {
            span: start..operand.span.end,
            kind: kind(operand.into()),
        })
    }

    /// A term and any steps after it.
    fn traversal(&mut self, start: usize) -> Result<Expression> {
        let root = if self.eat("(") {
            self.enclosed(")", Self::expression)?
        } else {
            let kind = self.term()?;
            Expression {
                span: start..self.offset,
                kind,
            }
        };
        let mut steps = Vec::new();
        let mut end = self.offset;
        while let Some(step) = self.step()? {
            steps.push(step);
            end = self.offset;
        }
        if steps.is_empty() {
            return Ok(root);
        }
        Ok(Expression {
            span: start..end,
            kind: ExpressionKind::Traversal(root.into(), steps),
        })
    }

    fn enclosed<T>(
        &mut self,
        close: &str,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.nested(true, |this| {
            let inner = parse(this)?;
            this.expect(close)?;
            Ok(inner)
        })
    }

    fn step(&mut self) -> Result<Option<Step>> {
        if self.eat("[") {
            return self.enclosed("]", Self::index_or_splat).map(Some);
        }
        if self.peek().starts_with("...") || !self.eat(".") {
            return Ok(None);
        }
        if self.eat("*") {
            return Ok(Some(Step::AttributeSplat));
        }
        let key = match count_digits(self.rest()) {
            0 => self.name("a name after the dot")?.into(),
            length => self.number(length)?,
        };
        Ok(Some(Step::Attribute(key)))
    }

    fn index_or_splat(&mut self) -> Result<Step> {
        if self.eat("*") {
            Ok(Step::FullSplat)
        } else {
            self.expression().map(Step::Index)
        }
    }

    fn term(&mut self) -> Result<ExpressionKind> {
        if self.eat("[") {
            return self.enclosed("]", Self::list);
        }
        if self.eat("{") {
            return self.enclosed("}", Self::map);
        }
        let rest = self.rest();
        match rest.as_bytes() {
            [b'"', ..] => self.quoted(),
            [b'<', b'<', ..] => self.heredoc(),
            [b'0'..=b'9', ..] => self
                .number(number_length(rest))
                .map(ExpressionKind::Literal),
            _ => self.name_or_call(),
        }
    }

    fn name_or_call(&mut self) -> Result<ExpressionKind> {
        let name = self.name("a value")?;
        let end_of_name = self.offset;
        if self.eat("(") {
            return self.enclosed(")", |this| this.call(name));
        }
        // Looking for the bracket skipped space, which must not end up in the name's span.
        self.offset = end_of_name;
        Ok(match name {
            "null" => ExpressionKind::Literal(Value::Null),
            "true" => ExpressionKind::Literal(Value::Bool(true)),
            "false" => ExpressionKind::Literal(Value::Bool(false)),
            _ => ExpressionKind::Identifier(name.into()),
        })
    }

    fn call(&mut self, name: &str) -> Result<ExpressionKind> {
        let arguments = self.items(")")?;
        let expand_last = self.eat("...");
        Ok(ExpressionKind::Call(Call {
            name: name.into(),
            arguments,
            expand_last,
        }))
    }

    fn number(&mut self, length: usize) -> Result<Value> {
        let number = self.rest()[..length].parse().ok();
        let Some(value) = number.and_then(|number| Value::number(number).ok()) else {
            return Err(self.error(self.offset, "the number is too large"));
        };
        self.offset += length;
        Ok(value)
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

    fn list(&mut self) -> Result<ExpressionKind> {
        if self.eat_keyword("for") {
            self.for_expression(false)
        } else {
            self.items("]").map(ExpressionKind::List)
        }
    }

    fn map(&mut self) -> Result<ExpressionKind> {
        if self.eat_keyword("for") {
            return self.for_expression(true);
        }
        self.skip_newlines = false;
        let mut entries = Vec::new();
        while !self.skip_lines().starts_with('}') {
            let start = self.offset;
            let name = self.peek_name();
            let mut key = self.expression()?;
            // A key that is only a name is that text, and not a reference.
            if let Some(name) = name
                && key.span == (start..start + name.len())
            {
                key.kind = ExpressionKind::Literal(name.into());
            }
            if !self.eat(":") {
                self.expect("=")?;
            }
            entries.push((key, self.expression()?));
            if !self.eat(",") && !self.eat("\n") {
                break;
            }
        }
        Ok(ExpressionKind::Map(entries))
    }

    pub(super) fn for_clause(&mut self) -> Result<ForClause> {
        let first = self.name("a name")?.into();
        let (key, value) = if self.eat(",") {
            (Some(first), self.name("a name")?.into())
        } else {
            (None, first)
        };
        if !self.eat_keyword("in") {
            return self.expected("`in`");
        }
        Ok(ForClause {
            key,
            value,
            collection: self.expression()?,
        })
    }

    fn for_expression(&mut self, builds_map: bool) -> Result<ExpressionKind> {
        let clause = self.for_clause()?;
        self.expect(":")?;
        let mut key = None;
        if builds_map {
            key = Some(self.expression()?);
            self.expect("=>")?;
        }
        let value = self.expression()?;
        let grouped = builds_map && self.eat("...");
        let mut filter = None;
        if self.eat_keyword("if") {
            filter = Some(self.expression()?);
        }
        let expression = ForExpression {
            clause,
            key,
            value,
            grouped,
            filter,
        };
        Ok(ExpressionKind::For(expression.into()))
    }
}

/// The length of the number that `text` starts with: digits, then any fraction and exponent.
fn number_length(text: &str) -> usize {
    let rest = &text[count_digits(text)..];
    let rest = skip_digits_after(rest, &["."]);
    let rest = skip_digits_after(rest, &["e+", "e-", "E+", "E-", "e", "E"]);
    text.len() - rest.len()
}

/// Skips one of `prefixes` and the digits after it. Skips nothing if there are no such digits.
fn skip_digits_after<'a>(text: &'a str, prefixes: &[&str]) -> &'a str {
    match prefixes.iter().find_map(|prefix| text.strip_prefix(prefix)) {
        Some(rest) if count_digits(rest) > 0 => &rest[count_digits(rest)..],
        _ => text,
    }
}
