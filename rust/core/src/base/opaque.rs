//! A value that passes through code which does not know its type.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::error::{Error, Result};

/// A value that a family writes into a plan or a result and alone reads back.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Opaque(Value);

impl Opaque {
    pub fn new(value: &impl Serialize) -> Result<Self> {
        Ok(Self(serde_json::to_value(value)?))
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.0).map_err(|error| {
            Error::invalid(format!("the plan or result does not fit its kind: {error}"))
        })
    }
}
