//! Readers for each kind of value in the configuration.

use std::{fmt::Display, ops::RangeInclusive, str::FromStr, time::Duration};

use humantime::{DurationError, format_duration};

use super::{
    Limit, Share,
    error::inert,
    yaml::{Field, Parsed},
};
use crate::model::{
    Name, ObjectName, Selector,
    selector::{SyntaxError, check_key, check_subdomain},
};

const MAX_DURATION: Duration = Duration::from_hours(30 * 24);
const MAX_SELECTOR_BYTES: usize = 16 * 1024;

/// Reads a scalar with `parse`, whose complaint gets the field's line and key.
pub fn parsed<T>(field: &Field, shape: &str, parse: impl FnOnce(&str) -> Result<T, SyntaxError>) -> Parsed<T> {
    parse(field.scalar(shape)?.trim()).map_err(|error| field.error(error))
}

pub fn list<T: PartialEq>(most: usize, read: fn(&Field) -> Parsed<T>) -> impl Fn(&Field) -> Parsed<Vec<T>> {
    move |field| {
        let mut values = Vec::new();
        for item in field.items(most)? {
            let value = read(&item)?;
            if !values.contains(&value) {
                values.push(value);
            }
        }
        Ok(values)
    }
}

/// One of a few words, in any case.
pub fn one_of<T: Copy + Display>(field: &Field, choices: &[T]) -> Parsed<T> {
    let names: Vec<String> = choices.iter().map(T::to_string).collect();
    let typed = field.scalar(&names.join(" or "))?.trim();
    match names.iter().position(|name| name.eq_ignore_ascii_case(typed)) {
        Some(index) => Ok(choices[index]),
        None => Err(field
            .error(format!("\"{}\" is not a possible value", inert(typed, 80)))
            .suggest(format!("write {}", names.join(" or ")))),
    }
}

/// Kubernetes' tools also take YAML 1.1's words.
pub fn boolean(field: &Field) -> Parsed<bool> {
    parsed(field, "true or false", |text| match &*text.to_ascii_lowercase() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(SyntaxError::new(text, "is neither true nor false")),
    })
}

pub fn duration(field: &Field) -> Parsed<Duration> {
    duration_in(Duration::ZERO..=MAX_DURATION)(field)
}

pub fn duration_in(range: RangeInclusive<Duration>) -> impl Fn(&Field) -> Parsed<Duration> {
    move |field| {
        let duration = parsed(field, "a duration, such as 30s", parse_duration)?;
        if range.contains(&duration) {
            return Ok(duration);
        }
        let (least, most) = (format_duration(*range.start()), format_duration(*range.end()));
        Err(field.error(format!("must be from {least} to {most}")))
    }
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

pub fn rate(field: &Field) -> Parsed<f64> {
    parsed(field, "a number", |text| match text.parse::<f64>() {
        Ok(0.0) => Ok(0.0),
        Ok(rate) if (0.000_001..=100.0).contains(&rate) => Ok(rate),
        _ => Err(SyntaxError::new(text, "is not 0 or a number from 0.000001 to 100")),
    })
}

pub fn burst(field: &Field) -> Parsed<u32> {
    parsed(field, "a number", |text| match text.parse::<f64>() {
        Ok(burst @ 1.0..=10_000.0) if burst.fract() == 0.0 => Ok(burst as u32),
        _ => Err(SyntaxError::new(text, "is not a whole number from 1 to 10000")),
    })
}

pub fn threshold(field: &Field) -> Parsed<Share> {
    parsed(field, "a share, such as 20%", Share::from_str)
}

pub fn workload_limit(field: &Field) -> Parsed<Limit> {
    parsed(field, "a count, a share or unlimited", Limit::from_str)
}

pub fn limit(field: &Field) -> Parsed<Limit> {
    match workload_limit(field)? {
        Limit::Auto => {
            Err(field.error("auto is only for the limits per workload").suggest("write a count, a share or unlimited"))
        }
        limit => Ok(limit),
    }
}

pub fn selector(field: &Field) -> Parsed<Selector> {
    parsed(field, "a selector in kubectl's syntax, such as \"app=web,tier!=db\"", |text| {
        if text.len() > MAX_SELECTOR_BYTES {
            return Err(SyntaxError::new(text, "is longer than 16 KiB"));
        }
        text.parse()
    })
}

/// The key of a label or a taint, or the name of a resource or a condition.
pub fn key(field: &Field) -> Parsed<Name> {
    parsed(field, "a name", |text| check_key(text).map(|()| text.into()))
}

fn parse_namespace(text: &str) -> Result<Name, SyntaxError> {
    if text.len() <= 63 && !text.contains('.') && check_subdomain(text).is_ok() {
        return Ok(text.into());
    }
    Err(SyntaxError::new(text, "is not a namespace: up to 63 lower-case letters, digits and '-'"))
}

pub fn namespace(field: &Field) -> Parsed<Name> {
    parsed(field, "a namespace", parse_namespace)
}

pub fn object_name(field: &Field) -> Parsed<ObjectName> {
    parsed(field, "namespace/name", |text| {
        let rule = "is not of the form namespace/name, such as kube-system/cilium";
        let (namespace, name) = text.split_once('/').ok_or_else(|| SyntaxError::new(text, rule))?;
        check_subdomain(name)?;
        Ok(ObjectName::new(parse_namespace(namespace)?, name))
    })
}
