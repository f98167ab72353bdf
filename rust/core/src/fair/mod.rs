//! Fair share: each account's policy, the prices that weigh resources, and dominant resource usage.

mod account_policy;
mod claimant;
mod dru;
mod guarantee_checks;
mod prices;

pub use account_policy::{AccountPolicies, AccountPolicy, settings_of};
pub use claimant::{Claimant, Dru};
pub use dru::{DruColumns, DruLayout, fill_dru_columns};
pub use guarantee_checks::{GuaranteeChecks, users_of, warnings_for};
pub use prices::{Prices, next_price_change, update_prices};
