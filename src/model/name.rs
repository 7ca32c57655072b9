//! How objects are named and identified.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

/// Shared text, cheap to clone.
pub type Name = Arc<str>;

/// An object's identity. Names are reused; UIDs are not.
pub type Uid = Arc<str>;

/// The name of a namespaced object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectName {
    pub namespace: Name,
    pub name: Name,
}

impl ObjectName {
    pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
