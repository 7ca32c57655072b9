use super::{pods::Verdict, *};
use crate::{
    controller::{AgentStatus, Disruption, PodReport, Report},
    model::{
        Action, Condition, DisruptionBudget, Hold, Labels, NodeWait, ObjectName, Owner, Pod, PodPhase, PodSpec,
        PodWait, Reason, RequestError, ScopeKind, Selector, Status, Time,
    },
    sim,
    state::{Release, Released},
};

const NOW: Time = Time::from_secs(100_000);
const CONFIG: &str = r#"
nodeSelector: pool=main
agents:
  - {name: kernel, condition: {type: Deadlock, healthy: "False"}, taint: {after: 0s}, evict: {method: delete}}
  - {name: disk, condition: {type: BadDisk, healthy: "False"}, taint: {}, evict: {}}
  - {name: gpu, resource: nvidia.com/gpu}
"#;

/// Node `n1` of zone `a` with one pod, and with these conditions true.
fn objects(pool: &str, failing: &[&str]) -> Vec<Object> {
    let status = |kind| if failing.contains(&kind) { Status::True } else { Status::False };
    let condition = |kind| Condition::new(kind, status(kind), Some(Time::from_secs(99_400)));
    let labels = Labels::from_iter([("pool", pool), ("topology.kubernetes.io/zone", "a")]);
    let conditions = ["Deadlock", "BadDisk"].map(condition).into();
    let node = Node { name: "n1".into(), uid: "uid-1".into(), labels, conditions, ..Node::default() };
    let owner =
        Owner { api_version: "apps/v1".into(), kind: "ReplicaSet".into(), name: "web".into(), uid: "web".into() };
    let spec = PodSpec { owner: Some(owner), ..PodSpec::default() }.into();
    let name = ObjectName::new("shop", "web-1");
    let pod = Pod { name, node: Some("n1".into()), phase: PodPhase::Running, ready: true, spec, ..Pod::default() };
    vec![Object::Node(node), Object::Pod(pod)]
}

fn explained(objects: Vec<Object>, report: Report) -> (Explanation, String) {
    let overview = Overview::of(Report { at: NOW, ..report }, CONFIG, NOW);
    let explanation = explain("n1", objects, &overview).unwrap();
    let text = explanation.render(&overview, Advice::new(&Globals::default(), &overview)).to_string();
    (explanation, text)
}

fn blocker_of_kernel(report: Report) -> Option<Reason> {
    let (explanation, _) = explained(objects("main", &["Deadlock"]), report);
    assert_eq!((explanation.source, explanation.agents[0].status), (Source::Survey, AgentStatus::Failing));
    explanation.agents[0].next.clone().unwrap().blocked.map(|refusal| refusal.reason)
}

fn held(kind: ScopeKind, name: &str) -> Report {
    let (action, scope, state) = (Action::Taint, Scope { kind, name: name.into() }, Disruption::Partial);
    let scope = ScopeReport {
        action,
        scope,
        state,
        failing: 4,
        total: 9,
        held: true,
        cooling_until: None,
        released_until: None,
        threshold: None,
    };
    Report { scopes: vec![scope], ..Report::default() }
}

#[test]
fn a_node_that_the_report_omits_gets_the_leaders_holds_and_not_those_of_a_fleet_of_one() {
    assert_eq!(blocker_of_kernel(Report::default()), None);
    assert_eq!(blocker_of_kernel(held(ScopeKind::Domain, "a")), Some(NodeWait::DomainDisrupted.into()));
    assert_eq!(blocker_of_kernel(held(ScopeKind::Agent, "kernel")), Some(NodeWait::AgentDisrupted.into()));
    let taint = QueueReport { cap_used: 2, cap_limit: Some(2), ..QueueReport::default() };
    assert_eq!(blocker_of_kernel(Report { taint, ..Report::default() }), Some(NodeWait::TaintCap.into()));
    let taint = QueueReport { holds: vec![Hold::StaleWatch.into()], ..QueueReport::default() };
    assert_eq!(blocker_of_kernel(Report { taint, ..held(ScopeKind::Domain, "a") }), Some(Hold::StaleWatch.into()));
}

#[test]
fn the_brake_of_another_zone_or_agent_is_not_in_the_way() {
    assert_eq!(blocker_of_kernel(held(ScopeKind::Domain, "b")), None);
    assert_eq!(blocker_of_kernel(held(ScopeKind::Agent, "disk")), None);
}

#[test]
fn a_node_that_the_report_omits_passes_the_brake_only_if_a_release_names_it_and_the_action() {
    let is_held = |nodes: &str, action| {
        let mut overview = Overview::of(Report { at: NOW, ..held(ScopeKind::Domain, "a") }, CONFIG, NOW);
        let (target, until) = (Released::Nodes { nodes: nodes.parse().unwrap() }, NOW + Duration::from_secs(60));
        let release = Release { target, action, until, reason: "power".into(), by: None };
        overview.state.as_mut().unwrap().stored.controls.releases.push(release);
        let explanation = explain("n1", objects("main", &["Deadlock"]), &overview).unwrap();
        explanation.agents[0].next.as_ref().unwrap().blocked.is_some()
    };
    assert!(!is_held("pool=main", None));
    assert!(is_held("pool=spare", None));
    assert!(is_held("pool=main", Some(Action::Evict)));
}

#[test]
fn the_report_speaks_for_a_node_but_not_for_a_later_one_of_its_name() {
    let source = |uid: &str| {
        let details = vec![NodeReport { name: "n1".into(), uid: uid.into(), ..NodeReport::default() }];
        explained(objects("main", &[]), Report { details, ..Report::default() }).0.source
    };
    assert_eq!([source("uid-1"), source("uid-0")], [Source::Report, Source::Survey]);
}

#[test]
fn it_says_why_a_node_or_an_agent_is_left_out() {
    let (_, text) = explained(objects("spare", &["Deadlock"]), Report::default());
    assert!(
        text.starts_with("n1 is out of scope: it does not match the configuration's nodeSelector, pool=main.\n"),
        "{text}"
    );
    let (_, text) = explained(objects("main", &[]), Report::default());
    assert!(text.starts_with("n1 is healthy.\n") && text.contains("capacity does not list nvidia.com/gpu"), "{text}");
}

#[test]
fn a_pod_is_judged_by_the_failing_agents_and_evict_wins_over_delete() {
    let verdict = |failing: &[&str]| explained(objects("main", failing), Report::default()).0.pods[0].verdict;
    assert_eq!(verdict(&["Deadlock"]), Verdict::WouldBeDeleted);
    assert_eq!(verdict(&["Deadlock", "BadDisk"]), Verdict::WouldMove);
}

#[test]
fn a_pod_whose_disruption_budget_is_spent_would_wait_unless_it_is_deleted() {
    let foreseen = |failing: &str, allowed| {
        let mut objects = objects("main", &[failing]);
        objects.push(Object::DisruptionBudget(DisruptionBudget {
            name: ObjectName::new("shop", "web"),
            selector: Some(Selector::default()),
            observed: true,
            allowed,
            ..DisruptionBudget::default()
        }));
        let pod = explained(objects, Report::default()).0.pods.remove(0);
        (pod.verdict, pod.why.map(|why| why.reason))
    };
    assert_eq!(foreseen("BadDisk", 0), (Verdict::WouldWait, Some(PodWait::DisruptionBudget.into())));
    assert_eq!(foreseen("BadDisk", 1), (Verdict::WouldMove, None));
    assert_eq!(foreseen("Deadlock", 0), (Verdict::WouldBeDeleted, None));
}

#[test]
fn a_node_is_in_the_scope_of_the_revision_that_it_runs_and_of_no_other() {
    let config = Config::parse(&format!("{CONFIG}  - {{name: cni, daemonSet: system/cni}}")).unwrap();
    let shape = sim::Shape { nodes: 1, zones: 1, pods_per_node: 0, replicas: 1, ..Default::default() };
    let fleet: Fleet = sim::generate(shape, &[&config]).collect();
    let node = fleet.nodes().next().unwrap();
    let survey = Controller::survey(config.clone().into(), sim::generate(shape, &[&config]), sim::EPOCH);
    let detail = survey.explain(&node.name, sim::EPOCH).unwrap();
    let is_in = |name: &str| scopes_of(&survey, &detail, &node.name).contains(&Scope::new(ScopeKind::Revision, name));
    assert_eq!(["cni/initial", "cni/next", "disk/initial"].map(is_in), [true, false, false]);
}

#[test]
fn the_leaders_word_on_a_pod_overrides_the_forecast() {
    let state = RequestError::WebhookDenied.because("no\u{1b}[2J");
    let pods = vec![PodReport { pod: ObjectName::new("shop", "web-1"), state }];
    let details = vec![NodeReport { uid: "uid-1".into(), pods, ..NodeReport::default() }];
    let (_, text) = explained(objects("main", &[]), Report { details, ..Report::default() });
    let row = r"shop/web-1  waits       WebhookDenied: an admission webhook denied the request (no\u{1b}[2J)";
    assert!(text.contains(row), "{text}");
}

#[test]
fn a_node_that_is_not_ready_is_never_called_healthy() {
    let mut objects = objects("main", &[]);
    let Object::Node(node) = &mut objects[0] else { unreachable!() };
    node.conditions.push(Condition::new("Ready", Status::False, None));
    node.annotations.push((Node::KURED_REBOOT.into(), "".into()));
    let (_, text) = explained(objects, Report::default());
    assert!(text.starts_with("n1 is NotReady") && !text.contains("n1 is healthy"), "{text}");
    assert!(text.contains("by kured, so it gets no new taint or eviction"), "{text}");
}

#[test]
fn a_node_that_the_report_omits_has_the_status_that_the_leader_knows() {
    let outlined = |status, blocked| {
        let nodes = [Fingerprint::of(&["uid-1"])].into_iter().collect();
        let outlines = vec![Outline { agent: "kernel".into(), status, blocked, nodes }];
        Report { outlines, omitted_nodes: 1, ..Report::default() }
    };
    let of_kernel = |objects, report| {
        let kernel = explained(objects, report).0.agents.remove(0);
        (kernel.status, kernel.next.and_then(|next| next.blocked).map(|refusal| refusal.reason))
    };
    // The node is young, but its agent has been healthy once, which only the leader knows.
    let mut young = objects("main", &["Deadlock"]);
    let Object::Node(node) = &mut young[0] else { unreachable!() };
    node.created = NOW - Duration::from_secs(30);
    assert_eq!(of_kernel(young.clone(), Report::default()).0, AgentStatus::Starting);
    let failing = (AgentStatus::Failing, Some(NodeWait::RateLimited.into()));
    assert_eq!(of_kernel(young, outlined(failing.0, failing.1)), failing);

    for (failing, status) in [(&["Deadlock"][..], AgentStatus::Starting), (&[], AgentStatus::Recovering)] {
        assert_eq!(of_kernel(objects("main", failing), outlined(status, None)), (status, None));
    }
}
