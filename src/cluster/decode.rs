//! Converts the API's objects to the slim model.
//!
//! The wire types name only the fields that we use, and default all of them. Those of a pod carry
//! protobuf tags as well, so that both encodings go through one conversion.

mod batch_job;
mod budget;
mod container_status;
mod driver;
mod go_duration;
mod job;
mod lossy;
mod meta;
mod node;
mod placement;
mod pod;
mod quantity;
mod requests;
mod volume;
mod workload;

pub(super) use batch_job::batch_job;
pub(super) use budget::unavailable_budget;
pub(super) use driver::{csi_node, resource_slice};
pub(super) use job::migration_job;
pub(super) use meta::{ListMeta, MetadataOnly, Wire};
pub(super) use node::{custom_node, node};
pub(super) use placement::node_terms;
pub use pod::pod;
pub(super) use pod::protobuf_pod;
pub(super) use workload::{daemon_set, disruption_budget, replicated};
