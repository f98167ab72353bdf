//! Blocks and attributes, with `dynamic` blocks expanded.

use crate::error::{At, Error, Position, Result};
use crate::evaluator::Evaluator;
use crate::limits::{ATTRIBUTE_COST, BLOCK_COST};
use crate::syntax::{self, Body, Expression};
use crate::value::{Text, Value};

const DEFINING_BLOCKS: [&str; 3] = ["variable", "variables", "locals"];

#[derive(Debug, Default)]
pub struct Block {
    pub kind: Text,
    pub labels: Vec<Text>,
    pub position: Position,
    pub attributes: Vec<Attribute>,
    pub blocks: Vec<Block>,
    /// Set on the empty stand-in for a `dynamic` block that could not be expanded.
    pub error: Option<Error>,
}

#[derive(Debug)]
pub struct Attribute {
    pub name: Text,
    pub position: Position,
    pub value: Result<Value>,
}

impl Block {
    fn empty(kind: &Text, labels: Vec<Text>, position: Position) -> Self {
        Self {
            kind: kind.clone(),
            labels,
            position,
            ..Self::default()
        }
    }
}

impl Evaluator<'_> {
    pub fn root(&mut self, body: &Body) -> Result<Block> {
        self.fill(Block::default(), body, &DEFINING_BLOCKS)
    }

    /// Fails only when the budget is spent. Other errors are kept where they arose.
    fn fill(&mut self, mut block: Block, body: &Body, leave_out: &[&str]) -> Result<Block> {
        let names = block.kind.len()
            + block
                .labels
                .iter()
                .map(|label| label.len() + 1)
                .sum::<usize>();
        self.spend(BLOCK_COST + names).at(block.position)?;
        for written in &body.attributes {
            block.attributes.push(self.attribute(written)?);
        }
        for written in body
            .blocks
            .iter()
            .filter(|inner| !leave_out.contains(&&*inner.kind))
        {
            self.add_block(written, &mut block.blocks)?;
        }
        Ok(block)
    }

    fn attribute(&mut self, written: &syntax::Attribute) -> Result<Attribute> {
        let (name, position) = (written.name.clone(), self.position_at(written.offset));
        let value = self.value(&written.value);
        let cost = value
            .as_ref()
            .map_or_else(|error| error.cause.len(), Value::cost);
        self.spend(ATTRIBUTE_COST + name.len() + cost)
            .at(position)?;
        Ok(Attribute {
            name,
            position,
            value,
        })
    }

    fn add_block(&mut self, written: &syntax::Block, out: &mut Vec<Block>) -> Result<()> {
        let position = self.position_at(written.offset);
        if let ("dynamic", [kind]) = (&*written.kind, &written.labels[..]) {
            if let Err(error) = self.expand(kind, &written.body, position, out) {
                self.spend(BLOCK_COST + kind.len() + error.cause.len())
                    .at(position)?;
                out.push(Block {
                    error: Some(error),
                    ..Block::empty(kind, Vec::new(), position)
                });
            }
        } else {
            let block = Block::empty(&written.kind, written.labels.clone(), position);
            out.push(self.fill(block, &written.body, &[])?);
        }
        Ok(())
    }

    fn expand(
        &mut self,
        kind: &Text,
        dynamic: &Body,
        position: Position,
        out: &mut Vec<Block>,
    ) -> Result<()> {
        self.spend(ATTRIBUTE_COST * (dynamic.attributes.len() + dynamic.blocks.len()))
            .at(position)?;
        let lacks = |what| position.error(format!("a dynamic block needs {what}"));
        let for_each = dynamic.get("for_each").ok_or_else(|| lacks("for_each"))?;
        let content = dynamic
            .blocks_of("content")
            .next()
            .ok_or_else(|| lacks("a content block"))?;
        let iterator = dynamic
            .get("iterator")
            .map_or(Some(kind), Expression::as_name);
        let iterator = iterator.ok_or_else(|| lacks("a bare name as its iterator"))?;
        let labels = dynamic.get("labels");
        for (key, value) in self.value(for_each)?.pairs().at(self.position(for_each))? {
            let element = Value::map([("key".into(), key), ("value".into(), value)]);
            out.push(self.with([(iterator.clone(), element)], |this| {
                let labels = labels.map_or(Ok(Vec::new()), |written| this.labels(written))?;
                this.fill(Block::empty(kind, labels, position), &content.body, &[])
            })?);
        }
        Ok(())
    }

    fn labels(&mut self, written: &Expression) -> Result<Vec<Text>> {
        let (labels, position) = (self.value(written)?, self.position(written));
        self.spend(labels.cost()).at(position)?;
        labels
            .items()
            .and_then(|items| items.iter().map(Value::to_text).collect())
            .at(position)
    }
}
