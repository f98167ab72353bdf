//! Checks one level's constraints, affinities and spreads, and sorts them by who applies them.

use crate::matching::{Rule, Test};
use crate::model::{
    AffinitySpec, At, ConstraintSpec, MAX_RULES, Result, SpreadSpec, Target, require,
};
use crate::state::CountRuleKind;

/// Input that is accepted, but can only be a slip.
pub type Warning = String;

#[derive(Default)]
pub struct Rules {
    /// Those that a node's description decides.
    pub tests: Vec<ConstraintSpec>,
    pub is_about_devices: bool,
    /// Those that count copies, by a property or by node.
    pub limits: Vec<(Option<Target>, CountRuleKind)>,
    pub spread_by: Vec<Target>,
    pub warnings: Vec<Warning>,
}

impl Rules {
    pub fn parse(
        constraints: &[ConstraintSpec],
        affinities: &[AffinitySpec],
        spreads: &[SpreadSpec],
    ) -> Result<Self> {
        require!(constraints.len() <= MAX_RULES, "constraints", "must be at most {MAX_RULES}");
        let mut rules = Self::default();
        for (row, spec) in constraints.iter().enumerate() {
            let (property, kind) = match Rule::parse(spec).at_row("constraints", row)? {
                Rule::Test(test) => {
                    rules.mind_test(&test);
                    rules.is_about_devices |= test.is_about_devices();
                    rules.tests.push(spec.clone());
                    continue;
                }
                Rule::DistinctHosts(false) => continue,
                Rule::DistinctHosts(true) => (None, CountRuleKind::AtMost(1)),
                Rule::DistinctProperty(target, limit) => {
                    (Some(target), CountRuleKind::AtMost(limit))
                }
                Rule::SameProperty(target) => (Some(target), CountRuleKind::Same),
            };
            property.iter().for_each(|target| rules.mind_literal(target));
            rules.limits.push((property, kind));
        }
        for (row, spec) in affinities.iter().enumerate() {
            rules.mind_test(&Test::of_affinity(spec).at_row("affinities", row)?);
        }
        for (row, spec) in spreads.iter().enumerate() {
            let target = Target::property(&spec.attribute).at_row("spreads", row)?;
            rules.mind_literal(&target);
            rules.spread_by.push(target);
        }
        Ok(rules)
    }

    fn mind_test(&mut self, test: &Test) {
        match &test.right {
            Target::Literal(_) => self.mind_literal(&test.left),
            Target::Unknown => self
                .warnings
                .push("a rule's value looks like a ${...} target, but no node can have it".into()),
            _ => {}
        }
    }

    fn mind_literal(&mut self, target: &Target) {
        if let Target::Literal(text) = target {
            let is_known = Target::parse(&format!("${{{text}}}")) != Target::Unknown;
            let meant = if is_known { text.to_string() } else { format!("meta.{text}") };
            self.warnings.push(format!(
                "the attribute {text:?} is plain text, and so the same for every node; did you mean \"${{{meant}}}\"?"
            ));
        }
    }
}
