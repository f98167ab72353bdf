//! Gives names their ids, and adds the record when a name is new.

use super::{Effect, LostWork, Owner, Pool, State};
use crate::model::{Name, OwnerId, PoolId, RowRules, RowRulesId, Shared, Time};

impl State {
    pub fn register_pool(&mut self, name: &Name) -> PoolId {
        if let Some(&known) = self.aggregates.pool_ids.get(name) {
            return known;
        }
        let id = PoolId::at(self.stored.pools.len());
        let pool = Pool {
            name: name.clone(),
            log_prices: Vec::new(),
            priced_at: self.now_if_set(),
            reservation: None,
            lost_work: LostWork::default(),
            reservations_repaid_at: Time::default(),
        };
        self.apply(Effect::Pool(id, Some(Box::new(pool))));
        id
    }

    pub fn register_owner(&mut self, user: &Name, pool: &Name) -> OwnerId {
        let pool = self.register_pool(pool);
        if let Some(&known) = self.aggregates.owner_ids.get(&(user.clone(), pool)) {
            return known;
        }
        let id = OwnerId::at(self.stored.owners.len());
        let owner = Owner {
            user: user.clone(),
            pool,
            blocked: None,
            past_use: None,
        };
        self.apply(Effect::Owner(id, Some(Box::new(owner))));
        id
    }

    /// Equal rules are stored once, however many rows and calls use them.
    pub fn register_row_rules(&mut self, rules: &Shared<RowRules>) -> RowRulesId {
        if let Some(&known) = self.aggregates.row_rules_ids.get(rules) {
            return known;
        }
        let last = self.stored.row_rules.last_key_value();
        let id = last.map_or(RowRulesId::MIN, |(last, _)| last.next());
        self.apply(Effect::RowRules(id, Some(rules.clone())));
        id
    }
}
