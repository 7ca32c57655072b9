use super::*;
use crate::{
    model::{
        Claims, DaemonSet, DisruptionBudget, Hold, Node, ObjectName, Pod, PodSpec, Taint, TaintEffect, Toleration,
    },
    sim::{EPOCH, Happening, Shape, generate},
};

const CNI: &str = "agents:\n- {name: cni, daemonSet: kube-system/cni, taint: {}, evict: {}}\n";

/// Twenty healthy nodes in two zones, with five pods each, in Deployments of ten.
struct Site(Vec<Object>);

impl Site {
    fn for_config(text: &str) -> Self {
        let shape = Shape { nodes: 20, zones: 2, pods_per_node: 5, replicas: 10, ..Default::default() };
        Self(generate(shape, &[&Config::parse(text).unwrap()]).collect())
    }

    fn new() -> Self {
        Self::for_config(CNI)
    }

    fn pods(&mut self) -> impl Iterator<Item = &mut Pod> {
        self.0.iter_mut().filter_map(|object| if let Object::Pod(pod) = object { Some(pod) } else { None })
    }

    fn pod(&mut self, name: &str) -> &mut Pod {
        self.pods().find(|pod| &*pod.name.name == name).unwrap()
    }

    fn spec(&mut self, pod: &str) -> &mut PodSpec {
        Arc::make_mut(&mut self.pod(pod).spec)
    }

    fn node(&mut self) -> &mut Node {
        self.0.iter_mut().find_map(|object| if let Object::Node(node) = object { Some(node) } else { None }).unwrap()
    }

    fn daemon_set(&mut self) -> &mut DaemonSet {
        self.0.iter_mut().find_map(|object| if let Object::DaemonSet(set) = object { Some(set) } else { None }).unwrap()
    }

    fn budget(&mut self) -> &mut DisruptionBudget {
        let mut objects = self.0.iter_mut();
        objects
            .find_map(|object| if let Object::DisruptionBudget(budget) = object { Some(budget) } else { None })
            .unwrap()
    }

    fn with_failing(mut self, nodes: usize) -> Self {
        self.pods().filter(|pod| &*pod.name.namespace == "kube-system").take(nodes).for_each(|pod| pod.ready = false);
        self
    }

    fn check(&self, config: &str) -> Preflight {
        Preflight::run(&Config::parse(config).unwrap(), self.0.clone(), EPOCH).unwrap()
    }

    /// Asserts that this is the only finding.
    #[track_caller]
    fn finds(&self, config: &str, severity: Severity, check: Check, words: &[&str]) {
        let findings = self.check(config).findings;
        let [finding] = &findings[..] else { panic!("{findings:#?}") };
        assert_eq!((finding.severity, finding.check), (severity, check), "{finding:#?}");
        let text = format!("{} {}", finding.message, finding.remedy);
        assert!(words.iter().all(|word| text.contains(word)), "{text}");
    }
}

#[test]
fn a_healthy_fleet_has_no_finding_and_no_action() {
    let preflight = Site::new().check(CNI);
    assert_eq!((preflight.nodes_in_scope, preflight.agents[0].healthy), (20, 20));
    assert_eq!((preflight.findings, preflight.forecast.actions), (vec![], vec![]));
}

#[test]
fn a_failing_node_is_forecast_to_be_tainted_and_drained_even_in_a_dry_run() {
    let preflight = Site::new().with_failing(1).check(&format!("dryRun: true\nsyncPeriod: 5m\n{CNI}"));
    assert_eq!((preflight.agents[0].failing, &*preflight.troubled_nodes[0].name), (1, "node-00"));
    let Forecast { nodes_tainted, nodes_drained, pods_removed, actions, .. } = preflight.forecast;
    assert_eq!((nodes_tainted, nodes_drained, pods_removed), (1, 1, 5));
    assert_eq!(actions[0].event, Happening::Taint { node: "node-00".into(), key: "fleetwarden.io/cni".into() });
    assert!(actions[0].at < 10.0 && (600.0..620.0).contains(&actions[1].at), "{actions:?}");
    assert_eq!(preflight.findings, []);
}

#[test]
fn the_forecast_lets_no_restart_heal_the_agent() {
    let config = "agents: [{name: cni, daemonSet: kube-system/cni, taint: {}, restart: {}, evict: {}}]";
    let Forecast { nodes_drained, pods_removed, actions, .. } = Site::new().with_failing(1).check(config).forecast;
    assert!(matches!(actions[1].event, Happening::Restart { .. }), "{actions:?}");
    assert_eq!((nodes_drained, pods_removed), (1, 5));
}

#[test]
fn an_outage_is_a_problem_and_nothing_is_forecast() {
    let site = Site::new().with_failing(16);
    site.finds(CNI, Severity::Problem, Check::BrakeOn, &["fleet", "agent/cni"]);
    let forecast = site.check(CNI).forecast;
    assert_eq!((forecast.actions.len(), forecast.blocked_nodes[0].reason), (0, Hold::FleetDisrupted.into()));
}

#[test]
fn a_misspelt_daemon_set_is_named_with_the_nearest_one() {
    let words = ["default/cni does not exist", "did you mean kube-system/cni?"];
    Site::new().finds(&CNI.replace("kube-system", "default"), Severity::Problem, Check::MissingDaemonSet, &words);
    let repairer = CNI.replace("taint:", "repairedBy: [default/cni], taint:");
    Site::new().finds(&repairer, Severity::Problem, Check::MissingDaemonSet, &words);
}

#[test]
fn selectors_that_match_nothing_are_found() {
    use Severity::{Problem, Warning};
    // A warning is for what may only be scaled to zero.
    for (config, severity, words) in [
        (format!("nodeSelector: a=b\n{CNI}"), Warning, "no node is in scope"),
        (CNI.replace("taint:", "nodeSelector: a=b, taint:"), Warning, "nodeSelector a=b matches no node"),
        (CNI.replace("evict: {}", "evict: {pods: {selector: a=b}}"), Problem, "evict.pods selects no pod"),
        ("agents: [{name: a, pods: {namespace: x, selector: a=b}}]".into(), Problem, "there are no pods a=b in x"),
        ("agents: [{name: a, resource: a.io/gpu}]".into(), Warning, "no node in scope has resource a.io/gpu"),
        ("agents: [{name: a, condition: {type: ready, healthy: true}}]".into(), Problem, "did you mean Ready?"),
    ] {
        Site::new().finds(&config, severity, Check::MatchesNothing, &[words]);
    }
    Site::new().finds(&format!("failureDomains: [rack]\n{CNI}"), Severity::Warning, Check::MatchesNothing, &["rack"]);
}

#[test]
fn a_filter_for_unready_pods_is_not_empty_while_all_are_ready() {
    let preflight = Site::new().check(&CNI.replace("evict: {}", "evict: {pods: {onlyUnready: true}}"));
    assert_eq!((preflight.worst_case[1].most.pods_removed, preflight.findings), (10, vec![]));
}

#[test]
fn an_agent_that_its_taint_would_lock_out_gets_the_toleration_to_add() {
    let mut site = Site::new();
    site.daemon_set().placement.tolerations.clear();
    let toleration = "{key: fleetwarden.io/cni, operator: Exists, effect: NoSchedule}";
    site.finds(CNI, Severity::Problem, Check::LockOut, &["kube-system/cni", toleration]);
    assert_eq!(site.check(&CNI.replace("taint: {}, evict: {}", "taint: {effect: PreferNoSchedule}")).findings, []);
}

#[test]
fn another_daemon_set_matters_only_where_it_runs_and_is_a_problem_only_if_it_repairs() {
    let mut site = Site::new();
    let logs = DaemonSet { name: ObjectName::new("ops", "logs"), ..DaemonSet::default() };
    site.0.insert(0, Object::DaemonSet(logs));
    site.finds(CNI, Severity::Warning, Check::LockOut, &["ops/logs"]);
    site.finds(
        &CNI.replace("taint:", "repairedBy: [ops/logs], taint:"),
        Severity::Problem,
        Check::LockOut,
        &["ops/logs"],
    );
    site.daemon_set().placement.node_selector = "pool=elsewhere".parse().unwrap();
    assert_eq!(site.check(CNI).findings, []);
}

#[test]
fn nodes_that_lack_their_custom_resource_are_found() {
    let katalyst = CNI.replace("taint: {}", "taint: {target: CustomNodeResource, qosLevel: reclaimed_cores}");
    let mut site = Site::for_config(&katalyst);
    site.0.retain(|object| !matches!(object, Object::CustomNodeResource(custom) if &*custom.name == "node-03"));
    site.finds(&katalyst, Severity::Problem, Check::NoCustomNodeResource, &["for node-03"]);
}

#[test]
fn overlapping_budgets_are_a_problem_only_for_pods_that_would_be_evicted() {
    let mut site = Site::new();
    let twin = DisruptionBudget { name: ObjectName::new("team-0", "twin"), ..site.budget().clone() };
    site.0.push(Object::DisruptionBudget(twin));
    site.finds(CNI, Severity::Problem, Check::OverlappingBudgets, &["team-0/app-0, team-0/twin", "and 7 more"]);
    for rule in ["evict: {method: delete}", "evict: {pods: {selector: workload!=app-0}}"] {
        assert_eq!(site.check(&CNI.replace("evict: {}", rule)).findings, [], "{rule}");
    }
}

#[test]
fn a_budget_that_can_never_allow_is_a_problem_and_one_that_is_merely_spent_is_not() {
    let mut site = Site::new();
    (site.budget().allowed, site.budget().current_healthy) = (0, 9);
    assert_eq!(site.check(CNI).findings, []);
    site.budget().desired_healthy = 10;
    site.finds(CNI, Severity::Problem, Check::BlockingBudget, &["team-0/app-0 needs 10 of 10"]);
    site.budget().observed = false;
    site.finds(CNI, Severity::Warning, Check::BlockingBudget, &["has not been counted"]);
}

#[test]
fn pods_that_would_stay_are_named_unless_some_agent_moves_them() {
    let mut site = Site::new();
    site.spec("app-0-1").local_storage = true;
    site.finds(
        CNI,
        Severity::Warning,
        Check::PodsStay,
        &["local storage: team-0/app-0-1", "includeLocalStorage", "annotated"],
    );
    let second = "- {name: b, daemonSet: kube-system/cni, taint: {}, evict: {pods: {includeLocalStorage: true}}}";
    assert_eq!(site.check(&format!("{CNI}{second}")).findings, []);
}

#[test]
fn a_pod_that_suits_only_its_own_node_is_named() {
    let mut site = Site::new();
    site.node().labels = site.node().labels.iter().chain([("disk", "ssd")]).collect();
    site.spec("app-0-0").placement.node_selector = "disk=ssd".parse().unwrap();
    site.finds(CNI, Severity::Warning, Check::NowhereToGo, &["stay Pending: team-0/app-0-0", "room: check"]);
    for (arbiter, outcome) in [
        ("nodeFit: true", "wait on a failing node: team-0/app-0-0"),
        ("room: check", "while they are Ready: team-0/app-0-0"),
        ("room: reserve", "for their placeholders: team-0/app-0-0"),
    ] {
        site.finds(&format!("arbiter: {{{arbiter}}}\n{CNI}"), Severity::Warning, Check::NowhereToGo, &[outcome]);
    }
    site.spec("app-0-0").pod_group = Some("training".into());
    site.finds(CNI, Severity::Warning, Check::NowhereToGo, &["while they are Ready"]);
}

#[test]
fn only_gang_members_with_volumes_need_the_right_to_read_them() {
    let mut site = Site::new();
    for (pod, in_gang, has_volumes) in [("app-0-0", true, true), ("app-0-1", true, false), ("app-0-2", false, true)] {
        site.spec(pod).pod_group = in_gang.then(|| "training".into());
        site.spec(pod).volumes = if has_volumes { Claims::Unread } else { Claims::None };
    }
    assert_eq!(site.check(CNI).trials.gang_members_with_volumes.as_deref(), Some("team-0/app-0-0"));
    assert_eq!(Site::new().check(CNI).trials.gang_members_with_volumes, None);
}

#[test]
fn a_taint_key_is_a_problem_only_beside_an_autoscaler_that_would_misread_it() {
    let with_key = |key: &str| CNI.replace("taint: {}", &format!("taint: {{key: {key}}}"));
    let status_key = "status-taint.cluster-autoscaler.kubernetes.io/cni";
    let (mut by_pod, mut by_taint, mut karpenter) = (Site::new(), Site::new(), Site::new());
    by_pod.pod("app-0-0").name.name = "aws-cluster-autoscaler-x".into();
    by_taint.node().taints.push(Taint::new("DeletionCandidateOfClusterAutoscaler", "1", TaintEffect::PreferNoSchedule));
    for site in [by_pod, by_taint] {
        site.finds(CNI, Severity::Problem, Check::MisleadsAutoscaler, &[status_key]);
        assert_eq!(site.check(&with_key(status_key)).findings, []);
    }
    karpenter.node().labels = karpenter.node().labels.iter().chain([("karpenter.sh/nodepool", "a")]).collect();
    assert_eq!(karpenter.check(CNI).findings, []);
    karpenter.finds(&with_key("karpenter.sh/disrupted"), Severity::Problem, Check::MisleadsAutoscaler, &["Karpenter"]);
}

fn figures(most: worst_case::Most) -> (usize, usize, usize) {
    (most.nodes_tainted, most.nodes_drained, most.pods_removed)
}

#[test]
fn the_worst_case_follows_the_tightest_of_rate_cap_and_fleet() {
    let site = Site::new();
    for (settings, expected) in [
        ("", [(20, 2, 10), (20, 2, 10)]),
        ("taint: {maxNodes: 25%}\nevict: {maxNodesPerHour: unlimited}", [(5, 20, 100), (5, 20, 100)]),
        (
            "taint: {nodesPerSecond: 0.005}\nevict: {nodesPerSecond: 0.001, burst: 2, maxNodesPerHour: 9}",
            [(4, 2, 10), (19, 5, 25)],
        ),
        ("evict: {nodesPerSecond: 0}", [(20, 0, 0), (20, 0, 0)]),
        ("arbiter: {maxMigratingPerNode: 0}", [(20, 2, 0), (20, 2, 0)]),
    ] {
        let cases = site.check(&format!("{CNI}{settings}")).worst_case;
        assert_eq!(cases.map(|case| figures(case.most)), expected, "{settings}");
    }
}

#[test]
fn with_the_brake_off_the_core_reaches_the_worst_case_and_no_more() {
    let config = format!(
        "{CNI}failureDomains: []
taint: {{nodesPerSecond: 10, disruptionThreshold: 100%, maxNodes: 15}}
evict: {{disruptionThreshold: 100%, maxNodesPerHour: 20%}}"
    );
    let Preflight { forecast, worst_case: [_, hour], .. } = Site::new().with_failing(18).check(&config);
    assert_eq!((forecast.nodes_tainted, forecast.nodes_drained, forecast.pods_removed), (15, 4, 20));
    assert_eq!(figures(hour.most), (15, 4, 20));
}

const POOL: &str = "pools:\n- {name: gpu, nodeSelector: pool=gpu}\n";

/// The site's first ten nodes are in the pool, which gets these keys.
fn pool_with(keys: &str) -> (Site, String) {
    (Site::for_config(&format!("{CNI}{POOL}")), format!("{CNI}{}", POOL.replace('}', &format!(", {keys}}}"))))
}

#[test]
fn a_pool_with_no_node_is_a_warning() {
    Site::new().finds(
        &format!("{CNI}{POOL}"),
        Severity::Warning,
        Check::MatchesNothing,
        &["pool gpu", "scaled to zero"],
    );
    let (site, config) = pool_with("dryRun: false");
    let shadowed = config.replace("pools:", "pools:\n- {name: all, nodeSelector: pool}");
    site.finds(&shadowed, Severity::Warning, Check::MatchesNothing, &["pool all comes first"]);
}

#[test]
fn a_limit_that_the_level_above_makes_unreachable_is_a_warning() {
    for (keys, words) in [
        ("taint: {nodesPerSecond: 1}", "taint.nodesPerSecond in pool gpu is 1, but the top level allows only 0.2"),
        ("evict: {burst: 3}", "evict.burst in pool gpu is 3"),
        ("evict: {maxNodesPerHour: 50%}", "is 5 nodes, but the top level allows only 2 nodes"),
        ("evict: {disruptionThreshold: 50%}", "is 50%, but the top level allows only 40%"),
    ] {
        let (site, config) = pool_with(keys);
        site.finds(&config, Severity::Warning, Check::UnreachableLimit, &[words]);
    }
    let (site, config) = pool_with("evict: {maxNodesPerHour: 2, disruptionThreshold: 40%, windows: [{days: Sat}]}");
    assert_eq!(site.check(&config).findings, []);
    for (config, words) in [
        (format!("{config}evict: {{windows: [{{days: Mon-Fri}}]}}"), "in pool gpu never meet those in the fleet"),
        (config.replace("evict: {}", "evict: {windows: [{days: Sun}]}"), "for agent cni never meet those in pool gpu"),
    ] {
        site.finds(&config, Severity::Warning, Check::UnreachableLimit, &[words]);
    }
}

#[test]
fn the_worst_case_has_each_pools_own_figures_and_the_fleets_follows_them() {
    let (site, config) = pool_with("taint: {maxNodes: 3}, evict: {maxNodesPerHour: 1}");
    let [_, hour] = site.check(&format!("{config}evict: {{maxNodesPerHour: unlimited}}")).worst_case;
    assert_eq!([hour.pools[0].most, hour.most].map(figures), [(3, 1, 5), (13, 11, 55)]);
}

#[test]
fn a_taint_that_keeps_off_another_agents_pod_is_a_problem_only_if_its_own_agent_cannot_recover() {
    let config = "agents: [{name: cni, daemonSet: kube-system/cni, taint: {}}, {name: disk, condition: {type: Ready, healthy: true}, taint: {}}]";
    let mut site = Site::new();
    site.daemon_set().placement.tolerations =
        vec![Toleration { key: "fleetwarden.io/cni".into(), ..Toleration::default() }];
    site.finds(config, Severity::Warning, Check::LockOut, &["fleetwarden.io/disk"]);
    let needing = config.replace("name: disk,", "name: disk, repairedBy: [kube-system/cni],");
    site.finds(&needing, Severity::Problem, Check::LockOut, &["fleetwarden.io/disk"]);
}
