//! The two loops that keep the API in line with the [`State`]: one watches pods, and one writes.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use kube::core::WatchEvent;
use serde_json::json;
use tokio::time::sleep;

use super::{lifecycle::Write, state::State};
use crate::{Api, Object, lock};

const TICK: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_millis(500);

pub async fn observe(api: Api, state: Arc<Mutex<State>>) {
    loop {
        // The API server may be down on purpose.
        let _ = follow(&api, &state).await;
        sleep(RETRY).await;
    }
}

async fn follow(api: &Api, state: &Mutex<State>) -> Result<()> {
    let (pods, mut changes) = api.watch("/api/v1/pods?fieldSelector=spec.nodeName!%3D").await?;
    lock(state).see_only(pods);
    while let Some(change) = changes.try_next().await? {
        match change {
            WatchEvent::Added(pod) | WatchEvent::Modified(pod) => lock(state).see(pod),
            WatchEvent::Deleted(pod) => drop(lock(state).by_uid.remove(pod.uid())),
            WatchEvent::Bookmark(_) => {}
            WatchEvent::Error(error) => bail!("{error:?}"),
        }
    }
    Ok(())
}

pub async fn act(api: Api, state: Arc<Mutex<State>>) {
    loop {
        let writes = lock(&state).due_writes();
        let (api, state) = (&api, &state);
        stream::iter(writes)
            .for_each_concurrent(8, |(uid, write)| async move {
                if !send(api, write).await
                    && let Some(tracked) = lock(state).by_uid.get_mut(&uid)
                {
                    tracked.due.get_or_insert(Instant::now() + RETRY);
                }
            })
            .await;
        sleep(TICK).await;
    }
}

async fn send(api: &Api, write: Write) -> bool {
    match write {
        Write::Status { path, patch } => api.patch_strategic(&format!("{path}/status"), patch).await.is_ok(),
        Write::Remove { path, uid } => {
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
            api.request(Method::DELETE, &path, Some(&options)).await.is_ok_and(|reply| reply.code < 300)
        }
    }
}
