//! Finds the items of a JSON list by counting brackets.

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes, BytesMut};
use serde_json::{Map, Value};

use super::{ListMeta, Splitter};
use crate::cluster::{api::MAX_OBJECT_BYTES, decode::MetadataOnly};

/// The depth between the items: inside the list's braces and the brackets of its only array.
const BETWEEN_ITEMS: usize = 2;

#[derive(Default)]
pub struct Items {
    /// The list with an empty array. A custom resource's metadata comes after its items.
    envelope: Vec<u8>,
    /// How much of the buffer has been looked at.
    scanned: usize,
    depth: usize,
    in_array: bool,
    in_string: bool,
    escaped: bool,
}

impl Items {
    fn step(&mut self, byte: u8) {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'"' => self.in_string = !self.in_string,
            b'\\' => self.escaped = true,
            _ if self.in_string => {}
            b'{' | b'[' => {
                self.depth += 1;
                self.in_array |= byte == b'[' && self.depth == BETWEEN_ITEMS;
            }
            b'}' | b']' => {
                self.depth = self.depth.saturating_sub(1);
                self.in_array &= self.depth >= BETWEEN_ITEMS;
            }
            _ => {}
        }
    }

    fn in_item(&self) -> bool {
        self.in_array && self.depth > BETWEEN_ITEMS
    }
}

impl Splitter for Items {
    fn next_item(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>> {
        while !self.in_item() {
            let Some(&byte) = buffer.first() else { return Ok(None) };
            let was_in_array = self.in_array;
            self.step(byte);
            if self.in_item() {
                self.scanned = 1;
                break;
            }
            if !(was_in_array && self.in_array) {
                ensure!(self.envelope.len() < MAX_OBJECT_BYTES, "the answer is not a list");
                self.envelope.push(byte);
            }
            buffer.advance(1);
        }
        let end = buffer[self.scanned..].iter().position(|&byte| {
            self.step(byte);
            self.depth == BETWEEN_ITEMS
        });
        let item = end.map(|end| buffer.split_to(self.scanned + end + 1).freeze());
        self.scanned = buffer.len();
        Ok(item)
    }

    fn finish(&mut self) -> Result<ListMeta> {
        let envelope: MetadataOnly<ListMeta> =
            serde_json::from_slice(&self.envelope).context("the list is incomplete")?;
        // A single object has a resourceVersion too, and would pass for an empty list.
        let fields: Map<String, Value> = serde_json::from_slice(&self.envelope).context("the answer is not a list")?;
        let has_items = fields.get("items").is_some_and(|items| items.is_array() || items.is_null());
        let has_other_array = fields.iter().any(|(key, value)| key != "items" && value.is_array());
        let has_version = !envelope.metadata.resource_version.is_empty();
        ensure!(has_items && !has_other_array && has_version, "the answer is not a list");
        Ok(envelope.metadata)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::split, *};

    const ITEMS: [&str; 3] = [r#"{"a":[{"b":"}]"}]}"#, r#"{"c":"\\","d":"\"{"}"#, "{}"];

    fn list() -> String {
        format!(r#"{{"kind":"[","items":[{}],"metadata":{{"continue":"on","resourceVersion":"7"}}}}"#, ITEMS.join(", "))
    }

    #[test]
    fn items_are_found_wherever_the_chunks_end() {
        for chunk_size in 1..=list().len() {
            let (items, meta) = split(Items::default(), list().as_bytes(), chunk_size).unwrap();
            assert_eq!(items, ITEMS);
            assert_eq!((&*meta.resource_version, &*meta.next_page), ("7", "on"));
        }
    }

    #[test]
    fn a_list_cut_short_is_never_taken_for_a_whole_one() {
        for length in 0..list().len() {
            assert!(split(Items::default(), &list().as_bytes()[..length], 5).is_err(), "cut at {length}");
        }
    }

    #[test]
    fn an_answer_that_is_no_list_is_not_an_empty_one() {
        for answer in [
            r#"{"kind":"Status","metadata":{}}"#,
            r#"{"metadata":{},"items":[]}"#,
            r#"{"kind":"Node","metadata":{"resourceVersion":"7"},"spec":{}}"#,
            r#"{"metadata":{"resourceVersion":"7"},"rows":[]}"#,
            r#"{"metadata":{"resourceVersion":"7"},"items":{}}"#,
            r#"{"metadata":{"resourceVersion":"7"},"items":null,"rows":[{}]}"#,
            r#"[{"resourceVersion":"7"}]"#,
        ] {
            let error = split(Items::default(), answer.as_bytes(), 5).unwrap_err();
            assert_eq!(error.to_string(), "the answer is not a list", "{answer}");
        }
    }

    #[test]
    fn an_empty_list_may_have_null_for_its_items() {
        for items in ["[]", "null"] {
            let list = format!(r#"{{"metadata":{{"resourceVersion":"7"}},"items":{items}}}"#);
            assert!(split(Items::default(), list.as_bytes(), 5).unwrap().0.is_empty());
        }
    }
}
