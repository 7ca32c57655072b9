//! Reads the bodies of reviews within a fixed amount of memory.

use axum::{
    body::{Body, HttpBody},
    http::StatusCode,
};
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit};

/// An update carries the pod twice, and the API server takes a pod of 3 MiB at most.
const MAX_REVIEW_MIB: usize = 7;
const MAX_REVIEW: usize = MAX_REVIEW_MIB << 20;
/// Nearly every review is smaller than this. Such a review needs no permit, so it never waits behind a large one.
const SMALL_REVIEW: usize = 64 << 10;
/// The memory that all larger reviews may take together.
const SHARED: usize = 2 * MAX_REVIEW;

pub struct BodyReader {
    /// One permit is one byte.
    memory: Semaphore,
}

/// Hold this until the review is answered, because the pod that was parsed from the body is as large.
pub type Permit<'a> = Option<SemaphorePermit<'a>>;

impl BodyReader {
    pub fn new() -> Self {
        Self { memory: Semaphore::new(SHARED) }
    }

    /// Waits for a permit before reading, so that the body stays in the sender's and the kernel's buffers until then.
    pub async fn read(&self, mut body: Body) -> Result<(Vec<u8>, Permit<'_>), (StatusCode, String)> {
        let too_large =
            || (StatusCode::PAYLOAD_TOO_LARGE, format!("it is larger than {MAX_REVIEW_MIB} MiB, or cut short"));
        let declared = body.size_hint().exact().unwrap_or(MAX_REVIEW as u64);
        let size = u32::try_from(declared).ok().filter(|size| *size as usize <= MAX_REVIEW).ok_or_else(too_large)?;
        let permit = if size as usize <= SMALL_REVIEW { None } else { self.memory.acquire_many(size).await.ok() };
        let mut bytes = Vec::with_capacity(size as usize);
        while let Some(frame) = body.frame().await {
            let chunk = frame.map_err(|_| too_large())?.into_data().unwrap_or_default();
            if bytes.len() + chunk.len() > size as usize {
                return Err(too_large());
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, permit))
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use bytes::Bytes;
    use futures::{FutureExt, future::join_all, stream};
    use serde_json::json;

    use super::*;
    use crate::daemon::webhook::{review::Review, tests::pod_review};

    /// A change of image in a pod of 3 MB, nearly all of it environment variables.
    fn large_update() -> Bytes {
        let pod = |image| json!({"metadata": {"name": "web", "uid": "1"}, "spec": {"containers": [{"image": image, "env": "ENV"}]}});
        let review = pod_review(json!({"operation": "UPDATE", "oldObject": pod("a"), "object": pod("b")}));
        let env = vec![json!({"name": "NAME", "value": "v".repeat(970)}).to_string(); 3000].join(",");
        review.to_string().replace(r#""ENV""#, &format!("[{env}]")).into()
    }

    #[test]
    fn many_large_reviews_at_once_take_no_more_memory_than_two() {
        let (reader, update) = (BodyReader::new(), large_update());
        assert!(update.len() > 5_900_000);
        let review = async |_| {
            let (bytes, _permit) = reader.read(update.clone().into()).await.unwrap();
            // The others get their chance while this one's body is in memory.
            tokio::task::yield_now().await;
            assert!(Review::parse(&bytes).unwrap().subject.is_some());
        };
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let used = allocation_counter::measure(|| drop(runtime.block_on(join_all((0..4).map(review)))));
        assert!(used.bytes_max < SHARED as u64, "{used:?}");
    }

    #[test]
    fn a_small_review_passes_large_ones_that_wait() {
        let reader = BodyReader::new();
        let read = |size| reader.read(vec![0; size].into()).now_or_never();
        let held = [read(MAX_REVIEW), read(MAX_REVIEW)];
        assert!(read(SMALL_REVIEW + 1).is_none() && read(SMALL_REVIEW).is_some());
        drop(held);
        assert!(read(SMALL_REVIEW + 1).is_some());
    }

    #[tokio::test]
    async fn a_body_of_no_declared_length_is_read_up_to_the_limit() {
        let reader = BodyReader::new();
        let chunks = |count| Body::from_stream(stream::iter(vec![Ok::<_, Infallible>(vec![0_u8; 1 << 20]); count]));
        assert_eq!(reader.read(chunks(MAX_REVIEW_MIB)).await.unwrap().0.len(), MAX_REVIEW);
        assert_eq!(reader.read(chunks(MAX_REVIEW_MIB + 1)).await.unwrap_err().0, StatusCode::PAYLOAD_TOO_LARGE);
    }
}
