//! General data structures that know nothing of scheduling.

mod feed;
mod id_set;
mod tournament;

pub use feed::{Cursor, Feed};
pub use id_set::IdSet;
pub use tournament::Tournament;
