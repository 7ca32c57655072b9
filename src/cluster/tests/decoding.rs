use super::*;
use crate::{
    cluster::{
        FLEET, PODS, api,
        list::{self, protobuf::field},
        snapshot,
    },
    model::{
        Claims, Fleet, Kind, NodeResource, PodPhase, QosClass, QosLevel, Status, Taint, TaintEffect, Time, Toleration,
        selector::Operator,
    },
};

#[test]
fn every_kind_of_the_fleet_has_one_source() {
    let mut served: Vec<_> = FLEET.iter().map(|served| served.kind).chain([Kind::State]).collect();
    served.sort();
    assert_eq!(served, <Kind as strum::IntoEnumIterator>::iter().collect::<Vec<_>>());
}

#[tokio::test]
async fn what_the_server_stores_reaches_the_model() -> Result<()> {
    let cluster = Cluster::options().without_chart().start().await?;
    let client = client_of(&cluster.admin).await?;
    pods_read_the_same_from_protobuf_and_json(&cluster, &client).await?;
    nodes_keep_their_resources_and_conditions(&cluster, &client).await?;
    workloads_know_their_size_and_owner(&cluster, &client).await?;
    kubectl_output_reads_like_a_list(&cluster, &client).await?;
    a_snapshot_of_a_node_holds_no_other_nodes_pods(&client).await?;
    what_decides_room_reads_the_same_from_protobuf_and_json(&cluster, &client).await?;
    a_pod_with_text_that_is_not_utf8_is_not_lost(&client).await?;
    a_refusal_in_protobuf_is_readable(&cluster).await
}

fn placement() -> Value {
    json!({"spec": {
        "nodeSelector": {"pool": "gpu"},
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{
            "matchExpressions": [{"key": "cores", "operator": "Gt", "values": ["8"]}],
            "matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["node-9"]}],
        }]}}},
        "tolerations": [{"key": "dedicated", "value": "ml", "effect": "NoSchedule"}],
    }})
}

/// Sets every field that we read to something other than its default.
fn elaborate_pod(owner: &Value) -> Value {
    objects::owned_by(objects::pod(NAMESPACE, "elaborate", "web", "node-0"), owner).with(placement()).with(json!({
        "metadata": {"annotations": {
            "controller.kubernetes.io/pod-deletion-cost": "-5",
            "katalyst.kubewharf.io/qos_level": "reclaimed_cores",
            "karpenter.sh/do-not-disrupt": "1m",
            "note": "\"}] naïve",
        }},
        "spec": {
            "priorityClassName": "system-cluster-critical",
            "volumes": [{"name": "scratch", "emptyDir": {}}],
            "initContainers": [{"name": "init", "image": "init:1", "resources": {"requests": {"memory": "1Mi"}}}],
            "containers": [{"name": "main", "image": "web:1", "resources": {
                "requests": {"cpu": "100m"},
                "limits": {"nvidia.com/gpu": "1", "example.com/unused": "0"},
            }}],
        },
    }))
}

async fn pods_read_the_same_from_protobuf_and_json(cluster: &Cluster, client: &Client) -> Result<()> {
    let owner = cluster.create(objects::stateful_set(NAMESPACE, "db", 3)).await?;
    let container = json!({"name": "main", "image": "web:1", "imageID": "", "containerID": "cri://a", "ready": true, "restartCount": 2});
    let status = running("True").with(json!({"containerStatuses": [container], "startTime": "1970-01-01T00:00:10Z"}));
    let stored = create_with_status(cluster, elaborate_pod(&owner), status).await?;
    cluster
        .patch_strategic(&stored.path(), json!({"spec": {"containers": [{"name": "main", "image": "web:2"}]}}))
        .await?;
    let debugger = json!({"spec": {"ephemeralContainers": [{"name": "debugger", "image": "shell:1"}]}});
    cluster.patch_strategic(&format!("{}/ephemeralcontainers", stored.path()), debugger).await?;
    cluster.delete(&stored.path()).await?;
    let with_volume = |name, volume: Value| {
        let volumes = [volume.with(json!({"name": "data"}))];
        objects::pod(NAMESPACE, name, name, "node-1").with(json!({"spec": {"volumes": volumes}}))
    };
    let mirror = json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "1"}}});
    cluster.create(with_volume("host", json!({"hostPath": {"path": "/data"}})).with(mirror)).await?;
    cluster.create(with_volume("memory", json!({"emptyDir": {"medium": "Memory"}}))).await?;
    cluster.create(objects::pod(NAMESPACE, "unscheduled", "web", "")).await?;
    let gate = json!({"spec": {"readinessGates": [{"conditionType": "example.com/gate"}]}});
    let containers_ready = json!({"conditions": [{"type": "ContainersReady", "status": "True"}]});
    for (name, spec) in [("gated", gate), ("ungated", json!({}))] {
        let pod = objects::pod(NAMESPACE, name, name, "node-1").with(spec);
        create_with_status(cluster, pod, containers_ready.clone()).await?;
    }

    let exit = json!({"terminated": {"reason": "OOMKilled", "exitCode": 137}});
    let crashing =
        container.with(json!({"ready": false, "state": {"waiting": {"reason": "BackOff"}}, "lastState": exit}));
    create_with_status(
        cluster,
        objects::pod(NAMESPACE, "crashing", "web", "node-1"),
        json!({"containerStatuses": [crashing]}),
    )
    .await?;

    let source = PODS.everywhere().consistent(true);
    assert!(source.open(client, &[]).await?.is_protobuf);
    let from_protobuf = list_in_both_formats(client).await?;

    let pod = pod_named(&from_protobuf, "elaborate")?;
    assert_eq!((&pod.uid, pod.node.as_deref()), (&stored.uid().into(), Some("node-0")));
    assert_eq!(pod.created.to_string(), stored.text("/metadata/creationTimestamp"));
    assert_eq!((pod.phase, pod.ready, pod.deletion_cost), (PodPhase::Running, true, -5));
    assert!(pod.image_mismatch.as_ref().is_some_and(|it| it.grace.as_secs() == 30));
    assert_eq!(pod.ready_changed, Some(Time::from_secs(1_704_164_645)));
    assert_eq!(pod.do_not_disrupt_until, Time::from_secs(70));
    assert!(pod.deletion.is_some_and(|it| it.grace_seconds == 30 && it.deadline > pod.created));
    assert!(pod.labels.get("app") == Some("web") && pod.annotations.has("note", "\"}] naïve"));
    let spec = &pod.spec;
    assert!(spec.owner.as_ref().is_some_and(|it| it.is_watched() && it.uid == owner.uid().into() && &*it.name == "db"));
    assert_eq!((spec.priority, spec.qos_class), (2_000_000_000, QosClass::Burstable));
    assert_eq!((spec.qos_level, spec.local_storage, spec.mirror), (Some(QosLevel::ReclaimedCores), true, false));
    assert_eq!(Vec::from_iter(spec.requests.iter().map(|(name, _)| name)), ["cpu", "memory", "nvidia.com/gpu"]);
    let toleration = Toleration {
        key: "dedicated".into(),
        value: Some("ml".into()),
        comparison: None,
        effect: Some(TaintEffect::NoSchedule),
    };
    assert_eq!(spec.placement.tolerations[0], toleration);
    assert_eq!(spec.placement.node_selector.requirements[0].operator, Operator::In(vec!["gpu".into()]));
    let term = &spec.placement.affinity.as_ref().context("no affinity")?[0];
    assert_eq!(term.labels.requirements[0].operator, Operator::GreaterThan(8));
    assert_eq!(term.names, [Operator::NotIn(vec!["node-9".into()])]);

    let host = &pod_named(&from_protobuf, "host")?.spec;
    assert!(host.local_storage && host.mirror);
    assert!(!pod_named(&from_protobuf, "memory")?.spec.local_storage);
    assert!(!pod_named(&from_protobuf, "gated")?.unready_without_cause);
    assert!(pod_named(&from_protobuf, "ungated")?.unready_without_cause);
    assert_eq!(
        pod_named(&from_protobuf, "crashing")?.trouble,
        Some("container main: BackOff, OOMKilled (exit 137), 2 restarts".into())
    );
    let plain = pod_named(&from_protobuf, "unscheduled")?;
    assert_eq!((&plain.node, plain.phase, plain.ready_changed, plain.deletion), (&None, PodPhase::Pending, None, None));
    assert_eq!((plain.spec.qos_level, &plain.spec.placement.affinity), (Some(QosLevel::SharedCores), &None));
    Ok(())
}

async fn list_in_both_formats(client: &Client) -> Result<Vec<Object>> {
    let mut source = PODS.everywhere().consistent(true);
    let from_protobuf = list::collect(client, &source).await?;
    source.from_protobuf = None;
    assert_eq!(from_protobuf, list::collect(client, &source).await?);
    Ok(from_protobuf)
}

async fn what_decides_room_reads_the_same_from_protobuf_and_json(cluster: &Cluster, client: &Client) -> Result<()> {
    let sandbox = json!({"handler": "sandbox", "overhead": {"podFixed": {"cpu": "10m"}}});
    cluster.create(objects::object("node.k8s.io/v1", "RuntimeClass", "", "sandbox").with(sandbox)).await?;
    let spec_of = async |name: &str, spec: Value, status: Value| {
        let pod = objects::pod(NAMESPACE, name, name, "node-2").with(json!({"spec": spec}));
        create_with_status(cluster, pod, status).await?;
        anyhow::Ok(pod_named(&list_in_both_formats(client).await?, name)?.spec.clone())
    };

    let whole = json!({"hostNetwork": true, "runtimeClassName": "sandbox", "resources": {"requests": {"cpu": "2"}}});
    let whole = spec_of("whole", whole, json!({})).await?;
    assert_eq!((whole.host_network, whole.requests.need_of("cpu"), whole.unmodelled_need), (true, 2010, None));
    let held = json!({"name": "main", "allocatedResources": {"cpu": "3"}, "resources": {"requests": {"memory": "5"}}});
    let resized = spec_of("resized", json!({}), json!({"containerStatuses": [held]})).await?;
    assert_eq!(Vec::from_iter(resized.requests.iter()), [("cpu", 3000), ("memory", 5000)]);

    let near = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "rack"}]});
    let spread =
        |or| json!({"topologySpreadConstraints": [{"topologyKey": "rack", "maxSkew": 1, "whenUnsatisfiable": or}]});
    let port = |port| json!({"containers": [{"name": "main", "image": "web:1", "ports": [port]}]});
    let needs = [
        (json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}), Some("DRA devices")),
        (json!({"affinity": {"podAffinity": near}}), Some("inter-pod affinity")),
        (json!({"affinity": {"podAntiAffinity": near}}), Some("inter-pod affinity")),
        (spread("DoNotSchedule"), Some("topology spread")),
        (spread("ScheduleAnyway"), None),
        (port(json!({"containerPort": 80, "hostPort": 8080})), Some("host ports")),
        (port(json!({"containerPort": 80})), None),
    ];
    for (index, (json, need)) in needs.into_iter().enumerate() {
        let spec = spec_of(&format!("need-{index}"), json.clone(), json!({})).await?;
        assert_eq!((spec.unmodelled_need, spec.devices == Claims::Unread), (need, index == 0), "{json}");
    }

    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let volumes = [
        (json!({"hostPath": {"path": "/data"}}), Claims::None),
        (json!({"emptyDir": {}}), Claims::None),
        (json!({"secret": {"secretName": "a"}}), Claims::None),
        (json!({"configMap": {"name": "a"}}), Claims::None),
        (json!({"downwardAPI": {}}), Claims::None),
        (json!({"projected": {}}), Claims::None),
        (json!({"persistentVolumeClaim": {"claimName": "a"}}), Claims::Unread),
        (json!({"ephemeral": {"volumeClaimTemplate": {"spec": claim}}}), Claims::Unread),
        (json!({"csi": {"driver": "disk.example.com"}}), Claims::Unread),
        (json!({"awsElasticBlockStore": {"volumeID": "a"}}), Claims::Unread),
    ];
    for (index, (volume, claims)) in volumes.into_iter().enumerate() {
        let json = json!({"volumes": [volume.with(json!({"name": "data"}))]});
        assert_eq!(spec_of(&format!("volume-{index}"), json.clone(), json!({})).await?.volumes, claims, "{json}");
    }
    Ok(())
}

async fn cached_fleet(client: &Client, is_complete: impl Fn(&Fleet) -> bool) -> Result<Fleet> {
    testbed::eventually("the server's cache", async || {
        Some(Fleet::from_iter(snapshot::fleet(client, &[&Default::default()]).await?))
            .filter(&is_complete)
            .context("it lags")
    })
    .await
}

async fn nodes_keep_their_resources_and_conditions(cluster: &Cluster, client: &Client) -> Result<()> {
    let node = objects::node("node-0", "zone-0").with(json!({
        "metadata": {"annotations": {"weave.works/kured-reboot-in-progress": "now", "other": "dropped"}},
        "spec": {"unschedulable": true, "taints": [{"key": "dedicated", "effect": "NoExecute"}]},
        "status": {
            "capacity": {"nvidia.com/gpu": "8"},
            "allocatable": {"nvidia.com/gpu": "7"},
            "nodeInfo": {"bootID": "first"},
            "conditions": [
                {"type": "Ready", "status": "Unknown", "lastTransitionTime": "1970-01-01T00:01:00Z"},
                {"type": "GracefulNodeShutdownInProgress", "status": "True"},
            ],
        },
    }));
    let stored = cluster.create(node).await?;
    let fleet = cached_fleet(client, |fleet| fleet.node("node-0").is_some()).await?;
    let node = fleet.node("node-0").context("no node")?;
    assert_eq!((&node.uid, &*node.version), (&stored.uid().into(), stored.text("/metadata/resourceVersion")));
    assert_eq!((&*node.boot_id, node.unschedulable, node.deleting), ("first", true, false));
    assert_eq!(node.taints, [Taint::new("dedicated", "", TaintEffect::NoExecute)]);
    assert_eq!((node.conditions[0].status, node.conditions[0].since), (Status::Unknown, Some(Time::from_secs(60))));
    assert_eq!(node.annotations, [("weave.works/kured-reboot-in-progress".into(), "now".into())]);
    assert!(node.shutting_down);
    assert!(node.resources.contains(&NodeResource { name: "nvidia.com/gpu".into(), capacity: 8.0, allocatable: 7.0 }));
    Ok(())
}

async fn workloads_know_their_size_and_owner(cluster: &Cluster, client: &Client) -> Result<()> {
    let deployment = cluster.create(objects::deployment(NAMESPACE, "web", 4)).await?;
    let replicas = cluster.create(objects::owned_by(objects::replica_set(NAMESPACE, "web-1", 0), &deployment)).await?;
    let agent = cluster.create(objects::daemon_set("kube-system", "cni").with_pod(placement())).await?;
    cluster.create(objects::pdb(NAMESPACE, "web", "web", 1)).await?;
    let batch = objects::object("batch/v1", "Job", NAMESPACE, "batch")
        .with(json!({"spec": {"parallelism": 5, "completions": 10}}))
        .with_pod(json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "batch:1"}]}}));
    let batch = create_with_status(cluster, batch, json!({"succeeded": 8})).await?;

    let size = |fleet: &Fleet, object: &Value| fleet.workload(&object.uid().into()).map(|workload| workload.replicas);
    let fleet = cached_fleet(client, |fleet| {
        [&deployment, &replicas, &batch].map(|object| size(fleet, object)) == [Some(4), Some(0), Some(2)]
            && (fleet.daemon_sets().count(), fleet.disruption_budgets().count()) == (1, 1)
    })
    .await?;
    let identity = |object: &Value| fleet.workload(&object.uid().into()).map(|workload| &workload.identity);
    assert_eq!(fleet.workload(&replicas.uid().into()).and_then(|it| it.owner.as_ref()), identity(&deployment));
    assert!(
        identity(&batch).is_some_and(|it| it.is_job()) && identity(&replicas).is_some_and(|it| it.is_replica_set())
    );
    let agent = fleet.daemon_set(&name_of(&agent)).context("no DaemonSet")?;
    assert!(agent.selector.matches(&agent.template_labels) && agent.template_labels.get("app") == Some("cni"));
    assert!(agent.placement.affinity.is_some() && agent.placement.tolerations.len() == 1);
    Ok(())
}

async fn kubectl_output_reads_like_a_list(cluster: &Cluster, client: &Client) -> Result<()> {
    let listed = snapshot::fleet(client, &[&Default::default()]).await?;
    for format in ["json", "yaml"] {
        let arguments = ["get", "nodes,all,pdb", "--all-namespaces", "-o", format];
        let printed: Value = serde_saphyr::from_str(&cluster.admin.kubectl(&arguments).await?.success()?)?;
        let decoded = printed.items("/items").iter().filter_map(|item| snapshot::decode_object(item).transpose());
        let decoded = decoded.collect::<Result<Vec<_>>>()?;
        assert_eq!(decoded.len(), listed.len());
        assert_eq!(decoded.iter().find(|object| !listed.contains(object)), None);
    }
    Ok(())
}

async fn a_snapshot_of_a_node_holds_no_other_nodes_pods(client: &Client) -> Result<()> {
    let fleet = Fleet::from_iter(snapshot::node(client, "node-0").await?);
    assert_eq!(fleet.pods().map(|pod| &*pod.name.name).collect::<Vec<_>>(), ["elaborate"]);
    assert_eq!((fleet.nodes().count(), fleet.daemon_sets().count(), fleet.disruption_budgets().count()), (1, 1, 1));
    for typed in ["node-9", "node-0/status", "node-0,spec.nodeName=node-0", "node-0?x= y"] {
        let fleet = Fleet::from_iter(snapshot::node(client, typed).await?);
        assert_eq!((fleet.nodes().count(), fleet.pods().count()), (0, 0), "{typed}");
    }
    Ok(())
}

async fn a_pod_with_text_that_is_not_utf8_is_not_lost(client: &Client) -> Result<()> {
    let pair = |first: &[u8], second: &[u8]| [field(1, first), field(2, second)].concat();
    let metadata = [field(1, b"garbled"), field(12, &pair(b"note", b"caf\xc3"))].concat();
    let pod = pair(&metadata, &field(2, &pair(b"main", b"web\xff")));
    let body = [api::PROTOBUF_MAGIC, &pair(&pair(b"v1", b"Pod"), &pod)].concat();
    let request = http::Request::post(format!("/api/v1/namespaces/{NAMESPACE}/pods"));
    client.request_text(request.header("content-type", "application/vnd.kubernetes.protobuf").body(body)?).await?;
    assert!(pod_named(&list_in_both_formats(client).await?, "garbled")?.annotations.has("note", "caf\u{fffd}"));
    Ok(())
}

async fn a_refusal_in_protobuf_is_readable(cluster: &Cluster) -> Result<()> {
    cluster.create(objects::object("v1", "ServiceAccount", NAMESPACE, "powerless")).await?;
    let client = client_of(&cluster.service_account(NAMESPACE, "powerless").await?).await?;
    let error = list::collect(&client, &PODS.everywhere()).await.err().context("it was allowed")?;
    assert!(error.to_string().starts_with("pods is forbidden: User"), "{error:#}");
    Ok(())
}
