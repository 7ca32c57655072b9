//! Reads the `pools` list, and says which pool a node is in.

use super::{Config, Field, MAX_POOLS, Parsed, Pool, values::name};
use crate::model::Node;

pub fn pools(field: Field) -> Parsed<Vec<Pool>> {
    let mut pools: Vec<Pool> = Vec::new();
    for item in field.items(MAX_POOLS)? {
        let rest = item.struct_between(&["name"], &[])?;
        let new = Pool { name: item.required("name", name)?, ..rest };
        if pools.iter().any(|earlier| earlier.name == new.name) {
            return Err(item.at("name").error(format!("two pools are named {}", new.name)));
        }
        if let Some(all) = pools.iter().find(|earlier| earlier.node_selector.requirements.is_empty()) {
            let cause = format!("can have no node, as pool {} has no nodeSelector and takes them all", all.name);
            return Err(item.error(cause).suggest(format!("put pool {} last", all.name)));
        }
        pools.push(new);
    }
    Ok(pools)
}

impl Config {
    pub fn pool_of(&self, node: &Node) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.node_selector.matches(&node.labels))
    }
}
