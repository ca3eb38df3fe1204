//! What the checks of a committed index find.

use serde::{Deserialize, Serialize};

use crate::base::opaque::Opaque;

const MOST_FAULTS: usize = 20;

/// What a check found.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Findings {
    pub faults: Vec<String>,
    pub notes: Vec<String>,
    /// What the family's conclusion needs.
    pub evidence: Opaque,
}

impl Findings {
    pub fn fault(&mut self, fault: impl Into<String>) {
        if self.faults.len() < MOST_FAULTS {
            self.faults.push(fault.into());
        }
    }

    pub fn merge(&mut self, other: Self) {
        for fault in other.faults {
            if !self.faults.contains(&fault) {
                self.fault(fault);
            }
        }
        for note in other.notes {
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
    }
}
