//! The events since a number, with names in place of ids.

use std::borrow::Cow;

use serde::Serialize;

use crate::cluster::Cluster;
use crate::model::{AllocationId, EventNumber, Time};
use crate::state::{Event, EventKind};

#[derive(Serialize)]
pub struct ListedEvents<'a> {
    pub events: Vec<ListedEvent<'a>>,
    /// The last event that is no longer kept, or 0.
    pub last_expired: EventNumber,
    pub last: EventNumber,
}

#[derive(Serialize)]
pub struct ListedEvent<'a> {
    number: EventNumber,
    time: Time,
    kind: EventKind,
    job: Option<&'a str>,
    allocation: Option<AllocationId>,
    node: Option<&'a str>,
    reason: Cow<'a, str>,
}

impl Cluster {
    /// Those after `since` that are still kept: all, or one job's.
    pub fn events(&self, since: EventNumber, job: Option<&str>) -> ListedEvents<'_> {
        let stored = self.state.stored();
        let (log, last) = (&stored.events, stored.sequences.event);
        let seen = log.partition_point(|event| event.number <= since);
        let events = log.positions().skip(seen).map(|position| log.at(position));
        ListedEvents {
            events: events
                .filter(|event| job.is_none() || event.job.as_deref() == job)
                .map(|event| self.listed(event))
                .collect(),
            last_expired: (log.iter().next())
                .map_or(last, |first| EventNumber(first.number.0.saturating_sub(1))),
            last,
        }
    }

    fn listed<'a>(&'a self, event: &'a Event) -> ListedEvent<'a> {
        let node = event.node.map(|node| &self.state.node(node).spec.id);
        ListedEvent {
            number: event.number,
            time: event.time.max(Time(0.0)),
            kind: event.kind,
            job: event.job.as_deref(),
            allocation: Some(event.allocation).filter(|&id| id > AllocationId::MIN),
            node: node.or(event.deleted_node()).map(|name| &**name),
            reason: event.reason(),
        }
    }
}
