use super::{refusals::assert_refused, *};

fn agent(keys: &str) -> String {
    format!("agents:\n  - {{name: a, {keys}}}")
}

#[test]
fn handlers_are_read_in_any_order_and_either_form() {
    for (keys, expected) in [
        ("resource: a.io/gpu", "resource a.io/gpu"),
        ("resource: {name: a.io/gpu}", "resource a.io/gpu"),
        ("resource: {name: a.io/gpu, expect: '8'}", "resource a.io/gpu, expecting 8"),
        ("resource: {name: a.io/gpu, expect: {label: a.io/n}}", "resource a.io/gpu, expecting label a.io/n"),
        ("condition: {type: Bad, healthy: false, maxAge: 15m}", "condition Bad=False, at most 15m old"),
        (
            "deviceDriver: b.io, csiDriver: C.io, daemonSet: a/b",
            "daemonSet a/b and csiDriver C.io and deviceDriver b.io",
        ),
    ] {
        assert_eq!(parse(&agent(keys)).agents[0].handlers.to_string(), expected);
    }
}

#[test]
fn a_bad_handler_is_refused_with_its_cause() {
    for (keys, key, words) in [
        ("resource: {name: a.io/gpu, expect: 0}", "resource.expect", "whole number from 1 up"),
        ("resource: {name: a.io/gpu, expect: a.io/count}", "resource.expect", "{label: KEY}"),
        ("resource: {name: a.io/gpu, expect: }", "resource.expect", "has no value"),
        ("resource: {name: a.io/gpu, expected: 8}", "resource.expected", "did you mean expect?"),
        ("resource: {expect: 8}", "resource", "name is missing"),
        ("condition: {type: Bad, healthy: false, maxAge: 0s}", "condition.maxAge", "at least 1s"),
        ("csiDriver: a/b", "csiDriver", "a/b"),
    ] {
        assert_refused(&agent(keys), 2, &format!("agents[0].{key}"), words);
    }
    assert!(read("config:\n  agents: []".as_bytes()).unwrap_err().cause.contains("chart values"));
}
