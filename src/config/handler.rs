//! The handlers, which say where an agent's health is read.

use std::{fmt, time::Duration};

use humantime::format_duration;
use serde::{Deserialize, Deserializer, de::Error};
use strum::VariantNames;

use super::{
    Field, Parsed,
    values::{self, parsed},
};
use crate::model::{
    Kind, Name, ObjectName, Selector, Status,
    selector::{SyntaxError, check_subdomain},
};

/// An agent's handlers, in the order of [`Handler`]'s variants and none twice.
#[derive(Clone, Debug, PartialEq)]
pub struct Handlers {
    /// A renamed agent is recognised by this one.
    pub first: Handler,
    pub rest: Vec<Handler>,
}

/// Each variant is a key of an agent.
#[derive(Clone, Debug, PartialEq, Deserialize, VariantNames)]
#[serde(deny_unknown_fields, rename_all = "camelCase", rename_all_fields = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum Handler {
    DaemonSet(#[serde(deserialize_with = "values::object_name")] ObjectName),
    Pods {
        #[serde(deserialize_with = "values::namespace")]
        namespace: Name,
        #[serde(deserialize_with = "values::agent_selector")]
        selector: Selector,
    },
    Condition {
        #[serde(rename = "type", deserialize_with = "values::key")]
        kind: Name,
        #[serde(deserialize_with = "values::status")]
        healthy: Status,
        #[serde(default, deserialize_with = "max_age")]
        max_age: Option<Duration>,
    },
    /// [`resource`] reads it, since it may be a name or a mapping.
    Resource(#[serde(skip)] ResourceRule),
    CsiDriver(#[serde(deserialize_with = "driver")] Name),
    DeviceDriver(#[serde(deserialize_with = "driver")] Name),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceRule {
    pub name: Name,
    pub expect: Option<Expect>,
}

/// How many of a resource a node should have.
#[derive(Clone, Debug, PartialEq)]
pub enum Expect {
    Count(u32),
    /// The node's label with this key has the number.
    Label(Name),
}

/// The handlers' keys stand among the agent's own. serde's `flatten` would lose the lines under them.
pub(super) fn handlers(agent: &Field) -> Parsed<Handlers> {
    if let (Some(_), Some(pods)) = (agent.get("daemonSet"), agent.get("pods")) {
        return Err(pods.error("the agent also has daemonSet, and only one handler can say which pod is the agent"));
    }
    let read = |key: &&'static str| {
        let field = agent.get(key)?;
        Some(if *key == "resource" { resource(field).map(Handler::Resource) } else { field.variant(key) })
    };
    let mut given = Handler::VARIANTS.iter().filter_map(read);
    let missing =
        || agent.error("the agent has no handler").suggest(format!("add one of {}", Handler::VARIANTS.join(", ")));
    Ok(Handlers { first: given.next().ok_or_else(missing)??, rest: given.collect::<Parsed<_>>()? })
}

fn resource(field: Field) -> Parsed<ResourceRule> {
    if field.entries().is_err() {
        return Ok(ResourceRule { name: field.read(values::key)?, expect: None });
    }
    field.allow_keys(&["name", "expect"])?;
    Ok(ResourceRule { name: field.required("name", values::key)?, expect: field.optional("expect", expect)? })
}

fn expect(field: Field) -> Parsed<Expect> {
    if field.entries().is_ok() {
        field.allow_keys(&["label"])?;
        return field.required("label", values::key).map(Expect::Label);
    }
    parsed(field, "a number, or {label: KEY}", |text| match text.parse::<f64>() {
        Ok(count @ 1.0..=1e9) if count.fract() == 0.0 => Ok(Expect::Count(count as u32)),
        _ => Err(SyntaxError::new(text, "is neither a whole number from 1 up nor {label: KEY}")),
    })
}

fn max_age<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    match values::duration(input)? {
        age if age < Duration::from_secs(1) => Err(Error::custom("must be at least 1s")),
        age => Ok(Some(age)),
    }
}

/// Unlike an object's name, a driver's may have capitals.
pub(super) fn driver<'de, D: Deserializer<'de>, T: From<Name>>(input: D) -> Result<T, D::Error> {
    parsed(input, "a driver's name", |text| {
        check_subdomain(&text.to_ascii_lowercase()).map(|()| Name::from(text).into())
    })
}

impl Handlers {
    pub fn iter(&self) -> impl Iterator<Item = &Handler> + Clone {
        [&self.first].into_iter().chain(&self.rest)
    }

    pub fn resource(&self) -> Option<&ResourceRule> {
        self.iter().find_map(|handler| if let Handler::Resource(rule) = handler { Some(rule) } else { None })
    }
}

impl From<Handler> for Handlers {
    fn from(first: Handler) -> Self {
        Self { first, rest: Vec::new() }
    }
}

impl Handler {
    /// The handler's key in the configuration.
    pub fn key(&self) -> &'static str {
        match self {
            Self::DaemonSet(_) => "daemonSet",
            Self::Pods { .. } => "pods",
            Self::Condition { .. } => "condition",
            Self::Resource(_) => "resource",
            Self::CsiDriver(_) => "csiDriver",
            Self::DeviceDriver(_) => "deviceDriver",
        }
    }

    /// The namespace of the agent's pods, for a handler that reads pods.
    pub fn pods_namespace(&self) -> Option<&Name> {
        match self {
            Self::DaemonSet(set) => Some(&set.namespace),
            Self::Pods { namespace, .. } => Some(namespace),
            _ => None,
        }
    }

    /// The kind that is watched only for this handler.
    pub fn kind(&self) -> Option<Kind> {
        match self {
            Self::CsiDriver(_) => Some(Kind::CsiNode),
            Self::DeviceDriver(_) => Some(Kind::ResourceSlice),
            _ => None,
        }
    }

    /// What the handler reads, without `expect` and `maxAge`. A fingerprint of this text is stored.
    pub fn source(&self) -> String {
        let what = match self {
            Self::DaemonSet(name) => name.to_string(),
            Self::Pods { namespace, selector } => format!("{selector} in {namespace}"),
            Self::Condition { kind, healthy, .. } => format!("{kind}={healthy}"),
            Self::Resource(ResourceRule { name, .. }) | Self::CsiDriver(name) | Self::DeviceDriver(name) => {
                name.to_string()
            }
        };
        format!("{} {what}", self.key())
    }
}

impl fmt::Display for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source())?;
        match self {
            Self::Condition { max_age: Some(age), .. } => write!(f, ", at most {} old", format_duration(*age)),
            Self::Resource(ResourceRule { expect: Some(Expect::Count(count)), .. }) => write!(f, ", expecting {count}"),
            Self::Resource(ResourceRule { expect: Some(Expect::Label(key)), .. }) => {
                write!(f, ", expecting label {key}")
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Handlers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(Handler::to_string).collect::<Vec<_>>().join(" and "))
    }
}
