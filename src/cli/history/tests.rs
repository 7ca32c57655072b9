use super::*;
use crate::{
    history::{Entry, Event, Failure, Past},
    sim::IncidentLog,
};

fn at(minutes: i64) -> Time {
    Time::from_secs(1_800_000_000 + 60 * minutes)
}

fn failure(node: &str, start: i64, end: Option<i64>, cause: &str) -> Failure {
    let (node, cause) = (node.into(), cause.into());
    Failure { node, agent: "cni".into(), start: at(start), end: end.map(at), end_is_bound: false, cause }
}

fn event(minutes: i64, node: Option<&str>, pod: Option<&str>, reason: &str, message: &str) -> Entry {
    let (node, pod) = (node.map(Into::into), pod.map(Into::into));
    Entry::Event(Event { at: at(minutes), node, pod, reason: reason.into(), message: message.into() })
}

fn night(node: Option<&str>) -> String {
    let outage = (0..40).map(|index| failure(&format!("n{index}"), 100 + index / 20, Some(130), "ErrImagePull"));
    let failures =
        [failure("n7", 0, Some(30), "OOMKilled")].into_iter().chain(outage).chain([failure("n7", 200, None, "no pod")]);
    let events = [
        event(1, Some("n7"), None, "Tainted", "added taint cni"),
        event(11, Some("n7"), Some("shop/a"), "Evicted", "evicted the pod"),
        event(12, Some("n7"), Some("shop/b"), "Evicted", "evicted the pod"),
        event(31, Some("n7"), None, "Untainted", "removed taint cni"),
        event(60, None, None, "Paused", "everything is held: the controller is paused (by ana)"),
        event(100, None, None, "FleetDisrupted", "the taint brake is on"),
        event(100, None, None, "AgentDisrupted", "the taint brake is on too"),
        event(101, Some("n7"), None, Event::WAITING, "the taint for agent cni waits (FleetDisrupted): too much"),
    ];
    let mut past = Past::of(failures.map(Entry::Failure).chain(events));
    node.into_iter().for_each(|node| past.keep_node(node));
    let stored = Stored { reaches_back_to: Some(at(-60)), last_written_at: Some(at(200)), past, ..Stored::default() };
    History::new(stored, node.map(Into::into), None, at(240)).render().to_string()
}

#[test]
fn the_fleets_history_opens_with_a_summary_and_gives_an_outage_one_line() {
    let expected = "42 failures on 40 nodes in the last 5h, 40 of them in 1 outage; 1 still open.
fleetwarden added 1 taint, evicted 2 pods.
The history reaches back to 2027-01-15 07:00 UTC, and was last written 40m ago.

REPEAT OFFENDER  FAILURES  FAILING FOR  LAST              LAST CAUSE
n7               2         1h10m        2027-01-15 11:20  no pod

TIME (UTC)        NODE      WHAT HAPPENED
2027-01-15 08:00  n7        cni failed for 30m: OOMKilled -> added 1 taint, evicted 2 pods
2027-01-15 09:00            everything is held: the controller is paused (by ana)
2027-01-15 09:40  40 nodes  outage: cni failed for 30m, on up to 40 at once: ErrImagePull -> waited for FleetDisrupted
2027-01-15 09:40            the taint brake is on (and 1 more)
2027-01-15 11:20  n7        cni has been failing for 40m: no pod
";
    assert_eq!(night(None), expected);
}

#[test]
fn a_nodes_history_has_each_step_and_the_holds_that_fell_within_its_failures() {
    let page = night(Some("n7"));
    assert!(page.starts_with("3 failures on n7 in the last 5h; 1 still open."), "{page}");
    assert!(
        page.contains("08:11:00  shop/a: evicted the pod (and 1 more)\n2027-01-15 08:31:00  removed taint"),
        "{page}"
    );
    assert!(page.contains("the taint brake is on") && !page.contains("paused"), "{page}");
}

#[test]
fn exported_text_stays_text_in_a_spreadsheet_and_replays() {
    let failures = [failure("10-1", 0, Some(5), "=cmd|' /C calc'!A0"), failure("b", 1, None, "a, \"b\";=1\n\u{1b}")];
    let text = export::failures(&failures).unwrap();
    let expected = r#"node,start,end,agent,cause
'10-1,2027-01-15T08:00:00Z,2027-01-15T08:05:00Z,cni,'=cmd|' /C calc'!A0
b,2027-01-15T08:01:00Z,,cni,"a, ""b"",=1\n\u{1b}"
"#;
    assert_eq!(text, expected);
    let incidents = IncidentLog::read(text.as_bytes()).unwrap().incidents;
    let read: Vec<_> = incidents.into_iter().map(|it| (it.node, it.start, it.end)).collect();
    assert_eq!(read, failures.map(|it| (it.node, it.start, it.end)));
}

#[test]
fn a_repair_is_credited_to_the_failure_that_ended_last() {
    let blip = Failure { agent: "csi".into(), ..failure("n1", 10, Some(11), "rebooting") };
    let failures = [failure("n1", 0, Some(12), "OOMKilled"), blip].map(Entry::Failure);
    let past = Past::of(failures.into_iter().chain([event(13, Some("n1"), None, "Repaired", "repaired")]));
    let page = History::new(Stored { past, ..Stored::default() }, None, None, at(60)).render().to_string();
    assert!(page.contains("OOMKilled -> completed 1 repair"), "{page}");
}
