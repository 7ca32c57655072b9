//! Reads a list one object at a time, as its bytes arrive.
//!
//! The API server's cache serves 150,000 pods in one response several times faster than etcd
//! serves them in pages, and streaming keeps that response from ever being in memory.

mod json;
pub(super) mod protobuf;

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use kube::{Client, client::Body};

use super::{
    Failure, Source,
    api::{self, Decoder},
    decode::ListMeta,
    source::Answer,
};

/// The API server itself gives up on a request after a minute.
pub const TIMEOUT: Duration = Duration::from_secs(65);
pub const PAGE_SIZE: &str = "500";

#[derive(Clone, Debug, PartialEq)]
pub enum Freshness {
    /// Whatever the API server's cache holds.
    Cached,
    /// From the cache, once it has reached this resourceVersion.
    NotOlderThan(String),
    Consistent,
}

/// Cuts a list's bytes into its items.
trait Splitter: Send {
    /// Consumes the next item, or as much as it can before one. `None` asks for more bytes.
    fn next_item(&mut self, buffer: &mut BytesMut) -> anyhow::Result<Option<Bytes>>;
    /// Fails if the list was cut short.
    fn finish(&mut self) -> anyhow::Result<ListMeta>;
}

struct Page<T> {
    body: Body,
    buffer: BytesMut,
    splitter: Box<dyn Splitter>,
    decode: Decoder<T>,
}

pub struct List<'a, T> {
    client: &'a Client,
    source: &'a Source<T>,
    timeout: Duration,
    page: Page<T>,
    unreadable: usize,
    /// The resourceVersion to watch from. It is set once [`List::next`] has returned `None`.
    pub version: String,
}

impl<'a, T> List<'a, T> {
    /// `timeout` limits each wait for more bytes, not the whole list.
    pub async fn open(
        client: &'a Client,
        source: &'a Source<T>,
        freshness: &Freshness,
        timeout: Duration,
    ) -> Result<Self, Failure> {
        let query: &[_] = match freshness {
            Freshness::Cached if !source.consistent => &[("resourceVersion", "0")],
            Freshness::NotOlderThan(version) if !source.consistent => {
                &[("resourceVersion", version), ("resourceVersionMatch", "NotOlderThan")]
            }
            _ => &[("limit", PAGE_SIZE)],
        };
        let page = api::within(timeout, Page::open(client, source, query)).await?;
        Ok(Self { client, source, timeout, page, unreadable: 0, version: String::new() })
    }

    pub async fn next(&mut self) -> Result<Option<T>, Failure> {
        loop {
            let page = &mut self.page;
            if let Some(item) = page.splitter.next_item(&mut page.buffer).map_err(Failure::unanswered)? {
                match (page.decode)(&item) {
                    Ok(object) => return Ok(Some(object)),
                    Err(error) => self.skip(&error),
                }
            } else if page.buffer.len() > api::MAX_OBJECT_BYTES {
                return Err(Failure::unanswered("an item of the list is larger than any object"));
            } else if let Some(chunk) = api::within(self.timeout, api::next_chunk(&mut page.body)).await? {
                page.buffer.extend_from_slice(&chunk);
            } else {
                let meta = page.splitter.finish().map_err(Failure::unanswered)?;
                if meta.next_page.is_empty() {
                    self.version = meta.resource_version;
                    return Ok(None);
                }
                let query = [("limit", PAGE_SIZE), ("continue", &meta.next_page)];
                self.page = api::within(self.timeout, Page::open(self.client, self.source, &query)).await?;
            }
        }
    }

    fn skip(&mut self, error: &anyhow::Error) {
        self.unreadable += 1;
        if self.unreadable.is_power_of_two() {
            let (path, count) = (&self.source.path, self.unreadable);
            tracing::warn!(path, count, error = format!("{error:#}"), "ignoring an object that cannot be read");
        }
    }
}

impl<T> Page<T> {
    async fn open(client: &Client, source: &Source<T>, query: &[(&str, &str)]) -> Result<Self, Failure> {
        let Answer { body, is_protobuf, decode } = source.open(client, query).await?;
        let splitter: Box<dyn Splitter> =
            if is_protobuf { Box::<protobuf::Items>::default() } else { Box::<json::Items>::default() };
        Ok(Self { body, buffer: BytesMut::new(), splitter, decode })
    }
}

pub async fn collect<T: Clone>(client: &Client, source: &Source<T>) -> Result<Vec<T>, Failure> {
    let mut list = match List::open(client, source, &Freshness::Cached, TIMEOUT).await {
        Err(failure) if source.optional && failure.is_not_found() => {
            return Ok(Vec::from_iter(source.when_absent.clone()));
        }
        opened => opened?,
    };
    let mut objects = Vec::new();
    while let Some(object) = list.next().await? {
        objects.push(object);
    }
    Ok(objects)
}

#[cfg(test)]
fn split(mut splitter: impl Splitter, bytes: &[u8], chunk_size: usize) -> anyhow::Result<(Vec<Bytes>, ListMeta)> {
    let (mut buffer, mut items) = (BytesMut::new(), Vec::new());
    for chunk in bytes.chunks(chunk_size) {
        buffer.extend_from_slice(chunk);
        while let Some(item) = splitter.next_item(&mut buffer)? {
            items.push(item);
        }
    }
    Ok((items, splitter.finish()?))
}
