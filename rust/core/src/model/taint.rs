//! Taints, which keep work off a node, and tolerations, which let it on. They mean what they do in
//! Kubernetes.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{At, MAX_RULES, Name, Result, Text, check_name, require};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a Taint")]
pub struct Taint {
    pub key: Name,
    #[serde(default)]
    pub value: Text,
    #[serde(default)]
    pub effect: TaintEffect,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TaintEffect {
    /// No new work.
    #[default]
    NoSchedule,
    /// It only lowers the node's score.
    PreferNoSchedule,
    /// No new work, and running work must leave.
    NoExecute,
}

/// A part that is left out matches any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a Toleration")]
pub struct Toleration {
    pub key: Option<Name>,
    pub value: Option<Text>,
    pub effect: Option<TaintEffect>,
}

impl Taint {
    pub fn check_all(taints: &[Self]) -> Result<()> {
        require!(
            taints.len() <= MAX_RULES,
            "taints",
            "must be at most {MAX_RULES}"
        );
        for (row, taint) in taints.iter().enumerate() {
            check_name(&taint.key, "key").at(("taints", row))?;
            let is_alike = |other: &Self| other.key == taint.key && other.effect == taint.effect;
            require!(
                !taints[..row].iter().any(is_alike),
                ("taints", row),
                "{:?} is given twice with the effect {:?}",
                taint.key,
                taint.effect
            );
        }
        Ok(())
    }

    pub fn is_tolerated(&self, tolerations: &[Toleration]) -> bool {
        tolerations.iter().any(|Toleration { key, value, effect }| {
            key.as_ref().is_none_or(|key| *key == self.key)
                && value.as_ref().is_none_or(|value| *value == self.value)
                && effect.is_none_or(|effect| effect == self.effect)
        })
    }
}

impl Toleration {
    pub fn check_all(tolerations: &[Self]) -> Result<()> {
        require!(
            tolerations.len() <= MAX_RULES,
            "tolerations",
            "must be at most {MAX_RULES}"
        );
        for (row, toleration) in tolerations.iter().enumerate() {
            match &toleration.key {
                Some(key) => check_name(key, "key").at(("tolerations", row))?,
                None => {
                    require!(
                        toleration.value.is_none(),
                        ("tolerations", row, "value"),
                        "needs a key"
                    );
                }
            }
        }
        Ok(())
    }
}

/// As `kubectl taint` takes it.
impl fmt::Display for Taint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(
            out,
            "{}{equals}{}:{:?}",
            self.key, &*self.value, self.effect
        )
    }
}
