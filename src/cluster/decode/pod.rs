//! Pods, from JSON or protobuf. The tags are those of `k8s.io/api/core/v1/generated.proto`.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use bytes::Bytes;
use prost::Message;
use serde::Deserialize;

use super::{
    container_status::ContainerStatus,
    go_duration,
    meta::{Condition, Meta, Present, Stamp},
    placement::{Affinity, Toleration, selector_of},
    quantity::Quantity,
    requests::{self, Amounts, Resources},
    volume::Volume,
};
use crate::model::{
    Claims, Deletion, ImageMismatch, Name, Placement, Pod, PodPhase, PodSpec, QosClass, QosLevel, Requests, Time, brief,
};

const MIRROR: &str = "kubernetes.io/config.mirror";
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const QOS_LEVEL: &str = "katalyst.kubewharf.io/qos_level";
/// Those of Volcano, KAI and Kueue.
const POD_GROUP_ANNOTATIONS: [&str; 3] =
    ["scheduling.k8s.io/group-name", "pod-group-name", "kueue.x-k8s.io/pod-group-name"];
const MAX_POD_GROUP_BYTES: usize = 400;
const MAX_TROUBLE_BYTES: usize = 160;
const MAX_IMAGE_NAMES: usize = 3;
const MAX_IMAGE_BYTES: usize = 500;

pub fn pod(json: &[u8]) -> Result<Pod> {
    Ok(serde_json::from_slice::<WirePod>(json)?.to_model())
}

pub fn protobuf_pod(bytes: &[u8]) -> Result<Pod> {
    // From `Bytes`, each string is cut out without a copy of its own.
    Ok(WirePod::decode(Bytes::copy_from_slice(bytes))?.to_model())
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default)]
struct WirePod {
    #[prost(message, required, tag = "1")]
    metadata: Meta,
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: Status,
}

impl WirePod {
    fn to_model(&self) -> Pod {
        let Self { metadata, spec, status } = self;
        let ready = status.conditions.iter().find(|condition| condition.kind == "Ready");
        let grace_seconds = u32::try_from(metadata.deletion_grace_period_seconds.max(0)).unwrap_or(u32::MAX);
        Pod {
            name: metadata.object_name(),
            uid: metadata.uid.as_str().into(),
            node: spec.node(),
            created: metadata.created(),
            phase: match &*status.phase {
                "" | "Pending" => PodPhase::Pending,
                "Succeeded" | "Failed" => PodPhase::Finished,
                _ => PodPhase::Running,
            },
            ready: ready.is_some_and(|ready| ready.status == "True"),
            ready_changed: ready.and_then(|ready| ready.last_transition_time.time()),
            unready_without_cause: !status.holds("Ready")
                && status.holds("ContainersReady")
                && spec.readiness_gates.iter().all(|gate| status.holds(&gate.condition_type)),
            trouble: self.trouble(),
            do_not_disrupt_until: self.do_not_disrupt_until().unwrap_or_default(),
            image_mismatch: self.image_mismatch().map(Arc::new),
            deletion: metadata.deletion_timestamp.time().map(|deadline| Deletion { deadline, grace_seconds }),
            deletion_cost: metadata.annotations.get(DELETION_COST).and_then(|cost| cost.parse().ok()).unwrap_or(0),
            labels: metadata.labels.iter().collect(),
            annotations: metadata.annotations.iter().collect(),
            spec: Arc::new(self.shared_spec()),
        }
    }

    /// An init container that has not succeeded keeps the others waiting, so it comes first.
    fn trouble(&self) -> Option<Name> {
        let status = &self.status;
        let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses);
        let is_wanted = !status.holds("Ready") && status.phase != "Succeeded";
        Some(brief(is_wanted.then(|| containers.find_map(ContainerStatus::trouble))??, MAX_TROUBLE_BYTES).into())
    }

    /// The duration counts from the pod's start, so a pod that has not started is protected until it starts.
    fn do_not_disrupt_until(&self) -> Option<Time> {
        let span = go_duration::parse_positive(self.metadata.annotations.get(DO_NOT_DISRUPT)?)?;
        Some(self.status.start_time.time().map_or(Time::NEVER, |start| start + span))
    }

    fn shared_spec(&self) -> PodSpec {
        let Self { metadata, spec, status } = self;
        let owner = metadata.controller();
        let mut placement = spec.placement();
        let is_daemon = owner.as_ref().is_some_and(|owner| owner.is_daemon_set());
        if is_daemon {
            placement.node_name = placement.only_node().filter(|_| spec.node().is_none()).cloned();
            placement.affinity = None;
        }
        let mut local_volumes = spec.volumes.iter().filter(|volume| volume.is_local());
        let unread_if = |has_claims| if has_claims { Claims::Unread } else { Claims::None };
        PodSpec {
            owner,
            mirror: metadata.annotations.contains_key(MIRROR),
            priority: spec.priority,
            qos_class: match &*status.qos_class {
                "Guaranteed" => QosClass::Guaranteed,
                "Burstable" => QosClass::Burstable,
                _ => QosClass::BestEffort,
            },
            qos_level: metadata
                .annotations
                .get(QOS_LEVEL)
                .map_or(Some(QosLevel::SharedCores), |text| text.parse().ok()),
            local_storage: local_volumes.clone().next().is_some(),
            local_storage_is_disposable: local_volumes.all(|volume| volume.is_disposable(&metadata.annotations)),
            host_network: spec.host_network,
            requests: self.requests(),
            volumes: unread_if(spec.volumes.iter().any(Volume::may_need_driver)),
            devices: unread_if(self.has_device_claims()),
            pod_group: self.pod_group(),
            unmodelled_need: self.unmodelled_need(),
            images: hash(spec.long_running().map(|container| &container.image).collect::<Vec<_>>()),
            image_names: is_daemon.then(|| spec.image_names()).flatten(),
            placement,
        }
    }

    fn requests<'a>(&'a self) -> Requests {
        let Self { spec, status, .. } = self;
        let of = |container: &'a Container| {
            let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
            let held = statuses.find(|status| status.name == container.name).map(ContainerStatus::held);
            Amounts::from(&container.resources).or_more(held.unwrap_or_default())
        };
        let init = spec.init_containers.iter().map(|container| (of(container), container.is_sidecar()));
        requests::of_pod(spec.containers.iter().map(of), init, &spec.resources.requests, &spec.overhead)
    }

    fn has_device_claims(&self) -> bool {
        !self.spec.resource_claims.is_empty() || self.status.extended_resource_claim_status.is_some()
    }

    fn pod_group(&self) -> Option<Name> {
        let Self { metadata, spec, .. } = self;
        let by_annotation = POD_GROUP_ANNOTATIONS.iter().find_map(|key| metadata.annotations.get(*key));
        // Volcano and KAI put every pod that they schedule in a group, also the independent replicas of a service.
        let is_replica = metadata.controller().is_some_and(|owner| owner.is_replica_set());
        let by_annotation = by_annotation.filter(|name| !is_replica && !name.starts_with("podgroup-"));
        let by_name = by_annotation.or(spec.scheduling_group.as_ref().map(|group| &group.pod_group_name)).cloned();
        let in_workload = |it: &WorkloadRef| format!("{}/{}/{}", it.name, it.pod_group, it.pod_group_replica_key);
        let name = by_name.or_else(|| spec.workload_ref.as_ref().map(in_workload)).filter(|name| !name.is_empty())?;
        Some(brief(name, MAX_POD_GROUP_BYTES).into())
    }

    fn unmodelled_need(&self) -> Option<&'static str> {
        let spec = &self.spec;
        let needs = [
            ("DRA devices", self.has_device_claims()),
            ("inter-pod affinity", spec.affinity.depends_on_other_pods()),
            (
                "topology spread",
                spec.topology_spread_constraints.iter().any(|it| it.when_unsatisfiable == "DoNotSchedule"),
            ),
            ("host ports", spec.long_running().flat_map(|container| &container.ports).any(|port| port.host_port > 0)),
        ];
        needs.into_iter().find_map(|(need, has_it)| has_it.then_some(need))
    }

    fn image_mismatch(&self) -> Option<ImageMismatch> {
        let Self { metadata, spec, status } = self;
        let mismatched = |container: &Container| {
            let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
            let status = statuses.find(|it| it.name == container.name && it.runs_other_than(&container.image))?;
            Some(hash((&container.name, &container.image, &status.container_id, status.restart_count)))
        };
        let containers: Vec<u64> = spec.long_running().filter_map(mismatched).collect();
        // Each ephemeral container raises the generation by one. Before Kubernetes 1.33 the generation is always zero.
        let edits = usize::try_from(metadata.generation).unwrap_or(0).saturating_sub(1);
        let grace_seconds = spec.termination_grace_period_seconds.unwrap_or(30).clamp(0, u32::MAX.into());
        (!containers.is_empty()).then(|| ImageMismatch {
            containers,
            spec_was_edited: edits > spec.ephemeral_containers.len(),
            grace: Duration::from_secs(grace_seconds.unsigned_abs()),
        })
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    #[prost(message, repeated, tag = "1")]
    volumes: Vec<Volume>,
    #[prost(message, repeated, tag = "2")]
    containers: Vec<Container>,
    #[prost(message, repeated, tag = "34")]
    ephemeral_containers: Vec<Present>,
    #[prost(int64, optional, tag = "4")]
    termination_grace_period_seconds: Option<i64>,
    #[prost(btree_map = "string, string", tag = "7")]
    node_selector: BTreeMap<String, String>,
    #[prost(string, tag = "10")]
    node_name: String,
    #[prost(message, required, tag = "18")]
    affinity: Affinity,
    #[prost(message, repeated, tag = "20")]
    init_containers: Vec<Container>,
    #[prost(message, repeated, tag = "22")]
    tolerations: Vec<Toleration>,
    #[prost(int32, tag = "25")]
    priority: i32,
    #[prost(message, repeated, tag = "28")]
    readiness_gates: Vec<ReadinessGate>,
    #[prost(bool, tag = "11")]
    host_network: bool,
    #[prost(btree_map = "string, message", tag = "32")]
    overhead: BTreeMap<String, Quantity>,
    #[prost(message, repeated, tag = "33")]
    topology_spread_constraints: Vec<SpreadConstraint>,
    #[prost(message, repeated, tag = "39")]
    resource_claims: Vec<Present>,
    #[prost(message, required, tag = "40")]
    resources: Resources,
    /// Kubernetes 1.35 names a pod's gang in this field, and later releases in the next.
    #[prost(message, optional, tag = "42")]
    workload_ref: Option<WorkloadRef>,
    #[prost(message, optional, tag = "43")]
    scheduling_group: Option<SchedulingGroup>,
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default, rename_all = "camelCase")]
struct SpreadConstraint {
    #[prost(string, tag = "3")]
    when_unsatisfiable: String,
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default, rename_all = "camelCase")]
struct WorkloadRef {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    pod_group: String,
    #[prost(string, tag = "3")]
    pod_group_replica_key: String,
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default, rename_all = "camelCase")]
struct SchedulingGroup {
    #[prost(string, tag = "1")]
    pod_group_name: String,
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default, rename_all = "camelCase")]
struct ReadinessGate {
    #[prost(string, tag = "1")]
    condition_type: String,
}

impl Spec {
    pub fn node(&self) -> Option<Name> {
        (!self.node_name.is_empty()).then(|| self.node_name.as_str().into())
    }

    pub fn placement(&self) -> Placement {
        Placement {
            node_selector: selector_of(&self.node_selector, &[]),
            affinity: self.affinity.required_terms(),
            tolerations: self.tolerations.iter().filter_map(Toleration::to_model).collect(),
            node_name: None,
        }
    }

    /// The first few distinct images, as one text of bounded length.
    pub fn image_names(&self) -> Option<Name> {
        let mut seen = BTreeSet::new();
        let images = self.containers.iter().map(|it| &*it.image).filter(|it| !it.is_empty() && seen.insert(*it));
        let names = images.take(MAX_IMAGE_NAMES).collect::<Vec<_>>().join(", ");
        (!names.is_empty()).then(|| names[..names.floor_char_boundary(MAX_IMAGE_BYTES)].into())
    }

    /// The containers and the sidecars. A kubelet restarts these when their image changes.
    fn long_running(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().chain(self.init_containers.iter().filter(|container| container.is_sidecar()))
    }
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default, rename_all = "camelCase")]
struct Container {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    image: String,
    #[prost(message, repeated, tag = "6")]
    ports: Vec<Port>,
    #[prost(message, required, tag = "8")]
    resources: Resources,
    #[prost(string, tag = "24")]
    restart_policy: String,
}

impl Container {
    fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default, rename_all = "camelCase")]
struct Port {
    #[prost(int32, tag = "2")]
    host_port: i32,
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[prost(string, tag = "1")]
    phase: String,
    #[prost(message, repeated, tag = "2")]
    conditions: Vec<Condition>,
    #[prost(message, required, tag = "7")]
    start_time: Stamp,
    #[prost(message, repeated, tag = "8")]
    container_statuses: Vec<ContainerStatus>,
    #[prost(string, tag = "9")]
    qos_class: String,
    #[prost(message, repeated, tag = "10")]
    init_container_statuses: Vec<ContainerStatus>,
    #[prost(message, optional, tag = "18")]
    extended_resource_claim_status: Option<Present>,
}

impl Status {
    fn holds(&self, kind: &str) -> bool {
        self.conditions.iter().any(|condition| condition.kind == kind && condition.status == "True")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn decoded(json: serde_json::Value) -> Pod {
        pod(json.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn a_timed_opt_out_runs_from_the_pods_start_and_an_invalid_one_is_ignored() {
        let started = Some("1970-01-01T00:00:10Z");
        for (value, start, until) in
            [("1m", started, Time::from_secs(70)), ("1m", None, Time::NEVER), ("30d", None, Time::default())]
        {
            let json = json!({"metadata": {"annotations": {DO_NOT_DISRUPT: value}}, "status": {"startTime": start}});
            assert_eq!(decoded(json).do_not_disrupt_until, until, "{value} from {start:?}");
        }
    }

    #[test]
    fn a_pod_group_that_a_scheduler_made_for_an_ordinary_workload_is_no_gang() {
        for (kind, name, is_gang) in
            [("Job", "train", true), ("ReplicaSet", "pg-web", false), ("StatefulSet", "podgroup-1", false)]
        {
            let owners = json!([{"apiVersion": "apps/v1", "kind": kind, "controller": true}]);
            let json =
                json!({"metadata": {"annotations": {"scheduling.k8s.io/group-name": name}, "ownerReferences": owners}});
            assert_eq!(decoded(json).spec.pod_group.is_some(), is_gang, "{kind}");
        }
    }

    #[test]
    fn a_container_or_a_gate_that_is_not_ready_explains_an_unready_pod() {
        for (containers, gate, expected) in [("True", "True", true), ("False", "True", false), ("True", "False", false)]
        {
            let conditions = [("Ready", "False"), ("ContainersReady", containers), ("example.com/gate", gate)];
            let json = json!({
                "spec": {"readinessGates": [{"conditionType": "example.com/gate"}]},
                "status": {"conditions": conditions.map(|(kind, status)| json!({"type": kind, "status": status}))},
            });
            assert_eq!(decoded(json).unready_without_cause, expected, "{containers} {gate}");
        }
    }

    #[test]
    fn an_affinity_pins_a_pod_only_if_every_term_names_the_same_one_node() {
        let named = |name| json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]});
        let by_label = |key| json!({"matchExpressions": [{"key": key, "operator": "In", "values": ["a"]}]});
        for (terms, only) in [
            (json!([named("a")]), Some("a")),
            (json!([named("a"), by_label("kubernetes.io/hostname")]), Some("a")),
            (json!([named("a"), named("b")]), None),
            (json!([named("a"), by_label("zone")]), None),
        ] {
            let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            let pod = decoded(json!({"spec": {"affinity": {"nodeAffinity": affinity}}}));
            assert_eq!(pod.spec.placement.only_node().map(|name| &**name), only, "{affinity}");
        }
    }

    #[test]
    fn a_toleration_with_gt_or_lt_compares_the_taints_value_as_an_integer() {
        for (operator, taint_value, tolerates) in [
            ("Gt", "1000", true),
            ("Gt", "950", false),
            ("Gt", "01000", false),
            ("Lt", "99", true),
            ("Lt", "950", false),
            ("Lt", "fleetwarden", false),
            ("Near", "950", false),
        ] {
            let pod = decoded(json!({"spec": {"tolerations": [{"key": "sla", "operator": operator, "value": "950"}]}}));
            let taint = crate::model::Taint::new("sla", taint_value, crate::model::TaintEffect::NoSchedule);
            assert_eq!(pod.spec.placement.tolerates(&taint), tolerates, "{taint_value} {operator} 950");
        }
    }

    #[test]
    fn a_sidecars_image_counts_and_a_finished_init_containers_does_not() {
        for (policy, mismatched) in [("Always", true), ("", false)] {
            let json = json!({
                "spec": {"initContainers": [{"name": "side", "image": "proxy:2", "restartPolicy": policy}]},
                "status": {"initContainerStatuses": [{"name": "side", "image": "proxy:1"}]},
            });
            assert_eq!(decoded(json.clone()).image_mismatch.is_some(), mismatched, "{json}");
        }
    }

    #[test]
    fn there_is_a_mismatch_only_where_the_status_plainly_names_another_image() {
        let cases = [
            (2, "web:2", "docker.io/library/web:1", "", true),
            (0, "web:2", "web:1", "", true),
            (1, "web:2", "web:stable", "", true),
            (2, "web", "docker.io/library/web:latest", "", false),
            (2, "web:2", "sha256:aa", "", false),
            (2, "web:2@sha256:bb", "sha256:cc", "docker.io/library/web@sha256:bb", false),
            (2, "web@sha256:bb", "sha256:cc", "docker.io/library/web@sha256:aa", true),
        ];
        for (generation, wanted, image, image_id, mismatched) in cases {
            let json = json!({
                "metadata": {"generation": generation},
                "spec": {"containers": [{"name": "app", "image": wanted}]},
                "status": {"containerStatuses": [{"name": "app", "image": image, "imageID": image_id}]},
            });
            assert_eq!(decoded(json.clone()).image_mismatch.is_some(), mismatched, "{json}");
        }
    }

    fn mismatched(generation: i64, debugged: usize, image: &str, container_id: &str) -> Pod {
        decoded(json!({
            "metadata": {"generation": generation},
            "spec": {"containers": [{"name": "app", "image": image}], "ephemeralContainers": vec![json!({}); debugged]},
            "status": {"containerStatuses": [{"name": "app", "image": "web:stable", "containerID": container_id}]},
        }))
    }

    #[test]
    fn a_generation_shows_an_edit_only_beyond_those_of_kubectl_debug() {
        for (generation, debugged, edited) in [(0, 0, false), (1, 0, false), (2, 1, false), (2, 0, true), (3, 1, true)]
        {
            let mismatch = mismatched(generation, debugged, "web:2", "a").image_mismatch.unwrap();
            assert_eq!(mismatch.spec_was_edited, edited, "generation {generation}, debugged {debugged} times");
        }
    }

    #[test]
    fn a_new_image_and_a_new_container_are_told_apart_and_kubectl_debug_is_neither() {
        let before = mismatched(0, 0, "web:2", "a");
        let changes =
            |after: Pod| (after.spec.images != before.spec.images, after.image_mismatch != before.image_mismatch);
        assert_eq!(changes(mismatched(0, 0, "web:3", "a")), (true, true));
        assert_eq!(changes(mismatched(0, 0, "web:2", "b")), (false, true));
        assert_eq!(changes(mismatched(0, 1, "web:2", "a")), (false, false));
    }
}
