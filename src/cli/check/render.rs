//! `check`'s reports as text.

use std::time::Duration;

use humantime::format_duration;

use crate::{
    cli::{Cell, Page, bad, bold, count, good, span, warn},
    config::{Agent, Config, Limits, Step},
    controller::AgentStatus,
    model::{Action, Scope, ScopeKind},
    preflight::{Forecast, Preflight, Severity},
    sim::{Happening, Moment},
};

const MAX_ROWS: usize = 20;

/// Says in words what the configuration does, so that the user also notices a mistake that is valid.
pub fn summary(config: &Config) -> Page {
    let mut page = Page::default();
    page.line("The configuration is valid.");
    if config.dry_run {
        page.line("Dry run: nothing is written to nodes or pods.");
    }
    if config.agents.is_empty() {
        page.line("It has no agents, so no node is watched.");
    }
    for agent in &config.agents {
        page.line(format!("  {} ({}): {}", agent.name, agent.handlers, actions(agent)));
        for Step { name, timeout, action } in agent.steps() {
            page.line(format!("    then step {name}: {action}, and wait up to {}", format_duration(*timeout)));
        }
    }
    for pool in &config.pools {
        let nodes = if pool.node_selector.requirements.is_empty() {
            "all other nodes".into()
        } else {
            pool.node_selector.to_string()
        };
        page.line(format!("  pool {} ({nodes})", pool.name));
    }
    for action in config.actions() {
        for (level, limits) in config.levels(action) {
            if let Some(limits) = own_limits(action, &level, &limits, config) {
                page.line(format!("  {action} {}: {limits}", level.place()));
            }
        }
    }
    page
}

/// The fleet's numbers all have defaults, so only its windows and a dry run of one action are worth a line.
fn own_limits(action: Action, level: &Scope, limits: &Limits<'_>, config: &Config) -> Option<String> {
    let is_fleet = level.kind == ScopeKind::Fleet;

    let (rate, burst) = config.pace(action, limits);
    let numbers = [
        limits.is_paced().then(|| format!("{rate} nodes a second with a burst of {burst}")),
        limits.max_nodes.map(|cap| format!("a cap of {cap} at once")),
        limits.max_nodes_per_hour.map(|cap| format!("a cap of {cap} an hour")),
        limits.disruption_threshold.map(|_| format!("the brake above {}", config.threshold(action, level))),
    ];
    let others = [
        limits.windows.map(|windows| format!("only {windows}")),
        (limits.dry_run && !(is_fleet && config.dry_run)).then(|| "dry run".into()),
    ];
    let parts: Vec<String> = numbers.into_iter().filter(|_| !is_fleet).chain(others).flatten().collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

fn actions(agent: &Agent) -> String {
    let Some(taint) = &agent.taint else {
        return "observe only".into();
    };
    let since = if agent.restart.is_some() { "after the taint" } else { "later" };
    let removal = agent.evict.as_ref().map_or("never evict".into(), |evict| {
        format!("{} pods {} {since}", evict.method, format_duration(evict.after))
    });
    let restart = agent.restart.as_ref().map(|rule| format!(", restart it {} after that", format_duration(rule.after)));
    let (key, effect, after) = (&taint.key, taint.effect, format_duration(taint.after));
    format!("taint {key}:{effect} after {after}{}, {removal}", restart.unwrap_or_default())
}

pub fn preflight(page: &mut Page, preflight: &Preflight) {
    health(page, preflight);
    forecast(page, &preflight.forecast);
    page.gap().line(bold("Worst case: the most that the rates and caps allow"));
    let header = if preflight.pools.is_empty() { "" } else { "WHERE" };
    let repaired = if preflight.worst_case[0].most.nodes_repaired.is_some() { "NODES REPAIRED" } else { "" };
    let rows = preflight.worst_case.iter().flat_map(|case| {
        let window = span(Duration::from_secs(case.seconds));
        let fleet = (if header.is_empty() { "" } else { "fleet" }.to_owned(), case.most);
        let pools = case.pools.iter().map(|pool| (Scope::pool(&pool.name).to_string(), pool.most));
        [fleet].into_iter().chain(pools).map(move |(place, most)| {
            [
                (&window).into(),
                place.into(),
                most.nodes_tainted.into(),
                most.nodes_drained.into(),
                most.pods_removed.into(),
                most.nodes_repaired.map_or("".into(), Cell::from),
            ]
        })
    });
    page.table(["WITHIN", header, "NODES TAINTED", "NODES DRAINED", "PODS REMOVED", repaired], rows);
    findings(page, preflight);
}

fn first_rows<const N: usize>(page: &mut Page, header: [&str; N], rows: impl IntoIterator<Item = [Cell; N]>) {
    let mut rows = rows.into_iter();
    page.table(header, rows.by_ref().take(MAX_ROWS));
    if rows.next().is_some() {
        page.line(format!("Only the first {MAX_ROWS} are shown; -o json has more."));
    }
}

fn health(page: &mut Page, preflight: &Preflight) {
    page.gap().line(bold(format!("Now: {} of {} in scope", preflight.nodes_in_scope, count(preflight.nodes, "node"))));
    let agents = preflight.agents.iter().map(|agent| {
        let covered = agent.healthy + agent.failing + agent.starting;
        let failing = if agent.failing > 0 { bad(agent.failing) } else { 0.into() };
        [
            (&agent.name).into(),
            covered.into(),
            agent.healthy.into(),
            failing,
            agent.starting.into(),
            agent.tainted.into(),
        ]
    });
    page.table(["AGENT", "NODES", "HEALTHY", "FAILING", "STARTING", "TAINTED"], agents);
    let pools =
        preflight.pools.iter().map(|it| [(&it.name).into(), it.nodes.into(), it.failing.into(), it.tainted.into()]);
    page.table(["POOL", "NODES", "FAILING", "TAINTED"], pools);

    let troubles = preflight.troubled_nodes.iter().flat_map(|node| {
        let unhealthy =
            node.agents.iter().filter(|on| !matches!(on.status, AgentStatus::Healthy | AgentStatus::Unknown));
        unhealthy.map(|on| {
            [(&node.name).into(), (&on.agent).into(), on.status.into(), on.cause.as_deref().unwrap_or("").into()]
        })
    });
    first_rows(page, ["NODE", "AGENT", "STATUS", "CAUSE"], troubles);
    let held = preflight
        .held_scopes
        .iter()
        .map(|held| [(&held.scope).into(), held.action.into(), format!("{} of {}", held.failing, held.total).into()]);
    first_rows(page, ["BRAKE ON", "FOR", "FAILING"], held);
}

fn forecast(page: &mut Page, forecast: &Forecast) {
    page.gap().line(bold(format!(
        "If it went live now and nothing healed, within an hour: {} tainted, {} drained, {} removed",
        count(forecast.nodes_tainted, "node"),
        count(forecast.nodes_drained, "node"),
        count(forecast.pods_removed, "pod"),
    )));
    let row = |moment: &Moment| {
        let (node, action) = match &moment.event {
            Happening::Taint { node, key } => (node, format!("taint {key}")),
            Happening::Untaint { node, key } => (node, format!("untaint {key}")),
            Happening::Evict { node, pod, method } => (node, format!("{method} {pod}")),
            Happening::Restart { node } => (node, "restart the agent".into()),
            Happening::RepairStep { node, step } => (node, format!("repair by step {step}")),
            _ => return None,
        };
        Some([span(Duration::from_secs(moment.at as u64)).into(), node.into(), action.into()])
    };
    first_rows(page, ["AFTER", "NODE", "ACTION"], forecast.actions.iter().filter_map(row));

    let nodes = forecast.blocked_nodes.iter().map(|blocked| {
        (format!("{} to {} for {}", count(blocked.nodes, "node"), blocked.action, blocked.agent), blocked.reason)
    });
    let pods = forecast.blocked_pods.iter().map(|blocked| (count(blocked.pods, "pod"), blocked.reason));
    let waiting =
        nodes.chain(pods).map(|(what, reason)| [what.into(), format!("{reason}: {}", reason.meaning()).into()]);
    page.table(["STILL WAITING", "WHY"], waiting);
}

fn findings(page: &mut Page, preflight: &Preflight) {
    page.gap();
    for finding in &preflight.findings {
        let label = format!("{} {}", finding.severity, finding.check);
        let label = if finding.severity == Severity::Problem { bad(label) } else { warn(label) };
        page.spans([label, format!(": {}", finding.message).into()]).line(format!("  {}", finding.remedy));
    }
    let (problems, warnings) = (preflight.count(Severity::Problem), preflight.count(Severity::Warning));
    let verdict = format!("{}, {}.", count(problems, "problem"), count(warnings, "warning"));
    page.gap().line(if problems > 0 { bad(verdict) } else { good(verdict) });
}
