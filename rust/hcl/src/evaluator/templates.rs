//! Renders strings and heredocs with `${ }` and `%{ }` in them.

use crate::error::{At, Position, Result};
use crate::evaluator::Evaluator;
use crate::limits::VALUE_COST;
use crate::syntax::Part;
use crate::value::Value;

impl Evaluator<'_> {
    pub(crate) fn template(&mut self, parts: &[Part], position: Position) -> Result<Value> {
        // A lone interpolation keeps its type: "${var.count}" is a number.
        if let [Part::Interpolation(_, only)] = parts
            && !self.is_unknown(only)
        {
            return self.value(only);
        }
        let mut out = String::new();
        self.render(parts, position, &mut out)?;
        Ok(out.into())
    }

    fn render(&mut self, parts: &[Part], position: Position, out: &mut String) -> Result<()> {
        for part in parts {
            let mut inner = |this: &mut Self, parts: &[Part]| {
                this.deeper(position, |this| this.render(parts, position, out))
            };
            let verbatim = match part {
                Part::Text(text) => text,
                Part::Interpolation(span, written) if self.is_unknown(written) => self.source(span),
                Part::Interpolation(_, written) => &*self.text(written)?,
                Part::If(condition, then, otherwise) => {
                    let chosen = if self.truth(condition)? {
                        then
                    } else {
                        otherwise
                    };
                    inner(self, chosen).map(|()| "")?
                }
                Part::For(head, body) => {
                    self.repeat(head, |this| inner(this, body)).map(|()| "")?
                }
            };
            self.spend(VALUE_COST + verbatim.len()).at(position)?;
            out.push_str(verbatim);
        }
        Ok(())
    }
}
