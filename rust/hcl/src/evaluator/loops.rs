//! `for` clauses and `for` expressions.

use std::collections::BTreeMap;

use super::Evaluator;
use crate::error::{At, Result};
use crate::limits::VALUE_COST;
use crate::syntax::{Expression, ForClause, ForExpression};
use crate::value::{Text, Value};

impl Evaluator<'_> {
    /// Runs `body` once for each element of the collection, with the clause's names bound.
    pub(super) fn iterate(
        &mut self,
        clause: &ForClause,
        mut body: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let position = self.position(&clause.collection);
        let collection = self.evaluate(&clause.collection)?;
        for (key, value) in collection.keys_and_values().at(position)? {
            self.spend(VALUE_COST).at(position)?;
            let key_binding = clause.key.clone().map(|name| (name, key));
            let value_binding = (clause.value.clone(), value);
            self.with_bindings(key_binding.into_iter().chain([value_binding]), &mut body)?;
        }
        Ok(())
    }

    pub(super) fn for_expression(&mut self, expression: &ForExpression) -> Result<Value> {
        match &expression.key {
            Some(key) => self.for_map(expression, key),
            None => self.for_list(expression),
        }
    }

    fn for_list(&mut self, expression: &ForExpression) -> Result<Value> {
        let mut items = Vec::new();
        self.iterate(&expression.clause, |this| {
            if this.passes_filter(expression)? {
                items.push(this.evaluate(&expression.value)?);
            }
            Ok(())
        })?;
        Ok(Value::list(items))
    }

    fn for_map(
        &mut self,
        expression: &ForExpression,
        key_expression: &Expression,
    ) -> Result<Value> {
        let mut groups = BTreeMap::<Text, Vec<Value>>::new();
        self.iterate(&expression.clause, |this| {
            if !this.passes_filter(expression)? {
                return Ok(());
            }
            let value = this.evaluate(&expression.value)?;
            let key = this.evaluate_text(key_expression)?;
            if !expression.grouped && groups.contains_key(&key) {
                let cause = format!("the key {key:.80} comes twice");
                return Err(this.position(key_expression).error(cause));
            }
            groups.entry(key).or_default().push(value);
            Ok(())
        })?;
        let entries = groups.into_iter().map(|(key, mut group)| {
            if expression.grouped {
                (key, Value::list(group))
            } else {
                (key, group.remove(0))
            }
        });
        Ok(Value::map(entries))
    }

    fn passes_filter(&mut self, expression: &ForExpression) -> Result<bool> {
        match &expression.filter {
            Some(filter) => self.evaluate_bool(filter),
            None => Ok(true),
        }
    }
}
