//! CSINodes and ResourceSlices.

use anyhow::Result;
use serde::Deserialize;

use super::Wire;
use crate::model::{CsiNode, Name, Object, ResourceSlice};

#[derive(Default, Deserialize)]
struct CsiNodeSpec {
    drivers: Option<Vec<Driver>>,
}

#[derive(Deserialize)]
struct Driver {
    name: Name,
}

pub fn csi_node(json: &[u8]) -> Result<Object> {
    let Wire::<CsiNodeSpec> { metadata, spec, .. } = serde_json::from_slice(json)?;
    let drivers = spec.drivers.into_iter().flatten().map(|driver| driver.name).collect();
    Ok(Object::CsiNode(CsiNode { name: metadata.name.into(), drivers }))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SliceSpec {
    driver: Name,
    node_name: Name,
}

pub fn resource_slice(json: &[u8]) -> Result<Object> {
    let Wire::<SliceSpec> { metadata, spec, .. } = serde_json::from_slice(json)?;
    Ok(Object::ResourceSlice(ResourceSlice { name: metadata.name.into(), node: spec.node_name, driver: spec.driver }))
}
