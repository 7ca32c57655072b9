//! The taints that a configuration describes, and which of a node's taints are among them.

use super::{Agent, Config, TaintRule};
use crate::model::{Action, Mode, Name, Taint};

impl TaintRule {
    /// The taint that we write, without its `timeAdded`.
    pub fn taint(&self) -> Taint {
        Taint { qos_level: self.qos_level, ..Taint::new(self.key.clone(), Taint::OUR_VALUE, self.effect) }
    }

    /// Whether `taint` has this rule's key, effect and level, whatever its value. An object cannot carry two such.
    pub fn collides_with(&self, taint: &Taint) -> bool {
        taint.key == self.key && taint.effect == self.effect && taint.qos_level == self.qos_level
    }

    pub fn matches(&self, taint: &Taint) -> bool {
        taint.has_our_value() && self.collides_with(taint)
    }
}

impl Agent {
    /// This agent's own among these taints.
    pub fn find_taint<'t>(&self, taints: &'t [Taint]) -> Option<&'t Taint> {
        taints.iter().find(|taint| self.taint.as_ref().is_some_and(|rule| rule.matches(taint)))
    }
}

impl Config {
    /// Whether our taint with this key is really written on a node of this pool.
    pub fn taint_mode(&self, key: &str, pool: Option<&Name>) -> Mode {
        let agent = self.agents.iter().find(|agent| agent.taint.as_ref().is_some_and(|rule| &*rule.key == key));
        self.mode(Action::Taint, pool, agent)
    }

    /// [`Taint::is_ours`], and also a configured key that a node registered with.
    pub fn owns_taint(&self, taint: &Taint) -> bool {
        let mut rules = self.agents.iter().filter_map(|agent| agent.taint.as_ref());
        taint.is_ours() || (taint.has_our_value() && rules.any(|rule| rule.key == taint.key))
    }
}
