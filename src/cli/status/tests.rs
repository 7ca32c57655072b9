use super::*;
use crate::{
    controller::{
        AgentReport, BlockedNodes, BlockedPods, ClaimedNodes, Disruption, LevelReport, NodeReport, Outage,
        RevisionReport, ScopeReport,
    },
    model::{Action, Hold, Ineligible, NodeWait, ObjectName, PodProgress, PodWait, Scope, ScopeKind, Time},
    state::Released,
};

const NOW: Time = Time::from_secs(1000);

fn report(failing: usize) -> Report {
    let agent = AgentReport { name: "cni".into(), healthy: 20 - failing, failing, ..AgentReport::default() };
    Report { at: Time::from_secs(997), leader: "fw-1".into(), nodes: 20, agents: vec![agent], ..Report::default() }
}

fn summary(report: Report) -> String {
    headline(&Overview::of(report, "", NOW)).text().to_owned()
}

fn text(report: Report, all: bool) -> String {
    let overview = Overview::of(report, "", NOW);
    render(&overview, all, Advice::new(&Globals::default(), &overview)).to_string()
}

fn zone(action: Action) -> ScopeReport {
    let scope = Scope { kind: ScopeKind::Domain, name: "a".into() };
    let (state, cooling_until, released_until) = (Disruption::Partial, None, None);
    ScopeReport {
        action,
        scope,
        state,
        failing: 3,
        total: 9,
        held: true,
        cooling_until,
        released_until,
        threshold: None,
    }
}

fn two_blocked(action: Action, reason: NodeWait) -> BlockedNodes {
    BlockedNodes { action, agent: "cni".into(), reason: reason.into(), nodes: 2 }
}

#[test]
fn the_first_line_names_the_most_important_obstacle() {
    let mut report = report(3);
    assert_eq!(summary(report.clone()), "ACTIVE: nothing is held. Failing: cni on 3 nodes.");
    report.blocked_pods.push(BlockedPods { reason: PodProgress::Stuck.into(), pods: 1 });
    assert!(summary(report.clone()).starts_with("WAITING: 1 pod held up by Stuck."));
    report.blocked.push(two_blocked(Action::Evict, NodeWait::HourlyCap));
    assert!(summary(report.clone()).starts_with("WAITING: 2 nodes held up by HourlyCap."));
    report.scopes.push(zone(Action::Evict));
    assert!(summary(report.clone()).starts_with("PARTLY HELD: the brake is on for domain/a."));
    report.evict.holds.push(Hold::FleetDisrupted.into());
    assert!(summary(report).starts_with("HELD: no evictions: too much of the fleet is failing."));
}

#[test]
fn waiting_for_a_turn_is_no_obstacle() {
    let mut report = report(3);
    report.blocked.push(two_blocked(Action::Taint, NodeWait::RateLimited));
    report.blocked_pods.push(BlockedPods { reason: PodWait::NodeLimit.into(), pods: 9 });
    assert!(summary(report).starts_with("ACTIVE"));
}

#[test]
fn a_missing_daemon_set_or_an_old_report_is_never_ok() {
    assert_eq!(summary(report(0)), "OK: no agent is failing on 20 nodes.");
    assert!(summary(Report { at: Time::from_secs(900), ..report(0) }).starts_with("NO LEADER"));
    let mut blind = report(0);
    blind.agents[0].daemon_set_missing = true;
    assert!(summary(blind).starts_with("BLIND: the DaemonSet of agent cni does not exist."));
}

#[test]
fn a_scopes_two_brakes_share_a_row_unless_they_differ() {
    let mut report = Report { scopes: [Action::Taint, Action::Evict].map(zone).into(), ..report(3) };
    (report.taint.threshold, report.evict.threshold) = (0.2, 0.2);
    assert!(
        text(report.clone(), false).contains("domain/a  both   3 of 9 (33.3%)  20%        PartialDisruption  holds\n")
    );
    report.evict.threshold = 0.1;
    assert!(text(report, false).contains("domain/a  evict  3 of 9 (33.3%)  10%"));
}

#[test]
fn a_long_list_of_nodes_is_cut_and_says_by_how_much() {
    let node =
        |index| NodeReport { name: format!("n{index}").into(), orphans: vec!["old".into()], ..NodeReport::default() };
    let report = Report { details: (0..25).map(node).collect(), omitted_nodes: 4000, ..report(0) };
    let (short, long) = (text(report.clone(), false), text(report, true));
    assert_eq!([&short, &long].map(|text| text.matches("remove orphaned old").count()), [10, 25]);
    assert!(
        short.contains("and 15 more nodes; --all lists them\nand 4000 more nodes; the report has no room"),
        "{short}"
    );
}

#[test]
fn a_refused_configuration_and_a_dry_run_are_stated_at_the_top() {
    let report = Report { dry_run: true, config_error: Some("line 3: bad\n  try this".into()), ..report(0) };
    let expected = "Leader:   fw-1, report 3s old
Dry run:  taints and drains shown here are not really made
Config:   refused, so the last good one is in force: line 3: bad; try this
";
    assert!(text(report, false).contains(expected));
}

#[test]
fn an_unreachable_webhook_is_never_ok_and_its_cause_shows_under_any_headline() {
    let mut report = Report { webhook_error: Some("port 9443 is closed".into()), ..report(0) };
    assert!(summary(report.clone()).starts_with("UNGUARDED: the API server cannot call the webhook"));
    report.evict.holds.push(Hold::Cooldown.into());
    let page = text(report, false);
    assert!(page.starts_with("HELD") && page.contains("port 9443 is closed"), "{page}");
}

#[test]
fn a_brake_that_only_cools_down_says_when_its_hold_ends() {
    let cooling = |scope| ScopeReport {
        scope,
        state: Disruption::Normal,
        failing: 0,
        cooling_until: Some(Time::from_secs(1090)),
        ..zone(Action::Evict)
    };
    let mut report = Report { scopes: vec![cooling(zone(Action::Evict).scope)], ..report(0) };
    let expected =
        "PARTLY HELD: the brake for domain/a is cooling down, and the hold ends in 1m30s. No agent is failing.";
    assert_eq!(summary(report.clone()), expected);
    report.scopes.push(cooling(Scope { kind: ScopeKind::Fleet, name: "".into() }));
    report.evict.holds.push(Hold::FleetDisrupted.into());
    let expected =
        "HELD: no evictions: the fleet's brake is cooling down, and the hold ends in 1m30s. No agent is failing.";
    assert_eq!(summary(report), expected);
}

#[test]
fn a_ledger_that_cannot_be_read_heads_the_status_however_fresh_the_last_report_is() {
    let mut overview = Overview::of(report(0), "", NOW);
    overview.state.as_mut().unwrap().stored.ledger = Err("ledger.json cannot be read".into());
    assert_eq!(headline(&overview).text(), "HELD: no taints or evictions: ledger.json cannot be read");
    assert!(!ControllerStatus::of(&overview).live);
}

#[test]
fn a_real_taint_in_a_dry_run_is_shown_with_how_to_lift_it() {
    let real_taints = vec!["example.com/cni=fleetwarden:NoSchedule".into()];
    let details = vec![NodeReport { name: "n1".into(), real_taints, ..NodeReport::default() }];
    let text = text(Report { dry_run: true, really_tainted_nodes: 1, details, ..report(0) }, false);
    assert!(text.starts_with("DRY RUN: No agent is failing. A real taint is still on 1 node"), "{text}");
    assert!(text.contains("kubectl taint node n1 example.com/cni=fleetwarden:NoSchedule-"), "{text}");
}

#[test]
fn pods_left_behind_and_nodes_that_others_work_on_are_named() {
    let pods_left = vec![BlockedPods { reason: Ineligible::LocalStorage.into(), pods: 2 }];
    let claimed = vec![ClaimedNodes { system: "Karpenter".into(), nodes: 3 }];
    let text = text(Report { pods_left, nodes_with_pods_left: 1, claimed, parked_nodes: 4, ..report(1) }, false);
    assert!(text.starts_with("ACTIVE: 2 pods left on 1 node that cannot be drained."), "{text}");
    for words in ["LocalStorage  it has local storage", "3 nodes by Karpenter", "4 nodes shut down"] {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn released_nodes_are_an_exception_to_the_brake_and_to_no_other_hold() {
    let headline_under = |hold: Hold| {
        let mut report = report(9);
        report.evict.holds.push(hold.into());
        let mut overview = Overview::of(report, "", NOW);
        let target = Released::Nodes { nodes: "rack=7".parse().unwrap() };
        let release = Release { target, action: None, until: Time::from_secs(2000), reason: "power".into(), by: None };
        overview.state.as_mut().unwrap().stored.controls.releases.push(release);
        headline(&overview).text().to_owned()
    };
    assert!(headline_under(Hold::FleetDisrupted).starts_with("HELD: no evictions except on released nodes: "));
    assert!(headline_under(Hold::StaleWatch).starts_with("HELD: no evictions: "));
}

#[test]
fn a_revision_that_is_being_replaced_is_not_rolled_back_again_and_an_agent_is_never_released() {
    let advice_for = |scope, revision| {
        let outage = Outage { scope, failing: 5, total: 5, node_selector: None, revision };
        text(Report { outage: Some(outage), ..report(5) }, false)
    };
    let revision = RevisionReport { daemon_set: ObjectName::new("system", "cni"), images: None, replaced: true };
    let page = advice_for(Scope::new(ScopeKind::Revision, "cni/5d9c"), Some(revision));
    assert!(page.contains("rollout status daemonset/cni") && !page.contains("undo"), "{page}");
    let page = advice_for(Scope::new(ScopeKind::Agent, "cni"), None);
    assert!(!page.contains("fleetwarden release"), "{page}");
}

#[test]
fn a_pool_at_its_cap_is_listed_and_one_with_room_only_on_request() {
    let level = |name: &str, cap_used| LevelReport {
        hourly_cap: None,
        action: Action::Evict,
        scope: Scope::new(ScopeKind::Pool, name),
        dry_run: false,
        has_windows: false,
        next_window: None,
        nodes_per_second: None,
        cap_used,
        cap_limit: Some(2),
    };
    let report = Report { levels: vec![level("gpu", 2), level("storage", 1)], ..report(0) };
    let short = text(report.clone(), false);
    assert!(short.contains("pool/gpu   evict  capped") && !short.contains("pool/storage"), "{short}");
    assert!(text(report, true).contains("pool/storage  evict  open"));
}
