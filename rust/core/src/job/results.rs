//! Puts the results of numbered tasks in order, and refuses lost, repeated and foreign ones.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::base::error::{Error, Result, numbered};

/// What one numbered task of a search or a training found.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Tagged<T> {
    plan: Uuid,
    task: usize,
    value: T,
}

impl<T> Tagged<T> {
    pub fn new(plan: Uuid, task: usize, value: T) -> Self {
        Self { plan, task, value }
    }
}

/// What each of the `count` tasks of the plan `id` found, once and in order.
pub(crate) fn in_order<T: Clone>(
    id: Uuid,
    count: usize,
    found: impl Iterator<Item = Tagged<T>>,
) -> Result<Vec<T>> {
    let mut slots = vec![None; count];
    for Tagged { plan, task, value } in found {
        check_owner("task", task, (task < count).then_some(id), plan)?;
        fill("task", task, &mut slots[task], value)?;
    }
    all_present("task", 0, slots)
}

pub(crate) fn check_owner(noun: &str, number: usize, plan: Option<Uuid>, own: Uuid) -> Result<()> {
    if plan == Some(own) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the result for {noun} {number} comes from another plan"
    )))
}

pub(crate) fn fill<T>(noun: &str, number: usize, slot: &mut Option<T>, value: T) -> Result<()> {
    match slot.replace(value) {
        None => Ok(()),
        Some(_) => Err(Error::invalid(format!(
            "{noun} {number} is given twice; pass one result for each, from any attempt"
        ))),
    }
}

pub(crate) fn all_present<T>(noun: &str, first: usize, slots: Vec<Option<T>>) -> Result<Vec<T>> {
    let missing = (first..).zip(&slots).filter(|(_, slot)| slot.is_none());
    let missing: Vec<usize> = missing.map(|(number, _)| number).collect();
    if !missing.is_empty() {
        return Err(Error::invalid(format!(
            "the result of {} is missing; every {noun} needs one, an empty one too",
            numbered(noun, missing)
        )));
    }
    Ok(slots.into_iter().flatten().collect())
}

pub(crate) fn decode_all<T>(
    results: Vec<Vec<u8>>,
    decode: fn(&[u8]) -> Result<T>,
) -> Result<Vec<T>> {
    results.into_iter().map(|bytes| decode(&bytes)).collect()
}
