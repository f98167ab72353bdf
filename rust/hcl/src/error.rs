//! What went wrong, and where.

use std::fmt;

/// The main file is number 0, and the variable files follow it in order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FileId(pub usize);

impl FileId {
    pub const MAIN: Self = Self(0);

    pub(crate) fn at(self, offset: usize) -> Position {
        Position { file: self, offset }
    }
}

/// A byte offset in a file.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position {
    pub file: FileId,
    pub offset: usize,
}

impl Position {
    pub(crate) fn error(self, cause: impl Into<String>) -> Error {
        Error {
            cause: cause.into(),
            position: self,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Error {
    pub cause: String,
    pub position: Position,
}

pub type Result<T> = std::result::Result<T, Error>;

/// A failed operation on values. Values have no position, so the evaluator adds one with [`At`].
#[derive(Debug, PartialEq)]
pub enum ValueError {
    /// The result would take more work than the budget of this many bytes.
    OverBudget {
        budget: usize,
    },
    Invalid(String),
}

pub type ValueResult<T> = std::result::Result<T, ValueError>;

impl fmt::Display for ValueError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::OverBudget { budget } => {
                write!(
                    out,
                    "the file expands past the limit of {} MiB",
                    budget >> 20
                )
            }
            Self::Invalid(cause) => out.write_str(cause),
        }
    }
}

impl From<String> for ValueError {
    fn from(cause: String) -> Self {
        Self::Invalid(cause)
    }
}

impl From<&str> for ValueError {
    fn from(cause: &str) -> Self {
        Self::Invalid(cause.into())
    }
}

pub trait At<T> {
    fn at(self, position: Position) -> Result<T>;
}

impl<T> At<T> for ValueResult<T> {
    fn at(self, position: Position) -> Result<T> {
        self.map_err(|cause| position.error(cause.to_string()))
    }
}
