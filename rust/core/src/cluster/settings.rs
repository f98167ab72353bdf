//! The configuration, and users' settings.

use super::Cluster;
use crate::fair::settings_of;
use crate::model::{At, Config, MAX_TOTAL, MEMORY_MAX, PoolId, Result, Round, UserSpec, require};
use crate::state::Effect;

impl Cluster {
    /// Replaces the configuration. Its users are set one by one, and others stay as they were.
    pub fn configure(&mut self, mut config: Config) -> Result<()> {
        self.atomically(|cluster| {
            config.check()?;
            for (field, name, _) in config.policies() {
                require!(
                    &**name != MEMORY_MAX,
                    field,
                    "is a limit on an allocation, not a resource"
                );
                let resource = cluster.state.resource_for(name, false).at(&field)?;
                require!(
                    !cluster.state.facts().catalog.is_device(resource),
                    field,
                    "devices are always charged in full"
                );
            }
            let users = std::mem::take(&mut config.users);
            if config != cluster.state.facts().config {
                cluster.state.apply(Effect::Config(Box::new(config)));
                cluster.revise_estimates();
                cluster.expire_readings();
            }
            users
                .into_iter()
                .enumerate()
                .try_for_each(|(row, user)| cluster.set_user(user).at_row("users", row))
        })
    }

    pub fn config(&self) -> Config {
        let facts = self.state.facts();
        Config { users: facts.users.values().cloned().collect(), ..facts.config.clone() }
    }

    /// What `user` leaves out stays as it was.
    pub fn set_user(&mut self, mut user: UserSpec) -> Result<()> {
        self.atomically(|cluster| {
            user.normalise()?;
            let UserSpec { name, pool, safe_threshold, .. } = user.clone();
            let promises = user.guarantee.is_some();
            let key = (name.clone(), pool.clone());
            let old = cluster.state.facts().users.get(&key).cloned();
            let user = user.or(&old.clone().unwrap_or_default());
            if old.as_ref() == Some(&user) {
                return Ok(());
            }
            cluster.state.apply(Effect::User(Box::new(key), Some(Box::new(user))));
            if safe_threshold.is_some_and(|threshold| threshold > 1.0) {
                cluster.intake.warnings.push(format!(
                    "user {name:?}: a safe_threshold above 1 protects more than the guarantee, so another user's may go unmet"
                ));
            }
            if let Some(&pool) = cluster.state.tallies().pool_ids.get(&pool).filter(|_| promises) {
                cluster.intake.warnings.extend(cluster.overpromised(pool));
            }
            Ok(())
        })
    }

    /// A warning if the guarantees that users name add up to more than the pool has.
    pub(super) fn overpromised(&self, pool: PoolId) -> Option<String> {
        let facts = self.state.facts();
        let (name, capacity) =
            (&facts.pools[pool.index()].name, self.state.tallies().capacity(facts, pool));
        let guarantees: Vec<_> = self
            .users_of(pool)
            .into_iter()
            .filter_map(|user| settings_of(facts, user, name).guarantee)
            .collect();
        capacity.iter().find_map(|(resource, total)| {
            let (unit, resource) = (facts.catalog.unit(resource) as f64, facts.catalog.name(resource));
            let amounts = guarantees.iter().filter_map(|g| g.get(resource)?.thousandths(resource, Round::Down, MAX_TOTAL).ok());
            let (promised, total) = (amounts.map(|amount| amount as f64).sum::<f64>() / 1000.0, total as f64 / unit);
            (promised > total).then(|| {
                format!("pool {name:?}: guarantees add up to {promised} {resource}, and there is {total}, so some may go unmet")
            })
        })
    }
}
