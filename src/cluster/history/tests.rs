use std::{io::Read, time::Duration};

use k8s_openapi::ByteString;
use kube::ResourceExt;

use super::*;
use crate::history::{Entry, Event, Failure};

const START: Time = Time::from_secs(1_800_000_000);
const DAY: Duration = Duration::from_hours(24);

/// The ring, as the API server would hold it.
#[derive(Default)]
struct Ring(std::collections::BTreeMap<String, ConfigMap>);

impl Ring {
    fn append(&mut self, at: Time, entries: Vec<Entry>) {
        let map = Day::append(self.0.remove(&Day::name_at(at)), &Batch { at, entries, omitted: 0 }).unwrap();
        self.0.insert(map.name_any(), map);
    }

    fn read(&self) -> Stored {
        read_days(self.0.values().cloned().collect(), None)
    }
}

/// With names and times as random as real ones, so that it compresses no better.
fn failure(random: &mut fastrand::Rng, at: Time) -> Entry {
    let start = at + Duration::from_millis(random.u64(..3_600_000));
    let suffix: String = std::iter::repeat_with(|| random.lowercase()).take(5).collect();
    Entry::Failure(Failure {
        start,
        node: format!("ip-10-{}-{}-{}.eu-west-1.compute.internal", random.u8(..4), random.u8(..), random.u8(..)).into(),
        agent: "cni".into(),
        end: Some(start + Duration::from_millis(random.u64(..60_000))),
        end_is_bound: false,
        cause: format!("pod kube-system/cilium-{suffix} is not Ready: container agent: running, but not ready").into(),
    })
}

fn eviction(at: Time, pod: &str) -> Entry {
    let (node, pod) = (Some("node-1".into()), Some(pod.into()));
    Entry::Event(Event { at, node, pod, reason: "Evicted".into(), message: "evicted the pod".into() })
}

#[test]
fn a_day_holds_two_rollouts_over_5000_nodes_and_an_outage_pushes_out_neither_actions_nor_other_days() {
    let (mut ring, random) = (Ring::default(), &mut fastrand::Rng::with_seed(1));
    (0..31).for_each(|day| ring.append(START + DAY * day, vec![failure(random, START + DAY * day)]));
    let today = START + DAY * 31;
    let mut flood = |ring: &mut Ring, batches| {
        (0..batches).for_each(|_| ring.append(today, (0..5000).map(|_| failure(random, today)).collect()));
    };
    flood(&mut ring, 2);
    // A few of the random failures overlap on one node, and are read as one.
    assert!(ring.read().past.failures.len() > 10_000 && ring.read().omitted == 0);

    flood(&mut ring, 4);
    ring.append(today, vec![eviction(today, "shop/web")]);
    let Stored { omitted, past, .. } = ring.read();
    assert!(omitted > 0 && past.failures.len() + omitted > 30_000, "{omitted}");
    assert_eq!((past.failures.iter().filter(|failure| failure.start < today).count(), past.events.len()), (31, 1));
    let bytes = |map: &ConfigMap| map.binary_data.iter().flatten().map(|(_, part)| part.0.len()).sum::<usize>();
    assert!(ring.0.values().all(|map| bytes(map) < 1 << 20));

    ring.append(today + DAY, vec![]);
    assert_eq!(
        (ring.0.len(), ring.read().past.failures.iter().filter(|failure| failure.start < today).count()),
        (32, 30)
    );
}

#[test]
fn a_damaged_part_and_a_later_format_cost_only_themselves() {
    let mut ring = Ring::default();
    (0..3).for_each(|day| ring.append(START + DAY * day, vec![eviction(START + DAY * day, "shop/old")]));
    let first = ring.0.get_mut(&Day::name_at(START)).unwrap();
    first.binary_data.iter_mut().flatten().for_each(|(_, ByteString(part))| part.truncate(part.len() / 2));
    ring.append(START, vec![eviction(START, "shop/new")]);
    let second = ring.0.get_mut(&Day::name_at(START + DAY)).unwrap();
    second.data.get_or_insert_default().insert("version".into(), "2".into());
    let refusal =
        Day::append(Some(second.clone()), &Batch { at: START + DAY, entries: vec![], omitted: 0 }).unwrap_err();
    assert!(refusal.to_string().contains("a later release"), "{refusal}");

    let Stored { damaged, past, .. } = ring.read();
    assert_eq!(Vec::from_iter(past.events.iter().filter_map(|event| event.pod.as_deref())), ["shop/new", "shop/old"]);
    assert!(
        matches!(&damaged[..], [part, day] if part.contains("key 00000.jsonl.gz") && day.contains("version 2")),
        "{damaged:?}"
    );
}

/// A day with one part for each key and text, as somebody who edits the ConfigMap could leave it.
fn edited(parts: &[(&str, &str)]) -> ConfigMap {
    let mut map = Day::append(None, &Batch { at: START, entries: vec![], omitted: 0 }).unwrap();
    for (key, text) in parts {
        let mut part = Vec::new();
        flate2::read::GzEncoder::new(text.as_bytes(), flate2::Compression::fast()).read_to_end(&mut part).unwrap();
        map.binary_data.get_or_insert_default().insert(key.to_string(), ByteString(part));
    }
    map
}

#[test]
fn a_write_to_an_edited_day_loses_and_reorders_nothing() {
    let [old, new, stray] = ["shop/old", "shop/new", "shop/stray"].map(|pod| eviction(START, pod));
    let batch = Batch { at: START, entries: vec![new.clone()], omitted: 0 };
    let unended = serde_json::to_string(&old).unwrap();
    let (line, stray) = (format!("{unended}\n"), serde_json::to_string(&stray).unwrap() + "\n");
    for (parts, stray_keys) in [
        (&[("00000.jsonl.gz", &*unended)][..], 0),
        (&[("00000.jsonl.gz", &line), ("copy", &stray)], 1),
        (&[("00010.jsonl.gz", &line), ("9.jsonl.gz", &stray)], 1),
    ] {
        let mut damaged = Vec::new();
        let entries = Day(Day::append(Some(edited(parts)), &batch).unwrap()).entries(None, &mut damaged);
        assert_eq!((entries, damaged.len()), (vec![old.clone(), new.clone()], stray_keys), "{parts:?}");
    }
    let refusal = Day::append(Some(edited(&[("65535.jsonl.gz", &unended)])), &batch).unwrap_err();
    assert!(refusal.to_string().contains("no number left"), "{refusal}");
}

#[test]
fn the_stored_form_of_version_1_reads_back() {
    let stored = read_days(vec![serde_saphyr::from_str(include_str!("version-1.yaml")).unwrap()], None);
    assert_eq!((stored.damaged, stored.omitted), (vec![], 2));
    let failures: Vec<_> = stored.past.failures.iter().map(|it| (&*it.node, &*it.cause, it.start, it.end)).collect();
    assert_eq!(failures, [("node-1", "no pod", START, Some(START + Duration::from_mins(20)))]);
    assert_eq!(Entry::Event(stored.past.events[0].clone()), eviction(START + Duration::from_mins(11), "shop/web"));
}
