//! The configuration as flat settings, defaults included, and the difference between two.

use std::{collections::BTreeMap, fmt, time::Duration};

use humantime::format_duration;
use serde::{Deserialize, Serializer};
use serde_json::{Value, json};

use super::{Agent, Config, deserializer::INLINE};
use crate::model::ObjectName;

/// Values by key path, each as a user would write it.
type Settings = BTreeMap<String, String>;

impl Config {
    /// One sentence for each setting that differs from `old`; none if the two act alike.
    pub fn changes_from(&self, old: &Config) -> Vec<String> {
        let mut changes = differences(&old.settings(), &self.settings());
        for agent in &self.agents {
            match old.agents.iter().find(|was| was.name == agent.name) {
                Some(was) => changes.extend(agent.changes_from(was)),
                None => changes.push(format!("agent {} added", agent.name)),
            }
        }
        for was in &old.agents {
            if !self.agents.iter().any(|agent| agent.name == was.name) {
                changes.push(format!("agent {} removed", was.name));
            }
        }
        changes
    }

    /// Every setting in force; an agent's are under `agents.<name>.`.
    pub fn all_settings(&self) -> Settings {
        let mut all = self.settings();
        for agent in &self.agents {
            let qualified = |(key, value)| (format!("agents.{}.{key}", agent.name), value);
            all.extend(agent.settings().into_iter().map(qualified));
        }
        all
    }

    /// The list of the pools' names is a setting, because their order decides which nodes each one gets.
    fn settings(&self) -> Settings {
        let names: Vec<_> = self.pools.iter().map(|pool| &pool.name).collect();
        let pools = self.pools.iter().flat_map(|pool| flatten(&format!("pools.{}", pool.name), &json!(pool)));
        flatten("", &json!(self)).into_iter().chain(flatten("pools", &json!(names))).chain(pools).collect()
    }
}

/// Makes a setting of each value under `value`, whose key path is `path`.
fn flatten(path: &str, value: &Value) -> Settings {
    match value {
        Value::Object(section) if as_text(value).is_none() => {
            let dot = if path.is_empty() { "" } else { "." };
            let path_of = |key: &str| if key == INLINE { path.to_owned() } else { format!("{path}{dot}{key}") };
            section.iter().flat_map(|(key, value)| flatten(&path_of(key), value)).collect()
        }
        _ => [(path.to_owned(), as_text(value).unwrap_or_default())].into(),
    }
}

/// `None` for a section. serde writes a duration and an object's name as mappings too.
fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::Null => Some("unset".into()),
        Value::Bool(on) => Some(on.to_string()),
        Value::Number(number) => number.as_f64().map(|number| number.to_string()),
        Value::String(text) => Some(text.clone()),
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(|item| as_text(item).unwrap_or_else(|| item.to_string())).collect();
            Some(format!("[{}]", items.join(", ")))
        }
        Value::Object(keys) if keys.len() == 2 => {
            let duration = Duration::deserialize(value).map(|duration| format_duration(duration).to_string());
            duration.or_else(|_| ObjectName::deserialize(value).map(|name| name.to_string())).ok()
        }
        Value::Object(_) => None,
    }
}

/// A key that only one side has is skipped: its rule or pool was added or removed, and that change is listed.
fn differences(old: &Settings, new: &Settings) -> Vec<String> {
    let difference = |(key, value)| {
        let was = old.get(key).filter(|was| *was != value)?;
        Some(format!("{key}: {was} -> {value}"))
    };
    new.iter().filter_map(difference).collect()
}

impl Agent {
    fn changes_from(&self, old: &Agent) -> Vec<String> {
        let changes = differences(&old.settings(), &self.settings());
        changes.iter().map(|change| format!("agent {}: {change}", self.name)).collect()
    }

    /// Each of an agent's sections is a rule, which has a setting of its own that is `on` or `off`.
    fn settings(&self) -> Settings {
        let agent = json!(self);
        let rules = agent.as_object().into_iter().flatten().filter(|(_, it)| it.is_null() || as_text(it).is_none());
        let switches = rules.map(|(key, rule)| (key.clone(), if rule.is_null() { "off" } else { "on" }.into()));
        flatten("", &agent).into_iter().chain(switches).collect()
    }
}

pub fn displayed<S: Serializer>(value: &impl fmt::Display, output: S) -> Result<S::Ok, S::Error> {
    output.collect_str(value)
}

pub fn quoted<S: Serializer>(value: &impl fmt::Display, output: S) -> Result<S::Ok, S::Error> {
    output.collect_str(&format_args!("\"{value}\""))
}

pub fn debugged<S: Serializer>(value: &impl fmt::Debug, output: S) -> Result<S::Ok, S::Error> {
    output.collect_str(&format_args!("{value:?}"))
}
