//! Tables by name: Lance namespaces, the keys that they vend and the commits that they manage.

mod locator;
mod managed;
pub(super) mod name;
mod namespace;
mod replies;
mod requests;

pub use self::locator::TableLocation;
pub(super) use self::locator::{Locator, expiry_of};
pub(super) use self::managed::Managed;
pub use self::namespace::Namespace;
