//! YAML as a tree that remembers each value's line, key path and spelling, for messages that point at a mistake.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, Error as _, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Error, MessageFormatter, Spanned, UserMessageFormatter, budget, options};

use super::error::{ConfigError, check_count, inert};

const MAX_DEPTH: usize = 32;
const MAX_VALUES: usize = 100_000;
const TAGGED: &str = "YAML reads a leading ! as a tag";
const QUOTE_IT: &str = "put the value in quotes";

pub type Parsed<T> = Result<T, ConfigError>;

pub enum Value {
    Null,
    Text(String),
    /// A number or a boolean. Its spelling is read back from the source, so `1.10` stays `1.10`.
    Literal(serde_json::Value),
    List(Vec<Spanned<Value>>),
    Map(Vec<(Spanned<String>, Spanned<Value>)>),
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }
    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }
    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Value, E> {
        Ok(Value::Literal(value.into()))
    }
    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Value, E> {
        Ok(Value::Literal(value.into()))
    }
    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Value, E> {
        Ok(Value::Literal(value.into()))
    }
    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        Ok(Value::Literal(value.into()))
    }
    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.into()))
    }
    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Value::List)
    }
    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry().transpose());
        entries.collect::<Result<_, _>>().map(Value::Map)
    }
}

/// The documents of a file, without the empty ones.
pub struct Documents<'a> {
    source: &'a str,
    roots: Vec<Spanned<Value>>,
}

impl<'a> Documents<'a> {
    pub fn parse(source: &'a str) -> Parsed<Self> {
        let options = options! {
            budget: budget! { max_depth: MAX_DEPTH, max_nodes: MAX_VALUES },
            // An unquoted `!key` selector is a tag on an empty value, which would match everything.
            reject_unsupported_tags: true,
            with_snippet: false,
        };
        let mut roots: Vec<Spanned<Value>> =
            serde_saphyr::from_str_multiple_with_options(source, options).map_err(|error| not_yaml(&error, source))?;
        roots.retain(|root| !matches!(root.value, Value::Null));
        Ok(Self { source, roots })
    }

    pub fn roots(&self) -> Vec<Field<'_>> {
        let source = self.source;
        let field = |node| Field { node, source, path: String::new(), line: node.referenced.line(), role: Role::Plain };
        self.roots.iter().map(field).collect()
    }
}

fn not_yaml(error: &Error, source: &str) -> ConfigError {
    let message = UserMessageFormatter.format_message(error);
    let refusal = match error {
        Error::DuplicateMappingKey { key: Some(key), .. } => {
            ConfigError { key: inert(key, 80), ..ConfigError::new("the key is given twice") }
        }
        Error::UnsupportedTag { .. } => ConfigError::new(TAGGED).suggest(QUOTE_IT),
        // The budget, an alias and the scanner's own depth limit each have a different error.
        _ if ["too complex", "recursion limit"].iter().any(|words| message.contains(words)) => ConfigError::new(
            format!("too complex: the limits are {MAX_DEPTH} levels of nesting and {MAX_VALUES} values"),
        ),
        _ => {
            // A no-break space that was pasted from a web page is invisible, and the parser fails only further down.
            let pasted = source.lines().position(|line| line.contains('\u{a0}'));
            let suggestion = pasted.map(|index| format!("replace the no-break space in line {}", index + 1));
            ConfigError { suggestion, ..ConfigError::new(format!("not valid YAML: {}", inert(&message, 200))) }
        }
    };
    ConfigError { line: error.location().map(|at| at.line()), ..refusal }
}

/// A value, and its place in the file.
#[derive(Clone)]
pub struct Field<'a> {
    node: &'a Spanned<Value>,
    source: &'a str,
    path: String,
    line: u64,
    pub(super) role: Role<'a>,
}

/// How serde is reading a value, which decides the mappings that are valid for a struct.
#[derive(Clone, Copy)]
pub(super) enum Role<'a> {
    Plain,
    Optional,
    /// A struct whose mapping also has these keys.
    Shared {
        before: &'a [&'a str],
        after: &'a [&'a str],
    },
}

impl<'a> Field<'a> {
    pub(super) fn with_role(&self, role: Role<'a>) -> Self {
        Self { role, ..self.clone() }
    }

    pub(super) fn is_top_level(&self) -> bool {
        !self.path.contains(['.', '['])
    }

    /// Places an error here, unless a value further down has already done so.
    pub(super) fn locate(&self, error: ConfigError) -> ConfigError {
        if error.line.is_some() {
            error
        } else {
            ConfigError { line: Some(self.line), key: self.path.clone(), ..error }
        }
    }

    pub fn read<T>(&self, read: impl FnOnce(Self) -> Parsed<T>) -> Parsed<T> {
        read(self.clone()).map_err(|error| self.locate(error))
    }

    pub fn error(&self, cause: impl fmt::Display) -> ConfigError {
        self.locate(ConfigError::new(cause))
    }

    fn expected(&self, shape: &str) -> ConfigError {
        match self.node.value {
            Value::Null => self.error("has no value").suggest(format!("give it {shape}, or remove it")),
            Value::List(_) => self.error(format!("expected {shape}, found a list")),
            Value::Map(_) => self.error(format!("expected {shape}, found a mapping")),
            Value::Text(_) | Value::Literal(_) => {
                let found = inert(self.text().unwrap_or_default(), 80);
                self.error(format!("expected {shape}, found \"{found}\""))
            }
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.node.value, Value::Null)
    }

    pub(super) fn is_list(&self) -> bool {
        matches!(self.node.value, Value::List(_))
    }

    /// Any scalar as it was typed; `shape` names what was wanted.
    pub fn scalar(&self, shape: &str) -> Parsed<&'a str> {
        // The parser drops a lone `!`, which would turn the selector `! gpu` into its opposite.
        if self.source_around().is_some_and(|(before, _)| before.trim_end_matches(' ').ends_with('!')) {
            return Err(self.error(TAGGED).suggest(QUOTE_IT));
        }
        self.text().ok_or_else(|| self.expected(shape))
    }

    /// The source up to this value, and the value as it is spelt there.
    fn source_around(&self) -> Option<(&'a str, &'a str)> {
        let span = self.node.defined.span();
        let (before, rest) = self.source.split_at_checked(usize::try_from(span.byte_offset()?).ok()?)?;
        Some((before, rest.get(..usize::try_from(span.byte_len()?).ok()?)?))
    }

    pub fn text(&self) -> Option<&'a str> {
        match &self.node.value {
            Value::Text(text) => Some(text),
            Value::Literal(_) => self.source_around().map(|(_, spelling)| spelling),
            _ => None,
        }
    }

    /// The value with YAML's own types, for a part of the file that is passed on to Kubernetes.
    pub(super) fn to_json(&self) -> Parsed<serde_json::Value> {
        match &self.node.value {
            Value::Null => Ok(serde_json::Value::Null),
            Value::Text(text) => Ok(text.as_str().into()),
            // Kubernetes' tools read a file mode such as `0755` as octal.
            Value::Literal(_)
                if let Some(Ok(number)) = self
                    .text()
                    .and_then(|text| text.strip_prefix('0'))
                    .map(|digits| u32::from_str_radix(digits, 8)) =>
            {
                Ok(number.into())
            }
            Value::Literal(value) => Ok(value.clone()),
            Value::List(_) => self.items(usize::MAX)?.iter().map(Self::to_json).collect(),
            Value::Map(_) => self.entries()?.iter().map(|(key, field)| Ok((*key, field.to_json()?))).collect(),
        }
    }

    /// How many lines of the file precede this text, if it is a `|` block, whose lines are the file's.
    pub fn block_offset(&self) -> Option<u64> {
        let header = self.source.lines().nth(usize::try_from(self.line).ok()?.checked_sub(1)?)?;
        let (_, value) = header.split_once(':')?;
        value.trim_start().starts_with('|').then_some(self.line)
    }

    pub fn items(&self, most: usize) -> Parsed<Vec<Field<'a>>> {
        let Value::List(items) = &self.node.value else {
            return Err(self.expected("a list, such as [a, b] or []"));
        };
        self.read(|_| check_count(items.len(), most))?;
        let item = |(index, node): (_, &'a Spanned<Value>)| {
            let path = format!("{}[{index}]", self.path);
            Field { node, source: self.source, path, line: node.referenced.line(), role: Role::Plain }
        };
        Ok(items.iter().enumerate().map(item).collect())
    }

    pub fn entries(&self) -> Parsed<Vec<(&'a str, Field<'a>)>> {
        let Value::Map(entries) = &self.node.value else {
            return Err(self.expected("a mapping of keys to values"));
        };
        let dot = if self.path.is_empty() { "" } else { "." };
        let entry = |(key, node): &'a (Spanned<String>, Spanned<Value>)| {
            let path = format!("{}{dot}{}", self.path, inert(&key.value, 80));
            (&*key.value, Field { node, source: self.source, path, line: key.referenced.line(), role: Role::Plain })
        };
        Ok(entries.iter().map(entry).collect())
    }

    /// The value of `key`, if this is a mapping that has it.
    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        let mut entries = self.entries().ok()?.into_iter();
        entries.find_map(|(name, field)| (name == key).then_some(field))
    }

    /// The place to report a mistake in `key`: its value if there is one, or else this mapping.
    pub fn at(&self, key: &str) -> Field<'a> {
        self.get(key).unwrap_or_else(|| self.clone())
    }

    /// Checks that this is a mapping with no keys but `known`.
    pub fn allow_keys(&self, known: &[&str]) -> Parsed<()> {
        match self.entries()?.iter().find(|(key, _)| !known.contains(key)) {
            Some((key, field)) => Err(field.locate(ConfigError::unknown_key(key, known))),
            None => Ok(()),
        }
    }

    pub fn optional<T>(&self, key: &str, read: impl FnOnce(Self) -> Parsed<T>) -> Parsed<Option<T>> {
        self.get(key).map(|field| field.read(read)).transpose()
    }

    pub fn or<T>(&self, key: &str, read: impl FnOnce(Self) -> Parsed<T>, default: T) -> Parsed<T> {
        Ok(self.optional(key, read)?.unwrap_or(default))
    }

    pub fn required<T>(&self, key: &'static str, read: impl FnOnce(Self) -> Parsed<T>) -> Parsed<T> {
        self.optional(key, read)?.ok_or_else(|| self.locate(ConfigError::missing_field(key)))
    }
}
