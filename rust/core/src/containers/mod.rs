//! General data structures that know nothing of scheduling.

mod chunked_vec;
mod feed;
mod id_set;
mod log;
mod small_bit_set;
mod small_map;
mod tournament;

pub use chunked_vec::ChunkedVec;
pub use feed::{Cursor, Feed};
pub use id_set::IdSet;
pub use log::{Log, LogEdit};
pub use small_bit_set::SmallBitSet;
pub use small_map::SmallMap;
pub use tournament::Tournament;
