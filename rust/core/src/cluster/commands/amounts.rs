//! Columns of amounts, as `place` and `report_usage` take them.

use crate::model::{At, MAX_COUNT, Name, Quantity, Result, require};

/// In any one argument of a call.
pub const MAX_ROWS: usize = 10 * MAX_COUNT as usize;

/// One resource's amounts: one for all rows, or one for each.
pub enum Amounts {
    Same(Quantity),
    Whole(Vec<i32>),
    Each(Vec<Quantity>),
}

impl Amounts {
    pub fn rows(&self) -> Option<usize> {
        match self {
            Self::Same(_) => None,
            Self::Whole(amounts) => Some(amounts.len()),
            Self::Each(amounts) => Some(amounts.len()),
        }
    }

    pub(super) fn has_fraction(&self) -> bool {
        match self {
            Self::Same(amount) => amount.is_fraction(),
            Self::Whole(_) => false,
            Self::Each(amounts) => amounts.iter().any(Quantity::is_fraction),
        }
    }

    /// Reads a row's amount with `read`, and names the row if that fails.
    pub(super) fn get<T>(
        &self,
        name: &str,
        row: usize,
        read: impl FnOnce(&Quantity) -> Result<T>,
    ) -> Result<T> {
        match self {
            Self::Same(amount) => read(amount).at(name),
            Self::Whole(amounts) => read(&Quantity::Whole(amounts[row].into())).at((name, row)),
            Self::Each(amounts) => read(&amounts[row]).at((name, row)),
        }
    }
}

/// The length that all columns share, which must be `expected` if that is given. `None` if all are
/// single amounts.
pub(super) fn common_length(
    columns: &[(Name, Amounts)],
    mut expected: Option<usize>,
) -> Result<Option<usize>> {
    for (name, amounts) in columns {
        if let Some(rows) = amounts.rows() {
            let common = *expected.get_or_insert(rows);
            require!(
                rows == common,
                name,
                "has {rows} rows where {common} were expected"
            );
            require!(rows <= MAX_ROWS, name, "has more than {MAX_ROWS} rows");
        }
    }
    Ok(expected)
}
