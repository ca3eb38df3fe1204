//! What is asked of a namespace: to list, create and drop, and to find a table.

use std::fmt;

use lance_namespace::models::{
    CreateNamespaceRequest, DeclareTableRequest, DescribeTableRequest, DropNamespaceRequest,
    DropTableRequest, ListNamespacesRequest, ListTablesRequest, NamespaceExistsRequest,
};

use super::namespace::Client;
use super::{Namespace, TableLocation, name};
use crate::base::error::{Error, ErrorKind, Result};
use crate::table::storage::overlaid;

/// Builds a request of which only the id, and any fields that follow, differ from the default.
macro_rules! request {
    ($type:ident, $id:expr $(, $field:ident: $value:expr)*) => {
        $type { id: Some($id.to_vec()), $($field: $value,)* ..Default::default() }
    };
}

impl Namespace {
    /// The names of the namespaces in `parent`.
    pub async fn list_namespaces(&self, parent: &[String]) -> Result<Vec<String>> {
        self.list(parent, |client, page| async move {
            let request = request!(ListNamespacesRequest, parent, page_token: page);
            let reply = client.list_namespaces(request).await?;
            Ok((reply.namespaces, reply.page_token))
        })
        .await
    }

    /// The names of the tables in `parent`.
    pub async fn list_tables(&self, parent: &[String]) -> Result<Vec<String>> {
        self.list(parent, |client, page| async move {
            let request = request!(ListTablesRequest, parent, page_token: page);
            let reply = client.list_tables(request).await?;
            Ok((reply.tables, reply.page_token))
        })
        .await
    }

    async fn list<F>(
        &self,
        parent: &[String],
        read_page: impl Fn(Client, Option<String>) -> F,
    ) -> Result<Vec<String>>
    where
        F: Future<Output = lance::Result<(Vec<String>, Option<String>)>>,
    {
        // A `dir` namespace lists nothing in one that is missing.
        self.check_namespace(parent).await?;
        let (mut names, mut page) = (Vec::new(), None);
        loop {
            let (more, next) = self.read(|client| read_page(client, page.clone())).await?;
            names.extend(more);
            if next == page || next.as_deref().is_none_or(str::is_empty) {
                return Ok(names);
            }
            page = next;
        }
    }

    /// Fails with [`NotFound`](ErrorKind::NotFound) unless the catalog has this namespace.
    pub async fn check_namespace(&self, id: &[String]) -> Result<()> {
        self.check_id(id)?;
        if id.is_empty() {
            return Ok(());
        }
        let exists = self.read(|client| async move {
            let request = request!(NamespaceExistsRequest, id);
            client.namespace_exists(request).await
        });
        match exists.await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(self.has_no(format_args!("namespace {}", name::text(id))))
            }
            other => other,
        }
    }

    /// Creates a namespace in one that exists.
    pub async fn create_namespace(&self, id: &[String]) -> Result<()> {
        self.check_id(id)?;
        let request = request!(CreateNamespaceRequest, id);
        let create = self.ask(|client| async move { client.create_namespace(request).await });
        create.await.map(drop)
    }

    /// Drops a namespace, which must be empty.
    pub async fn drop_namespace(&self, id: &[String]) -> Result<()> {
        self.check_id(id)?;
        let request = request!(DropNamespaceRequest, id);
        let dropped = self.ask(|client| async move { client.drop_namespace(request).await });
        dropped.await.map(drop)
    }

    /// Drops a table, and has the catalog delete its files.
    pub async fn drop_table(&self, id: &[String]) -> Result<()> {
        self.locate(id).await?;
        let request = request!(DropTableRequest, id);
        let dropped = self.ask(|client| async move { client.drop_table(request).await });
        dropped.await.map(drop)
    }

    /// Asks where a table is, and for its keys.
    pub async fn locate(&self, id: &[String]) -> Result<TableLocation> {
        let parent = self.parent_of(id)?;
        let described = self.read(|client| async move {
            let request = request!(DescribeTableRequest, id, vend_credentials: Some(true));
            client.describe_table(request).await
        });
        let table = match described.await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(match self.check_namespace(parent).await {
                    Err(error) if error.kind() == ErrorKind::NotFound => error,
                    _ => self.has_no(format_args!("table {}", name::text(id))),
                });
            }
            other => other?,
        };
        let vended = table.storage_options.unwrap_or_default();
        self.secrets.add_among(&vended);
        let location = TableLocation {
            uri: table.location.unwrap_or_default(),
            storage_options: overlaid(self.storage_options(), vended),
            managed: table.managed_versioning == Some(true),
        };
        location.canonical().map_err(|error| error.at(self.label()))
    }

    /// Has the catalog give a name a place, unless it has one.
    pub(crate) async fn declare(&self, id: &[String]) -> Result<()> {
        // A `dir` namespace would declare a table in one that is missing.
        self.check_namespace(self.parent_of(id)?).await?;
        let request = request!(DeclareTableRequest, id, vend_credentials: Some(false));
        match (self.ask(|client| async move { client.declare_table(request).await })).await {
            Err(e) if matches!(e.kind(), ErrorKind::AlreadyExists | ErrorKind::Conflict) => Ok(()),
            declared => declared.map(drop),
        }
    }

    fn check_id(&self, id: &[String]) -> Result<()> {
        name::check(id)?;
        let delimiter = self.delimiter();
        if id.iter().any(|part| part.contains(delimiter)) {
            return Err(Error::invalid(format!(
                "a part of a name cannot hold '{delimiter}', with which the catalog joins them"
            )));
        }
        Ok(())
    }

    fn parent_of<'a>(&self, table: &'a [String]) -> Result<&'a [String]> {
        self.check_id(table)?;
        let parent = table.split_last().map(|(_, parent)| parent);
        parent.ok_or_else(|| Error::invalid("the table's name is empty"))
    }

    fn has_no(&self, what: fmt::Arguments) -> Error {
        let message = format!("not found: {} has no {what}", self.label());
        Error::new(ErrorKind::NotFound, message)
    }
}
