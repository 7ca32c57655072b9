//! The stored form of one day's history: a ConfigMap with numbered parts, each of them lines of JSON in gzip.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
};

use anyhow::{Context, Result, ensure};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use kube::{ResourceExt, api::ObjectMeta};

use crate::{
    history::{Batch, Entry},
    model::Time,
};

/// The day in UTC, as in `20270115`. A label selector can compare such numbers.
pub const DAY_LABEL: &str = "fleetwarden.io/history-day";
pub const FIRST_WRITE: &str = "fleetwarden.io/first-write";
pub const LAST_WRITE: &str = "fleetwarden.io/last-write";
const VERSION: &str = "1";
/// The chart grants the rights on this many names.
const DAYS: i64 = 32;

const MAX_DAY_BYTES: usize = 700 << 10;
/// The rest of the day's room is kept for our actions.
const MAX_BULK_BYTES: usize = 500 << 10;
/// Each write compresses the last part again, and damage costs one part. So a part ends after this much text.
const PART_TEXT_BYTES: usize = 128 << 10;
/// A checkpoint is one line, which can be far longer than a part usually is.
const MAX_PART_TEXT_BYTES: u64 = 8 << 20;

pub struct Day(pub ConfigMap);

fn label_at(time: Time) -> String {
    time.timestamp().strftime("%Y%m%d").to_string()
}

impl Day {
    pub fn name_at(time: Time) -> String {
        format!("fleetwarden-history-{}", time.day().rem_euclid(DAYS))
    }

    /// Selects the day of this time and the later ones. Each day begins with the failures that were still open.
    pub fn selector_since(time: Time) -> String {
        format!("{DAY_LABEL}>{}", label_at(time - std::time::Duration::from_hours(24)))
    }

    pub fn time_of(annotation: &str, metadata: &ObjectMeta) -> Option<Time> {
        Some(metadata.annotations.as_ref()?.get(annotation)?.parse::<jiff::Timestamp>().ok()?.into())
    }

    /// Adds the batch to the ConfigMap of its day, which replaces whatever another day has left there.
    pub fn append(stored: Option<ConfigMap>, batch: &Batch) -> Result<ConfigMap> {
        let mut day = Self(stored.unwrap_or_default());
        if day.0.labels().get(DAY_LABEL) != Some(&label_at(batch.at)) {
            day.begin(batch.at);
        }
        day.check_version()?;
        let (mut text, mut omitted) = (day.reopen_last_part(), day.omitted().saturating_add(batch.omitted));
        let mut size = day.parts().map(|(_, part)| part.len()).sum::<usize>();
        for entry in &batch.entries {
            let line = serde_json::to_string(entry)? + "\n";
            // A checkpoint can be large, and the API server refuses a ConfigMap above 1 MiB.
            let large = if line.len() > PART_TEXT_BYTES { compress(&line)?.len() } else { 0 };
            if size + large >= if entry.is_bulk() { MAX_BULK_BYTES } else { MAX_DAY_BYTES } {
                omitted = omitted.saturating_add(1);
                continue;
            }
            text += &line;
            if text.len() >= PART_TEXT_BYTES {
                size += day.add_part(&std::mem::take(&mut text))?;
            }
        }
        if !text.is_empty() {
            day.add_part(&text)?;
        }
        day.0.data.get_or_insert_default().insert("omitted".into(), omitted.to_string());
        day.0.annotations_mut().insert(LAST_WRITE.into(), batch.at.whole_seconds().to_string());
        Ok(day.0)
    }

    fn begin(&mut self, at: Time) {
        self.0.metadata.name = Some(Self::name_at(at));
        self.0.labels_mut().insert(DAY_LABEL.into(), label_at(at));
        self.0.annotations_mut().insert(FIRST_WRITE.into(), at.whole_seconds().to_string());
        (self.0.data, self.0.binary_data) = (Some(BTreeMap::from([("version".into(), VERSION.into())])), None);
    }

    fn value(&self, key: &str) -> Option<&String> {
        self.0.data.as_ref()?.get(key)
    }

    fn check_version(&self) -> Result<()> {
        let version = self.value("version").map_or(VERSION, String::as_str);
        ensure!(
            version == VERSION,
            "{} has format version {version:.20}, which a later release wrote",
            self.0.name_any()
        );
        Ok(())
    }

    pub fn omitted(&self) -> usize {
        self.value("omitted").and_then(|count| count.parse().ok()).unwrap_or(0)
    }

    fn parts(&self) -> impl DoubleEndedIterator<Item = (&String, &[u8])> {
        self.0.binary_data.iter().flatten().map(|(key, part)| (key, &part.0[..]))
    }

    fn last_part(&self) -> Option<(u16, &[u8])> {
        self.parts().rev().find_map(|(key, part)| Some((number_of(key)?, part)))
    }

    /// Takes out the last part if it has room, and returns its text. A damaged part is left as it is, and so is one
    /// whose last line has no end, as the next entry would join that line.
    fn reopen_last_part(&mut self) -> String {
        let last = self.last_part().and_then(|(number, part)| Some((number, decompress(part).ok()?)));
        let Some((number, text)) = last.filter(|(_, text)| text.len() < PART_TEXT_BYTES && text.ends_with('\n')) else {
            return String::new();
        };
        self.0.binary_data.get_or_insert_default().remove(&key_of(number));
        text
    }

    /// Returns the part's compressed size.
    fn add_part(&mut self, text: &str) -> Result<usize> {
        let number = self.last_part().map_or(Some(0), |(last, _)| last.checked_add(1));
        let number = number.with_context(|| format!("{} has no number left for another part", self.0.name_any()))?;
        let part = compress(text)?;
        let size = part.len();
        self.0.binary_data.get_or_insert_default().insert(key_of(number), ByteString(part));
        Ok(size)
    }

    /// With a `node`, most entries of other nodes are left out. What cannot be read is added to `damaged`.
    pub fn entries(&self, node: Option<&str>, damaged: &mut Vec<String>) -> Vec<Entry> {
        if let Err(error) = self.check_version() {
            damaged.push(error.to_string());
            return Vec::new();
        }
        // Parsing takes most of the time, and a line that names only other nodes does not need it.
        let may_concern = |line: &&str| {
            node.is_none_or(|node| line.contains(node) || !line.contains("\"node\":") || line.contains("\"open\":"))
        };
        let mut entries = Vec::new();
        for (key, part) in self.parts() {
            let mut read = || {
                ensure!(number_of(key).is_some(), "it is not the key of a part");
                let mut result = Ok(());
                for line in decompress(part)?.lines().filter(may_concern) {
                    serde_json::from_str(line).map_or_else(|error| result = Err(error), |entry| entries.push(entry));
                }
                result.context("some entries cannot be read")
            };
            damaged.extend(read().err().map(|error| format!("{}, key {key}: {error:#}", self.0.name_any())));
        }
        entries
    }
}

fn key_of(number: u16) -> String {
    format!("{number:05}.jsonl.gz")
}

/// Only keys of the exact form count, since only those sort in the order in which they were written.
fn number_of(key: &str) -> Option<u16> {
    key.strip_suffix(".jsonl.gz")?.parse().ok().filter(|number| key_of(*number) == key)
}

fn compress(text: &str) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes())?;
    Ok(encoder.finish()?)
}

fn decompress(part: &[u8]) -> Result<String> {
    let mut text = String::new();
    GzDecoder::new(part).take(MAX_PART_TEXT_BYTES).read_to_string(&mut text)?;
    Ok(text)
}
