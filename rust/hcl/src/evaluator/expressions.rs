//! Evaluates expressions, within a budget.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::ops::Range;

use crate::definitions::{Definitions, Namespace};
use crate::error::{At, Position, Result, Unplaced};
use crate::limits::{MAX_DEPTH, MAX_NESTING, VALUE_COST, affordable, too_costly};
use crate::syntax::{Comprehension, Expression, Form, Loop, Operator, Step};
use crate::types::Type;
use crate::value::{Text, Value};
use crate::{Host, functions};

pub struct Evaluator<'a> {
    pub(crate) definitions: &'a Definitions<'a>,
    /// By the definition's offset; `None` while it is being evaluated.
    pub(crate) resolved: HashMap<usize, Option<Result<Value>>>,
    sources: &'a [&'a str],
    host: Host<'a>,
    file: usize,
    /// The names bound by enclosing loops, innermost last.
    scope: Vec<(Text, Value)>,
    depth: usize,
    spent: usize,
}

impl<'a> Evaluator<'a> {
    pub fn new(sources: &'a [&'a str], definitions: &'a Definitions<'a>, host: Host<'a>) -> Self {
        let (resolved, scope) = Default::default();
        Self {
            definitions,
            resolved,
            sources,
            host,
            file: 0,
            scope,
            depth: 0,
            spent: 0,
        }
    }

    /// Once this has failed it always does, so `try` cannot carry on past the limit.
    pub(crate) fn spend(&mut self, cost: usize) -> Unplaced<()> {
        self.spent = self.spent.saturating_add(cost);
        affordable(self.spent)
    }

    pub(crate) fn position(&self, written: &Expression) -> Position {
        self.position_at(written.span.start)
    }

    pub(crate) fn position_at(&self, offset: usize) -> Position {
        Position {
            file: self.file,
            offset,
        }
    }

    pub(crate) fn source(&self, span: &Range<usize>) -> &'a str {
        self.sources
            .get(self.file)
            .and_then(|source| source.get(span.clone()))
            .unwrap_or_default()
    }

    /// Runs `work` in another file, out of sight of the loops that are under way.
    pub(crate) fn isolated<T>(&mut self, file: usize, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = (
            mem::replace(&mut self.file, file),
            mem::take(&mut self.scope),
        );
        let outcome = work(self);
        (self.file, self.scope) = outer;
        outcome
    }

    pub(crate) fn with<T>(
        &mut self,
        names: impl IntoIterator<Item = (Text, Value)>,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer = self.scope.len();
        self.scope.extend(names);
        let outcome = work(self);
        self.scope.truncate(outer);
        outcome
    }

    /// Runs `work` once for each element of a collection, with the loop's names bound.
    pub(crate) fn repeat(
        &mut self,
        head: &Loop,
        mut work: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let position = self.position(&head.collection);
        for (key, value) in self.value(&head.collection)?.pairs().at(position)? {
            self.spend(VALUE_COST).at(position)?;
            let key = head.key.clone().map(|name| (name, key));
            self.with(
                key.into_iter().chain([(head.value.clone(), value)]),
                &mut work,
            )?;
        }
        Ok(())
    }

    pub(crate) fn truth(&mut self, written: &Expression) -> Result<bool> {
        self.value(written)?.to_bool().at(self.position(written))
    }

    pub(crate) fn text(&mut self, written: &Expression) -> Result<Text> {
        let position = self.position(written);
        let text = self.value(written)?.to_text().at(position)?;
        self.spend(text.len()).at(position)?;
        Ok(text)
    }

    pub(crate) fn value(&mut self, written: &Expression) -> Result<Value> {
        let position = self.position(written);
        self.spend(VALUE_COST).at(position)?;
        let value = self.deeper(position, |this| this.compute(written, position))?;
        if value.nesting() > MAX_NESTING {
            return Err(position.error(format!("the value nests past the limit of {MAX_NESTING}")));
        }
        affordable(value.cost()).at(position)?;
        Ok(value)
    }

    /// Guards every recursion that the parser's own limit on nesting does not bound.
    pub(crate) fn deeper<T>(
        &mut self,
        position: Position,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(position.error(format!("references nest past the limit of {MAX_DEPTH}")));
        }
        self.depth += 1;
        let outcome = work(self);
        self.depth -= 1;
        outcome
    }

    fn compute(&mut self, written: &Expression, position: Position) -> Result<Value> {
        if self.is_unknown(written) {
            let source = self.source(&written.span);
            self.spend(source.len()).at(position)?;
            return Ok(format!("${{{source}}}").into());
        }
        match &written.form {
            Form::Literal(value) => Ok(value.clone()),
            Form::Name(name) => self.named(name, position),
            Form::List(items) => self.values(items).map(Value::list),
            Form::Map(entries) => {
                let entries = entries
                    .iter()
                    .map(|(key, item)| Ok((self.text(key)?, self.value(item)?)));
                entries.collect::<Result<Vec<_>>>().map(Value::map)
            }
            Form::Template(parts) => self.template(parts, position),
            Form::Path(root, steps) => self.path(root, steps, position),
            Form::Call {
                name,
                arguments,
                spread,
            } => self.call(name, arguments, *spread, position),
            Form::Not(inner) => Ok(Value::Bool(!self.truth(inner)?)),
            Form::Negate(inner) => self
                .value(inner)?
                .to_number()
                .and_then(|n| Value::computed(-n))
                .at(position),
            Form::Chain(first, rest) => rest
                .iter()
                .try_fold(self.value(first)?, |left, (operator, right)| {
                    self.operate(&left, *operator, right, position)
                }),
            Form::Conditional(parts) => {
                let [condition, then, otherwise] = &**parts;
                if self.truth(condition)? {
                    self.value(then)
                } else {
                    self.value(otherwise)
                }
            }
            Form::Comprehension(each) => self.comprehension(each),
        }
    }

    fn values(&mut self, written: &[Expression]) -> Result<Vec<Value>> {
        written.iter().map(|item| self.value(item)).collect()
    }

    fn bound(&self, name: &str) -> Option<&Value> {
        self.scope
            .iter()
            .rev()
            .find(|(bound, _)| **bound == *name)
            .map(|(_, value)| value)
    }

    /// Whether this is a plain reference to a name that only the running job will know.
    pub(crate) fn is_unknown(&self, written: &Expression) -> bool {
        let is_fixed = |step: &Step| {
            matches!(
                step,
                Step::Dotted(_)
                    | Step::Index(Expression {
                        form: Form::Literal(_),
                        ..
                    })
            )
        };
        match &written.form {
            Form::Name(name) => Namespace::named(name).is_none() && self.bound(name).is_none(),
            Form::Path(root, steps) => self.is_unknown(root) && steps.iter().all(is_fixed),
            _ => false,
        }
    }

    fn named(&mut self, name: &str, position: Position) -> Result<Value> {
        self.spend(name.len()).at(position)?;
        let Some(space) = Namespace::named(name).filter(|_| self.bound(name).is_none()) else {
            return Ok(self.bound(name).cloned().unwrap_or(Value::Null));
        };
        let names = self.definitions.names(space);
        self.spend(names.iter().map(|name| 4 * VALUE_COST + name.len()).sum())
            .at(position)?;
        let entries = names
            .iter()
            .map(|&name| Ok((name.into(), self.defined(space, name, position)?)));
        Ok(Value::map(entries.collect::<Result<Vec<_>>>()?))
    }

    fn path(&mut self, root: &Expression, steps: &[Step], position: Position) -> Result<Value> {
        self.spend(steps.len()).at(position)?;
        if let Some(name) = root.as_name().filter(|name| self.bound(name).is_none())
            && let Some(space) = Namespace::named(name)
            && let Some(key) = self.key(&steps[0], position)?
        {
            let value = self.defined(space, &key.to_text().at(position)?, position)?;
            return self.follow(value, &steps[1..], position);
        }
        let value = self.value(root)?;
        self.follow(value, steps, position)
    }

    /// The key that a step looks up, or `None` for a splat.
    fn key(&mut self, step: &Step, position: Position) -> Result<Option<Value>> {
        let key = match step {
            Step::Dotted(key) => key.clone(),
            Step::Index(written) => self.value(written)?,
            Step::DottedSplat | Step::Splat => return Ok(None),
        };
        self.spend(key.cost()).at(position)?;
        Ok(Some(key))
    }

    fn follow(
        &mut self,
        mut value: Value,
        mut steps: &[Step],
        position: Position,
    ) -> Result<Value> {
        while let Some((step, rest)) = steps.split_first() {
            steps = rest;
            if let Some(key) = self.key(step, position)? {
                value = value.index(&key).at(position)?;
                continue;
            }
            let reach = match step {
                Step::DottedSplat => rest
                    .iter()
                    .take_while(|s| matches!(s, Step::Dotted(_)))
                    .count(),
                _ => rest.len(),
            };
            let inner;
            (inner, steps) = rest.split_at(reach);
            let items = match &value {
                Value::Null => &[],
                other => other.items().unwrap_or(std::slice::from_ref(other)),
            };
            self.spend((1 + items.len() + reach) * VALUE_COST)
                .at(position)?;
            let each = |item: &Value| {
                self.deeper(position, |this| this.follow(item.clone(), inner, position))
            };
            value = Value::list(items.iter().map(each).collect::<Result<Vec<_>>>()?);
        }
        Ok(value)
    }

    fn operate(
        &mut self,
        left: &Value,
        operator: Operator,
        right: &Expression,
        position: Position,
    ) -> Result<Value> {
        use Operator::*;
        self.spend(VALUE_COST).at(position)?;
        match operator {
            And => {
                return Ok(Value::Bool(
                    left.to_bool().at(position)? && self.truth(right)?,
                ));
            }
            Or => {
                return Ok(Value::Bool(
                    left.to_bool().at(position)? || self.truth(right)?,
                ));
            }
            _ => {}
        }
        let right = self.value(right)?;
        if matches!(operator, Equal | Unequal) {
            self.spend(left.cost().min(right.cost())).at(position)?;
            return Ok(Value::Bool((*left == right) == (operator == Equal)));
        }
        let (a, b) = (
            left.to_number().at(position)?,
            right.to_number().at(position)?,
        );
        match operator {
            Less => Ok(Value::Bool(a < b)),
            AtMost => Ok(Value::Bool(a <= b)),
            Greater => Ok(Value::Bool(a > b)),
            AtLeast => Ok(Value::Bool(a >= b)),
            Add => Value::computed(a + b),
            Subtract => Value::computed(a - b),
            Multiply => Value::computed(a * b),
            _ if b == 0.0 => Err("division by zero".into()),
            Divide => Value::computed(a / b),
            _ => Value::computed(a % b),
        }
        .at(position)
    }

    fn comprehension(&mut self, each: &Comprehension) -> Result<Value> {
        let mut items = Vec::new();
        let mut groups = BTreeMap::<Text, Vec<Value>>::new();
        self.repeat(&each.head, |this| {
            if !each
                .filter
                .as_ref()
                .map_or(Ok(true), |filter| this.truth(filter))?
            {
                return Ok(());
            }
            let value = this.value(&each.value)?;
            let Some(written) = &each.key else {
                items.push(value);
                return Ok(());
            };
            let key = this.text(written)?;
            if !each.grouped && groups.contains_key(&key) {
                return Err(this
                    .position(written)
                    .error(format!("the key {key:.80} comes twice")));
            }
            groups.entry(key).or_default().push(value);
            Ok(())
        })?;
        let merge = |mut group: Vec<_>| {
            if each.grouped {
                Value::list(group)
            } else {
                group.remove(0)
            }
        };
        Ok(match each.key {
            Some(_) => Value::map(groups.into_iter().map(|(key, group)| (key, merge(group)))),
            None => Value::list(items),
        })
    }

    fn call(
        &mut self,
        name: &str,
        written: &[Expression],
        spread: bool,
        position: Position,
    ) -> Result<Value> {
        self.spend(name.len() + written.len()).at(position)?;
        match (name, written) {
            ("can", [only]) => return Ok(Value::Bool(self.value(only).is_ok())),
            ("try", [earlier @ .., last]) => {
                let first = earlier.iter().find_map(|option| self.value(option).ok());
                return first.map_or_else(|| self.value(last), Ok);
            }
            ("convert", [value, wanted]) => {
                let value = self.value(value)?;
                self.spend(value.cost() + wanted.span.len()).at(position)?;
                return Type::read(wanted)
                    .and_then(|wanted| wanted.convert(&value))
                    .at(position);
            }
            _ => {}
        }
        let mut arguments = self.values(written)?;
        if let Some(last) = arguments.pop_if(|_| spread) {
            self.spend(last.cost()).at(position)?;
            arguments.extend_from_slice(last.items().at(position)?);
        }
        self.spend(functions::cost(name, &arguments)).at(position)?;
        let outcome = functions::call(name, &arguments)
            .transpose()
            .unwrap_or_else(|| {
                self.spend(functions::LIBRARY_COST)?;
                (self.host)(name, &arguments)
            });
        // Work that ends in a refusal has still been done.
        if outcome == Err(too_costly()) {
            self.spend(usize::MAX).at(position)?;
        }
        let value = outcome.map_err(|cause| position.error(format!("{name}(): {cause}")))?;
        self.spend(value.cost()).at(position)?;
        Ok(value)
    }
}
