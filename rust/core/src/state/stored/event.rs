//! An event: something that happened to a job, an allocation or a node, and why.

use std::borrow::Cow;
use std::sync::Arc;

use serde::Serialize;

use super::AllocationReason;
use crate::model::{AllocationId, EventNumber, Name, NodeId, Time};

/// There may be one for each placement and each exit, so what most lack is kept small.
#[derive(Clone, Debug)]
pub struct Event {
    pub number: EventNumber,
    /// [`Event::UNDATED`] if the cluster had yet to be given a time.
    pub time: Time,
    pub kind: EventKind,
    /// Why its allocation was placed or stopped.
    pub cause: Option<AllocationReason>,
    pub job: Option<Name>,
    /// 0 for none.
    pub allocation: AllocationId,
    /// `None` too once the node has been deleted from its table.
    pub node: Option<NodeId>,
    pub details: Option<Arc<EventDetails>>,
}

const _: () = assert!(size_of::<Event>() <= 64);

#[derive(Clone, Debug, Default)]
pub struct EventDetails {
    /// In place of what its kind or cause would say.
    pub reason: Option<Name>,
    pub deleted_node: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Submitted,
    JobStopped,
    Placed,
    Started,
    Healthy,
    Unhealthy,
    EvictionRequested,
    Stopped,
    Evicted,
    Completed,
    Failed,
    Lost,
    DeploymentStarted,
    DeploymentPromoted,
    DeploymentSuccessful,
    DeploymentFailed,
    DeploymentReverted,
    DeploymentCancelled,
    MoveRequested,
    Moved,
    MoveDropped,
    NodeAdded,
    NodeUpdated,
    NodeRemoved,
    NodeStatus,
    NodeMode,
    Rescued,
}

impl Event {
    pub const UNDATED: Time = Time(-1.0);

    /// It gets its number and time when its call ends.
    pub fn new(kind: EventKind) -> Self {
        Self {
            number: EventNumber::MIN,
            time: Self::UNDATED,
            kind,
            cause: None,
            job: None,
            allocation: AllocationId::MIN,
            node: None,
            details: None,
        }
    }

    pub fn of_node(kind: EventKind, node: NodeId) -> Self {
        Self {
            node: Some(node),
            ..Self::new(kind)
        }
    }

    #[must_use]
    pub fn because(mut self, reason: impl Into<Name>) -> Self {
        self.details_mut().reason = Some(reason.into());
        self
    }

    pub fn reason(&self) -> Cow<'_, str> {
        let given = self.details.as_ref().and_then(|it| it.reason.as_deref());
        let usual = self.kind.usual_reason();
        match (given, self.cause.map(AllocationReason::as_str), self.kind) {
            (None, Some(cause), EventKind::Completed | EventKind::Failed) => {
                format!("{usual} after it was told to stop ({cause})").into()
            }
            (given, cause, _) => given.or(cause).unwrap_or(usual).into(),
        }
    }

    pub fn deleted_node(&self) -> Option<&Name> {
        self.details.as_ref()?.deleted_node.as_ref()
    }

    /// From now on it knows its node by name alone.
    pub fn detach_node(&mut self, name: Name) {
        self.node = None;
        self.details_mut().deleted_node = Some(name);
    }

    fn details_mut(&mut self) -> &mut EventDetails {
        Arc::make_mut(self.details.get_or_insert_default())
    }
}

impl EventKind {
    fn usual_reason(self) -> &'static str {
        match self {
            Self::Submitted => "a new job",
            Self::Placed => "placed",
            Self::Started => "the allocations that it waited for have exited",
            Self::Healthy => "marked healthy",
            Self::Unhealthy => "marked unhealthy",
            Self::Completed => "exited",
            Self::Failed => "exited with a failure",
            _ => "asked for by the caller",
        }
    }
}
