//! What a configuration means. `refusals` has the mistakes, and `forms` the ways of saving a file.

mod forms;
mod handlers;
mod refusals;
mod steps;

use std::{collections::BTreeMap, fs, path::Path, time::Duration};

use super::*;

const ONE_AGENT: &str = "agents:\n  - name: cni\n    daemonSet: kube-system/cilium\n";

/// Every key that has a default, set to something else.
const NO_DEFAULTS: &str = "
dryRun: true
syncPeriod: 250ms
staleAfter: 90s
cooldown: 1h30m
nodeSelector: pool=a
failureDomains: [rack, row]
history: false
taint: {nodesPerSecond: 100, burst: 2, disruptionThreshold: 12.5%, maxNodes: 3, dryRun: true}
evict: {nodesPerSecond: 0, burst: 4, disruptionThreshold: 0.5, maxNodesPerHour: unlimited, windows: [{days: Mon}],
        dryRun: true}
repair: {nodesPerSecond: 9, burst: 10, disruptionThreshold: 11%, maxNodes: 12, maxNodesPerHour: 13, windows: [{days: Mon}],
         dryRun: true}
pools:
  - name: gpu
    nodeSelector: pool=gpu
    dryRun: true
    taint: {nodesPerSecond: 1, burst: 2, disruptionThreshold: 3%, maxNodes: 4, dryRun: true}
    evict: {nodesPerSecond: 5, burst: 6, disruptionThreshold: 7%, maxNodesPerHour: 8, windows: [{days: Mon}], dryRun: true}
    repair: {nodesPerSecond: 9, burst: 10, disruptionThreshold: 11%, maxNodes: 12, maxNodesPerHour: 13, windows: [{days: Mon}],
             dryRun: true}
arbiter:
  maxMigrating: 5
  maxMigratingPerNode: 6
  maxMigratingPerNamespace: 7
  maxMigratingPerWorkload: 8
  maxUnavailablePerWorkload: 9%
  workloadInterval: 10s
  stuckAfter: 11s
  nodeFit: true
  room: reserve
  gangLabels: [example.com/team]
agents:
  - name: cni
    pods: {namespace: net, selector: app=cni}
    repairedBy: [net/installer]
    nodeSelector: '!virtual'
    startupGrace: 12s
    recoverAfter: 13s
    dryRun: true
    taint: {after: 14s, key: example.com/cni, target: CustomNodeResource, qosLevel: shared_cores,
            nodesPerSecond: 1, burst: 2, disruptionThreshold: 3%, maxNodes: 4, dryRun: true}
    evict:
      nodesPerSecond: 5
      burst: 6
      disruptionThreshold: 7%
      maxNodesPerHour: 8
      windows: [{days: Mon}]
      dryRun: true
      after: 15s
      method: delete
      gracePeriod: 16s
      awaitCompletion: 18s
      pods:
        selector: tier=web
        annotations: {move: 'yes'}
        namespaces: [a]
        excludeNamespaces: [b]
        usingResource: nvidia.com/gpu
        onlyUnready: true
        usingCsiDriver: disks.example.com
        usingDeviceDriver: gpu.example.com
        usingPodNetwork: true
        includeLocalStorage: annotated
        includeLastAttempt: true
        includeBarePods: true
    restart: {after: 3s, nodesPerSecond: 1, burst: 2, disruptionThreshold: 3%, dryRun: true}
    repair: {nodesPerSecond: 9, burst: 10, disruptionThreshold: 11%, maxNodes: 12, maxNodesPerHour: 13, windows: [{days: Mon}],
             dryRun: true, steps: [{name: ask, condition: Sick, timeout: 17s}]}
";

fn parse(text: &str) -> Config {
    Config::parse(text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn with_rules() -> Config {
    parse(&format!("{ONE_AGENT}    taint: {{}}\n    evict: {{}}\n"))
}

#[test]
fn every_key_reaches_its_own_field() {
    let seconds = Duration::from_secs;
    let selector = |text: &str| text.parse::<Selector>().unwrap();
    let pods = PodFilter {
        selector: selector("tier=web"),
        annotations: BTreeMap::from([("move".into(), "yes".into())]),
        namespaces: vec!["a".into()],
        exclude_namespaces: vec!["b".into()],
        using_resource: Some("nvidia.com/gpu".into()),
        only_unready: true,
        using_csi_driver: Some("disks.example.com".into()),
        using_device_driver: Some("gpu.example.com".into()),
        using_pod_network: true,
        include_local_storage: IncludeLocalStorage::Annotated,
        include_last_attempt: true,
        include_bare_pods: true,
    };
    let windows = parse("agents: []\nevict: {windows: [{days: Mon}]}").evict.windows;
    let taint_limits = TaintLimits {
        nodes_per_second: Some(1.0),
        burst: Some(2),
        disruption_threshold: Some(Share::percent(3)),
        max_nodes: Some(Limit::Count(4)),
        dry_run: true,
    };
    let evict_limits = EvictLimits {
        nodes_per_second: Some(5.0),
        burst: Some(6),
        disruption_threshold: Some(Share::percent(7)),
        max_nodes_per_hour: Some(Limit::Count(8)),
        windows: windows.clone(),
        dry_run: true,
    };
    let repair_limits = RepairLimits {
        nodes_per_second: Some(9.0),
        burst: Some(10),
        disruption_threshold: Some(Share::percent(11)),
        max_nodes: Some(Limit::Count(12)),
        max_nodes_per_hour: Some(Limit::Count(13)),
        windows: windows.clone(),
        dry_run: true,
    };
    let pool = Pool {
        name: "gpu".into(),
        node_selector: selector("pool=gpu"),
        dry_run: true,
        taint: taint_limits.clone(),
        evict: evict_limits.clone(),
        repair: repair_limits.clone(),
    };
    let agent = Agent {
        dry_run: true,
        name: "cni".into(),
        handlers: Handler::Pods { namespace: "net".into(), selector: selector("app=cni") }.into(),
        repaired_by: vec![ObjectName::new("net", "installer")],
        node_selector: selector("!virtual"),
        startup_grace: seconds(12),
        recover_after: seconds(13),
        taint: Some(TaintRule {
            after: seconds(14),
            key: "example.com/cni".into(),
            effect: TaintEffect::NoSchedule,
            target: TaintTarget::CustomNodeResource,
            qos_level: Some(QosLevel::SharedCores),
            limits: taint_limits,
        }),
        evict: Some(EvictRule {
            after: seconds(15),
            method: Method::Delete,
            grace_period: Some(seconds(16)),
            await_completion: seconds(18),
            pods,
            limits: evict_limits,
        }),
        restart: Some(RestartRule {
            after: seconds(3),
            nodes_per_second: Some(1.0),
            burst: Some(2),
            disruption_threshold: Some(Share::percent(3)),
            dry_run: true,
        }),
        repair: Some(RepairRule {
            steps: vec![Step {
                name: "ask".into(),
                timeout: seconds(17),
                action: StepAction::Condition("Sick".into()),
            }],
            limits: repair_limits,
        }),
    };
    let expected = Config {
        history: false,
        dry_run: true,
        sync_period: Duration::from_millis(250),
        stale_after: seconds(90),
        cooldown: seconds(5400),
        node_selector: selector("pool=a"),
        failure_domains: vec!["rack".into(), "row".into()],
        taint: TaintQueue {
            nodes_per_second: 100.0,
            burst: 2,
            disruption_threshold: "0.125".parse().unwrap(),
            max_nodes: Limit::Count(3),
            dry_run: true,
        },
        repair: RepairQueue {
            nodes_per_second: 9.0,
            burst: 10,
            disruption_threshold: Share::percent(11),
            max_nodes: Limit::Count(12),
            max_nodes_per_hour: Limit::Count(13),
            windows: windows.clone(),
            dry_run: true,
        },
        evict: EvictQueue {
            nodes_per_second: 0.0,
            burst: 4,
            disruption_threshold: Share::percent(50),
            max_nodes_per_hour: Limit::Unlimited,
            windows,
            dry_run: true,
        },
        arbiter: Arbiter {
            max_migrating: Limit::Count(5),
            max_migrating_per_node: Limit::Count(6),
            max_migrating_per_namespace: Limit::Count(7),
            max_migrating_per_workload: Limit::Count(8),
            max_unavailable_per_workload: Limit::Share(Share::percent(9)),
            workload_interval: seconds(10),
            stuck_after: seconds(11),
            node_fit: true,
            room: RoomPolicy::Reserve,
            gang_labels: vec!["example.com/team".into()],
        },
        pools: vec![pool],
        agents: vec![agent],
    };
    assert_eq!(parse(NO_DEFAULTS), expected);
}

#[test]
fn the_documented_defaults_are_the_real_ones() {
    let page = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/configuration.md")).unwrap();
    let (_, from_block) = page.split_once("```yaml\n").unwrap();
    let (documented, _) = from_block.split_once("```").unwrap();
    assert_eq!(parse(documented), with_rules());
}

#[test]
fn an_agent_with_no_rules_is_only_observed() {
    let agent = &parse(ONE_AGENT).agents[0];
    assert_eq!((&agent.taint, &agent.evict), (&None, &None));
}

#[test]
fn a_bare_top_level_section_has_its_defaults() {
    assert_eq!(parse("taint:\n  # burst: 5\nevict:\narbiter:\nagents: []"), Config::default());
}

#[test]
fn a_custom_node_resource_may_carry_katalysts_own_key() {
    let rule = "{key: node.kubernetes.io/unschedulable, target: CustomNodeResource, qosLevel: reclaimed_cores}";
    let config = parse(&format!("{ONE_AGENT}    taint: {rule}"));
    assert_eq!(&*config.agents[0].taint.as_ref().unwrap().key, "node.kubernetes.io/unschedulable");
}

#[test]
fn the_examples_are_valid_and_those_for_cni_and_csi_never_evict() {
    let mut evicts = BTreeMap::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("config")).unwrap() {
        let entry = entry.unwrap();
        let config = parse(&fs::read_to_string(entry.path()).unwrap());
        evicts.insert(entry.file_name(), config.agents.iter().any(|agent| agent.evict.is_some()));
    }
    let expected = [
        ("cni-csi.yaml", false),
        ("gpu.yaml", true),
        ("katalyst.yaml", true),
        ("minimal.yaml", false),
        ("reboot.yaml", true),
    ];
    assert_eq!(evicts, expected.map(|(name, evicts)| (name.into(), evicts)).into());
}

#[test]
fn changes_name_the_key_and_both_values() {
    let old = parse("agents: [{name: a, resource: x, taint: {}}, {name: b, resource: y}]");
    let new = parse(
        "evict: {disruptionThreshold: 0.3}
agents: [{name: c, resource: y}, {name: a, resource: x, taint: {after: 90s}, evict: {}}]",
    );
    assert_eq!(
        new.changes_from(&old),
        [
            "evict.disruptionThreshold: 20% -> 30%",
            "agent c added",
            "agent a: evict: off -> on",
            "agent a: taint.after: 1m -> 1m 30s",
            "agent b removed"
        ]
    );
}

#[test]
fn respelling_a_value_is_no_change() {
    let respelt = parse("cooldown: 120s\ntaint: {disruptionThreshold: 0.20}\nagents: []");
    assert_eq!(respelt.changes_from(&Config::default()), [""; 0]);
}

#[test]
fn a_change_to_any_key_is_reported() {
    let (old, new) = (with_rules(), parse(NO_DEFAULTS));
    let changes = new.changes_from(&old);
    // 36 keys above the agents, and of an agent's all but its name and effect. A new section counts once.
    assert_eq!(changes.len(), 36 + 39, "{changes:#?}");
    let bare_pool = Config { pools: parse("agents: []\npools: [{name: gpu}]").pools, ..new.clone() };
    let changes = new.changes_from(&bare_pool);
    assert_eq!(changes.len(), 20, "{changes:#?}");
    assert!(changes.contains(&"pools.gpu.evict.windows: [] -> [Mon 00:00-24:00 UTC]".into()), "{changes:#?}");
}
