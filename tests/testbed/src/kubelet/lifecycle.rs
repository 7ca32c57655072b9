//! Decides the next thing that the API should show of a pod.
//!
//! Each step follows from the status that the last one wrote, so no step can be skipped or overtaken.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use serde_json::Value;

use super::{
    Pods,
    state::{NodeFaults, State, Tracked},
    status::{self, Containers, restart_count},
};
use crate::Object;

/// How long each stage of a termination shows.
const STOP_STEP: Duration = Duration::from_millis(100);
/// How long a pod stays Ready on its old image. A real one took about 16 s.
const OLD_IMAGE_RUNS_FOR: Duration = Duration::from_millis(500);
const READY_BETWEEN_CRASHES: Duration = Duration::from_millis(300);
const BACK_OFF: Duration = Duration::from_secs(1);

pub enum Write {
    Status { path: String, patch: Value },
    Remove { path: String, uid: String },
}

enum Step {
    Report(Containers),
    /// The containers start anew, on the images of the spec.
    Restart,
    Remove,
}

impl State {
    pub fn due_writes(&mut self) -> Vec<(String, Write)> {
        let now = Instant::now();
        let due = self.by_uid.iter().filter(|(_, tracked)| tracked.due.is_some_and(|due| due <= now));
        let steps: Vec<_> = due.map(|(uid, tracked)| (uid.clone(), self.next_step(tracked))).collect();
        let mut writes = Vec::new();
        for (uid, step) in steps {
            let later = step.as_ref().map(|(at, _)| *at).filter(|at| *at > now);
            self.by_uid.entry(uid.clone()).and_modify(|tracked| tracked.due = later);
            if let (Some((_, step)), None) = (step, later) {
                let write = self.write(&self.by_uid[&uid].pod, step);
                writes.push((uid, write));
            }
        }
        writes
    }

    /// Whether the API shows all that is due by now for the pods of this node.
    pub fn has_reported(&self, node: &str) -> bool {
        let pods = self.by_uid.values().filter(|tracked| tracked.pod.node_name() == node);
        pods.filter_map(|tracked| self.next_step(tracked)).all(|(at, _)| at > Instant::now())
    }

    /// The pod's next step, and the earliest time for it.
    fn next_step(&self, tracked: &Tracked) -> Option<(Instant, Step)> {
        let no_faults = NodeFaults::default();
        let node = self.by_node.get(tracked.pod.node_name()).unwrap_or(&no_faults);
        if node.freezes_pods() {
            None
        } else if tracked.pod.is_terminating() {
            Some((tracked.changed + STOP_STEP, self.stop(&tracked.pod, node)?))
        } else {
            self.run(tracked, node)
        }
    }

    fn stop(&self, pod: &Value, node: &NodeFaults) -> Option<Step> {
        if any_includes(&self.stuck, pod) {
            None
        } else if pod.has_condition("Ready") {
            Some(Step::Report(Containers::Unready))
        } else if node.cni_binary_gone && !uses_host_network(pod) {
            None
        } else if is_finished(pod) {
            Some(Step::Remove)
        } else {
            Some(Step::Report(Containers::Exited))
        }
    }

    fn run(&self, tracked: &Tracked, node: &NodeFaults) -> Option<(Instant, Step)> {
        let Tracked { pod, started, changed, .. } = tracked;
        let running = images(pod, "/status/containerStatuses");
        let rebooted = restart_count(pod) < tracked.min_restarts;
        let needs_sandbox = running.is_empty() || rebooted;
        let is_ready = pod.has_condition("Ready");
        if is_finished(pod) {
            return None;
        } else if needs_sandbox && node.lacks_pod_network() && !uses_host_network(pod) {
            return is_ready.then_some((*changed, Step::Report(Containers::Unready)));
        } else if rebooted {
            return Some((*changed, Step::Restart));
        } else if status::is_backing_off(pod) {
            return Some((*changed + BACK_OFF, Step::Restart));
        }
        let probed = pod.items("/spec/containers").iter().any(|container| container["readinessProbe"].is_object());
        let fails = any_includes(&self.failing, pod) || (node.probes_pending && probed);
        let ready_at = *started + self.start_delay;
        if running.is_empty() {
            let ready = !fails && ready_at <= Instant::now();
            Some((*changed, Step::Report(if ready { Containers::Ready } else { Containers::Unready })))
        } else if is_ready && fails {
            Some((*changed, Step::Report(Containers::Unready)))
        } else if running.iter().map(|image| self.first_tag(image)).ne(self.spec_images(pod)) {
            Some((*changed + OLD_IMAGE_RUNS_FOR, Step::Restart))
        } else if !is_ready && !fails {
            Some((ready_at, Step::Report(Containers::Ready)))
        } else if any_includes(&self.crashing, pod) {
            Some((*changed + READY_BETWEEN_CRASHES, Step::Report(Containers::BackingOff)))
        } else {
            None
        }
    }

    fn write(&self, pod: &Value, step: Step) -> Write {
        let path = format!("/api/v1/namespaces/{}/pods/{}", pod.text("/metadata/namespace"), pod.name());
        let (running, restarts) = (images(pod, "/status/containerStatuses"), restart_count(pod));
        let patch = match step {
            Step::Remove => return Write::Remove { path, uid: pod.uid().into() },
            Step::Restart => status::patch(pod, Containers::Unready, &self.spec_images(pod), restarts + 1),
            Step::Report(state) if running.is_empty() => status::patch(pod, state, &self.spec_images(pod), restarts),
            Step::Report(state) => status::patch(pod, state, &running, restarts),
        };
        Write::Status { path, patch }
    }

    /// The images of the pod's spec, under the names that the container runtime reports.
    fn spec_images<'a>(&'a self, pod: &'a Value) -> Vec<&'a str> {
        images(pod, "/spec/containers").into_iter().map(|image| self.first_tag(image)).collect()
    }

    fn first_tag<'a>(&'a self, image: &'a str) -> &'a str {
        self.first_tags.get(image).map_or(image, String::as_str)
    }
}

fn any_includes(rules: &HashSet<Pods>, pod: &Value) -> bool {
    rules.iter().any(|pods| pods.include(pod))
}

fn images<'a>(pod: &'a Value, containers: &str) -> Vec<&'a str> {
    pod.items(containers).iter().map(|container| container.text("/image")).collect()
}

fn is_finished(pod: &Value) -> bool {
    matches!(pod.text("/status/phase"), "Succeeded" | "Failed")
}

/// Such a pod starts and stops without the CNI.
fn uses_host_network(pod: &Value) -> bool {
    pod["spec"]["hostNetwork"] == true
}
