//! Publishes notices as Events, through bounded queues and at a bounded rate.
//!
//! Events are best effort: one that overflows a queue or fails is counted and dropped, never retried.
//!
//! kube's `Recorder` does not fit. It writes to the `events.k8s.io` group, which installed roles do not grant. It also
//! takes Events with different messages for repeats and keeps the first message, and its cache has no size limit.

use std::{collections::VecDeque, time::Duration};

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use metrics::{Counter, counter, describe_counter};
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{MissedTickBehavior, interval},
};
use tracing::{info, warn};

use super::{Failure, api::call, state};
use crate::{
    model::{Name, ObjectName, Uid, inert},
    pass::{Notice, Subject},
};

const QUEUE: usize = 512;
const MAX_RECENT: usize = 1024;
/// This spacing allows twenty Events a second.
const SPACING: Duration = Duration::from_millis(50);
const MAX_MESSAGE_BYTES: usize = 1024;

pub struct EventSink {
    /// The controller's own Events have a queue that no flood about nodes and pods can fill.
    own: mpsc::Sender<Event>,
    others: mpsc::Sender<Event>,
    dropped: Counter,
    reporter: Reporter,
}

struct Reporter {
    identity: Name,
    namespace: Name,
    /// `kubectl describe` finds an object's Events by its UID.
    state_uid: Option<Uid>,
}

impl EventSink {
    /// The returned future writes the Events. It ends once the sink is dropped and the queues are empty.
    pub fn new(client: Client, namespace: Name, identity: Name) -> (Self, impl Future<Output = ()>) {
        describe_counter!("fleetwarden_events_dropped_total", "Events that did not fit the queue or were refused.");
        let dropped = counter!("fleetwarden_events_dropped_total");
        let (own, own_queue) = mpsc::channel(QUEUE);
        let (others, others_queue) = mpsc::channel(QUEUE);
        let writer = Writer { client, recent: VecDeque::new(), may_patch: true };
        let sending = writer.run(own_queue, others_queue, dropped.clone());
        (Self { own, others, dropped, reporter: Reporter { identity, namespace, state_uid: None } }, sending)
    }

    pub fn set_state_uid(&mut self, uid: Option<Uid>) {
        self.reporter.state_uid = uid;
    }

    pub fn publish(&self, notice: Notice) {
        let queue = if notice.subject == Subject::Controller { &self.own } else { &self.others };
        if queue.try_send(self.reporter.event(notice)).is_err() {
            self.dropped.increment(1);
        }
    }
}

impl Reporter {
    fn event(&self, notice: Notice) -> Event {
        let about = self.reference(&notice.subject);
        let mut message = inert(notice.message);
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let now = Some(Time(jiff::Timestamp::now()));
        Event {
            metadata: ObjectMeta {
                generate_name: about.name.as_ref().map(|name| format!("{name}-")),
                // The API server accepts Events about cluster-scoped objects only here.
                namespace: Some(about.namespace.clone().unwrap_or_else(|| "default".to_owned())),
                ..ObjectMeta::default()
            },
            involved_object: about,
            type_: Some(if notice.warning { "Warning" } else { "Normal" }.to_owned()),
            reason: Some(notice.reason.to_owned()),
            message: Some(message),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            source: Some(EventSource { component: Some("fleetwarden".to_owned()), host: None }),
            reporting_component: Some("fleetwarden".to_owned()),
            reporting_instance: Some(self.identity.to_string()),
            ..Event::default()
        }
    }

    fn reference(&self, subject: &Subject) -> ObjectReference {
        let own = ObjectName::new(self.namespace.clone(), state::NAME);
        let (api_version, kind, namespace, name, uid) = match subject {
            Subject::Controller => ("v1", "ConfigMap", Some(&own.namespace), &own.name, self.state_uid.as_ref()),
            Subject::Node { name, uid } => ("v1", "Node", None, name, Some(uid)),
            Subject::Pod { name, uid, .. } => ("v1", "Pod", Some(&name.namespace), &name.name, Some(uid)),
            Subject::Budget { name, uid } => {
                ("fleetwarden.io/v1alpha1", "PodUnavailableBudget", Some(&name.namespace), &name.name, Some(uid))
            }
            Subject::Job { name, uid } => {
                ("fleetwarden.io/v1alpha1", "PodMigrationJob", Some(&name.namespace), &name.name, Some(uid))
            }
        };
        ObjectReference {
            api_version: Some(api_version.to_owned()),
            kind: Some(kind.to_owned()),
            namespace: namespace.map(ToString::to_string),
            name: Some(name.to_string()),
            uid: uid.map(ToString::to_string),
            ..ObjectReference::default()
        }
    }
}

struct Writer {
    client: Client,
    /// The Events last written, oldest first, with the names that the API server gave them.
    recent: VecDeque<Event>,
    /// Turns false at the first 403. A role that may only create Events then gets a new Event for each repeat.
    may_patch: bool,
}

impl Writer {
    async fn run(mut self, mut own: mpsc::Receiver<Event>, mut others: mpsc::Receiver<Event>, dropped: Counter) {
        let mut pace = interval(SPACING);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut failing = false;
        loop {
            let event = tokio::select! {
                biased;
                Some(event) = own.recv() => event,
                Some(event) = others.recv() => event,
                else => return,
            };
            pace.tick().await;
            let failure = self.write(event).await.err();
            if let Some(cause) = &failure {
                dropped.increment(1);
                if !failing {
                    warn!("cannot create Events: {cause}");
                }
            }
            failing = failure.is_some();
        }
    }

    async fn write(&mut self, mut event: Event) -> Result<(), Failure> {
        let api = Api::namespaced(self.client.clone(), event.metadata.namespace.as_deref().unwrap_or_default());
        let stored = match self.count_repeat(&api, &event).await? {
            Some(stored) => stored,
            None => call(api.create(&PostParams::default(), &event)).await?,
        };
        (event.metadata.name, event.count) = (stored.metadata.name, stored.count);
        if self.recent.len() == MAX_RECENT {
            self.recent.pop_front();
        }
        self.recent.push_back(event);
        Ok(())
    }

    /// Raises the count of a recent Event that says the same. Returns `None` if a new Event is needed.
    async fn count_repeat(&mut self, api: &Api<Event>, event: &Event) -> Result<Option<Event>, Failure> {
        let index = self.recent.iter().position(|earlier| self.may_patch && is_repeat(earlier, event));
        let Some(earlier) = index.and_then(|index| self.recent.remove(index)) else { return Ok(None) };
        let patch =
            json!({"count": earlier.count.unwrap_or(1).saturating_add(1), "lastTimestamp": event.last_timestamp});
        match call(api.patch(&earlier.name_any(), &PatchParams::default(), &Patch::Merge(patch))).await {
            // The API server deletes an Event after an hour, by default.
            Err(failure) if failure.is_not_found() => Ok(None),
            Err(failure) if failure.code() == Some(403) => {
                info!("not allowed to patch Events, so each repeat is a new Event until the next start");
                self.may_patch = false;
                Ok(None)
            }
            patched => patched.map(Some),
        }
    }
}

fn is_repeat(a: &Event, b: &Event) -> bool {
    (&a.involved_object, &a.type_, &a.reason, &a.message) == (&b.involved_object, &b.type_, &b.reason, &b.message)
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    };

    use super::*;

    fn reporter() -> Reporter {
        Reporter { identity: "me".into(), namespace: "ours".into(), state_uid: Some("state-uid".into()) }
    }

    fn notice(subject: Subject, message: String) -> Notice {
        Notice { subject, warning: true, reason: "Tainted", message }
    }

    fn event(subject: Subject, message: String) -> Event {
        reporter().event(notice(subject, message))
    }

    #[test]
    fn a_flood_about_nodes_is_dropped_and_counted_and_leaves_room_for_our_own_events() {
        let ((own, own_queue), (others, others_queue)) = (mpsc::channel(QUEUE), mpsc::channel(QUEUE));
        let dropped = Arc::new(AtomicU64::new(0));
        let sink = EventSink { own, others, dropped: Counter::from_arc(dropped.clone()), reporter: reporter() };
        for _ in 0..QUEUE + 7 {
            sink.publish(notice(Subject::Node { name: "node-1".into(), uid: "u".into() }, String::new()));
        }
        sink.publish(notice(Subject::Controller, String::new()));
        assert_eq!((own_queue.len(), others_queue.len(), dropped.load(Relaxed)), (1, QUEUE, 7));
    }

    #[test]
    fn an_event_lies_where_kubectl_looks_for_it() {
        let node = event(Subject::Node { name: "node-1".into(), uid: "u".into() }, String::new());
        assert_eq!((node.metadata.namespace.as_deref(), node.involved_object.namespace), (Some("default"), None));
        let own = event(Subject::Controller, String::new());
        assert_eq!(own.metadata.namespace.as_deref(), Some("ours"));
        assert_eq!(own.involved_object.uid.as_deref(), Some("state-uid"));
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        assert_eq!(event(Subject::Controller, "€".repeat(1000)).message.unwrap(), "€".repeat(341));
    }

    #[test]
    fn a_message_is_one_line_of_text_and_its_escapes_count_towards_the_limit() {
        let message = |text: String| event(Subject::Controller, text).message.unwrap();
        assert_eq!(message("INC-1\nResumed\u{1b}[2J".into()), r"INC-1\nResumed\u{1b}[2J");
        assert_eq!(message("\n".repeat(1000)).len(), MAX_MESSAGE_BYTES);
    }
}
