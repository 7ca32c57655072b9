//! A set of nodes that is small enough to store, even for a whole fleet.

use std::{collections::BTreeSet, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::Uid;

/// The CRC-32 of some text. It is part of the stored format, so it must never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprint(u32);

impl Fingerprint {
    pub fn of_uid(uid: &Uid) -> Self {
        Self::of(&[&uid.to_string()])
    }

    pub fn of(parts: &[&str]) -> Self {
        let mut crc = flate2::Crc::new();
        parts.iter().for_each(|part| crc.update(part.as_bytes()));
        Self(crc.sum())
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}

/// Stored as one string, with eight hexadecimal digits for each member.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Fingerprints(Arc<BTreeSet<Fingerprint>>);

impl Fingerprints {
    pub fn contains(&self, fingerprint: Fingerprint) -> bool {
        self.0.contains(&fingerprint)
    }
}

impl FromIterator<Fingerprint> for Fingerprints {
    fn from_iter<I: IntoIterator<Item = Fingerprint>>(members: I) -> Self {
        Self(Arc::new(members.into_iter().collect()))
    }
}

impl From<Fingerprints> for String {
    fn from(set: Fingerprints) -> Self {
        set.0.iter().map(Fingerprint::to_string).collect()
    }
}

impl TryFrom<String> for Fingerprints {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parse = |digits| u32::from_str_radix(&String::from_utf8_lossy(digits), 16).map(Fingerprint);
        text.as_bytes().chunks(8).map(parse).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed_and_reads_back() {
        let set: Fingerprints = [&["1234", "56789"][..], &[]].into_iter().map(Fingerprint::of).collect();
        assert_eq!(String::from(set.clone()), "00000000cbf43926");
        assert_eq!(Fingerprints::try_from("00000000cbf43926".to_owned()), Ok(set));
        assert!(Fingerprints::try_from("0000000\u{e9}".to_owned()).is_err());
    }
}
