//! The records that need more than a list of their fields.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::de::{Error as _, SeqAccess};
use serde::ser::SerializeSeq;
use serde::{Deserialize, Deserializer, Serializer};
use smallvec::SmallVec;

use crate::model::{
    AdmissionPolicy, AllocationId, Ask, Catalog, ClusterId, CompiledGroup, JobSpec, Name, Reclaim,
    RowRules, Selector, Shared, Text, Time, Totals, Unchecked, Volatile,
};
use crate::rules::{RuleSet, compile_group};
use crate::state::{
    Allocation, AllocationTable, CurrentGroup, GroupRecord, Job, Renumbering, ReplicaState,
    StoredReplica,
};
use crate::storage::codec::{
    Array, FromArray, ReadContext, Record, Writer, read_as_array, write_array,
};
use crate::storage::containers::{read_map, write_map};
use crate::storage::validate::{is_valid_ask, is_valid_spec};
use crate::usage::Track;

/// Stores a type as another: `$stored` gives that one, and `$restored` makes the type from it.
macro_rules! stored_as {
    ($name:ty, |$this:ident| $stored:expr, |$read:ident: $other:ty, $context:pat_param| $restored:expr) => {
        impl Record for $name {
            fn write<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                let $this = self;
                $stored.write(out)
            }

            fn read<'de, D: Deserializer<'de>>(
                input: D,
                context: &mut ReadContext,
            ) -> Result<Self, D::Error> {
                let $read = <$other>::read(input, context)?;
                let $context = context;
                Ok($restored)
            }
        }
    };
}

stored_as!(Totals, |totals| totals.0, |sums: SmallVec<_>, _| Self(sums));
stored_as!(Shared<Ask>, |ask| (**ask), |ask: Ask, context| context
    .asks
    .intern(&ask));
stored_as!(
    Shared<Selector>,
    |selector| (**selector),
    |selector: Selector, context| context.selectors.intern(&selector)
);
stored_as!(
    Shared<RowRules>,
    |rules| (**rules),
    |rules: RowRules, context| context.row_rules.intern(&rules)
);
stored_as!(
    Renumbering,
    |change| (change.nodes.clone(), change.owners.clone()),
    |splices: (_, _), _| Self {
        nodes: splices.0,
        owners: splices.1,
        former_events: None,
    }
);
stored_as!(
    StoredReplica,
    |replica| (**replica),
    |replica: ReplicaState, _| replica.into()
);
stored_as!(Catalog, |catalog| *catalog.0, |kinds: Vec<_>, context| {
    context.catalog = Self(kinds.into());
    context.catalog.clone()
});
stored_as!(
    ClusterId,
    |id| ((id.0 >> 64) as u64, id.0 as u64),
    |halves: (u64, u64), _| Self((u128::from(halves.0) << 64) | u128::from(halves.1))
);

impl Record for Name {
    fn write<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(self)
    }

    /// As [`Text`], which shares the memory of equal names.
    fn read<'de, D: Deserializer<'de>>(input: D, _: &mut ReadContext) -> Result<Self, D::Error> {
        Ok(Text::deserialize(input)?.0)
    }
}

impl Record for Time {
    fn write<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_f64(self.0)
    }

    fn read<'de, D: Deserializer<'de>>(input: D, _: &mut ReadContext) -> Result<Self, D::Error> {
        let seconds = f64::deserialize(input)?;
        if seconds.is_finite() {
            Ok(Self(seconds))
        } else {
            Err(D::Error::custom("a time is not finite"))
        }
    }
}

/// In order of id, so that equal states give equal bytes.
impl Record for FxHashMap<AllocationId, Vec<Track>> {
    fn write<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        write_map(out, self.iter().collect::<BTreeMap<_, _>>())
    }

    fn read<'de, D: Deserializer<'de>>(
        input: D,
        context: &mut ReadContext,
    ) -> Result<Self, D::Error> {
        Ok(read_map(input, context)?.into_iter().collect())
    }
}

/// The last id, and then the allocations.
impl Record for AllocationTable {
    fn write<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut array = out.serialize_seq(Some(1 + self.len()))?;
        array.serialize_element(&Writer(&self.last_id()))?;
        for allocation in self.iter() {
            array.serialize_element(&Writer(allocation))?;
        }
        array.end()
    }

    read_as_array!();
}

impl FromArray for AllocationTable {
    fn from_array<'de, A: SeqAccess<'de>>(array: &mut Array<A>) -> Result<Self, A::Error> {
        let mut table = Self::starting_after(array.field()?);
        while let Some(allocation) = array.item::<Allocation>()? {
            table.replace(allocation.id, Some(allocation));
        }
        Ok(table)
    }
}

/// Its name, and then its settings.
impl Record for AdmissionPolicy {
    fn write<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let name = Name::from;
        match self {
            Self::Reserved => write_array!(out, &name("reserved")),
            Self::Unchecked(Unchecked { max_overcommit }) => {
                write_array!(out, &name("unchecked"), max_overcommit)
            }
            Self::Volatile(Volatile {
                factor,
                max_overcommit,
                memory_per_disk,
                min_factor,
                max_factor,
            }) => {
                write_array!(
                    out,
                    &name("volatile"),
                    factor,
                    max_overcommit,
                    memory_per_disk,
                    min_factor,
                    max_factor
                )
            }
            Self::Reclaim(Reclaim {
                factor,
                window,
                percentile,
                max_overcommit,
            }) => {
                write_array!(
                    out,
                    &name("reclaim"),
                    factor,
                    window,
                    percentile,
                    max_overcommit
                )
            }
        }
    }

    read_as_array!();
}

impl FromArray for AdmissionPolicy {
    fn from_array<'de, A: SeqAccess<'de>>(array: &mut Array<A>) -> Result<Self, A::Error> {
        Ok(match &*array.field::<Name>()? {
            "reserved" => Self::Reserved,
            "unchecked" => Self::Unchecked(Unchecked {
                max_overcommit: array.field()?,
            }),
            "volatile" => Self::Volatile(Volatile {
                factor: array.field()?,
                max_overcommit: array.field()?,
                memory_per_disk: array.field()?,
                min_factor: array.field()?,
                max_factor: array.field()?,
            }),
            "reclaim" => Self::Reclaim(Reclaim {
                factor: array.field()?,
                window: array.field()?,
                percentile: array.field()?,
                max_overcommit: array.field()?,
            }),
            _ => return Err(A::Error::custom("an admission policy is unknown")),
        })
    }
}

impl Record for CurrentGroup {
    fn write<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Self {
            position,
            revision,
            count: _,
        } = self;
        write_array!(out, position, revision)
    }

    read_as_array!();
}

impl FromArray for CurrentGroup {
    fn from_array<'de, A: SeqAccess<'de>>(array: &mut Array<A>) -> Result<Self, A::Error> {
        let group = Self {
            position: array.field()?,
            revision: array.field()?,
            count: 0,
        };
        // Format 1 went on with the compiled demand and count rules.
        array.skip_until(2)?;
        array.skip_until(2)?;
        Ok(group)
    }
}

/// Without its compiled rules, which are compiled again from its spec.
impl Record for Job {
    fn write<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Self {
            spec,
            version,
            submit_seq,
            owner,
            changed_at,
            stopped,
            groups,
            compiled: _,
            stable,
        } = self;
        write_array!(
            out, spec, version, submit_seq, owner, changed_at, stopped, groups, stable
        )
    }

    read_as_array!();
}

impl FromArray for Job {
    fn from_array<'de, A: SeqAccess<'de>>(array: &mut Array<A>) -> Result<Self, A::Error> {
        let mut job = Self {
            spec: array.field()?,
            version: array.field()?,
            submit_seq: array.field()?,
            owner: array.field()?,
            changed_at: array.field()?,
            stopped: array.field()?,
            groups: array.field()?,
            compiled: SmallVec::new(),
            stable: array.field_since(2, || None)?,
        };
        // Format 1 went on with what the count rules count by.
        array.skip_until(2)?;
        job.compiled = compile(&job.spec, &mut job.groups, array.context)
            .ok_or_else(|| A::Error::custom("a job is invalid"))?;
        array.context.groups.share(&mut job.spec, &job.compiled);
        Ok(job)
    }
}

/// `None` unless the spec is valid, and each of its groups has one record with its current revision.
fn compile(
    spec: &JobSpec,
    records: &mut [GroupRecord],
    context: &mut ReadContext,
) -> Option<SmallVec<[CompiledGroup; 1]>> {
    if !is_valid_spec(spec) {
        return None;
    }
    let mut asks = vec![None; spec.groups.len()];
    for record in records {
        let Some(current) = &mut record.current else {
            continue;
        };
        let CurrentGroup {
            position, revision, ..
        } = *current;
        current.count = spec.groups.get(usize::from(position))?.count as u32;
        let ask = record.revision(revision)?.ask.clone();
        if !is_valid_ask(&ask, &context.catalog)
            || asks.get_mut(usize::from(position))?.replace(ask).is_some()
        {
            return None;
        }
    }
    let job_rules = RuleSet::parse(&spec.constraints).ok()?;
    let mut compiled = SmallVec::with_capacity(asks.len());
    for (group, ask) in spec.groups.iter().zip(asks) {
        let rules = [&job_rules, &RuleSet::parse(&group.constraints).ok()?];
        compiled.push(
            compile_group(
                spec,
                group,
                rules,
                ask?,
                &context.catalog,
                &mut context.selectors,
            )
            .ok()?,
        );
    }
    Some(compiled)
}
