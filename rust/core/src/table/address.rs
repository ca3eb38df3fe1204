//! How a caller says which table is meant: by a location or a name, with a branch and a version.

use lance::Dataset;
use lance::dataset::refs::check_valid_branch;
use serde::Deserialize;

use crate::base::error::{Error, ErrorKind, Result};
use crate::table::catalog::{Namespace, TableLocation, name};
use crate::table::location;
use crate::table::versions::At;

#[derive(Clone, Deserialize)]
#[serde(untagged)]
pub(crate) enum Address {
    Uri {
        uri: String,
    },
    Name {
        name: Vec<String>,
        namespace: Namespace,
    },
    /// A name that someone else looks up, such as a worker's driver.
    Located {
        name: Vec<String>,
        location: TableLocation,
    },
}

/// A table, as the JNI layer is told of it.
#[derive(Clone, Deserialize)]
pub struct Source {
    #[serde(flatten)]
    pub(crate) address: Address,
    /// `None` is the main branch.
    pub(crate) branch: Option<String>,
    /// `None` is the latest version.
    pub(crate) at: Option<At>,
}

impl From<Address> for Source {
    fn from(address: Address) -> Self {
        Self {
            address,
            branch: None,
            at: None,
        }
    }
}

impl Source {
    /// The same text on the driver and on every worker, whether or not they reach the catalog.
    ///
    /// A name's is no location, so a plan for it cannot be committed round its catalog.
    pub(super) fn identity(&self) -> Result<String> {
        self.on_branch(match &self.address {
            Address::Uri { uri } => location::canonical(uri)?,
            Address::Name { name, .. } | Address::Located { name, .. } => {
                format!("namespace:{}", name::text(name))
            }
        })
    }

    /// Where Lance keeps the branch's own manifests, data files and indexes.
    pub(super) fn on_branch(&self, root: String) -> Result<String> {
        let Some(branch) = &self.branch else {
            return Ok(root);
        };
        check_valid_branch(branch)?;
        let (path, query) = location::split_query(&root);
        Ok(format!("{path}/tree/{branch}{query}"))
    }

    /// The location of a table that was given by one.
    pub(super) fn without_catalog(&self) -> Result<TableLocation> {
        let Address::Uri { uri } = &self.address else {
            return Err(Error::internal("the table has a name"));
        };
        Ok(TableLocation {
            uri: location::canonical(uri)?,
            storage_options: Default::default(),
            managed: false,
        })
    }

    /// The version to read, given the latest.
    pub(super) async fn choose(&self, latest: Dataset) -> Result<Dataset> {
        match &self.at {
            Some(at) => Box::pin(at.find(latest)).await,
            None => Ok(latest),
        }
    }

    pub(super) fn check_is_latest(&self) -> Result<()> {
        match self.at {
            None => Ok(()),
            Some(_) => Err(Error::invalid(
                "a version, tag or time is only for reading; leave it out to change the table",
            )),
        }
    }

    pub(super) fn missing(&self) -> Error {
        let cause = match (&self.branch, &self.address) {
            (Some(_), Address::Uri { .. }) => "there is no such branch, or no Lance table here",
            (Some(_), _) => "there is no such branch",
            (None, Address::Uri { .. }) => "there is no Lance table at this path",
            (None, _) => "the catalog has this name, but there is no Lance table at its location",
        };
        Error::new(ErrorKind::NotFound, format!("not found: {cause}"))
    }

    /// How messages name it, unless it is malformed and so may hold a password.
    pub(super) fn label(&self) -> Option<String> {
        let table = match &self.address {
            Address::Uri { uri } => location::canonical(uri).ok()?,
            Address::Name { name, .. } | Address::Located { name, .. } => {
                name::check(name).ok()?;
                name::text(name)
            }
        };
        Some(match &self.branch {
            Some(branch) => format!("table {table}, branch '{branch}'"),
            None => format!("table {table}"),
        })
    }
}
