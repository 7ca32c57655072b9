//! The steps of a repair.

use std::{collections::BTreeMap, fmt, time::Duration};

use humantime::format_duration;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;

use super::{
    deserializer::Verbatim,
    error::{check_count, with_hint},
    values::{self, duration_in, parsed},
};
use crate::model::{
    Name, ObjectName,
    repair::{ObjectRef, is_reserved_label},
    selector::{SyntaxError, check_key, check_subdomain, check_value},
};

const MAX_STEPS: usize = 8;
const MAX_LABELS: usize = 8;
const MAX_MANIFEST_BYTES: usize = 64 * 1024;
const KUBELET_CONDITIONS: [&str; 5] = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"];

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub name: Name,
    /// The time for the step, and for the agent to come back.
    pub timeout: Duration,
    pub action: StepAction,
}

#[derive(Clone, Debug, PartialEq)]
pub enum StepAction {
    Create(Manifest),
    /// A medik8s remediation template, whose kind ends in `Template`.
    Template {
        template: ObjectRef,
        lease_namespace: Name,
    },
    Label(BTreeMap<Name, Name>),
    Condition(Name),
    DeleteNode {
        finalizer: Name,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    /// The name is empty unless the manifest gives one, which then contains [`Self::NODE`].
    pub object: ObjectRef,
    body: Value,
}

impl Manifest {
    pub const NODE: &str = "$(NODE)";
    pub const BOOT_ID: &str = "$(BOOT_ID)";

    pub fn uses_boot_id(&self) -> bool {
        self.body.to_string().contains(Self::BOOT_ID)
    }

    /// Substitutes within the parsed strings, so that neither value can change the object's structure.
    pub fn for_node(&self, node: &str, boot_id: &str) -> Value {
        fn substitute(value: &mut Value, node: &str, boot_id: &str) {
            match value {
                Value::String(text) => *text = text.replace(Manifest::NODE, node).replace(Manifest::BOOT_ID, boot_id),
                Value::Array(items) => items.iter_mut().for_each(|item| substitute(item, node, boot_id)),
                Value::Object(keys) => keys.values_mut().for_each(|item| substitute(item, node, boot_id)),
                Value::Null | Value::Bool(_) | Value::Number(_) => {}
            }
        }
        let mut body = self.body.clone();
        substitute(&mut body, node, boot_id);
        body
    }
}

pub fn steps<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Step>, D::Error> {
    let steps = Vec::<Step>::deserialize(input)?;
    check_count(steps.len(), MAX_STEPS)?;
    let repeated = steps.iter().enumerate().find(|(index, step)| steps[..*index].iter().any(|it| it.name == step.name));
    match repeated {
        Some((_, step)) => Err(Error::custom(format!("two steps are named {}", step.name))),
        None => Ok(steps),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StepKeys {
    #[serde(deserialize_with = "values::name")]
    name: Name,
    #[serde(default, deserialize_with = "timeout")]
    timeout: Option<Duration>,
    create: Option<Manifest>,
    template: Option<TemplateKeys>,
    #[serde(default, deserialize_with = "labels")]
    label: Option<BTreeMap<Name, Name>>,
    #[serde(default, deserialize_with = "condition")]
    condition: Option<Name>,
    delete_node: Option<DeleteNodeKeys>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TemplateKeys {
    #[serde(deserialize_with = "api_version")]
    api_version: Name,
    #[serde(deserialize_with = "template_kind")]
    kind: Name,
    #[serde(deserialize_with = "values::namespace")]
    namespace: Name,
    #[serde(deserialize_with = "template_name")]
    name: Name,
    #[serde(default = "default_lease_namespace", deserialize_with = "values::namespace")]
    lease_namespace: Name,
}

fn default_lease_namespace() -> Name {
    "medik8s-leases".into()
}

#[derive(Deserialize)]
struct DeleteNodeKeys {
    #[serde(default, deserialize_with = "values::key")]
    finalizer: Option<Name>,
}

impl<'de> Deserialize<'de> for Step {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let StepKeys { name, timeout, create, template, label, condition, delete_node } = StepKeys::deserialize(input)?;
        let template = template.map(|TemplateKeys { api_version, kind, namespace, name, lease_namespace }| {
            let template = ObjectRef { api_version, kind, name: ObjectName { namespace, name } };
            StepAction::Template { template, lease_namespace }
        });
        let finalizer = delete_node.map(|keys| keys.finalizer.unwrap_or("karpenter.sh/termination".into()));
        let mut actions = [
            create.map(StepAction::Create),
            template,
            label.map(StepAction::Label),
            condition.map(StepAction::Condition),
            finalizer.map(|finalizer| StepAction::DeleteNode { finalizer }),
        ]
        .into_iter()
        .flatten();
        match (actions.next(), actions.next()) {
            (Some(action), None) => Ok(Self { name, timeout: timeout.unwrap_or(Duration::from_mins(20)), action }),
            _ => Err(with_hint(
                "a step does exactly one thing",
                "give it one of create, template, label, condition and deleteNode",
            )),
        }
    }
}

impl<'de> Deserialize<'de> for Manifest {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let Verbatim(body) = Verbatim::deserialize(input)?;
        let text = |path: &str| body.pointer(path).map(|value| value.as_str().unwrap_or_default());
        let required = |key: &'static str| text(&format!("/{key}")).ok_or_else(|| D::Error::missing_field(key));
        let api_version = parse_api_version(required("apiVersion")?).map_err(Error::custom)?;
        let kind = parse_kind(required("kind")?).map_err(Error::custom)?;
        let namespace = text("/metadata/namespace").map(values::parse_namespace).transpose().map_err(Error::custom)?;
        let (name, json) = (text("/metadata/name"), body.to_string());
        let is_mapping = |path| body.pointer(path).is_none_or(Value::is_object);
        let (cause, hint) = if json.len() > MAX_MANIFEST_BYTES {
            ("the object is larger than 64 KiB", "move its script into an image or a ConfigMap")
        } else if !["/metadata", "/metadata/labels", "/metadata/annotations"].into_iter().all(is_mapping) {
            ("metadata, and its labels and annotations, must be mappings", "remove a key that has no value")
        } else if !json.contains(Self::NODE) {
            ("the object does not name the node to repair", "write $(NODE) where the node's name belongs")
        } else if text("/metadata/generateName").is_some() {
            (
                "generateName would let a repeated request repair the node twice",
                "remove it, and fleetwarden names the object",
            )
        } else if name
            .is_some_and(|it| !it.contains(Self::NODE) || check_subdomain(&it.replace(Self::NODE, "n")).is_err())
        {
            (
                "metadata.name must be an object's name that contains $(NODE)",
                "remove it, and fleetwarden names the object",
            )
        } else {
            let name = ObjectName::new(namespace.unwrap_or_default(), name.unwrap_or_default());
            return Ok(Self { object: ObjectRef { api_version, kind, name }, body });
        };
        Err(with_hint(cause, hint))
    }
}

fn timeout<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    duration_in(input, Duration::from_secs(1)..=Duration::from_hours(7 * 24)).map(Some)
}

fn parse_api_version(text: &str) -> Result<Name, SyntaxError> {
    let is_valid = text.splitn(2, '/').all(|part| check_subdomain(part).is_ok());
    is_valid.then(|| text.into()).ok_or_else(|| SyntaxError::new(text, "is not an apiVersion, such as batch/v1"))
}

fn parse_kind(text: &str) -> Result<Name, SyntaxError> {
    let is_valid = (1..=63).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_valid.then(|| text.into()).ok_or_else(|| SyntaxError::new(text, "is not a kind, such as Job"))
}

fn api_version<'de, D: Deserializer<'de>>(input: D) -> Result<Name, D::Error> {
    parsed(input, "an apiVersion", parse_api_version)
}

fn template_kind<'de, D: Deserializer<'de>>(input: D) -> Result<Name, D::Error> {
    parsed(input, "a kind", |text| match text.strip_suffix("Template") {
        None | Some("") => Err(SyntaxError::new(text, "is not a template's kind, such as SelfNodeRemediationTemplate")),
        Some(_) => parse_kind(text),
    })
}

fn template_name<'de, D: Deserializer<'de>>(input: D) -> Result<Name, D::Error> {
    parsed(input, "a name", |text| check_subdomain(text).map(|()| text.into()))
}

fn labels<'de, D: Deserializer<'de>>(input: D) -> Result<Option<BTreeMap<Name, Name>>, D::Error> {
    let labels = BTreeMap::<Name, Name>::deserialize(input)?;
    check_count(labels.len(), MAX_LABELS)?;
    for (key, value) in &labels {
        check_key(key).and_then(|()| check_value(value)).map_err(Error::custom)?;
        if is_reserved_label(key) || key.starts_with("fleetwarden.io/exempt") {
            return Err(with_hint(format!("{key} is reserved"), "use the label that your repairer reads"));
        }
    }
    if labels.is_empty() { Err(with_hint("names no label", "write {KEY: VALUE}")) } else { Ok(Some(labels)) }
}

fn condition<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Name>, D::Error> {
    match values::key::<_, Name>(input)? {
        kind if KUBELET_CONDITIONS.contains(&&*kind) => {
            Err(with_hint(format!("{kind} belongs to Kubernetes"), "use a type such as FleetwardenNeedsRepair"))
        }
        kind => Ok(Some(kind)),
    }
}

/// Says what the step does, in brief.
impl fmt::Display for StepAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create(manifest) => write!(f, "create a {}", manifest.object.kind),
            Self::Template { template, .. } => write!(f, "remediate by {template}"),
            Self::Label(labels) => {
                let pairs: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
                write!(f, "set label {}", pairs.join(","))
            }
            Self::Condition(kind) => write!(f, "set condition {kind}"),
            Self::DeleteNode { finalizer } => write!(f, "delete the Node if it has finalizer {finalizer}"),
        }
    }
}

/// One setting for each step, with all that an edit can change.
impl Serialize for Step {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        let Self { name, timeout, action } = self;
        let detail = match action {
            StepAction::Create(manifest) => format!(" {}", manifest.body),
            StepAction::Template { template, lease_namespace } => {
                format!(" of {}, with a Lease in {lease_namespace}", template.api_version)
            }
            _ => String::new(),
        };
        output.collect_str(&format_args!("{name} ({}): {action}{detail}", format_duration(*timeout)))
    }
}
