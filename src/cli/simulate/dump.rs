//! A fleet as `kubectl get -o json` or `-o yaml` prints it.

use std::{collections::HashSet, io::Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};
use serde_saphyr::{budget, options};

use crate::{
    cluster::snapshot,
    config::Config,
    model::{Kind, Object},
};

const MAX_MEBIBYTES: usize = 256;
const MAX_BYTES: usize = MAX_MEBIBYTES << 20;
const COMMAND: &str = "kubectl get nodes,pods,daemonsets,deployments,replicasets,statefulsets,jobs,pdb -A -o json";

/// A list, or a single object.
#[derive(Deserialize)]
#[serde(expecting = "a Kubernetes object or list")]
struct Document {
    items: Option<Vec<Item>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// Decoded as it is read, so that the file is never held as a tree.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Item(Option<Object>);

impl TryFrom<Value> for Item {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let text = |pointer: &str| {
            let found = value.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
            found.ok_or_else(|| format!("an object has no {}", pointer[1..].replace('/', ".")))
        };
        let (kind, _, name) = (text("/kind")?, text("/apiVersion")?, text("/metadata/name")?);
        let object = snapshot::decode_object(&value).map_err(|error| {
            // The decoder's line and column are of its own copy, not of the file.
            let cause = format!("{error:#}");
            format!("{kind} {name}: {}", cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause))
        })?;
        if object.is_some() {
            text("/metadata/uid")?;
        }
        Ok(Self(object))
    }
}

pub fn read(input: impl Read) -> Result<Vec<Object>> {
    let mut bytes = Vec::new();
    input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_BYTES, "the file is over the limit of {MAX_MEBIBYTES} MiB; --cluster has no limit");
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let documents = documents(&text).with_context(|| format!("expected the output of {COMMAND}"))?;
    ensure!(!documents.is_empty(), "the file is empty");
    let mut objects = Vec::new();
    for Document { items, rest } in documents {
        let single = || Item::try_from(Value::Object(rest)).map(|item| vec![item]).map_err(|cause| anyhow!(cause));
        objects.extend(items.map_or_else(single, Ok)?.into_iter().filter_map(|item| item.0));
    }
    Ok(objects)
}

/// JSON is also YAML, but `kubectl` prints several JSON documents with no `---` between them.
fn documents(text: &str) -> Result<Vec<Document>> {
    Ok(if text.trim_start().starts_with('{') {
        serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>()?
    } else {
        let size = budget! { max_events: MAX_BYTES, max_nodes: MAX_BYTES, max_total_scalar_bytes: MAX_BYTES, max_documents: MAX_BYTES };
        serde_saphyr::from_str_multiple_with_options(text, options! { budget: size, with_snippet: false })?
    })
}

/// With a kind left out the controller would refuse to act, and the result would mislead.
pub fn check_complete(objects: &[Object], configs: &[&Config]) -> Result<()> {
    let (mut nodes, mut kinds, mut owners) = (0, HashSet::new(), Vec::new());
    for object in objects {
        match object {
            Object::Node(_) => nodes += 1,
            Object::DaemonSet(_) => drop(kinds.insert("DaemonSet")),
            Object::CsiNode(_) => drop(kinds.insert(Kind::CsiNode.into())),
            Object::ResourceSlice(_) => drop(kinds.insert(Kind::ResourceSlice.into())),
            Object::Pod(pod) => owners.extend(pod.spec.owner.iter().map(|owner| (&pod.name.name, owner))),
            Object::Workload(workload) => {
                kinds.insert(&workload.identity.kind);
                owners.extend(workload.owner.iter().map(|owner| (&workload.identity.name, owner)));
            }
            _ => {}
        }
    }
    owners.retain(|(_, owner)| owner.is_watched() || (owner.is_daemon_set() && &*owner.api_version == "apps/v1"));
    if let Some((name, owner)) = owners.iter().find(|(_, owner)| !kinds.contains(&*owner.kind)) {
        bail!("{name} belongs to {owner}, and there is no {}; use the output of {COMMAND}", owner.kind);
    }
    for kind in Kind::OPTIONAL.into_iter().filter(|kind| kind.is_of_drivers() && !kinds.contains(<&str>::from(kind))) {
        let is_unused = configs.iter().all(|config| !config.needs(kind));
        ensure!(
            is_unused,
            "a handler reads {kind}s, and there is none; add the output of kubectl get {} -o json",
            kind.to_string().to_lowercase()
        );
    }
    (nodes > 0).then_some(()).with_context(|| format!("there is no Node; use the output of {COMMAND}"))
}
