//! Why a configuration was refused.

use std::fmt;

use serde::{Serialize, de};

use crate::model;

/// One mistake. Users' text in it is quoted and escaped, so it is one line and safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
pub struct ConfigError {
    pub line: Option<u64>,
    /// The path from the root, such as `agents[0].taint.after`; empty for the whole document.
    pub key: String,
    pub cause: String,
    pub suggestion: Option<String>,
}

impl ConfigError {
    pub fn new(cause: impl fmt::Display) -> Self {
        Self { line: None, key: String::new(), cause: cause.to_string(), suggestion: None }
    }

    pub(super) fn unknown_key(key: &str, known: &[&str]) -> Self {
        Self::new("unknown key").suggest_among(key, known)
    }

    pub fn suggest(mut self, suggestion: impl Into<String>) -> Self {
        self.suggestion = Some(suggestion.into());
        self
    }

    /// Suggests the name that `typed` was meant to be, or else lists them all.
    pub fn suggest_among(self, typed: &str, names: &[&str]) -> Self {
        match nearest(typed, names.iter().copied()) {
            Some(name) => self.suggest(format!("did you mean {name}?")),
            None => self.suggest(format!("expected one of {}", names.join(", "))),
        }
    }
}

/// The name that `typed` was probably meant to be.
pub(super) fn nearest<'n>(typed: &str, names: impl Iterator<Item = &'n str>) -> Option<&'n str> {
    let plain = |name: &str| -> String {
        let letters = name.chars().filter(|c| c.is_alphanumeric());
        letters.take(80).collect::<String>().to_lowercase()
    };
    let typed = plain(typed);
    let likeness = |name: &str| strsim::jaro_winkler(&typed, &plain(name));
    names.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|name| likeness(name) > 0.82)
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        if !self.key.is_empty() {
            write!(f, "{}: ", self.key)?;
        }
        f.write_str(&self.cause)?;
        self.suggestion.iter().try_for_each(|suggestion| write!(f, "; {suggestion}"))
    }
}

/// These errors have no place yet. [`super::yaml::Field::read`] adds the line and the key.
impl de::Error for ConfigError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        let message = message.to_string();
        message.split_once('\n').map_or_else(|| Self::new(&message), |(cause, hint)| Self::new(cause).suggest(hint))
    }

    fn unknown_field(key: &str, known: &'static [&'static str]) -> Self {
        Self::unknown_key(key, known)
    }

    fn missing_field(key: &'static str) -> Self {
        Self::new(format!("the key {key} is missing"))
    }
}

/// serde lets a reader return only a message, so the hint travels as the message's second line.
pub(super) fn with_hint<E: de::Error>(cause: impl fmt::Display, hint: impl fmt::Display) -> E {
    E::custom(format!("{cause}\n{hint}"))
}

pub(super) fn check_count<E: de::Error>(count: usize, most: usize) -> Result<(), E> {
    if count > most { Err(E::custom(format!("has {count} entries; the limit is {most}"))) } else { Ok(()) }
}

/// Users' text for a message: cut short, with nothing that a terminal would obey.
pub(super) fn inert(text: &str, most: usize) -> String {
    model::inert(text.chars().take(most).collect::<String>())
}
