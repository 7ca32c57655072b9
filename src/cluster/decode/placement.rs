//! Selectors, node affinity and tolerations.

use std::{cmp::Ordering, collections::BTreeMap};

use prost::Message;
use serde::Deserialize;
use serde_json::Value;

use super::meta::Present;
use crate::model::{
    self, NodeTerm, Selector,
    selector::{Operator, Requirement},
};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    match_labels: BTreeMap<String, String>,
    match_expressions: Vec<Expression>,
}

impl From<LabelSelector> for Selector {
    fn from(selector: LabelSelector) -> Self {
        selector_of(&selector.match_labels, &selector.match_expressions)
    }
}

pub fn selector_of(labels: &BTreeMap<String, String>, expressions: &[Expression]) -> Selector {
    let requirement = |key: &str, operator| Requirement { key: key.into(), operator };
    let labels = labels.iter().map(|(key, value)| requirement(key, Operator::In(vec![value.as_str().into()])));
    let expressions = expressions.iter().map(|expression| requirement(&expression.key, expression.to_operator()));
    Selector { requirements: labels.chain(expressions).collect() }
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default)]
pub struct Expression {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    operator: String,
    #[prost(string, repeated, tag = "3")]
    values: Vec<String>,
}

impl Expression {
    /// An invalid expression matches nothing, as in Kubernetes.
    fn to_operator(&self) -> Operator {
        let values = || self.values.iter().map(|value| value.as_str().into()).collect();
        let bound = self.values.first().and_then(|value| value.parse().ok());
        match (&*self.operator, bound) {
            ("In", _) => Operator::In(values()),
            ("NotIn", _) => Operator::NotIn(values()),
            ("Exists", _) => Operator::Exists,
            ("DoesNotExist", _) => Operator::DoesNotExist,
            ("Gt", Some(bound)) => Operator::GreaterThan(bound),
            ("Lt", Some(bound)) => Operator::LessThan(bound),
            _ => Operator::In(Vec::new()),
        }
    }
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    #[prost(message, required, tag = "1")]
    node_affinity: NodeAffinity,
    #[prost(message, required, tag = "2")]
    pod_affinity: PodAffinity,
    #[prost(message, required, tag = "3")]
    pod_anti_affinity: PodAffinity,
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default)]
struct PodAffinity {
    #[prost(message, repeated, tag = "1")]
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Vec<Present>,
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default)]
struct NodeAffinity {
    #[prost(message, optional, tag = "1")]
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeSelector>,
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default, rename_all = "camelCase")]
struct NodeSelector {
    #[prost(message, repeated, tag = "1")]
    node_selector_terms: Vec<Term>,
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default, rename_all = "camelCase")]
struct Term {
    #[prost(message, repeated, tag = "1")]
    match_expressions: Vec<Expression>,
    #[prost(message, repeated, tag = "2")]
    match_fields: Vec<Expression>,
}

impl Term {
    fn to_model(&self) -> NodeTerm {
        NodeTerm {
            labels: selector_of(&BTreeMap::new(), &self.match_expressions),
            names: self.match_fields.iter().map(Expression::to_operator).collect(),
        }
    }
}

pub fn node_terms(terms: &[Value]) -> serde_json::Result<Vec<NodeTerm>> {
    terms.iter().map(|term| Ok(Term::deserialize(term)?.to_model())).collect()
}

impl Affinity {
    pub fn required_terms(&self) -> Option<Vec<NodeTerm>> {
        Some(self.node_affinity.required.as_ref()?.node_selector_terms.iter().map(Term::to_model).collect())
    }

    pub fn depends_on_other_pods(&self) -> bool {
        !(self.pod_affinity.required.is_empty() && self.pod_anti_affinity.required.is_empty())
    }
}

#[derive(Message, Deserialize)]
#[prost(prost_path = "super::lossy")]
#[serde(default)]
pub struct Toleration {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    operator: String,
    #[prost(string, tag = "3")]
    value: String,
    #[prost(string, tag = "4")]
    effect: String,
}

impl Toleration {
    /// Returns `None` for an unknown operator or effect, because such a toleration tolerates nothing.
    pub fn to_model(&self) -> Option<model::Toleration> {
        Some(model::Toleration {
            key: self.key.as_str().into(),
            value: (self.operator != "Exists").then(|| self.value.as_str().into()),
            comparison: match &*self.operator {
                "" | "Equal" | "Exists" => None,
                "Gt" => Some(Ordering::Greater),
                "Lt" => Some(Ordering::Less),
                _ => return None,
            },
            effect: if self.effect.is_empty() { None } else { Some(self.effect.parse().ok()?) },
        })
    }
}
