//! A call to `place` that had an idempotency key: what it asked for, and what it was answered.

use crate::model::{AllocationId, Name, RowRules, Shared, Time};

#[derive(Clone, Debug)]
pub struct KeyedRows {
    pub key: Name,
    /// From then on the key is unknown, whether or not this has been deleted.
    pub expires_at: Time,
    pub request: RowsRequest,
    /// The rows that were placed have consecutive ids from this one.
    pub first_id: AllocationId,
    pub nodes: Vec<Option<Name>>,
    pub devices: Vec<(usize, Vec<u16>)>,
    pub refusals: Refusals,
}

/// Equal for two calls that mean the same, however they spell their amounts.
#[derive(Clone, Debug, PartialEq)]
pub struct RowsRequest {
    pub user: Name,
    pub rules: Shared<RowRules>,
    pub count: usize,
    /// In order of name, in thousandths, and without the resources that no row asks for.
    pub amounts: Vec<(Name, Vec<i64>)>,
}

/// Why rows were not placed.
#[derive(Clone, Debug, Default)]
pub struct Refusals {
    pub reasons: Vec<Name>,
    /// For each such row, in order: a position in `reasons`.
    pub of_rows: Vec<u32>,
}
