//! Every owner's policy, kept in step with the settings and with the trees of accounts.

use std::ops::Index;

use super::hierarchy::{Hierarchy, WaitingWork};
use super::owner_policy::settings_for_work;
use super::{OwnerPolicy, settings_of};
use crate::model::{AccountId, OwnerId};
use crate::state::State;

#[derive(Default)]
pub struct OwnerPolicies {
    by_owner: Vec<OwnerPolicy>,
    /// By account, with the limits of the accounts above it.
    by_account: Vec<OwnerPolicy>,
    /// Only if there are accounts, or past use counts.
    hierarchy: Option<Hierarchy>,
    settings_epoch: Option<u64>,
    has_guarantees: bool,
    version: u64,
}

impl OwnerPolicies {
    /// Brings the limits up to date. Weights and guarantees also need [`Self::divide`].
    pub fn refresh(&mut self, state: &mut State) -> &Self {
        state.ensure_accounts();
        let state = &*state;
        let stored = state.stored();
        let epoch = Some(state.aggregates().settings_epoch);
        if self.settings_epoch != epoch {
            *self = Self {
                settings_epoch: epoch,
                version: self.version + 1,
                has_guarantees: stored.users.values().any(|user| user.guarantee.is_some()),
                ..Self::default()
            };
            for (id, account) in (0..).map(AccountId).zip(state.accounts().all()) {
                let settings = settings_of(state, &account.user, account.pool);
                let policy = OwnerPolicy::new(
                    &settings,
                    Some(id),
                    &stored.catalog,
                    &state.capacity(account.pool),
                );
                self.by_account.push(self.under(account.parent, policy));
            }
        }
        for id in state.owner_ids().skip(self.by_owner.len()) {
            let owner = state.owner(id);
            let settings = settings_for_work(state, &owner.user, owner.pool);
            let policy = OwnerPolicy::new(
                &settings,
                None,
                &stored.catalog,
                &state.capacity(owner.pool),
            );
            self.by_owner
                .push(self.under(state.accounts().of_owner(id), policy));
        }
        self
    }

    /// While it stays the same, so does each owner's policy.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// False only if no owner has a guarantee.
    pub fn has_guarantees(&self) -> bool {
        self.has_guarantees
    }

    fn under(&self, account: Option<AccountId>, mut policy: OwnerPolicy) -> OwnerPolicy {
        if let Some(account) = account {
            policy
                .limits
                .extend_from_slice(&self.by_account[account.index()].limits);
        }
        policy
    }

    /// Divides each account's weight and guarantee among those below it, and applies past use.
    /// Returns whether that changed any owner's policy.
    pub fn divide(&mut self, state: &State, waiting: &impl WaitingWork) -> bool {
        if self.by_account.is_empty() && state.stored().config.fair_share.usage_half_life.is_none()
        {
            return false;
        }
        let hierarchy = self
            .hierarchy
            .get_or_insert_with(|| Hierarchy::new(state, &self.by_account));
        let has_changed = hierarchy.update(state, waiting, &mut self.by_owner);
        self.version += u64::from(has_changed);
        has_changed
    }

    /// With what it is guaranteed by its own setting and by the accounts above it.
    pub fn of_account(&self, id: AccountId) -> OwnerPolicy {
        let mut policy = self.by_account[id.index()].clone();
        if let Some(hierarchy) = &self.hierarchy {
            hierarchy.describe_account(id, &mut policy);
        }
        policy
    }
}

impl Index<OwnerId> for OwnerPolicies {
    type Output = OwnerPolicy;

    fn index(&self, owner: OwnerId) -> &OwnerPolicy {
        &self.by_owner[owner.index()]
    }
}
