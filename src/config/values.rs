//! Readers for each kind of value in the configuration, for `#[serde(deserialize_with)]`.

use std::{
    collections::BTreeMap,
    fmt::{self, Display},
    ops::RangeInclusive,
    str::FromStr,
    time::Duration,
};

use humantime::{DurationError, format_duration};
use serde::{
    Deserialize, Deserializer,
    de::{Error, Visitor},
};

use super::{
    Limit, Share,
    error::{check_count, inert, with_hint},
};
use crate::model::{
    Name, ObjectName, Selector, Status, TaintEffect,
    selector::{SyntaxError, check_key, check_subdomain, check_value},
};

const MAX_DURATION: Duration = Duration::from_hours(30 * 24);
const MAX_SELECTOR_BYTES: usize = 16 * 1024;
const MAX_FAILURE_DOMAINS: usize = 8;
const MAX_GANG_LABELS: usize = 32;
const MAX_REPAIRERS: usize = 32;
const MAX_NAMESPACES: usize = 1000;
const MAX_ANNOTATIONS: usize = 32;

/// Reads a scalar with `parse`. `shape` names what is wanted, for when the value is not a scalar.
pub fn parsed<'de, D: Deserializer<'de>, T>(
    input: D,
    shape: &str,
    parse: impl FnOnce(&str) -> Result<T, SyntaxError>,
) -> Result<T, D::Error> {
    struct Scalar<'a>(&'a str);
    impl Visitor<'_> for Scalar<'_> {
        type Value = String;
        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str(self.0)
        }
        fn visit_str<E: Error>(self, text: &str) -> Result<String, E> {
            Ok(text.into())
        }
    }
    parse(input.deserialize_str(Scalar(shape))?.trim()).map_err(Error::custom)
}

/// Reads at most `most` items, and drops repeats. `Item` wraps a `T` in order to name its reader.
pub fn list<'de, D: Deserializer<'de>, Item: Deserialize<'de>, T: PartialEq>(
    input: D,
    most: usize,
    unwrap: fn(Item) -> T,
) -> Result<Vec<T>, D::Error> {
    let items = Vec::deserialize(input)?;
    check_count(items.len(), most)?;
    let mut values = Vec::new();
    for value in items.into_iter().map(unwrap) {
        if !values.contains(&value) {
            values.push(value);
        }
    }
    Ok(values)
}

/// One of a few words, in any case.
pub fn one_of<'de, D: Deserializer<'de>, T: Copy + Display>(input: D, choices: &[T]) -> Result<T, D::Error> {
    choose(&parsed(input, &either(choices), |text| Ok(text.to_owned()))?, choices)
}

fn choose<T: Copy + Display, E: Error>(typed: &str, choices: &[T]) -> Result<T, E> {
    choices.iter().copied().find(|choice| choice.to_string().eq_ignore_ascii_case(typed)).ok_or_else(|| {
        with_hint(format!("\"{}\" is not a possible value", inert(typed, 80)), format!("write {}", either(choices)))
    })
}

fn either(choices: &[impl Display]) -> String {
    choices.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or ")
}

pub fn effect<'de, D: Deserializer<'de>>(input: D) -> Result<TaintEffect, D::Error> {
    let choices = [TaintEffect::NoSchedule, TaintEffect::PreferNoSchedule];
    match parsed(input, &either(&choices), |text| Ok(text.to_owned()))? {
        typed if typed.eq_ignore_ascii_case("NoExecute") => Err(with_hint(
            "NoExecute would have Kubernetes delete pods, past the brake and every budget",
            "use NoSchedule, and evict to move pods",
        )),
        typed => choose(&typed, &choices),
    }
}

pub fn status<'de, D: Deserializer<'de>>(input: D) -> Result<Status, D::Error> {
    one_of(input, &[Status::True, Status::False])
}

pub fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    duration_in(input, Duration::ZERO..=MAX_DURATION)
}

pub fn sync_period<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    duration_in(input, Duration::from_millis(10)..=Duration::from_mins(10))
}

pub fn stale_after<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    duration_in(input, Duration::from_secs(1)..=Duration::from_hours(1))
}

/// The API takes whole seconds, and `500ms` cut to 0 would be a forced delete.
pub fn grace_period<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    match duration(input)? {
        grace if grace.subsec_nanos() == 0 => Ok(Some(grace)),
        _ => Err(Error::custom("must be whole seconds")),
    }
}

pub fn duration_in<'de, D: Deserializer<'de>>(input: D, range: RangeInclusive<Duration>) -> Result<Duration, D::Error> {
    let duration = parsed(input, "a duration, such as 30s", parse_duration)?;
    if range.contains(&duration) {
        return Ok(duration);
    }
    let (least, most) = (format_duration(*range.start()), format_duration(*range.end()));
    Err(Error::custom(format!("must be from {least} to {most}")))
}

pub fn parse_duration(text: &str) -> Result<Duration, SyntaxError> {
    let mut units = text.split(|c: char| !c.is_alphabetic());
    let rule = match humantime::parse_duration(text) {
        _ if units.any(|unit| unit == "M" || unit.starts_with("month")) => "is in months; minutes are a lower-case m",
        Ok(duration) => return Ok(duration),
        Err(DurationError::UnknownUnit { unit, .. }) if unit.is_empty() => "has no unit: add s, m or h",
        Err(_) => "is not a duration such as 30s, 5m or 1h30m",
    };
    Err(SyntaxError::new(text, rule))
}

/// `T` is an `f64` or an `Option` of one.
pub fn rate<'de, D: Deserializer<'de>, T: From<f64>>(input: D) -> Result<T, D::Error> {
    parsed(input, "a number", |text| match text.parse::<f64>() {
        Ok(0.0) => Ok(T::from(0.0)),
        Ok(rate) if (0.000_001..=100.0).contains(&rate) => Ok(rate.into()),
        _ => Err(SyntaxError::new(text, "is not 0 or a number from 0.000001 to 100")),
    })
}

/// `T` is a `u32` or an `Option` of one.
pub fn burst<'de, D: Deserializer<'de>, T: From<u32>>(input: D) -> Result<T, D::Error> {
    parsed(input, "a number", |text| match text.parse::<f64>() {
        Ok(burst @ 1.0..=10_000.0) if burst.fract() == 0.0 => Ok(T::from(burst as u32)),
        _ => Err(SyntaxError::new(text, "is not a whole number from 1 to 10000")),
    })
}

impl<'de> Deserialize<'de> for Share {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        parsed(input, "a share, such as 20%", Self::from_str)
    }
}

/// Refuses `auto`, which only [`workload_limit`] reads.
impl<'de> Deserialize<'de> for Limit {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match workload_limit(input)? {
            Self::Auto => {
                Err(with_hint("auto is only for the limits per workload", "write a count, a share or unlimited"))
            }
            limit => Ok(limit),
        }
    }
}

pub fn workload_limit<'de, D: Deserializer<'de>>(input: D) -> Result<Limit, D::Error> {
    parsed(input, "a count, a share or unlimited", Limit::from_str)
}

pub fn selector<'de, D: Deserializer<'de>>(input: D) -> Result<Selector, D::Error> {
    parsed(input, "a selector in kubectl's syntax, such as \"app=web,tier!=db\"", |text| {
        if text.len() > MAX_SELECTOR_BYTES {
            return Err(SyntaxError::new(text, "is longer than 16 KiB"));
        }
        text.parse()
    })
}

pub fn agent_selector<'de, D: Deserializer<'de>>(input: D) -> Result<Selector, D::Error> {
    let selector = Some(selector(input)?).filter(|selector| !selector.requirements.is_empty());
    selector.ok_or_else(|| Error::custom("is empty, so any pod of the namespace would pass for the agent"))
}

/// The key of a label or a taint, or the name of a resource or a condition. `T` is a [`Name`] or an `Option` of one.
pub fn key<'de, D: Deserializer<'de>, T: From<Name>>(input: D) -> Result<T, D::Error> {
    parsed(input, "a name", |text| check_key(text).map(|()| Name::from(text).into()))
}

/// The name of an agent or a pool. An agent's name ends its default taint key, so it follows the rules for a key.
pub fn name<'de, D: Deserializer<'de>>(input: D) -> Result<Name, D::Error> {
    parsed(input, "a name", |text| match text {
        "" => Err(SyntaxError::new(text, "is empty")),
        name => check_value(name).map(|()| name.into()),
    })
}

fn keys<'de, D: Deserializer<'de>>(input: D, most: usize) -> Result<Vec<Name>, D::Error> {
    #[derive(Deserialize)]
    struct Item(#[serde(deserialize_with = "key")] Name);
    list(input, most, |Item(key)| key)
}

pub fn failure_domains<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Name>, D::Error> {
    keys(input, MAX_FAILURE_DOMAINS)
}

pub fn gang_labels<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Name>, D::Error> {
    keys(input, MAX_GANG_LABELS)
}

/// The word for a yes or a no, in any case.
pub fn parse_bool(text: &str) -> Option<bool> {
    match &*text.to_ascii_lowercase() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

pub(super) fn parse_namespace(text: &str) -> Result<Name, SyntaxError> {
    if text.len() <= 63 && !text.contains('.') && check_subdomain(text).is_ok() {
        return Ok(text.into());
    }
    Err(SyntaxError::new(text, "is not a namespace: up to 63 lower-case letters, digits and '-'"))
}

pub fn namespace<'de, D: Deserializer<'de>>(input: D) -> Result<Name, D::Error> {
    parsed(input, "a namespace", parse_namespace)
}

pub fn namespaces<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Name>, D::Error> {
    #[derive(Deserialize)]
    struct Item(#[serde(deserialize_with = "namespace")] Name);
    list(input, MAX_NAMESPACES, |Item(namespace)| namespace)
}

pub fn object_name<'de, D: Deserializer<'de>>(input: D) -> Result<ObjectName, D::Error> {
    parsed(input, "namespace/name", |text| {
        let rule = "is not of the form namespace/name, such as kube-system/cilium";
        let (namespace, name) = text.split_once('/').ok_or_else(|| SyntaxError::new(text, rule))?;
        check_subdomain(name)?;
        Ok(ObjectName::new(parse_namespace(namespace)?, name))
    })
}

pub fn repairers<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<ObjectName>, D::Error> {
    #[derive(Deserialize)]
    struct Item(#[serde(deserialize_with = "object_name")] ObjectName);
    list(input, MAX_REPAIRERS, |Item(name)| name)
}

pub fn annotations<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<String, String>, D::Error> {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    struct Key(String);
    impl<'de> Deserialize<'de> for Key {
        fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
            let key = String::deserialize(input)?;
            // Unlike a label's, an annotation's prefix may have capitals.
            check_key(&key.to_ascii_lowercase()).map(|()| Self(key)).map_err(Error::custom)
        }
    }
    let annotations = BTreeMap::deserialize(input)?;
    check_count(annotations.len(), MAX_ANNOTATIONS)?;
    Ok(annotations.into_iter().map(|(Key(key), value)| (key, value)).collect())
}
