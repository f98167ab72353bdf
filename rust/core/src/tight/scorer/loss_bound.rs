//! A lower bound on the loss of many asks at once, for the index.

use smallvec::SmallVec;

use super::{FragmentationScorer, PER_THOUSANDTH};
use crate::model::{Ask, WHOLE_DEVICE};
use crate::tight::free_resources::{CPU_COLUMN, DeviceRoom, FreeResources, MEMORY_COLUMN};
use crate::tight::usability::Tangent;

/// No ask with some scarce amounts loses less than this, on some free resources.
pub struct LossBound {
    pub at_least: f32,
    /// And so much more for each unit that it asks of these.
    pub per_cpu: f32,
    pub per_memory: f32,
}

impl LossBound {
    /// Rounding can put a loss a little below nothing.
    const NONE: Self = Self {
        at_least: -1.0,
        per_cpu: 0.0,
        per_memory: 0.0,
    };
    const UNFIT: Self = Self {
        at_least: f32::INFINITY,
        ..Self::NONE
    };

    /// The bound for an ask of all the free CPU and memory, which is the highest.
    fn for_all_of(&self, free: &FreeResources) -> f32 {
        let [cpu, memory] = [CPU_COLUMN, MEMORY_COLUMN].map(|at| free.room[at].max(0) as f32);
        (self.at_least + self.per_cpu * cpu + self.per_memory * memory).next_up()
    }

    /// What holds whichever of the two does.
    fn or(self, other: Self) -> Self {
        if self.at_least.is_infinite() {
            return other;
        }
        Self {
            at_least: self.at_least.min(other.at_least),
            per_cpu: self.per_cpu.min(other.per_cpu),
            per_memory: self.per_memory.min(other.per_memory),
        }
    }
}

impl FragmentationScorer {
    /// For every ask that has these `scarce` amounts, whichever devices it may use. It is closest for
    /// one with the `typical` CPU and memory.
    pub fn loss_bound(
        &self,
        before: &FreeResources,
        value_before: f64,
        scarce: &Ask,
        typical: [f32; 2],
    ) -> LossBound {
        let Some(mut after) = self.less_amounts(before, scarce) else {
            return LossBound::UNFIT;
        };
        let node_class = &self.node_classes[before.node_class];
        // For the tangent, its slopes, and the value that it bounds.
        let margin = 3.0 * node_class.usability.rounding_error();
        let bound_for = |after: &FreeResources| {
            let Tangent { value, slopes } = node_class.usability.tangent(after, typical);
            let loss = value_before - value - self.value_of_fractions(after);
            LossBound {
                at_least: (loss - margin * value - 4.0 * f64::from(f32::EPSILON) * loss.abs())
                    as f32,
                per_cpu: slopes[0],
                per_memory: slopes[1],
            }
        };
        let mut kinds = scarce
            .iter()
            .filter(|&(resource, _)| node_class.has_devices(resource));
        let Some((kind, amount)) = kinds.next() else {
            return bound_for(&after);
        };
        let count = (amount / WHOLE_DEVICE).max(1) as usize;
        let per_device = amount.min(WHOLE_DEVICE);
        let is_candidate = |&(_, device): &(usize, &DeviceRoom)| {
            device.free >= per_device && node_class.class_of(*device).resource == kind
        };
        let candidates = || before.devices.iter().enumerate().filter(is_candidate);
        if candidates().count() < count {
            return LossBound::UNFIT;
        }
        let are_alike = || candidates().is_sorted_by(|(_, a), (_, b)| a == b);
        // Devices are taken one after another, and there are too many ways to bound each.
        if kinds.next().is_some() || (count > 1 && !are_alike()) {
            return LossBound::NONE;
        }
        for (position, _) in candidates().take(count - 1) {
            after.devices[position].free -= per_device;
        }
        let mut choices = SmallVec::<[(i32, usize); 8]>::new();
        for (position, &device) in candidates().skip(count - 1) {
            if choices
                .last()
                .is_none_or(|&(_, last)| before.devices[last] != device)
            {
                let worth = |free| self.fraction_value(node_class, DeviceRoom { free, ..device });
                choices.push((
                    worth(device.free) - worth(device.free - per_device),
                    position,
                ));
            }
        }
        choices.sort_unstable();
        let mut bound = LossBound::UNFIT;
        for (lost, position) in choices {
            // No usability is gained, so most devices are ruled out by their fractions alone.
            let least = f64::from(lost) * PER_THOUSANDTH - margin * value_before;
            if f64::from(bound.for_all_of(before)) < least {
                break;
            }
            after.devices[position].free -= per_device;
            bound = bound.or(bound_for(&after));
            after.devices[position].free += per_device;
        }
        bound
    }
}
