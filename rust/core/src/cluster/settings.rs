//! The configuration, and users' settings.

use super::Cluster;
use crate::model::{At, Config, MEMORY_MAX, Result, UserSpec, require};
use crate::state::Effect;

/// With more users, adding up their guarantees after each one's change is left to the next round.
const FEW_USERS: usize = 200;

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
                let is_new_strategy = config.strategy != cluster.state.facts().config.strategy;
                cluster.state.apply(Effect::Config(Box::new(config)));
                if is_new_strategy {
                    cluster.state.relearn();
                }
                cluster.revise_estimates();
                cluster.expire_readings();
            }
            let mut users = users.into_iter().enumerate();
            users.try_for_each(|(row, user)| cluster.put_user(user).at_row("users", row))?;
            cluster.review_promises();
            Ok(())
        })
    }

    pub fn config(&self) -> Config {
        let facts = self.state.facts();
        Config { users: facts.users.values().cloned().collect(), ..facts.config.clone() }
    }

    /// What `user` leaves out stays as it was.
    pub fn set_user(&mut self, user: UserSpec) -> Result<()> {
        self.atomically(|cluster| {
            cluster.put_user(user)?;
            if cluster.state.facts().users.len() <= FEW_USERS {
                cluster.review_promises();
            }
            Ok(())
        })
    }

    fn put_user(&mut self, mut user: UserSpec) -> Result<()> {
        user.normalise()?;
        let UserSpec { name, pool, safe_threshold, .. } = user.clone();
        let key = (name.clone(), pool);
        let old = self.state.facts().users.get(&key).cloned();
        let user = user.or(&old.clone().unwrap_or_default());
        if old.as_ref() == Some(&user) {
            return Ok(());
        }
        self.state.apply(Effect::User(Box::new(key), Some(Box::new(user))));
        if safe_threshold.is_some_and(|threshold| threshold > 1.0) {
            self.intake.warnings.push(format!(
                "user {name:?}: a safe_threshold above 1 protects more than the guarantee, so another user's may go unmet"
            ));
        }
        Ok(())
    }
}
