//! What each release really stored during `tests/upgrade`. Every later release must read it, so the files are never edited.

use serde::Serialize;

use super::*;
use crate::{
    cluster::decode,
    config::Config,
    model::{
        JobPhase, MigrationJob, Node, Object, UnavailableBudget,
        repair::{RepairRecord, Stage},
    },
};

/// Paused in the middle of a drain, with its cap spent.
const FIRST_RELEASE: &str = include_str!("../stored/first-release.json");
/// With three kinds of pause, a pool's cap spent, and a repair step running.
const SECOND_RELEASE: &str = include_str!("../stored/second-release.json");
/// The same cluster, once the first release has taken over again.
const FIRST_RELEASE_AGAIN: &str = include_str!("../stored/first-release-again.json");

struct Dump {
    controls: Controls,
    ledger: Ledger,
    nodes: Vec<Node>,
    jobs: Vec<MigrationJob>,
    budgets: Vec<UnavailableBudget>,
}

/// Fields have defaults, so one that is no longer read causes no error. It shows as missing when the value is written again.
fn assert_kept(stored: &Value, read: impl Serialize, path: &str) {
    let read = json!(read);
    match stored {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, it)| assert_kept(it, &read[key], &format!("{path}/{key}")));
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, it)| assert_kept(it, &read[index], &format!("{path}/{index}")));
        }
        _ => assert_eq!(stored, &read, "{path}"),
    }
}

fn embedded(text: &Value) -> Value {
    text.as_str().map_or(Value::Null, |text| serde_json::from_str(text).unwrap())
}

/// Reads the state, and checks that saving it again keeps every key, annotation and field.
fn open_state(stored: &Value) -> (Controls, Ledger) {
    let State { stored: state, report, config } = State::parse(&serde_json::from_value(stored.clone()).unwrap());
    let (controls, ledger, config) = (state.controls, state.ledger.unwrap(), config.unwrap());
    Config::parse(&config).unwrap();
    let save = SaveState { version: None, controls, writes_pauses: false, ledger, report: report.unwrap().unwrap() };
    let saved = json!(format::restored(&save, &KeptConfig::new(&config)));
    for (key, text) in stored["data"].as_object().unwrap() {
        assert_kept(&embedded(text), embedded(&saved["data"][key]), key);
    }
    assert_eq!(saved["metadata"]["annotations"], stored["metadata"]["annotations"]);
    (save.controls, save.ledger)
}

fn open(text: &str) -> Dump {
    let objects: Vec<Value> = serde_json::from_str(text).unwrap();
    let (controls, ledger) = open_state(&objects[0]);
    let mut dump = Dump { controls, ledger, nodes: vec![], jobs: vec![], budgets: vec![] };
    for stored in &objects[1..] {
        let decode = match stored["kind"].as_str().unwrap() {
            "Node" => decode::node,
            "PodMigrationJob" => decode::migration_job,
            _ => decode::unavailable_budget,
        };
        match decode(stored.to_string().as_bytes()).unwrap() {
            Object::Node(node) => {
                assert_kept(&stored["spec"]["taints"], &node.taints, &node.name);
                let record = embedded(&stored["metadata"]["annotations"][RepairRecord::ANNOTATION]);
                assert_kept(&record, RepairRecord::of(&node).unwrap(), &node.name);
                dump.nodes.push(node);
            }
            Object::MigrationJob(job) => {
                assert_eq!(*job.request.as_ref().unwrap().pod, stored["spec"]["podRef"]["name"]);
                assert_kept(&stored["status"], &job.status, &job.name.name);
                dump.jobs.push(job);
            }
            Object::UnavailableBudget(budget) => {
                assert!(budget.rule.is_ok() && budget.is_counted(), "{budget:?}");
                assert_kept(&stored["status"], &budget.status, &budget.name.name);
                dump.budgets.push(budget);
            }
            other => panic!("{other:?}"),
        }
    }
    dump
}

#[test]
fn the_first_releases_paused_drain_is_read_whole() {
    let Dump { controls, ledger, nodes, jobs, budgets } = open(FIRST_RELEASE);
    assert!(matches!(&controls.all_pauses()[..], [pause] if pause.is_plain() && pause.reason.ends_with("upgrade")));
    assert_eq!(controls.releases[0].target.to_string(), "domain/zone-1");
    assert_eq!((&ledger.drains[0].node, ledger.in_flight.len()), (&nodes[0].uid, 1));
    assert!(nodes.len() == 2 && nodes.iter().all(|node| node.taints[0].time_added.is_some()));
    assert_eq!(Vec::from_iter(jobs.iter().map(|job| job.status.phase)), [JobPhase::Succeeded, JobPhase::Pending]);
    assert_eq!(budgets[0].status.desired_available, 1);
}

#[test]
fn the_second_releases_pauses_pool_and_repair_are_read_whole() {
    let Dump { controls, ledger, nodes, .. } = open(SECOND_RELEASE);
    let kinds = controls.all_pauses().into_iter().map(|it| (it.id.is_some(), it.until.is_some(), it.action));
    assert_eq!(Vec::from_iter(kinds), [(true, false, None), (false, true, None), (false, false, Some(Action::Evict))]);
    assert_eq!((controls.releases.len(), ledger.reset_until), (2, Some(controls.resets[0].at)));
    assert_eq!(ledger.drains[0].pools, ["shop".into()]);
    let in_repair = nodes.iter().find(|node| node.uid == ledger.repairs[0].node).unwrap();
    assert_eq!(RepairRecord::of(in_repair).unwrap().unwrap().stage(), Some(Stage::Running));
    assert!(in_repair.unschedulable && in_repair.annotation(RepairRecord::CORDON_ANNOTATION).is_some());
}

#[test]
fn going_back_has_kept_the_controls_the_spent_caps_and_the_nodes() {
    let lasting = |Dump { controls, ledger, nodes, .. }| {
        let drains = Vec::from_iter(ledger.drains.into_iter().map(|drain| (drain.node, drain.at)));
        (controls, drains, ledger.repairs, ledger.tried_steps, ledger.reset_until, nodes)
    };
    assert_eq!(lasting(open(FIRST_RELEASE_AGAIN)), lasting(open(SECOND_RELEASE)));
}
