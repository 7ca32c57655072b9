//! Cuts the bytes of a watch into events.
//!
//! In JSON, each event is one line. In protobuf, each is preceded by its length, as four big-endian bytes.

use anyhow::{Result, bail};
use bytes::{Buf, Bytes, BytesMut};
use prost::Message;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::cluster::{Failure, api, decode::MetadataOnly};

const LENGTH_BYTES: usize = 4;
const ERROR: &str = "ERROR";

#[derive(Debug, PartialEq)]
pub struct WatchEvent {
    /// `ADDED`, `MODIFIED`, `DELETED` or `BOOKMARK`.
    pub kind: String,
    pub identity: Identity,
    /// It is not decoded yet, because an object that cannot be read must not end the watch.
    pub object: Bytes,
}

#[derive(Deserialize, Message, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Identity {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
    #[prost(string, tag = "5")]
    pub uid: String,
    #[prost(string, tag = "6")]
    pub resource_version: String,
}

pub struct Events {
    is_protobuf: bool,
    buffer: BytesMut,
    /// The buffer is known to have no line end before this index.
    searched: usize,
}

impl Events {
    pub fn new(is_protobuf: bool) -> Self {
        Self { is_protobuf, buffer: BytesMut::new(), searched: 0 }
    }

    pub fn extend(&mut self, chunk: &[u8]) {
        self.buffer.extend_from_slice(chunk);
    }

    pub fn is_incomplete(&self) -> bool {
        !self.buffer.is_empty()
    }

    /// `None` asks for more bytes. An `ERROR` event is returned as the refusal that it carries.
    pub fn next(&mut self) -> Result<Option<WatchEvent>, Failure> {
        let event = if self.is_protobuf { self.frame().map(from_protobuf) } else { self.line().map(from_json) };
        if event.is_none() && self.buffer.len() > api::MAX_OBJECT_BYTES {
            return Err(Failure::unanswered("a watch event is larger than any object"));
        }
        event.transpose().map_err(|error| error.downcast().unwrap_or_else(Failure::unanswered))
    }

    fn line(&mut self) -> Option<Bytes> {
        let from = std::mem::replace(&mut self.searched, self.buffer.len());
        let end = from + self.buffer[from..].iter().position(|byte| *byte == b'\n')?;
        self.searched = 0;
        Some(self.buffer.split_to(end + 1).freeze())
    }

    fn frame(&mut self) -> Option<Bytes> {
        let (length, rest) = self.buffer.split_first_chunk::<LENGTH_BYTES>()?;
        let length = rest.get(..u32::from_be_bytes(*length) as usize)?.len();
        self.buffer.advance(LENGTH_BYTES);
        Some(self.buffer.split_to(length).freeze())
    }
}

fn from_json(line: Bytes) -> Result<WatchEvent> {
    #[derive(Deserialize)]
    struct Wire<'a> {
        #[serde(rename = "type")]
        kind: String,
        #[serde(borrow)]
        object: &'a RawValue,
    }

    let Wire { kind, object } = serde_json::from_slice(&line)?;
    if kind == ERROR {
        bail!(Failure::Refused { status: serde_json::from_str(object.get())?, retry_after: None });
    }
    let MetadataOnly { metadata } = serde_json::from_str(object.get())?;
    Ok(WatchEvent { kind, identity: metadata, object: line.slice_ref(object.get().as_bytes()) })
}

fn from_protobuf(frame: Bytes) -> Result<WatchEvent> {
    #[derive(Message)]
    struct Wire {
        #[prost(string, tag = "1")]
        kind: String,
        #[prost(message, required, tag = "2")]
        object: RawExtension,
    }
    #[derive(Message)]
    struct RawExtension {
        #[prost(bytes = "bytes", tag = "1")]
        raw: Bytes,
    }
    #[derive(Message)]
    struct AnyObject {
        #[prost(message, required, tag = "1")]
        metadata: Identity,
    }

    let Wire { kind, object } = Wire::decode(frame)?;
    if kind == ERROR {
        bail!(Failure::Refused { status: api::protobuf_status(object.raw)?.boxed(), retry_after: None });
    }
    let object = api::protobuf_content(object.raw)?;
    Ok(WatchEvent { kind, identity: AnyObject::decode(&*object)?.metadata, object })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::list::protobuf::field;

    const POD: &str = r#"{"metadata": {"name": "web", "resourceVersion": "7"}}"#;

    fn protobuf_pod() -> Vec<u8> {
        field(1, &[field(1, b"web"), field(6, b"7")].concat())
    }

    fn frame(object: &[u8]) -> Vec<u8> {
        let raw = [api::PROTOBUF_MAGIC, &field(2, object)].concat();
        let event = [field(1, b"ADDED"), field(2, &field(1, &raw))].concat();
        [&(event.len() as u32).to_be_bytes(), &event[..]].concat()
    }

    #[test]
    fn events_are_found_wherever_the_chunks_end() {
        let line = format!("{{\"type\": \"ADDED\", \"object\": {POD}}}\n");
        for (is_protobuf, event, object) in
            [(false, line.into(), POD.into()), (true, frame(&protobuf_pod()), protobuf_pod())]
        {
            let expected = || {
                let identity = Identity { name: "web".into(), resource_version: "7".into(), ..Identity::default() };
                WatchEvent { kind: "ADDED".into(), identity, object: object.clone().into() }
            };
            for chunk_size in 1..=2 * event.len() {
                let (mut events, mut found, mut read) = (Events::new(is_protobuf), Vec::new(), 0);
                for chunk in event.repeat(2).chunks(chunk_size) {
                    events.extend(chunk);
                    found.extend(std::iter::from_fn(|| events.next().unwrap()));
                    read += chunk.len();
                    assert_eq!(events.is_incomplete(), read % event.len() > 0);
                }
                assert_eq!(found, [expected(), expected()]);
            }
        }
    }

    #[test]
    fn an_event_without_end_is_refused() {
        for is_protobuf in [false, true] {
            let mut events = Events::new(is_protobuf);
            events.extend(&vec![b'x'; api::MAX_OBJECT_BYTES + 1]);
            assert_eq!(events.next().unwrap_err().to_string(), "a watch event is larger than any object");
        }
    }
}
