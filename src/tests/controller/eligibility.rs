use super::*;
use crate::{eviction::eligibility::for_health, model::Ineligible::*};

fn verdict(filter: Value, edit: impl FnOnce(&mut Pod, &mut PodSpec)) -> Option<Reason> {
    let second = json!({"name": "side", "pods": {"namespace": "app", "selector": "app=side"}});
    let config = config(json!({"agent": {"evict": {"pods": filter}}, "second": second}));
    let mut pod = pod("web-0", "n0", owner("StatefulSet", "web"));
    let mut spec = PodSpec::clone(&pod.spec);
    edit(&mut pod, &mut spec);
    pod.spec = Arc::new(spec);
    for_health(&pod, &config.agents[0], Pass { config: &config, fleet: &Fleet::default(), now: EPOCH })
        .err()
        .map(|refusal| refusal.reason)
}

#[test]
fn some_pods_never_move() {
    type Edit = fn(&mut Pod, &mut PodSpec);
    let table: [(Edit, _); 20] = [
        (|_, _| {}, None),
        (|_, spec| spec.owner = Some(owner("DaemonSet", "logs")), Some(DaemonSetPod)),
        (|_, spec| spec.owner = Some(owner("ExtendedDaemonSetReplicaSet", "logs")), Some(DaemonSetPod)),
        (
            |pod, _| pod.annotations = annotation("cluster-autoscaler.kubernetes.io/daemonset-pod", "true"),
            Some(DaemonSetPod),
        ),
        (|_, spec| spec.placement.node_selector = "kubernetes.io/hostname=n0".parse().unwrap(), Some(PinnedToNode)),
        (|_, spec| spec.placement.node_selector = "kubernetes.io/hostname in (n0,n1)".parse().unwrap(), None),
        (
            |pod, _| pod.annotations = annotation("cluster-autoscaler.kubernetes.io/safe-to-evict", "on-completion"),
            Some(DoNotEvict),
        ),
        (|pod, _| pod.annotations = annotation("descheduler.alpha.kubernetes.io/prefer-no-eviction", "true"), None),
        (|pod, _| pod.do_not_disrupt_until = Time::NEVER, Some(DoNotEvict)),
        (|_, spec| spec.mirror = true, Some(MirrorPod)),
        (|pod, _| pod.phase = PodPhase::Finished, Some(Finished)),
        (|_, spec| spec.priority = 2_000_000_000, Some(SystemCritical)),
        (|pod, _| pod.labels = label("app", "side"), Some(WatchedAgent)),
        (|_, spec| spec.placement.tolerations = vec![Toleration::default()], Some(ToleratesTaint)),
        (|pod, _| pod.annotations = annotation("fleetwarden.io/do-not-evict", "true"), Some(DoNotEvict)),
        (|pod, _| pod.annotations = annotation("karpenter.sh/do-not-disrupt", "true"), Some(DoNotEvict)),
        (
            |pod, _| pod.annotations = annotation("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
            Some(DoNotEvict),
        ),
        (|pod, _| pod.annotations = annotation("cluster-autoscaler.kubernetes.io/safe-to-evict", "true"), None),
        (|_, spec| spec.local_storage = true, Some(LocalStorage)),
        (|_, spec| spec.owner = None, Some(BarePod)),
    ];
    for (row, (edit, expected)) in table.into_iter().enumerate() {
        assert_eq!(verdict(json!({}), edit), expected.map(Reason::from), "row {row}");
    }
}

#[test]
fn each_filter_narrows_the_drain() {
    let suit = |pod: &mut Pod, spec: &mut PodSpec| {
        pod.name.namespace = "batch".into();
        pod.labels = label("tier", "low");
        pod.annotations = annotation("team", "ml");
        (pod.ready, spec.requests) = (false, [(GPU, 1000)].into_iter().collect());
    };
    let filters = [
        json!({"selector": "tier=low"}),
        json!({"annotations": {"team": "ml"}}),
        json!({"namespaces": ["batch"]}),
        json!({"excludeNamespaces": ["app"]}),
        json!({"usingResource": "nvidia.com/gpu"}),
        json!({"onlyUnready": true}),
    ];
    for filter in filters {
        assert_eq!(verdict(filter.clone(), |_, _| {}), Some(NotSelected.into()), "{filter}");
        assert_eq!(verdict(filter.clone(), suit), None, "{filter}");
    }
}

#[test]
fn local_storage_and_bare_pods_move_when_included() {
    let filter = json!({"includeLocalStorage": true, "includeBarePods": true});
    assert_eq!(verdict(filter, |_, spec| (spec.local_storage, spec.owner) = (true, None)), None);
}
