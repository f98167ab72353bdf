//! Renders strings and heredocs with `${ }` and `%{ }` in them.

use super::Evaluator;
use crate::error::{At, Position, Result};
use crate::limits::VALUE_COST;
use crate::syntax::TemplatePart;
use crate::value::Value;

impl Evaluator<'_> {
    pub(super) fn template(&mut self, parts: &[TemplatePart], position: Position) -> Result<Value> {
        // A lone interpolation keeps its type: "${var.count}" is a number.
        if let [TemplatePart::Interpolation(_, expression)] = parts
            && !self.is_runtime_reference(expression)
        {
            return self.evaluate(expression);
        }
        let mut out = String::new();
        self.render(parts, position, &mut out)?;
        Ok(out.into())
    }

    fn render(
        &mut self,
        parts: &[TemplatePart],
        position: Position,
        out: &mut String,
    ) -> Result<()> {
        for part in parts {
            match part {
                TemplatePart::Text(text) => self.append(text, position, out)?,
                TemplatePart::Interpolation(span, expression) => {
                    if self.is_runtime_reference(expression) {
                        self.append(self.source_text(span), position, out)?;
                    } else {
                        let text = self.evaluate_text(expression)?;
                        self.append(&text, position, out)?;
                    }
                }
                TemplatePart::If {
                    condition,
                    then,
                    otherwise,
                } => {
                    let branch = if self.evaluate_bool(condition)? {
                        then
                    } else {
                        otherwise
                    };
                    self.render_nested(branch, position, out)?;
                    self.spend(VALUE_COST).at(position)?;
                }
                TemplatePart::For(clause, body) => {
                    self.iterate(clause, |this| this.render_nested(body, position, out))?;
                    self.spend(VALUE_COST).at(position)?;
                }
            }
        }
        Ok(())
    }

    fn render_nested(
        &mut self,
        parts: &[TemplatePart],
        position: Position,
        out: &mut String,
    ) -> Result<()> {
        self.recurse(position, |this| this.render(parts, position, out))
    }

    fn append(&mut self, text: &str, position: Position, out: &mut String) -> Result<()> {
        self.spend(VALUE_COST + text.len()).at(position)?;
        out.push_str(text);
        Ok(())
    }
}
