//! Keeps the best node that a search has found so far.

use super::scanner::NodeSink;
use crate::model::NodeId;
use crate::rules::{NodeScore, NodeScorer, TotalScore};

/// The best node so far, by its total score.
pub struct BestNode<'a> {
    scorer: NodeScorer<'a>,
    /// The most that the score terms can add for any node that a search offers.
    max_terms: i64,
    total: TotalScore,
    /// What a node must score, before its terms, to have a chance of beating `total`.
    threshold: NodeScore,
    /// The work done, where considering one node counts 1.
    pub effort: usize,
}

impl<'a> BestNode<'a> {
    /// The caller must consider the preferred nodes itself, because a search may prune them.
    pub fn new(scorer: NodeScorer<'a>) -> Self {
        Self {
            scorer,
            max_terms: scorer.max_terms_unless_preferred(),
            total: TotalScore::LOWEST,
            threshold: NodeScore::LOWEST,
            effort: 0,
        }
    }

    /// Takes a node that fits, if the count limits allow it and it is the best so far.
    pub fn consider(&mut self, score: NodeScore) {
        self.effort += 1;
        if let Some(terms) = self.scorer.terms(score.node()) {
            self.total = self.total.max(score.plus(terms));
            self.threshold = self.total.threshold(self.max_terms);
        }
    }

    pub fn node(&self) -> Option<NodeId> {
        self.total.node()
    }
}

impl NodeSink for BestNode<'_> {
    fn threshold(&self) -> NodeScore {
        self.threshold
    }

    fn offer(&mut self, score: NodeScore) {
        self.consider(score);
    }

    /// Seeing a node twice does not change a maximum.
    fn restart(&mut self) {}
}
