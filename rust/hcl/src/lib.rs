//! Evaluates HCL files with variables, locals and `dynamic` blocks to plain data.
//!
//! It knows nothing of scheduling and does no I/O. An attribute that cannot be evaluated carries
//! its error instead of failing the file, so a reader is stopped only by what it reads. As in
//! Nomad, a reference to an unknown name, such as `${attr.kernel.name}`, stays as text.

mod body;
mod definitions;
mod error;
mod evaluator;
mod functions;
mod limits;
mod parser;
mod syntax;
mod template;
mod types;
mod value;

use std::collections::BTreeMap;

pub use body::{Attribute, Block};
pub use error::{Error, Position};
pub use limits::{MAX_NESTING, STACK_BYTES};
pub use value::Value;

/// Answers calls to functions that this crate lacks, such as those that read files.
pub type Host<'a> = &'a dyn Fn(&str, &[Value]) -> Result<Value, String>;

/// A file and the values of its variables, in rising order of precedence.
#[derive(Default)]
pub struct Inputs {
    pub source: String,
    pub environment: BTreeMap<String, Value>,
    pub variable_files: Vec<String>,
    pub variables: BTreeMap<String, Value>,
}

#[derive(Default)]
pub struct Evaluated {
    /// The file as one block, less its definitions.
    pub root: Block,
    /// Variables that were set, other than by the environment, but that the file does not declare.
    pub undeclared: Vec<(String, Position)>,
}

/// Needs up to [`STACK_BYTES`] of stack.
pub fn evaluate(inputs: &Inputs, host: Host) -> Result<Evaluated, Error> {
    let sources: Vec<&str> = [&inputs.source]
        .into_iter()
        .chain(&inputs.variable_files)
        .map(String::as_str)
        .collect();
    let parse = |(file, source): (usize, &&str)| parser::parse_file(source, file);
    let bodies = sources
        .iter()
        .enumerate()
        .map(parse)
        .collect::<Result<Vec<_>, _>>()?;
    let definitions = definitions::Definitions::collect(&bodies, inputs)?;
    let root = evaluator::Evaluator::new(&sources, &definitions, host).root(&bodies[0])?;
    Ok(Evaluated {
        root,
        undeclared: definitions.undeclared,
    })
}
