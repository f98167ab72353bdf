//! Fair share: each owner's policy, the trees of accounts, the prices that weigh resources, past use,
//! and dominant resource usage.

mod claimant;
mod demand_curve;
mod dru;
mod guarantee_checks;
mod hierarchy;
mod history;
mod limit;
mod owner_policy;
mod policies;
mod prices;

pub use claimant::{Claimant, Dru, resources_asked};
pub use dru::{DruColumns, DruLayout, fill_dru_columns};
pub use guarantee_checks::{GuaranteeChecks, users_of, warnings_for};
pub use hierarchy::WaitingWork;
pub use history::{History, add_past_use, change_half_life, record_use};
pub use limit::{Capped, Limit};
pub use owner_policy::{OwnerPolicy, Protection, settings_of};
pub use policies::OwnerPolicies;
pub use prices::{Prices, next_price_change, update_prices};
