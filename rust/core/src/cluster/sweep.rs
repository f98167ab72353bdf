//! Finished records are pinned and deleted.

use super::{Cluster, Time};
use crate::collect::{Record, deadlines, shed_unnamed, why_unfinished};
use crate::model::{NodeId, NodeStatus, Pulse, Result};
use crate::state::{Effect, Key, Node};

impl Cluster {
    /// Whether time has crossed a multiple of the interval since [`Self::note_collection`].
    pub fn is_collection_due(&self) -> bool {
        let (now, then) = (self.state.now(), self.collected_at);
        now > then
            && self.state.facts().config.retention.interval.is_some_and(|every| {
                every.0 == 0.0 || (now / every.0) as u64 > (then / every.0) as u64
            })
    }

    pub fn note_collection(&mut self) {
        self.collected_at = self.state.now();
    }

    pub fn pass_time(&mut self, now: Time) -> Result<()> {
        self.at_time(now, |_| Ok(()))
    }

    /// Nodes that were down before the cluster had a time have been so since its first.
    pub(super) fn date_down_nodes(&mut self) {
        for id in (0..self.state.facts().nodes.len()).map(NodeId::at) {
            if self.state.node(id).status == NodeStatus::Down {
                let node = Node { status_since: self.state.time(), ..self.state.node(id).clone() };
                self.state.apply(Effect::Node(id, Some(Box::new(node))));
            }
        }
    }

    /// Pinning needs the record to be there, and unpinning does not.
    pub fn set_pins(&mut self, keys: Vec<Key>, pinned: bool) -> Result<()> {
        self.atomically(|Self { state, .. }| {
            for key in keys {
                if pinned {
                    why_unfinished(state, &key)?;
                }
                if state.facts().pins.contains(&key) != pinned {
                    state.apply(Effect::Pin(Box::new(key), pinned));
                }
            }
            Ok(())
        })
    }

    /// Deletes what is past its deadline. `records` must be a survey of the present facts.
    pub fn sweep(
        &mut self,
        records: &[Record],
        expiry: &[f64],
        thorough: bool,
        pulse: &mut Pulse,
    ) -> Result<()> {
        self.atomically(|cluster| {
            let (until, now) = (deadlines(records, expiry), cluster.state.now());
            // Backwards, so that each record goes before the one that it belongs to.
            let due = records.iter().zip(until).rev().filter(|&(_, until)| until <= now);
            for (done, (record, _)) in (0..).zip(due) {
                pulse.beat(done)?;
                cluster.delete(record)?;
            }
            shed_unnamed(&mut cluster.state, thorough);
            cluster.state.shed_stale_properties();
            Ok(())
        })
    }

    fn delete(&mut self, record: &Record) -> Result<()> {
        let job = || record.job.as_ref().expect("the survey gives these their job").id;
        match record.key {
            Key::Allocation(id) => self.state.apply(Effect::Allocation(id, None)),
            Key::Evaluation(id) => self.state.apply(Effect::Evaluation(job(), id, None)),
            Key::Deployment(id) => self.state.apply(Effect::Deployment(job(), id, None)),
            Key::Node(ref name) => self.remove_node(self.node_id(name)?),
            Key::Job(_) => {
                let seats: Vec<_> = self.state.facts().job(job()).seats.keys().copied().collect();
                for (lane, number) in seats {
                    self.state.apply(Effect::Seat(job(), lane, number, None));
                }
                self.state.apply(Effect::Job(job(), None));
            }
        }
        Ok(())
    }
}
