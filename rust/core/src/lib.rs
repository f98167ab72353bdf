//! The scheduling engine: a pure state machine, with no I/O, clock or randomness.
//!
//! The same calls give the same plans on every CPU, after a fork and after a restore. Start at
//! [`cluster::Cluster`]. Each line below imports only from itself and the lines under it.
//!
//! ```text
//! explain                       why not, how many more, and who is next
//! cluster                       the face
//! round  intake  snapshot       one scheduling round; specs to facts; versioned bytes
//! collect                       what is finished, and when it may go
//! preempt  forecast  lifecycle  who makes room; when room will come; an allocation's transitions
//! queue                         what waits
//! place                         where one copy goes
//! tight                         what a placement leaves for the work that tends to arrive
//! search  fair                  kernels and indexes; standing, prices and DRU
//! filter                        rules to sets of nodes
//! state                         facts, effects and undo, and the sums kept over them
//! matching  score  usage        operators; the arithmetic of fit; measured use
//! model                         ids, amounts, specs and errors
//! ```

pub mod cluster;
pub mod collect;
pub mod explain;
pub mod fair;
pub mod filter;
pub mod forecast;
pub mod intake;
mod lifecycle;
pub mod matching;
pub mod model;
pub mod msgpack;
pub mod place;
mod preempt;
pub mod queue;
pub mod round;
pub mod score;
pub mod search;
pub mod snapshot;
pub mod state;
mod tight;
pub mod usage;
