//! Input that is accepted, but probably does not mean what its author intended.

use super::Name;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Warning {
    #[error("job {0:?}: {1}")]
    InJob(Name, Box<Warning>),
    #[error(
        "the attribute {text:?} is plain text, and so the same for every node; \
         did you mean \"${{{meant}}}\"?"
    )]
    LiteralAttribute { text: Name, meant: String },
    #[error("a rule's value looks like a ${{...}} target, but no node can have it")]
    UnknownTarget,
    #[error("its topology names {0:?}, which no node has")]
    UnknownLevel(Name),
    #[error("group {0:?} has a rule about devices, but asks for none")]
    DeviceRuleWithoutDevices(Name),
    #[error(
        "user {0:?}: a safe_threshold above 1 protects more than the guarantee, \
         so another user's may go unmet"
    )]
    SafeThresholdAboveOne(Name),
    #[error(
        "pool {pool:?}: guarantees add up to {guaranteed} {resource}, and there is {capacity}, \
         so some may go unmet"
    )]
    GuaranteesExceedCapacity {
        pool: Name,
        resource: Name,
        guaranteed: f64,
        capacity: f64,
    },
    #[error("user {user:?}: the {setting} names {resource:?}, which no node has")]
    UnknownResource {
        user: Name,
        setting: &'static str,
        resource: Name,
    },
}
