//! Which pods depend on an agent, and what its failure does to them.

use serde::Deserialize;

use crate::{
    config::{Agent, Config, Handler},
    model::{Name, Pod},
};

/// What an agent gives to pods.
#[derive(Clone, Debug, PartialEq)]
pub enum Service {
    Resource(Name),
    Volumes(Name),
    Devices(Name),
    /// Stands for any agent that names no resource or driver.
    PodNetwork,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    /// The pods stay Ready, and do no useful work.
    #[default]
    Suffer,
    Unready,
    Unharmed,
}

#[derive(Debug, PartialEq)]
pub struct Harm {
    /// The handler that shows the failure.
    pub agent: Handler,
    pub service: Service,
    pub effect: Effect,
}

impl Service {
    /// What the agent's filter names, and then what its handlers name.
    pub fn all_named_by(agent: &Agent) -> impl Iterator<Item = Self> {
        let by_filter = agent.evict.iter().map(|rule| &rule.pods).flat_map(|filter| {
            [
                filter.using_resource.clone().map(Self::Resource),
                filter.using_csi_driver.clone().map(Self::Volumes),
                filter.using_device_driver.clone().map(Self::Devices),
            ]
        });
        let by_handlers = agent.handlers.iter().map(|handler| match handler {
            Handler::Resource(rule) => Some(Self::Resource(rule.name.clone())),
            Handler::CsiDriver(driver) => Some(Self::Volumes(driver.clone())),
            Handler::DeviceDriver(driver) => Some(Self::Devices(driver.clone())),
            _ => None,
        });
        by_filter.chain(by_handlers).flatten()
    }
}

impl Harm {
    /// Any of the configurations that are compared may tell which pods depend on an agent of this name.
    pub fn of(agent: &Agent, handler: &Handler, effect: Effect, configs: &[&Config]) -> Self {
        let namesakes = configs.iter().flat_map(|config| &config.agents).filter(|other| other.name == agent.name);
        let service = [agent].into_iter().chain(namesakes).flat_map(Service::all_named_by).next();
        Self { agent: handler.clone(), service: service.unwrap_or(Service::PodNetwork), effect }
    }

    pub fn affects(&self, pod: &Pod) -> bool {
        let spec = &pod.spec;
        let depends = match &self.service {
            Service::Resource(name) => spec.requests.has(name),
            Service::Volumes(driver) => spec.volumes.may_use(driver),
            Service::Devices(driver) => spec.devices.may_use(driver),
            Service::PodNetwork => !spec.host_network,
        };
        depends && self.effect != Effect::Unharmed && spec.owner.as_ref().is_some_and(|owner| !owner.is_per_node())
    }
}
