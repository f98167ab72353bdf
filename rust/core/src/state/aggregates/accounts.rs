//! The trees of accounts, with the sum of the work that runs below each.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::{Change, OwnerUsage};
use crate::model::{ANY, AccountId, Ask, Load, Name, OwnerId, PoolId, UserSpec};
use crate::state::Stored;

/// A user with children, in one pool.
#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    pub user: Name,
    pub pool: PoolId,
    pub parent: Option<AccountId>,
    /// The running and pending work of all below it, and its own.
    pub active: Load,
    /// The services and system jobs among that.
    pub unending: Load,
}

/// Every pool's accounts. A parent has a lower id than its children.
#[derive(Clone, Default, PartialEq)]
pub struct Accounts {
    accounts: Vec<Account>,
    ids: FxHashMap<(Name, PoolId), AccountId>,
    /// By owner. Empty if there are no accounts.
    nearest: Vec<Option<AccountId>>,
}

impl Accounts {
    pub(super) fn build(stored: &Stored, owners: &[OwnerUsage]) -> Self {
        let mut new = Self::default();
        for (pool, record) in PoolId::all(stored.pools.len()).zip(&stored.pools) {
            for (user, _) in stored.users.keys() {
                if let Some(parent) = stored.parent_of(user, &record.name) {
                    new.get_or_add(stored, parent, pool);
                }
            }
        }
        for (id, usage) in OwnerId::all(owners.len()).zip(owners) {
            new.add_owner(stored, id);
            new.for_each_above(id, |account| {
                account.active.add_all(&usage.active, 1);
                account.unending.add_all(&usage.unending, 1);
            });
        }
        new
    }

    fn get_or_add(&mut self, stored: &Stored, user: &Name, pool: PoolId) -> AccountId {
        if let Some(known) = self.find(user, pool) {
            return known;
        }
        let parent = stored.parent_of(user, &stored.pools[pool.index()].name);
        let parent = parent.map(|parent| self.get_or_add(stored, parent, pool));
        let id = AccountId::at(self.accounts.len());
        self.ids.insert((user.clone(), pool), id);
        self.accounts.push(Account {
            user: user.clone(),
            pool,
            parent,
            active: Load::default(),
            unending: Load::default(),
        });
        id
    }

    /// For the owner with the next id.
    pub(super) fn add_owner(&mut self, stored: &Stored, id: OwnerId) {
        if !self.is_empty() {
            let owner = &stored.owners[id.index()];
            self.nearest
                .push(self.nearest_to(stored, &owner.user, owner.pool));
        }
    }

    #[inline]
    pub(super) fn count_ask(&mut self, owner: OwnerId, ask: &Ask, change: Change) {
        self.for_each_above(owner, |account| account.active.add_ask(ask, change.sign()));
    }

    pub(super) fn count_unending(&mut self, owner: OwnerId, ask: &Ask, change: Change) {
        self.for_each_above(owner, |account| {
            account.unending.add_ask(ask, change.sign())
        });
    }

    #[inline]
    fn for_each_above(&mut self, owner: OwnerId, mut edit: impl FnMut(&mut Account)) {
        let mut next = self.of_owner(owner);
        while let Some(id) = next {
            edit(&mut self.accounts[id.index()]);
            next = self.accounts[id.index()].parent;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.accounts.is_empty()
    }

    pub fn all(&self) -> &[Account] {
        &self.accounts
    }

    pub fn find(&self, user: &Name, pool: PoolId) -> Option<AccountId> {
        self.ids.get(&(user.clone(), pool)).copied()
    }

    /// The first account that a user's work counts towards: the user itself, or else its parent.
    pub fn nearest_to(&self, stored: &Stored, user: &Name, pool: PoolId) -> Option<AccountId> {
        self.find(user, pool).or_else(|| {
            self.find(
                stored.parent_of(user, &stored.pools[pool.index()].name)?,
                pool,
            )
        })
    }

    /// As [`Self::nearest_to`].
    #[inline]
    pub fn of_owner(&self, owner: OwnerId) -> Option<AccountId> {
        self.nearest.get(owner.index()).copied().flatten()
    }

    /// An account and those above it.
    pub fn path_from(&self, first: Option<AccountId>) -> impl Iterator<Item = AccountId> {
        std::iter::successors(first, |id| self.accounts[id.index()].parent)
    }
}

/// The `parent` settings as they were given, so that a tree can be walked downwards.
#[derive(Clone, Default, PartialEq)]
pub struct ParentLinks {
    /// By pool, which may be [`ANY`]: each parent and child.
    by_pool: BTreeMap<Name, BTreeSet<(Name, Name)>>,
}

impl ParentLinks {
    pub(in crate::state) fn count(&mut self, user: &UserSpec, change: Change) {
        let Some(parent) = user.parent() else {
            return;
        };
        let links = self.by_pool.entry(user.pool.clone()).or_default();
        change.update_set(links, (parent.clone(), user.name.clone()));
        if links.is_empty() {
            self.by_pool.remove(&user.pool);
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_pool.is_empty()
    }

    /// The pools for which any parent is set.
    pub fn pools(&self) -> impl Iterator<Item = &Name> {
        self.by_pool.keys()
    }

    /// How many levels lie below a user, who must not be part of a cycle.
    pub fn height(&self, stored: &Stored, user: &Name, pool: &Name) -> usize {
        let links = [&**pool, ANY].map(|pool| self.by_pool.get(pool));
        let children: BTreeSet<_> = links
            .into_iter()
            .flatten()
            .flat_map(|links| {
                let from = links.range((user.clone(), Name::default())..);
                from.take_while(|(parent, _)| parent == user)
            })
            .map(|(_, child)| child)
            .filter(|child| stored.parent_of(child, pool) == Some(user))
            .collect();
        let heights = children
            .into_iter()
            .map(|child| 1 + self.height(stored, child, pool));
        heights.max().unwrap_or(0)
    }
}
