use super::*;

#[track_caller]
pub fn assert_refused(text: &str, line: u64, key: &str, words: &str) {
    let error = Config::parse(text).expect_err(text);
    assert_eq!((error.line, &*error.key), (Some(line), key), "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

#[test]
fn a_mistake_reads_as_line_key_cause_and_suggestion() {
    let error = Config::parse(&format!("{ONE_AGENT}    taint:\n      afetr: 1m\n")).unwrap_err();
    assert_eq!(error.to_string(), "line 5: agents[0].taint.afetr: unknown key; did you mean after?");
}

#[test]
fn an_empty_configuration_is_refused() {
    for text in ["", "\n", "# agents: []\n", "---\n", "null"] {
        assert_eq!(Config::parse(text).unwrap_err().cause, "the configuration is empty", "{text:?}");
    }
    assert_refused("{}", 1, "", "the key agents is missing");
    assert_refused("agents:\n", 1, "agents", "has no value");
}

#[test]
fn a_bad_top_level_value_is_refused_with_its_cause() {
    for (text, key, words) in [
        ("apiVersion: fleetwarden.io/v2", "apiVersion", "write fleetwarden.io/v1alpha1"),
        ("dry_run: true", "dry_run", "did you mean dryRun?"),
        ("zzz: 1", "zzz", "expected one of apiVersion, dryRun"),
        ("dryRun: ture", "dryRun", "neither true nor false"),
        ("dryRun:", "dryRun", "has no value"),
        ("cooldown: 120", "cooldown", "has no unit"),
        ("cooldown: 1.5", "cooldown", "has no unit"),
        ("cooldown: 1m30", "cooldown", "has no unit"),
        ("cooldown: 5M", "cooldown", "is in months"),
        ("cooldown: 0.1M", "cooldown", "is in months"),
        ("cooldown: -5m", "cooldown", "is not a duration"),
        ("cooldown: 31d", "cooldown", "must be from 0s to 30days"),
        ("cooldown: 99999999999999999999999h", "cooldown", "is not a duration"),
        ("syncPeriod: 0s", "syncPeriod", "must be from 10ms"),
        ("staleAfter: 0s", "staleAfter", "must be from 1s"),
        ("nodeSelector: a in b", "nodeSelector", "is not of the form"),
        ("nodeSelector: {matchLabels: {a: b}}", "nodeSelector", "kubectl's syntax"),
        ("nodeSelector:", "nodeSelector", "has no value"),
        ("nodeSelector: !gpu", "", "put the value in quotes"),
        ("nodeSelector: ! gpu", "nodeSelector", "put the value in quotes"),
        ("failureDomains: zone", "failureDomains", "expected a list"),
        ("failureDomains: [a, b c]", "failureDomains[1]", "must be letters"),
        ("failureDomains: [a, b, c, d, e, f, g, h, i]", "failureDomains", "the limit is 8"),
        ("taint: {disruptionThreshold: 20}", "taint.disruptionThreshold", "such as 20% or 0.2"),
        ("evict: {disruptionThreshold: 1}", "evict.disruptionThreshold", "write 1% or 100%"),
        ("taint: {nodesPerSecond: 101}", "taint.nodesPerSecond", "to 100"),
        ("taint: {nodesPerSecond: -1}", "taint.nodesPerSecond", "to 100"),
        ("taint: {nodesPerSecond: 1e-300}", "taint.nodesPerSecond", "to 100"),
        ("taint: {nodesPerSecond: NaN}", "taint.nodesPerSecond", "to 100"),
        ("taint: {nodesPerSecond: .inf}", "", "not a finite number"),
        ("taint: {burst: 0}", "taint.burst", "from 1 to 10000"),
        ("taint: {maxNodes: auto}", "taint.maxNodes", "only for the limits per workload"),
        ("evict: {maxNodesPerHour: -1}", "evict.maxNodesPerHour", "or unlimited"),
        ("taint: {windows: [{days: Mon}]}", "taint.windows", "unknown key"),
        ("evict: {windows: {days: Mon}}", "evict.windows", "expected a list"),
        ("evict: {windows: [{}]}", "evict.windows[0]", "the window is empty"),
        ("evict: {windows: [{from: 9:00, to: '09:00'}]}", "evict.windows[0]", "the window is empty"),
        ("evict: {windows: [{days: []}]}", "evict.windows[0].days", "the window is empty"),
        ("evict: {windows: [{days: Mon-Fry}]}", "evict.windows[0].days", "\"Fry\" is not a day"),
        ("evict: {windows: [{days: S}]}", "evict.windows[0].days", "is not a day"),
        ("evict: {windows: [{days: 1-5}]}", "evict.windows[0].days", "is not a day"),
        ("evict: {windows: [{from: 9:00}]}", "evict.windows[0]", "the key to is missing"),
        ("evict: {windows: [{from: 9, to: 17}]}", "evict.windows[0].from", "such as 9:00"),
        ("evict: {windows: [{from: 9:00, to: 24:01}]}", "evict.windows[0].to", "from 00:00 to 24:00"),
        ("evict: {windows: [{from: 24:00, to: 2:00}]}", "evict.windows[0].from", "write 00:00"),
        ("evict: {windows: [{days: Mon, timezone: UTC}]}", "evict.windows[0].timezone", "did you mean timeZone?"),
        ("evict: {windows: [{days: Mon, timeZone: Europe/Berln}]}", "evict.windows[0].timeZone", "mean Europe/Berlin?"),
        ("evict: {windows: [{days: Mon, timeZone: +02:00}]}", "evict.windows[0].timeZone", "unknown time zone"),
        ("evict: {windows: [{days: Mon, timeZone: Etc/Unknown}]}", "evict.windows[0].timeZone", "unknown time zone"),
        ("pools: [{name: a}, {name: a}]", "pools[1].name", "two pools are named a"),
        ("pools: [{name: a}, {name: b, nodeSelector: b}]", "pools[1]", "pool a has no nodeSelector"),
        ("evict: {windows: [{days: Mon, timeZone: UTC+2}]}", "evict.windows[0].timeZone", "write an IANA name"),
        ("evict: {windows: [{days: Mon, timeZone: tokyo}]}", "evict.windows[0].timeZone", "did you mean Asia/Tokyo?"),
        ("pools: [{nodeSelector: a}]", "pools[0]", "the key name is missing"),
        ("pools: [{name: a/b}]", "pools[0].name", "must be letters"),
        ("pools: [{name: a, nodeSelector: }]", "pools[0].nodeSelector", "has no value"),
        ("pools: [{name: a, evict: {maxNodes: 1}}]", "pools[0].evict.maxNodes", "did you mean maxNodesPerHour?"),
        ("pools: [{name: a, evict: {after: 1m}}]", "pools[0].evict.after", "unknown key"),
        ("evict: false", "evict", "expected a mapping"),
    ] {
        assert_refused(&format!("# comment\n{text}\n{ONE_AGENT}"), 2, key, words);
    }
}

#[test]
fn a_bad_agent_is_refused_with_its_cause() {
    for (keys, key, words) in [
        ("", "", "has no handler"),
        ("daemonset: a/b", ".daemonset", "did you mean daemonSet?"),
        ("daemonSet: cilium", ".daemonSet", "namespace/name"),
        ("daemonSet: Kube/cilium", ".daemonSet", "is not a namespace"),
        ("daemonSet: a/b, pods: {namespace: a, selector: b}", ".pods", "also has daemonSet"),
        ("pods: {namespace: a, selectr: b}", ".pods.selectr", "did you mean selector?"),
        ("pods: {selector: a}", ".pods", "the key namespace is missing"),
        ("pods: {namespace: a, selector: ''}", ".pods.selector", "any pod of the namespace"),
        ("condition: {type: A}", ".condition", "the key healthy is missing"),
        ("condition: {type: A, healthy: Unknown}", ".condition.healthy", "write True or False"),
    ] {
        assert_refused(&format!("agents:\n  - {{name: a, {keys}}}"), 2, &format!("agents[0]{key}"), words);
    }
    assert_refused("agents:\n  - {name: my agent, resource: x}", 2, "agents[0].name", "must be letters");
}

#[test]
fn a_bad_rule_is_refused_with_its_cause() {
    let taint = |rule| format!("{ONE_AGENT}    recoverAfter: 1s\n    taint: {rule}");
    let evict = |rule| format!("{ONE_AGENT}    taint: {{}}\n    evict: {rule}");
    for (text, key, words) in [
        (taint(""), "taint", "write {} to switch it on"),
        (taint("false"), "taint", "remove the key to switch it off"),
        (taint("{effect: NoExecute}"), "taint.effect", "past the brake"),
        (taint("{key: a/b/c}"), "taint.key", "must be letters"),
        (taint("{key: node.kubernetes.io/not-ready}"), "taint.key", "belongs to Kubernetes"),
        (taint("{qosLevel: shared_cores}"), "taint.qosLevel", "needs target: CustomNodeResource"),
        (taint("{target: CustomNodeResource}"), "taint", "the key qosLevel is missing"),
        (taint("{maxNode: 1}"), "taint.maxNode", "did you mean maxNodes?"),
        (taint("{maxNodes: }"), "taint.maxNodes", "has no value"),
        (taint("{'...': {}}"), "taint....", "unknown key"),
        (evict("{burst: 0}"), "evict.burst", "from 1 to 10000"),
        (evict(""), "evict", "write {} to switch it on"),
        (evict("{}").replace("taint: {}", "recoverAfter: 1s"), "evict", "needs a NoSchedule taint"),
        (evict("{}").replace("taint: {", "taint: {effect: PreferNoSchedule"), "evict", "needs a NoSchedule taint"),
        (evict("{method: drain}"), "evict.method", "write evict or delete"),
        (evict("{gracePeriod: 500ms}"), "evict.gracePeriod", "whole seconds"),
        (evict("{pods: }"), "evict.pods", "has no value"),
        (evict("{pods: {selector: }}"), "evict.pods.selector", "has no value"),
        (evict("{pods: {namespaces: }}"), "evict.pods.namespaces", "has no value"),
        (evict("{pods: {excludeNamespaces: [kube-*]}}"), "evict.pods.excludeNamespaces[0]", "is not a namespace"),
    ] {
        assert_refused(&text, 5, &format!("agents[0].{key}"), words);
    }
}

#[test]
fn agents_share_neither_a_name_nor_a_taint_key() {
    let second = |keys| format!("{ONE_AGENT}    taint: {{}}\n  - resource: x\n    {keys}");
    assert_refused(&second("name: cni"), 6, "agents[1].name", "two agents are named cni");
    let same_key = second("name: gpu\n    taint: {key: fleetwarden.io/cni}");
    assert_refused(&same_key, 7, "agents[1].taint.key", "agent cni already has the taint key");
}

#[test]
fn agents_are_bounded() {
    let agents =
        |count| (0..count).fold("agents:\n".to_owned(), |text, n| text + &format!("- {{name: a{n}, resource: x}}\n"));
    assert_eq!(parse(&agents(MAX_AGENTS)).agents.len(), MAX_AGENTS);
    assert_refused(&agents(MAX_AGENTS + 1), 1, "agents", "the limit is 32");
}

#[test]
fn broken_yaml_is_refused_with_its_line() {
    assert_refused("dryRun: true\nagents: []\ndryRun: false", 3, "dryRun", "given twice");
    assert_refused("agents:\n\t- name: a", 2, "", "tabs");
    assert_refused("dryRun:\u{a0}true\n# comment\nagents: []", 3, "", "the no-break space in line 1");
    assert_refused("agents: []\n---\ndryRun: true", 3, "", "a second YAML document");
}

#[test]
fn text_from_the_file_cannot_drive_a_terminal_or_flood_a_log() {
    let hostile = format!("\"\\e[2J\\n{}\"", "x".repeat(900));
    for text in [
        format!("{hostile}: 1"),
        format!("cooldown: {hostile}"),
        format!("taint: {hostile}"),
        format!("apiVersion: {hostile}"),
    ] {
        let message = Config::parse(&text).unwrap_err().to_string();
        assert!(message.contains("[2J") && !message.contains(char::is_control) && message.len() < 300, "{message}");
    }
}
