//! Why a call was refused. "Does not fit" is a result, so it is not here.
//!
//! An error is data: what is wrong, and where. It becomes a sentence only when it is displayed.

use std::fmt::{self, Display};

use super::{CommitNumber, Name, RecordKey};

/// An id that is refused for its length must not fill the message.
const ID_CHARS_SHOWN: usize = 80;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Input(Box<InputError>),
    #[error(transparent)]
    Storage(Box<StorageError>),
    /// The caller's poll asked a long call to stop.
    #[error("interrupted")]
    Interrupted,
}

#[derive(Clone, Debug, PartialEq)]
pub struct InputError {
    pub problem: Problem,
    /// Where the value at fault is, such as `jobs[2].groups[0].count`. May be empty.
    pub path: Vec<Step>,
    /// The job or node that the path leads into, whose id is easier to find than its position.
    pub within: Option<RecordKey>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Problem {
    /// A value breaks a rule of its field. The text is for people, and no code reads it.
    #[error("{0}")]
    Invalid(String),
    #[error("there is no {0}")]
    NotFound(RecordKey),
    #[error("job {job:?} has no group {group:?}")]
    GroupNotFound { job: Name, group: Name },
    #[error("there is no disruption budget {0:?}")]
    BudgetNotFound(Name),
    #[error("{kind} {id} was never issued")]
    NeverIssued { kind: &'static str, id: i64 },
    #[error("{0:?} is already there with another description; use update_nodes to change it")]
    NodeExists(Name),
}

/// Stored bytes that this version cannot read.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum StorageError {
    #[error("this is not a fairpack snapshot")]
    NotASnapshot,
    #[error(
        "the state has format version {found}, and this fairpack reads up to {supported}; \
         upgrade fairpack"
    )]
    NewerFormat { found: u32, supported: u32 },
    #[error("the state is damaged: it has no format version")]
    NoFormat,
    #[error("the state is damaged: its checksum is wrong")]
    WrongChecksum,
    #[error("the state is damaged: commit {0} is missing or altered")]
    BadCommit(CommitNumber),
    #[error("the state is damaged: {0}")]
    Malformed(String),
    /// A record refers to one that is not there, or holds an impossible value.
    #[error("the state is damaged: {0} is invalid")]
    InvalidRecord(&'static str),
    #[error("the state has format version 1, whose commits cannot be followed one by one")]
    NoLogPosition,
    #[error("the state is damaged: it contradicts itself")]
    Inconsistent,
}

/// One step of the path to a value.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Field(String),
    Index(usize),
}

/// A field's name, a position in a list, or a tuple of those. An empty name adds no step.
pub trait Path {
    fn prepend_to(self, steps: &mut Vec<Step>);
}

impl Path for &str {
    fn prepend_to(self, steps: &mut Vec<Step>) {
        if !self.is_empty() {
            steps.insert(0, Step::Field(self.to_owned()));
        }
    }
}

impl Path for &Name {
    fn prepend_to(self, steps: &mut Vec<Step>) {
        (**self).prepend_to(steps);
    }
}

impl Path for usize {
    fn prepend_to(self, steps: &mut Vec<Step>) {
        steps.insert(0, Step::Index(self));
    }
}

impl<A: Path, B: Path> Path for (A, B) {
    fn prepend_to(self, steps: &mut Vec<Step>) {
        self.1.prepend_to(steps);
        self.0.prepend_to(steps);
    }
}

impl<A: Path, B: Path, C: Path> Path for (A, B, C) {
    fn prepend_to(self, steps: &mut Vec<Step>) {
        (self.0, (self.1, self.2)).prepend_to(steps);
    }
}

impl Error {
    pub fn invalid(cause: impl Display) -> Self {
        Problem::Invalid(cause.to_string()).into()
    }

    /// Puts `parent` in front of the path.
    pub fn at(mut self, parent: impl Path) -> Self {
        if let Self::Input(error) = &mut self {
            parent.prepend_to(&mut error.path);
        }
        self
    }

    /// Says which job or node the error is in, unless the problem already names it.
    pub(crate) fn within(mut self, record: RecordKey) -> Self {
        if let Self::Input(error) = &mut self
            && !matches!(error.problem, Problem::NotFound(_) | Problem::NodeExists(_))
        {
            let shortened = |id: Name| id.chars().take(ID_CHARS_SHOWN).collect::<String>().into();
            error.within = match record {
                RecordKey::Job(id) | RecordKey::Node(id) if id.is_empty() => None,
                RecordKey::Job(id) => Some(RecordKey::Job(shortened(id))),
                RecordKey::Node(id) => Some(RecordKey::Node(shortened(id))),
                other => Some(other),
            };
        }
        self
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Input(Box::new(InputError {
            problem,
            path: Vec::new(),
            within: None,
        }))
    }
}

impl From<StorageError> for Error {
    fn from(error: StorageError) -> Self {
        Self::Storage(Box::new(error))
    }
}

impl InputError {
    /// What is wrong, without the path.
    pub fn cause(&self) -> String {
        match &self.within {
            Some(record) => format!("{} ({record})", self.problem),
            None => self.problem.to_string(),
        }
    }
}

impl Display for InputError {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (position, step) in self.path.iter().enumerate() {
            match step {
                Step::Field(name) if position == 0 => write!(out, "{name}")?,
                Step::Field(name) => write!(out, ".{name}")?,
                Step::Index(index) => write!(out, "[{index}]")?,
            }
        }
        if !self.path.is_empty() {
            out.write_str(": ")?;
        }
        out.write_str(&self.cause())
    }
}

/// Extends the path of an error on its way out.
pub trait At {
    #[must_use]
    fn at(self, parent: impl Path) -> Self;
}

impl<T> At for Result<T> {
    fn at(self, parent: impl Path) -> Self {
        self.map_err(|error| error.at(parent))
    }
}

/// Refuses the input at `$path` unless the condition holds.
macro_rules! require {
    ($holds:expr, $path:expr, $($cause:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::model::Error::invalid(format_args!($($cause)+)).at($path));
        }
    };
}
pub(crate) use require;
