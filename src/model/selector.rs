//! Label selectors.

mod syntax;

pub use syntax::{SyntaxError, check_key, check_subdomain, check_value};

use super::{Labels, Name};

/// Requirements that must all hold. With none, everything matches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selector {
    pub requirements: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    pub key: Name,
    pub operator: Operator,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    In(Vec<Name>),
    NotIn(Vec<Name>),
    Exists,
    DoesNotExist,
    GreaterThan(i64),
    LessThan(i64),
}

impl Requirement {
    pub fn one_of(key: &str, values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { key: key.into(), operator: Operator::In(values.into_iter().map(|it| it.as_ref().into()).collect()) }
    }
}

impl Selector {
    /// Matches the objects whose label `key` has one of these values.
    pub fn one_of(key: &str, values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { requirements: vec![Requirement::one_of(key, values)] }
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.requirements.iter().all(|wanted| wanted.operator.accepts(labels.get(&wanted.key)))
    }
}

impl Operator {
    /// Whether a label with this value, or an absent one, passes.
    pub fn accepts(&self, value: Option<&str>) -> bool {
        let among = |values: &[Name]| values.iter().any(|listed| Some(&**listed) == value);
        let number = || value.and_then(|text| text.parse::<i64>().ok());
        match self {
            Self::In(values) => among(values),
            Self::NotIn(values) => !among(values),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::GreaterThan(bound) => number().is_some_and(|number| number > *bound),
            Self::LessThan(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

#[cfg(test)]
mod tests;
