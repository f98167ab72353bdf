//! Fair share: each user's standing, the prices that weigh resources, and DRU.

mod dru;
mod prices;
mod standing;

pub use dru::{Scores, rows_needed, score};
pub use prices::{Prices, move_prices};
pub use standing::{Standing, Standings, settings_of};
