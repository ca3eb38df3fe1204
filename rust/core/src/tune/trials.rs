//! Which options to try, in the order of their cost, and which of them are the best so far.
//!
//! Refining ranks by exact distance, so it keeps every true neighbour among its candidates. One search
//! for many candidates therefore measures every `refine_factor`, and reads no vector.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::limits;
use crate::kinds::vector::cost::CostModel;

const MOST_REFINE_FACTOR: usize = 96;
/// A round's latency is paid once for all, but those after the first success may be wasted.
const TRIALS_AT_ONCE: usize = 4;

/// The options of one search. `ef` is for graphs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Trial {
    pub nprobes: usize,
    pub ef: Option<usize>,
}

impl Trial {
    /// Those that its candidates allow, ascending. 1 stands for none.
    pub fn refine_factors(&self, limit: usize) -> Vec<usize> {
        let candidates = self.ef.unwrap_or(limits::SEARCH_ROWS.most - 1);
        ladder((candidates / limit).min(MOST_REFINE_FACTOR), 2)
    }
}

/// The recalls of some queries.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Recalls {
    count: f64,
    sum: f64,
    squares: f64,
}

impl Recalls {
    pub fn of(found: usize, wanted: usize) -> Self {
        let recall = found as f64 / wanted as f64;
        Self {
            count: 1.0,
            sum: recall,
            squares: recall * recall,
        }
    }

    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.sum += other.sum;
        self.squares += other.squares;
    }

    pub fn mean(&self) -> f64 {
        self.sum / self.count
    }

    /// With a standard error to spare, since the cheapest of many options that pass was often lucky.
    pub fn reach(&self, target: f64) -> bool {
        let variance = (self.squares / self.count - self.mean().powi(2)).max(0.0);
        self.mean() - (variance / self.count).sqrt() >= target
    }
}

/// Options that were measured.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Choice {
    pub options: BTreeMap<String, usize>,
    pub recalls: Recalls,
    cost: u64,
}

/// What the trials so far have shown.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Progress {
    costs: CostModel,
    limit: usize,
    target: f64,
    /// How many of [`Self::all`] have been handed out.
    tried: usize,
    /// The cheapest that reaches the target, or else that of the greatest recall.
    pub best: Option<Choice>,
}

impl Progress {
    pub fn new(costs: CostModel, limit: usize, target: f64) -> Self {
        Self {
            costs,
            limit,
            target,
            tried: 0,
            best: None,
        }
    }

    pub fn has_reached(&self) -> bool {
        (self.best.as_ref()).is_some_and(|best| best.recalls.reach(self.target))
    }

    /// The next round's trials. There are none once probing alone would cost more than the best.
    pub fn next_trials(&mut self) -> Vec<Trial> {
        let best = self.best.as_ref().filter(|_| self.has_reached());
        let bound = best.map_or(u64::MAX, |best| best.cost);
        let left = self.all().into_iter().skip(self.tried);
        let cheaper = left.take_while(|trial| self.probing_cost(trial) < bound);
        let next: Vec<Trial> = cheaper.take(TRIALS_AT_ONCE).collect();
        self.tried += next.len();
        next
    }

    /// `recalls` are those of all queries, for each of the trial's refine factors.
    pub fn record(&mut self, trial: Trial, recalls: Vec<Recalls>) {
        for (factor, recalls) in trial.refine_factors(self.limit).into_iter().zip(recalls) {
            let factor = (factor > 1).then_some(factor);
            let options = [
                ("nprobes", Some(trial.nprobes)),
                ("refine_factor", factor),
                ("ef", trial.ef),
            ];
            let options = options.map(|(name, value)| Some((name.to_string(), value?)));
            let refining = self.costs.of_refining(self.limit * factor.unwrap_or(0));
            let choice = Choice {
                options: options.into_iter().flatten().collect(),
                recalls,
                cost: self.probing_cost(&trial) + refining,
            };
            if (self.best.as_ref()).is_none_or(|best| self.rank(&choice) < self.rank(best)) {
                self.best = Some(choice);
            }
        }
    }

    /// The lower, the better.
    fn rank(&self, choice: &Choice) -> (f64, u64) {
        match choice.recalls.reach(self.target) {
            true => (-1.0, choice.cost),
            false => (1.0 - choice.recalls.mean(), choice.cost),
        }
    }

    fn probing_cost(&self, trial: &Trial) -> u64 {
        self.costs.of_probing(trial.nprobes, trial.ef)
    }

    fn all(&self) -> Vec<Trial> {
        let widest = ((limits::SEARCH_ROWS.most - 1) / self.limit).min(MOST_REFINE_FACTOR);
        let breadths = ladder(widest, 2).into_iter();
        let efs: Vec<Option<usize>> = match self.costs.has_graphs {
            true => breadths.map(|times| Some(times * self.limit)).collect(),
            false => vec![None],
        };
        let mut all = Vec::new();
        for nprobes in ladder(self.costs.most_probes(), 4) {
            all.extend(efs.iter().map(|&ef| Trial { nprobes, ef }));
        }
        all.sort_by_key(|trial| self.probing_cost(trial));
        all
    }
}

/// Whole numbers from 1 to `most`, with so many equal steps from each power of two to the next.
fn ladder(most: usize, steps: usize) -> Vec<usize> {
    let next = |&rung: &usize| {
        let step = ((1 << rung.ilog2()) / steps).max(1);
        (rung < most).then(|| (rung + step).min(most))
    };
    std::iter::successors(Some(1), next).collect()
}
