//! From bytes to a configuration, which may be wrapped in a ConfigMap manifest.

use std::io::Read;

use super::{Config, ConfigError, Documents, Field, Parsed, agent::agents, pool::pools, values::one_of};

pub const CONFIG_MAP_KEY: &str = "config.yaml";
pub const MAX_BYTES: usize = 1 << 20;
const API_VERSION: &str = "fleetwarden.io/v1alpha1";

/// A configuration and its own text, which [`Config::parse`] reads to the same result.
#[derive(Clone, Debug, PartialEq)]
pub struct Loaded {
    pub config: Config,
    pub text: String,
}

impl Config {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        check_size(text.len())?;
        only_document(&Documents::parse(text)?.roots())
    }
}

/// Reads a configuration, or Kubernetes manifests of which one is a ConfigMap that holds it.
pub fn read(input: impl Read) -> Result<Loaded, ConfigError> {
    let text = read_text(input)?;
    let documents = Documents::parse(&text)?;
    let roots = documents.roots();
    if roots.iter().any(|root| root.get("kind").is_some() && root.get("agents").is_none()) {
        return from_manifests(&roots);
    }
    if let [values] = &roots[..]
        && let Some(config) = values.get("config").filter(|config| config.get("agents").is_some())
    {
        let hint = "pass what `helm template` makes of it, or the configuration alone";
        return Err(config.error("this is a file of chart values").suggest(hint));
    }
    Ok(Loaded { config: only_document(&roots)?, text: text.clone() })
}

/// The text of a small file that a user wrote. `decode` follows a byte-order mark, so it reads UTF-16 too.
pub fn read_text(input: impl Read) -> Parsed<String> {
    let mut bytes = Vec::new();
    input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(ConfigError::new)?;
    check_size(bytes.len())?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn check_size(bytes: usize) -> Parsed<()> {
    if bytes > MAX_BYTES {
        return Err(ConfigError::new("the file is over the limit of 1 MiB"));
    }
    Ok(())
}

fn only_document(roots: &[Field]) -> Parsed<Config> {
    match roots {
        [] => Err(ConfigError::new("the configuration is empty").suggest("it needs the key agents")),
        [root] => {
            // A file for another version would have unknown keys, so the version is checked first.
            root.optional("apiVersion", |field| one_of(field, &[API_VERSION]))?;
            let rest = root.struct_between(&["apiVersion"], &["pools", "agents"])?;
            Ok(Config { pools: root.or("pools", pools, Vec::new())?, agents: root.required("agents", agents)?, ..rest })
        }
        [_, second, ..] => Err(second.error("a second YAML document begins here").suggest("remove the --- before it")),
    }
}

fn from_manifests<'a>(roots: &[Field<'a>]) -> Parsed<Loaded> {
    let listed = |root: &Field<'a>| root.get("items").and_then(|items| items.items(usize::MAX).ok());
    let mut embedded = roots
        .iter()
        .flat_map(|root| listed(root).unwrap_or_else(|| vec![root.clone()]))
        .filter(|root| root.get("kind").and_then(|kind| kind.text()) == Some("ConfigMap"))
        .filter_map(|root| root.get("data")?.get(CONFIG_MAP_KEY));
    let field = embedded
        .next()
        .ok_or_else(|| ConfigError::new(format!("found manifests, but no ConfigMap with the key {CONFIG_MAP_KEY}")))?;
    if let Some(second) = embedded.next() {
        return Err(second.error("a second ConfigMap has this key").suggest("pass only one"));
    }
    let text = field.scalar("a block of text, begun with |")?;
    let config = Config::parse(text).map_err(|error| match (error.line, field.block_offset()) {
        (Some(line), Some(offset)) => ConfigError { line: Some(line + offset), ..error },
        // A quoted string's lines are not the file's.
        _ => field.error(error),
    })?;
    Ok(Loaded { config, text: text.to_owned() })
}
