//! Finds the items of a protobuf list.
//!
//! After a magic prefix comes an envelope whose field 2 is the list. The list's field 1 is its
//! metadata, and its field 2 repeats for each item. Every field of both is length-delimited.

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes, BytesMut};
use prost::{Message, encoding::decode_varint};

use super::{ListMeta, Splitter};
use crate::cluster::api::PROTOBUF_MAGIC;

const LENGTH_DELIMITED: u64 = 2;

#[derive(Default)]
pub struct Items {
    past_magic: bool,
    has_list: bool,
    /// What is left of the list, while inside it.
    unread: usize,
    meta: Option<ListMeta>,
}

struct Field {
    number: u64,
    header: usize,
    length: usize,
}

fn peek_field(bytes: &[u8]) -> Result<Option<Field>> {
    let mut rest = bytes;
    let (Ok(key), Ok(length)) = (decode_varint(&mut rest), decode_varint(&mut rest)) else { return Ok(None) };
    ensure!(key & 7 == LENGTH_DELIMITED, "the answer is not a list");
    Ok(Some(Field { number: key >> 3, header: bytes.len() - rest.len(), length: length.try_into()? }))
}

impl Splitter for Items {
    fn next_item(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>> {
        if !self.past_magic {
            let Some(prefix) = buffer.get(..PROTOBUF_MAGIC.len()) else { return Ok(None) };
            ensure!(prefix == PROTOBUF_MAGIC, "the answer is not Kubernetes protobuf");
            buffer.advance(PROTOBUF_MAGIC.len());
            self.past_magic = true;
        }
        while let Some(field) = peek_field(buffer)? {
            let in_list = self.unread > 0;
            if !in_list && field.number == 2 {
                ensure!(!self.has_list, "the answer has two lists");
                buffer.advance(field.header);
                (self.has_list, self.unread) = (true, field.length);
                continue;
            }
            if buffer.len() - field.header < field.length {
                break;
            }
            buffer.advance(field.header);
            let value = buffer.split_to(field.length).freeze();
            if in_list {
                self.unread =
                    self.unread.checked_sub(field.header + field.length).context("an item overruns the list")?;
                match field.number {
                    1 => self.meta = Some(ListMeta::decode(value)?),
                    2 => return Ok(Some(value)),
                    _ => {}
                }
            }
        }
        Ok(None)
    }

    fn finish(&mut self) -> Result<ListMeta> {
        let meta = self.meta.take().filter(|_| self.unread == 0).context("the list is incomplete")?;
        ensure!(!meta.resource_version.is_empty(), "the answer is not a list");
        Ok(meta)
    }
}

#[cfg(test)]
pub fn field(number: u32, value: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(number, &value.to_vec(), &mut bytes);
    bytes
}

#[cfg(test)]
mod tests {
    use super::{super::split, *};

    fn list() -> Vec<u8> {
        let list = [field(1, &field(2, b"7")), field(2, &[0x80; 200]), field(2, b"last")].concat();
        [PROTOBUF_MAGIC, &field(1, b"type"), &field(2, &list)].concat()
    }

    #[test]
    fn items_are_found_wherever_the_chunks_end() {
        let bytes = [list(), field(3, b""), field(4, b"")].concat();
        for chunk_size in 1..=bytes.len() {
            let (items, meta) = split(Items::default(), &bytes, chunk_size).unwrap();
            assert_eq!(items, [&[0x80; 200][..], b"last"]);
            assert_eq!(meta.resource_version, "7");
        }
    }

    #[test]
    fn a_list_cut_short_is_never_taken_for_a_whole_one() {
        for length in 0..list().len() {
            assert!(split(Items::default(), &list()[..length], 5).is_err(), "cut at {length}");
        }
    }

    #[test]
    fn an_answer_with_no_version_or_with_two_lists_is_refused() {
        let error = |bytes: Vec<u8>| split(Items::default(), &bytes, 5).unwrap_err().to_string();
        assert_eq!(error([PROTOBUF_MAGIC, &field(2, &field(1, b""))].concat()), "the answer is not a list");
        assert_eq!(error([list(), field(2, &field(2, b"more"))].concat()), "the answer has two lists");
    }
}
