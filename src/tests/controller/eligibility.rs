use super::*;
use crate::eviction::eligibility::for_health;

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
    fn annotate(pod: &mut Pod, key: &str, value: &str) {
        pod.annotations = [(key, value)].into_iter().collect();
    }
    type Edit = fn(&mut Pod, &mut PodSpec);
    let table: [(Edit, _); 20] = [
        (|_, _| {}, None),
        (|_, spec| spec.owner = Some(owner("DaemonSet", "logs")), Some(Ineligible::DaemonSetPod.into())),
        (
            |_, spec| spec.owner = Some(owner("ExtendedDaemonSetReplicaSet", "logs")),
            Some(Ineligible::DaemonSetPod.into()),
        ),
        (
            |pod, _| annotate(pod, "cluster-autoscaler.kubernetes.io/daemonset-pod", "true"),
            Some(Ineligible::DaemonSetPod.into()),
        ),
        (
            |_, spec| spec.placement.node_selector = "kubernetes.io/hostname=n0".parse().unwrap(),
            Some(Ineligible::PinnedToNode.into()),
        ),
        (|_, spec| spec.placement.node_selector = "kubernetes.io/hostname in (n0,n1)".parse().unwrap(), None),
        (
            |pod, _| annotate(pod, "cluster-autoscaler.kubernetes.io/safe-to-evict", "on-completion"),
            Some(Ineligible::DoNotEvict.into()),
        ),
        (|pod, _| annotate(pod, "descheduler.alpha.kubernetes.io/prefer-no-eviction", "true"), None),
        (|pod, _| pod.do_not_disrupt_until = Time::NEVER, Some(Ineligible::DoNotEvict.into())),
        (|_, spec| spec.mirror = true, Some(Ineligible::MirrorPod.into())),
        (|pod, _| pod.phase = PodPhase::Finished, Some(Ineligible::Finished.into())),
        (|_, spec| spec.priority = 2_000_000_000, Some(Ineligible::SystemCritical.into())),
        (|pod, _| pod.labels = [("app", "side")].into_iter().collect(), Some(Ineligible::WatchedAgent.into())),
        (|_, spec| spec.placement.tolerations = vec![Toleration::default()], Some(Ineligible::ToleratesTaint.into())),
        (|pod, _| annotate(pod, "fleetwarden.io/do-not-evict", "true"), Some(Ineligible::DoNotEvict.into())),
        (|pod, _| annotate(pod, "karpenter.sh/do-not-disrupt", "true"), Some(Ineligible::DoNotEvict.into())),
        (
            |pod, _| annotate(pod, "cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
            Some(Ineligible::DoNotEvict.into()),
        ),
        (|pod, _| annotate(pod, "cluster-autoscaler.kubernetes.io/safe-to-evict", "true"), None),
        (|_, spec| spec.local_storage = true, Some(Ineligible::LocalStorage.into())),
        (|_, spec| spec.owner = None, Some(Ineligible::BarePod.into())),
    ];
    for (row, (edit, expected)) in table.into_iter().enumerate() {
        assert_eq!(verdict(json!({}), edit), expected, "row {row}");
    }
}

#[test]
fn each_filter_narrows_the_drain() {
    let suit = |pod: &mut Pod, spec: &mut PodSpec| {
        pod.name.namespace = "batch".into();
        pod.labels = [("tier", "low")].into_iter().collect();
        pod.annotations = [("team", "ml")].into_iter().collect();
        (pod.ready, spec.resources) = (false, vec!["nvidia.com/gpu".into()]);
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
        assert_eq!(verdict(filter.clone(), |_, _| {}), Some(Ineligible::NotSelected.into()), "{filter}");
        assert_eq!(verdict(filter.clone(), suit), None, "{filter}");
    }
}

#[test]
fn local_storage_and_bare_pods_move_when_included() {
    let filter = json!({"includeLocalStorage": true, "includeBarePods": true});
    assert_eq!(verdict(filter, |_, spec| (spec.local_storage, spec.owner) = (true, None)), None);
}
