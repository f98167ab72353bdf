//! A type for each kind of id, so that they cannot be mixed up.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($int:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $int);

        impl $name {
            pub fn at(index: usize) -> Self {
                Self(index as $int)
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(out)
            }
        }
    };
}

id! {
    /// A node's place in the order of addition, which breaks ties.
    NodeId(u32)
}
id! {
    /// A storage slot. Slots are reused, so no decision may depend on their order.
    JobId(u32)
}
id! {
    /// A group's name within its job. It outlives the group while records mention it.
    LaneId(u16)
}
id! {
    /// Counts up from 1 and is never reused.
    AllocationId(u64)
}
id! {
    /// An evaluation or a deployment. Counts up from 1 and is never reused.
    RecordId(u64)
}
id! {
    /// One user in one pool.
    AccountId(u32)
}
id!(PoolId(u32));
id! {
    /// A resource's place in the [`Catalog`](super::Catalog).
    Resource(u16)
}
