//! What the core's memory grows to. docs/performance.md says how to run this at its full size.

use std::{env, fs, sync::Arc};

use strum::IntoEnumIterator;

use super::{Controller, Input};
use crate::{
    config::Config,
    model::{Change, Kind, Time},
    sim::{self, BUILT_IN_CONFIG, EPOCH, Shape},
};

/// What glibc adds to an allocation on average: a header, and padding to a multiple of 16 bytes.
const ALLOCATION_OVERHEAD: u64 = 16;

#[test]
fn the_core_holds_100_000_nodes_of_30_pods_in_a_gibibyte() {
    let nodes = env::var("FLEETWARDEN_NODES").map_or(500, |nodes| nodes.parse().unwrap());
    let config = Arc::new(Config::parse(BUILT_IN_CONFIG).unwrap());
    let shape = Shape { nodes, zones: 5, pods_per_node: 29, replicas: 29, ..Shape::default() };
    let used = allocation_counter::measure(|| {
        let mut controller = Controller::new(config.clone(), "test".into(), EPOCH);
        let configs = [&*config];
        let changes = sim::generate(shape, &configs).map(Change::Put).chain(Kind::iter().map(Change::Listed));
        let inputs = changes.map(Input::Watched).chain([Input::State(None), Input::Leading(Some(Time::NEVER))]);
        inputs.for_each(|input| controller.handle(input, EPOCH));
        let report = controller.sync(EPOCH).save.unwrap().report;
        assert_eq!((report.agents[0].healthy, controller.fleet().pods().count()), (nodes, 30 * nodes));
    });
    let bytes = used.bytes_max + ALLOCATION_OVERHEAD * used.count_max;
    let status = fs::read_to_string("/proc/self/status").unwrap();
    println!("{} bytes for each node; {:?}", bytes / nodes as u64, status.lines().find(|it| it.starts_with("VmHWM")));
    assert!(bytes * 100_000 < (nodes as u64) << 30);
}
