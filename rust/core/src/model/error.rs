//! Why a call was refused. "Does not fit" is a result, so it is not here.

use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}{}{cause}", if field.is_empty() { "" } else { ": " })]
pub struct Error {
    pub kind: ErrorKind,
    /// The path to the value at fault, such as `jobs[2].groups[0].count`. May be empty.
    pub field: String,
    pub cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Invalid,
    NotFound,
    /// Stored bytes that this version cannot read.
    Unreadable,
    /// The caller's poll asked a long call to stop.
    Interrupted,
}

impl Error {
    pub fn new(kind: ErrorKind, cause: impl Display) -> Self {
        Self { kind, field: String::new(), cause: cause.to_string() }
    }

    pub fn invalid(cause: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, cause)
    }

    pub fn not_found(cause: impl Display) -> Self {
        Self::new(ErrorKind::NotFound, cause)
    }

    /// Puts `parent` in front of the field's path.
    pub fn at(mut self, parent: impl Display) -> Self {
        let parent = parent.to_string();
        let is_joined =
            !parent.is_empty() && !self.field.is_empty() && !self.field.starts_with('[');
        let dot = if is_joined { "." } else { "" };
        self.field = format!("{parent}{dot}{}", self.field);
        self
    }

    /// Adds the id of the row at fault, which is easier to find than its number.
    pub fn about(mut self, kind: &str, id: &str) -> Self {
        let id: String = id.chars().take(80).collect();
        if !id.is_empty() && !self.cause.contains(&format!("{id:?}")) {
            self.cause += &format!(" ({kind} {id:?})");
        }
        self
    }
}

/// Names the place of an error on its way out.
pub trait At<T> {
    fn at(self, field: impl Display) -> Result<T>;
    fn at_row(self, field: &str, row: usize) -> Result<T>;
}

impl<T> At<T> for Result<T> {
    fn at(self, field: impl Display) -> Result<T> {
        self.map_err(|error| error.at(field))
    }

    fn at_row(self, field: &str, row: usize) -> Result<T> {
        self.map_err(|error| error.at(format_args!("{field}[{row}]")))
    }
}

/// Refuses the input, naming `$field`, unless the condition holds.
macro_rules! require {
    ($holds:expr, $field:expr, $($cause:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::model::Error::invalid(format_args!($($cause)+)).at($field));
        }
    };
}
pub(crate) use require;
