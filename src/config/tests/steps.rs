use serde_json::json;

use super::{refusals::assert_refused, *};

/// The step stands on line 8.
fn with_step(step: &str) -> String {
    format!("{ONE_AGENT}    taint: {{}}\n    evict: {{}}\n    repair:\n      steps:\n        - {step}\n")
}

fn manifest(object: &str) -> Manifest {
    match parse(&with_step(&format!("{{name: a, create: {object}}}"))).agents[0].steps()[0].action.clone() {
        StepAction::Create(manifest) => manifest,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_bad_step_is_refused_with_its_cause() {
    let create = |rest: &str| format!("create: {{apiVersion: v1, kind: Pod, {rest}}}");
    for (keys, key, words) in [
        ("timeout: 5m".into(), "", "a step does exactly one thing"),
        ("condition: Sick, deleteNode: {}".into(), "", "a step does exactly one thing"),
        ("condition: Sick, timeout: 0s".into(), ".timeout", "must be from 1s"),
        ("condition: Ready".into(), ".condition", "belongs to Kubernetes"),
        ("lable: {a: b}".into(), ".lable", "did you mean label?"),
        ("label: {}".into(), ".label", "names no label"),
        ("label: {node-role.kubernetes.io/control-plane: x}".into(), ".label", "is reserved"),
        (
            "template: {apiVersion: a.io/v1, kind: Fence, namespace: a, name: b}".into(),
            ".template.kind",
            "template's kind",
        ),
        (create("spec: {}"), ".create", "does not name the node"),
        (create("metadata: {generateName: $(NODE)-}"), ".create", "repair the node twice"),
        (create("metadata: {name: reboot}, spec: {nodeName: $(NODE)}"), ".create", "contains $(NODE)"),
        ("create: {kind: Pod, spec: {nodeName: $(NODE)}}".into(), ".create", "apiVersion is missing"),
    ] {
        let keys: String = keys;
        assert_refused(
            &with_step(&format!("{{name: a, {keys}}}")),
            8,
            &format!("agents[0].repair.steps[0]{key}"),
            words,
        );
    }
}

#[test]
fn a_restart_or_repair_that_could_not_work_is_refused() {
    let repair = "repair: {steps: [{name: a, condition: Sick}]}";
    for (keys, key, words) in [
        ("resource: a.io/gpu, taint: {}, restart: {}".into(), "restart", "needs a daemonSet or pods handler"),
        ("daemonSet: a/b, restart: {}".into(), "restart", "needs a taint"),
        ("daemonSet: a/b, taint: {}, restart: {after: 10m}, evict: {}".into(), "restart.after", "before the drain"),
        (format!("daemonSet: a/b, taint: {{}}, {repair}"), "repair", "needs evict"),
        ("daemonSet: a/b, taint: {}, evict: {}, repair: {steps: []}".into(), "repair.steps", "at least one step"),
        (
            format!("condition: {{type: Sick, healthy: 'False'}}, taint: {{}}, evict: {{}}, {repair}"),
            "repair.steps",
            "health is read",
        ),
    ] {
        let keys: String = keys;
        assert_refused(&format!("agents:\n  - {{name: a, {keys}}}"), 2, &format!("agents[0].{key}"), words);
    }
    let twice = with_step("{name: a, condition: Sick}\n        - {name: a, deleteNode: {}}");
    assert!(Config::parse(&twice).unwrap_err().cause.contains("two steps are named a"));
}

#[test]
fn a_manifest_keeps_its_types_and_takes_the_node_only_as_a_value() {
    let manifest = manifest(
        "{apiVersion: v1, kind: Pod, spec: {mode: 0755, n: 1, on: true, s: '1', args: [$(NODE), x$(BOOT_ID)]}}",
    );
    let node = "a\", b: {c";
    assert_eq!(
        manifest.for_node(node, "id")["spec"],
        json!({"mode": 493, "n": 1, "on": true, "s": "1", "args": [node, "xid"]})
    );
}
