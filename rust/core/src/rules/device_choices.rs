//! The sets of devices that a replica could be given on a node, for a search that tries each.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;

use super::Query;
use super::assign::device_count;
use crate::model::NodeId;
use crate::state::{When, share_per_device};

/// The search does not go on to more choices than this on one node.
const MAX_CHOICES: usize = 32;

impl Query<'_> {
    /// For a node that fits; the fullest devices first. Devices that have as much free and the same
    /// `class_of` are interchangeable, so choices that differ only in those are given once.
    pub fn device_choices<Class: Ord>(
        &self,
        node: NodeId,
        when: When,
        class_of: impl Fn(usize) -> Class,
    ) -> Vec<FixedBitSet> {
        let check = self.on(node);
        let mut choices = vec![FixedBitSet::with_capacity(check.usage.devices.len())];
        for (kind, amount) in self
            .demand
            .ask
            .iter()
            .filter(|&(kind, _)| check.usage.has_devices(kind))
        {
            let mut classes = BTreeMap::<_, Vec<_>>::new();
            for (index, free) in check.free_devices(kind, when) {
                if free >= share_per_device(amount) {
                    classes
                        .entry((free, class_of(index)))
                        .or_default()
                        .push(index);
                }
            }
            let classes: Vec<_> = classes.into_values().collect();
            for chosen in std::mem::take(&mut choices) {
                extend(chosen, &classes, device_count(amount), &mut choices);
            }
        }
        choices
    }
}

/// Adds each way to take `count` more devices from `classes`.
fn extend(
    chosen: FixedBitSet,
    classes: &[Vec<usize>],
    count: usize,
    choices: &mut Vec<FixedBitSet>,
) {
    if choices.len() == MAX_CHOICES || classes.iter().map(Vec::len).sum::<usize>() < count {
        return;
    }
    let Some((class, rest)) = classes.split_first().filter(|_| count > 0) else {
        return choices.push(chosen);
    };
    for taken in (0..=count.min(class.len())).rev() {
        let mut with_these = chosen.clone();
        with_these.extend(class[..taken].iter().copied());
        extend(with_these, rest, count - taken, choices);
    }
}
