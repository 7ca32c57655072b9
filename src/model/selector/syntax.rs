//! kubectl's text form of a selector, and Kubernetes' rules for the names in one.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Operator, Requirement, Selector};
use crate::model::Name;

/// A piece of text, and the rule that it breaks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} {rule}")]
pub struct SyntaxError {
    text: String,
    rule: &'static str,
}

impl SyntaxError {
    pub fn new(text: &str, rule: &'static str) -> Self {
        let text = text.chars().take(80).collect();
        Self { text, rule }
    }
}

fn is_word(text: &str, edge: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || inner.contains(c))
}

/// A label's value, which may be empty.
pub fn check_value(value: &str) -> Result<(), SyntaxError> {
    if value.len() > 63 {
        Err(SyntaxError::new(value, "is longer than 63 characters"))
    } else if value.is_empty() || is_word(value, |c| c.is_ascii_alphanumeric(), "-_.") {
        Ok(())
    } else {
        Err(SyntaxError::new(value, "must be letters, digits, '-', '_' and '.', with a letter or digit at each end"))
    }
}

/// An object's name, or the prefix of a key.
pub fn check_subdomain(name: &str) -> Result<(), SyntaxError> {
    let is_label = |label| is_word(label, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-");
    if name.len() > 253 {
        Err(SyntaxError::new(name, "is longer than 253 characters"))
    } else if name.split('.').all(is_label) {
        Ok(())
    } else {
        Err(SyntaxError::new(
            name,
            "must be lower-case letters, digits, '-' and '.', with a letter or digit at each end",
        ))
    }
}

/// The key of a label, a taint or a resource: `name` or `prefix/name`.
pub fn check_key(key: &str) -> Result<(), SyntaxError> {
    let name = match key.split_once('/') {
        Some((prefix, name)) => check_subdomain(prefix).map(|()| name)?,
        None => key,
    };
    if name.is_empty() {
        return Err(SyntaxError::new(key, "lacks a name"));
    }
    check_value(name)
}

/// The only white space that Kubernetes skips.
const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

impl FromStr for Selector {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        if text.trim_matches(SPACE).is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let between_requirements = |c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        };
        let requirements = text
            .split(between_requirements)
            .map(|part| match part.trim_matches(SPACE) {
                "" => Err(SyntaxError::new(text, "has a stray comma")),
                part => parse_requirement(part),
            })
            .collect::<Result<_, _>>()?;
        Ok(Self { requirements })
    }
}

fn parse_requirement(text: &str) -> Result<Requirement, SyntaxError> {
    let (negated, rest) = match text.strip_prefix('!') {
        Some(rest) => (true, rest.trim_start_matches(SPACE)),
        None => (false, text),
    };
    let key_end = rest.find(|c| SPACE.contains(&c) || "=!<>(".contains(c));
    let (key, rest) = rest.split_at(key_end.unwrap_or(rest.len()));
    let rest = rest.trim_start_matches(SPACE);
    let malformed = || {
        SyntaxError::new(text, "is not of the form key=value, key!=value, key in (a,b), key notin (a,b), key or !key")
    };
    if key.is_empty() || key.ends_with(':') {
        return Err(malformed());
    }
    check_key(key)?;

    let after = |symbol| rest.strip_prefix(symbol);
    let set = |text: &str| -> Result<Vec<Name>, SyntaxError> {
        let inside = text.trim_start_matches(SPACE).strip_prefix('(');
        let inside = inside.and_then(|inside| inside.strip_suffix(')'));
        inside.ok_or_else(malformed)?.split(',').map(parse_value).collect()
    };
    let operator = if negated {
        rest.is_empty().then_some(Operator::DoesNotExist).ok_or_else(malformed)?
    } else if rest.is_empty() {
        Operator::Exists
    } else if let Some(value) = after("==").or(after("=")) {
        Operator::In(vec![parse_value(value)?])
    } else if let Some(value) = after("!=") {
        Operator::NotIn(vec![parse_value(value)?])
    } else if let Some(bound) = after(">") {
        Operator::GreaterThan(parse_bound(bound)?)
    } else if let Some(bound) = after("<") {
        Operator::LessThan(parse_bound(bound)?)
    } else if let Some(values) = after("in") {
        Operator::In(set(values)?)
    } else if let Some(values) = after("notin") {
        Operator::NotIn(set(values)?)
    } else {
        return Err(malformed());
    };
    let key = key.into();
    Ok(Requirement { key, operator })
}

fn parse_value(text: &str) -> Result<Name, SyntaxError> {
    let value = text.trim_matches(SPACE);
    check_value(value).map(|()| value.into())
}

/// A bound must also be a label value, so it has no sign.
fn parse_bound(text: &str) -> Result<i64, SyntaxError> {
    let bound = parse_value(text)?;
    bound.parse().map_err(|_| SyntaxError::new(&bound, "must be a whole number after > or <"))
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        match &self.operator {
            Operator::In(values) if values.len() == 1 => write!(f, "{key}={}", values[0]),
            Operator::NotIn(values) if values.len() == 1 => write!(f, "{key}!={}", values[0]),
            Operator::In(values) => write!(f, "{key} in ({})", values.join(",")),
            Operator::NotIn(values) => write!(f, "{key} notin ({})", values.join(",")),
            Operator::Exists => write!(f, "{key}"),
            Operator::DoesNotExist => write!(f, "!{key}"),
            Operator::GreaterThan(bound) => write!(f, "{key}>{bound}"),
            Operator::LessThan(bound) => write!(f, "{key}<{bound}"),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<String> = self.requirements.iter().map(ToString::to_string).collect();
        f.write_str(&parts.join(","))
    }
}

impl Serialize for Selector {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Selector {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
