//! Gathers the diagnoses of many nodes into reasons.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::model::{Name, NodeId, Quantity};
use crate::rules::{Diagnosis, RejectionKind, Shortage};
use crate::state::State;

const VALUES_SHOWN: usize = 5;

/// One thing that is in the way, and the nodes where it is.
#[derive(Serialize)]
pub struct Reason {
    pub kind: RejectionKind,
    pub subject: Name,
    pub permanent: bool,
    /// It would pass, but a permanent reason rules these nodes out anyway.
    pub moot: bool,
    pub nodes: Vec<Name>,
    /// On how many of them nothing else is in the way.
    pub alone: u32,
    pub asked: Option<Quantity>,
    /// The most on any of the nodes.
    pub free: Option<Quantity>,
    pub usable: Option<Quantity>,
    /// The first few distinct values that the nodes have.
    pub found: Vec<Name>,
    pub note: Option<&'static str>,
}

/// What the diagnoses of one reason have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ReasonKey {
    kind: RejectionKind,
    subject: Name,
    permanent: bool,
    moot: bool,
    note: Option<&'static str>,
}

struct Gathered {
    key: ReasonKey,
    nodes: Vec<Name>,
    alone: u32,
    /// With the most that any of the nodes has.
    shortage: Option<Shortage>,
    found: Vec<Name>,
}

#[derive(Default)]
pub(super) struct Reasons {
    gathered: Vec<Gathered>,
    positions: FxHashMap<ReasonKey, usize>,
}

impl Reasons {
    /// `diagnoses` must be all that the node has.
    pub fn add(&mut self, state: &State, node: NodeId, diagnoses: &[Diagnosis]) {
        let is_ruled_out = diagnoses.iter().any(|diagnosis| diagnosis.permanent);
        for diagnosis in diagnoses {
            let gathered = self.entry(diagnosis, is_ruled_out && !diagnosis.permanent);
            gathered.nodes.push(state.node(node).spec.id.clone());
            gathered.alone += u32::from(diagnoses.len() == 1);
            if let (Some(most), Some(here)) = (&mut gathered.shortage, diagnosis.shortage) {
                most.free = most.free.max(here.free);
                most.usable = most.usable.max(here.usable);
            }
            if let Some(value) = &diagnosis.found
                && gathered.found.len() < VALUES_SHOWN
                && !gathered.found.contains(value)
            {
                gathered.found.push(value.clone());
            }
        }
    }

    fn entry(&mut self, diagnosis: &Diagnosis, moot: bool) -> &mut Gathered {
        let Diagnosis {
            kind,
            permanent,
            shortage,
            note,
            ..
        } = *diagnosis;
        let key = ReasonKey {
            kind,
            subject: diagnosis.subject.clone(),
            permanent,
            moot,
            note,
        };
        let position = *self.positions.entry(key).or_insert_with_key(|key| {
            self.gathered.push(Gathered {
                key: key.clone(),
                nodes: Vec::new(),
                alone: 0,
                shortage,
                found: Vec::new(),
            });
            self.gathered.len() - 1
        });
        &mut self.gathered[position]
    }

    /// What may pass comes first, and then what is in the way on the most nodes.
    pub fn finish(self, state: &State) -> Vec<Reason> {
        let mut reasons: Vec<_> = self
            .gathered
            .into_iter()
            .map(|gathered| gathered.into_reason(state))
            .collect();
        reasons.sort_by_key(|reason| {
            (
                reason.moot,
                reason.permanent,
                Reverse(reason.alone),
                Reverse(reason.nodes.len()),
                reason.kind,
            )
        });
        reasons
    }
}

impl Gathered {
    fn into_reason(self, state: &State) -> Reason {
        let Self {
            key:
                ReasonKey {
                    kind,
                    subject,
                    permanent,
                    moot,
                    note,
                },
            nodes,
            alone,
            shortage,
            found,
        } = self;
        let quantity = |amount: fn(Shortage) -> i64| {
            shortage.map(|shortage| match shortage.resource {
                Some(resource) => state.stored().catalog.quantity(resource, amount(shortage)),
                None => Quantity::Whole(amount(shortage)),
            })
        };
        Reason {
            kind,
            subject,
            permanent,
            moot,
            nodes,
            alone,
            asked: quantity(|shortage| shortage.asked),
            free: quantity(|shortage| shortage.free),
            usable: quantity(|shortage| shortage.usable),
            found,
            note,
        }
    }
}
