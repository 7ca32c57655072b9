//! Lets serde's derives read a [`Field`].
//!
//! The YAML library's own deserializer would not do. Its errors lack the key's path, and it reads a key
//! with no value as an absent key, so a half-written `selector:` would match every pod.

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, Expected, IntoDeserializer, Visitor, value::MapAccessDeserializer},
    forward_to_deserialize_any,
};

use super::{
    ConfigError, Field, Parsed,
    values::{one_of, parse_bool, parsed},
    yaml::Role,
};
use crate::model::selector::SyntaxError;

/// The name of a struct's last field, if that field's own keys stand in the same mapping. serde's `flatten` would lose
/// their lines.
pub const INLINE: &str = "...";

/// The name of a newtype struct around a `serde_json::Value`, which gets numbers and booleans as such, and not as text.
const VERBATIM: &str = "Verbatim";

/// Any YAML value, to be passed on to Kubernetes.
#[derive(Deserialize)]
pub struct Verbatim(pub serde_json::Value);

impl<'a> Field<'a> {
    /// Reads a struct from a mapping that also has keys which the caller reads. A hint lists those keys
    /// `before` and `after` the struct's own.
    pub fn struct_between<T: Deserialize<'a>>(&self, before: &'a [&str], after: &'a [&str]) -> Parsed<T> {
        self.with_role(Role::Shared { before, after }).read(T::deserialize)
    }

    /// Reads this value as the variant of an enum that `key` names.
    pub fn variant<T: Deserialize<'a>>(&self, key: &'a str) -> Parsed<T> {
        T::deserialize(MapAccessDeserializer::new(Entries::new(vec![(key, self.clone())])))
    }
}

impl<'de> Deserializer<'de> for Field<'de> {
    type Error = ConfigError;

    /// For a value that may be a list or a scalar.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
        if self.is_list() { self.deserialize_seq(visitor) } else { self.deserialize_str(visitor) }
    }

    /// Every scalar arrives as the text that was typed, so a number needs a reader from [`super::values`].
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
        let shape = (&visitor as &dyn Expected).to_string();
        visitor.visit_borrowed_str(self.scalar(&shape)?)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
        visitor.visit_borrowed_str(self.scalar("text")?)
    }

    /// Kubernetes' tools also take YAML 1.1's words.
    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
        let parse = |text: &str| parse_bool(text).ok_or_else(|| SyntaxError::new(text, "is neither true nor false"));
        visitor.visit_bool(parsed(self, "true or false", parse)?)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, words: &[&str], visitor: V) -> Parsed<V::Value> {
        visitor.visit_enum(one_of(self, words)?.into_deserializer())
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
        visitor.visit_some(self.with_role(Role::Optional))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Parsed<V::Value> {
        if name == VERBATIM {
            return visitor.visit_newtype_struct(self.to_json()?).map_err(ConfigError::new);
        }
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
        visitor.visit_seq(Items(self.items(usize::MAX)?.into_iter()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Parsed<V::Value> {
        visitor.visit_map(Entries::new(self.entries()?))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Parsed<V::Value> {
        let mut entries = Vec::new();
        match (self.role, keys) {
            // An optional section is a switch. A bare `evict:` could mean on or off, and a wrong guess would evict.
            (Role::Optional, _) if self.is_null() || self.text().is_some() => {
                let hint = "write {} to switch it on with the defaults, or remove the key to switch it off";
                return Err(self.error("has no keys under it").suggest(hint));
            }
            // A top-level section switches nothing on, so with its keys commented out it can only mean the defaults.
            (Role::Plain, _) if self.is_null() && self.is_top_level() => {}
            // The inline struct is read first, and checks for unknown keys on behalf of both.
            (_, [before @ .., INLINE]) => entries.push((INLINE, self.with_role(Role::Shared { before, after: &[] }))),
            (Role::Shared { before, after }, _) => self.allow_keys(&[before, keys, after].concat())?,
            (Role::Plain | Role::Optional, _) => self.allow_keys(keys)?,
        }
        entries.extend(keys.iter().filter_map(|key| Some((*key, self.get(key)?))));
        visitor.visit_map(Entries::new(entries))
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct
        identifier ignored_any
    }
}

struct Items<'a>(std::vec::IntoIter<Field<'a>>);

impl<'de> de::SeqAccess<'de> for Items<'de> {
    type Error = ConfigError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Parsed<Option<S::Value>> {
        self.0.next().map(|item| item.read(|item| seed.deserialize(item))).transpose()
    }
}

struct Entries<'a>(std::iter::Peekable<std::vec::IntoIter<(&'a str, Field<'a>)>>);

impl<'a> Entries<'a> {
    fn new(entries: Vec<(&'a str, Field<'a>)>) -> Self {
        Self(entries.into_iter().peekable())
    }
}

impl<'de> de::MapAccess<'de> for Entries<'de> {
    type Error = ConfigError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Parsed<Option<S::Value>> {
        self.0.peek().map(|(key, value)| value.read(|_| seed.deserialize(key.into_deserializer()))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Parsed<S::Value> {
        let (_, value) = self.0.next().ok_or_else(|| ConfigError::new("a value has no key"))?;
        value.read(|value| seed.deserialize(value))
    }
}
