//! Our selector parser against the API server's: both must accept the same texts, and select the
//! same objects with them.

use fastrand::Rng;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt, api::ListParams};

use super::*;
use crate::model::{Labels, Selector};

const KEYS: [&str; 4] = ["a", "b.c/d", "in", "notin"];
const VALUES: [&str; 6] = ["x", "Y-1.z_2", "in", "7", "010", ""];

/// Builds a valid selector, and half of the time adds typing mistakes to it.
fn selector_text(random: &mut Rng) -> String {
    let mut tokens = Vec::new();
    for _ in 0..random.usize(1..=2) {
        let (key, value, other) = (pick(random, &KEYS), pick(random, &VALUES), pick(random, &VALUES));
        match random.u8(..5) {
            0 => tokens.extend([pick(random, &["", "!"]), key]),
            1 => tokens.extend([key, pick(random, &["=", "==", "!="]), value]),
            2 => tokens.extend([key, pick(random, &["<", ">"]), pick(random, &["7", "8", "010"])]),
            3 => tokens.extend([key, pick(random, &[" in", " notin"]), "(", value, ")"]),
            _ => tokens.extend([key, pick(random, &[" in", " notin"]), "(", value, ",", other, ")"]),
        }
        tokens.push(",");
    }
    tokens.pop();
    let (longest, too_long) = ("n".repeat(63), "n".repeat(64));
    let typos = [
        ",", ",", "(", ")", "=", "!", ">", "-", ".", "/", "_", "A", "é", "*", ":", "in", "\u{a0}", &longest, &too_long,
    ];
    while random.bool() {
        if random.bool() || tokens.is_empty() {
            tokens.insert(random.usize(..=tokens.len()), pick(random, &typos));
        } else {
            tokens.remove(random.usize(..tokens.len()));
        }
    }
    tokens.iter().flat_map(|token| [*token, pick(random, &["", "", "", " ", "\t"])]).collect()
}

#[tokio::test]
async fn selectors_parse_and_match_as_the_api_servers_do() -> Result<()> {
    let cluster = Cluster::options().without_audit().start().await?;
    let mut random = Rng::with_seed(1);
    let mut labelled: Vec<(String, Labels)> = Vec::new();
    cluster.create(objects::namespace("labelled")).await?;
    for index in 10..30 {
        let pairs = KEYS.map(|key| (random.u8(..4) > 0).then(|| (key, pick(&mut random, &VALUES))));
        let labels: std::collections::BTreeMap<_, _> = pairs.into_iter().flatten().collect();
        let object = objects::object("v1", "ConfigMap", "labelled", &index.to_string());
        cluster.create(object.with(json!({"metadata": {"labels": labels}}))).await?;
        labelled.push((index.to_string(), labels.into_iter().collect()));
    }

    let api = Api::<ConfigMap>::namespaced(cluster.client(), "labelled");
    let (mut refused, mut selective) = (0, 0);
    for _ in 0..1500 {
        let text = selector_text(&mut random);
        let theirs = match api.list_metadata(&ListParams::default().labels(&text)).await {
            Ok(list) => Some(list.iter().map(ResourceExt::name_any).collect::<Vec<_>>()),
            Err(kube::Error::Api(status)) if status.code == 400 => None,
            Err(error) => return Err(error.into()),
        };
        let ours = text.parse::<Selector>().ok().map(|selector| {
            labelled.iter().filter(|(_, labels)| selector.matches(labels)).map(|(name, _)| name.clone()).collect()
        });
        assert_eq!(ours, theirs, "{text:?}");
        refused += usize::from(theirs.is_none());
        selective += usize::from(theirs.is_some_and(|names| (1..labelled.len()).contains(&names.len())));
    }
    assert!(refused > 300 && selective > 300, "{refused} were refused, and {selective} selected some objects");
    Ok(())
}
