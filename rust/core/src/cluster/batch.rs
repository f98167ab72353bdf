//! Goes through the nodes or the jobs of one call.

use rustc_hash::FxHashSet;

use crate::model::{At, Name, Pulse, Result, require};

/// Refuses an id that is given twice, and says in any error which `kind` of which row it is about.
pub(super) fn each_named<T>(
    specs: Vec<T>,
    kind: &str,
    id_of: fn(&T) -> &Name,
    pulse: &mut Pulse,
    mut take: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let (mut seen, field) = (FxHashSet::default(), format!("{kind}s"));
    for (row, spec) in specs.into_iter().enumerate() {
        pulse.beat(row as u64)?;
        let id = id_of(&spec).clone();
        require!(
            seen.insert(id.clone()),
            format_args!("{field}[{row}].id"),
            "{id:?} is given twice"
        );
        take(spec).map_err(|error| error.about(kind, &id)).at_row(&field, row)?;
    }
    Ok(())
}
