//! An object's identity. Names are reused; UIDs are not.

use std::{fmt, num::NonZeroU64};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Name;

/// The API server gives every object a UUID, which as a number takes a quarter of the memory of its text. An owner
/// reference may hold any text. The default sorts before every other UID.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(from = "String", into = "String")]
#[schemars(description = "", inline)]
pub enum Uid {
    Text(Name),
    /// A UUID's first half holds its version, so it is never zero. That leaves room to tell the variants apart.
    Uuid(NonZeroU64, u64),
}

impl Default for Uid {
    fn default() -> Self {
        Self::Text(Name::default())
    }
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        // Another spelling of the same number is another UID to Kubernetes.
        let is_canonical = |uuid: &Uuid| uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()) == text;
        let (first, second) = Uuid::try_parse(text).ok().filter(is_canonical).unwrap_or_default().as_u64_pair();
        NonZeroU64::new(first).map_or_else(|| Self::Text(text.into()), |first| Self::Uuid(first, second))
    }
}

impl From<String> for Uid {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<Name> for Uid {
    fn from(text: Name) -> Self {
        (*text).into()
    }
}

impl From<Uid> for String {
    fn from(uid: Uid) -> Self {
        uid.to_string()
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Uuid(first, second) => Uuid::from_u64_pair(first.get(), *second).hyphenated().fmt(f),
        }
    }
}

impl fmt::Debug for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_uid_is_written_as_it_was_read() {
        let usual = "0b1f6c1e-5d0a-4c55-9f0e-00000000000a";
        let odd = [usual.to_uppercase(), usual.replace('-', ""), Uuid::nil().to_string(), "é".into(), String::new()];
        assert!(matches!(Uid::from(usual), Uid::Uuid(..)) && size_of::<Uid>() == 16);
        for text in odd.iter().map(String::as_str).chain([usual]) {
            let uid: Uid = serde_json::from_value(text.into()).unwrap();
            assert_eq!(serde_json::to_value(&uid).unwrap(), text);
            assert!(Uid::default() <= uid && (uid == usual.into()) == (text == usual), "{text}");
        }
    }
}
