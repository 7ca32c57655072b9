//! Whether this replica's network still leads to the API server.
//!
//! The API server cannot call a replica that is cut off from it, so that replica must leave the webhook's Service. The
//! kubelet's probes do not notice by themselves, because they come from the replica's own node.

use std::time::Duration;

use http::{Request, Uri};
use kube::{Client, client::Body};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

const LOST_AFTER: Duration = Duration::from_secs(10);
/// Longer than the interval between two Lease requests, so that pings are rarely needed.
const PING_AFTER: Duration = Duration::from_secs(3);
const PING_DEADLINE: Duration = Duration::from_secs(3);
const RETRY_AFTER: Duration = Duration::from_millis(500);

/// When the API server last answered. Any status counts, because even a 429 or a 500 has crossed the network.
#[derive(Clone)]
pub struct Connectivity(watch::Sender<Instant>);

impl Connectivity {
    /// Returns a client that records the time of every response.
    pub fn track(client: Client) -> (Self, Client) {
        let connectivity = Self(watch::Sender::new(Instant::now()));
        let (last_answer, namespace) = (connectivity.0.clone(), client.default_namespace().to_owned());
        let send = move |request: Request<Body>| {
            let (client, last_answer) = (client.clone(), last_answer.clone());
            async move { client.send(request).await.inspect(|_| _ = last_answer.send_replace(Instant::now())) }
        };
        (connectivity, Client::new(tower::service_fn(send), namespace))
    }

    pub fn is_lost(&self) -> bool {
        self.silence() >= LOST_AFTER
    }

    /// Pings the API server whenever no other request has had a response. `client` comes from [`Self::track`].
    pub async fn keep_alive(self, client: Client) {
        loop {
            if self.silence() >= PING_AFTER {
                // API Priority and Fairness never queues this path, and it needs no rights.
                let mut request = Request::new(Vec::new());
                *request.uri_mut() = Uri::from_static("/livez");
                timeout(PING_DEADLINE, client.request_text(request)).await.ok();
            }
            sleep(PING_AFTER.saturating_sub(self.silence()).max(RETRY_AFTER)).await;
        }
    }

    fn silence(&self) -> Duration {
        self.0.borrow().elapsed()
    }
}
