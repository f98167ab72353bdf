//! Fair share: each owner's policy, the prices that weigh resources, and dominant resource usage.

mod claimant;
mod dru;
mod guarantee_checks;
mod owner_policy;
mod prices;

pub use claimant::{Claimant, Dru};
pub use dru::{DruColumns, DruLayout, fill_dru_columns};
pub use guarantee_checks::{GuaranteeChecks, users_of, warnings_for};
pub use owner_policy::{OwnerPolicies, OwnerPolicy, settings_of};
pub use prices::{Prices, next_price_change, update_prices};
