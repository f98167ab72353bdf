//! What went wrong, and where.

/// A byte offset in the main file (0) or in one of the variable files (from 1).
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position {
    pub file: usize,
    pub offset: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Error {
    pub cause: String,
    pub position: Position,
}

pub type Result<T> = std::result::Result<T, Error>;

/// The outcome of work on values, which have no position.
pub type Unplaced<T> = std::result::Result<T, String>;

impl Position {
    pub(crate) fn error(self, cause: impl Into<String>) -> Error {
        Error {
            cause: cause.into(),
            position: self,
        }
    }
}

pub trait At<T> {
    fn at(self, position: Position) -> Result<T>;
}

impl<T> At<T> for Unplaced<T> {
    fn at(self, position: Position) -> Result<T> {
        self.map_err(|cause| position.error(cause))
    }
}
