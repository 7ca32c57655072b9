//! The checker shares data types with the controller, and no decision.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

/// The modules whose types the checker may import. They also hold some decisions, such as `Selector::matches`.
const DATA_MODULES: [&str; 4] = ["model", "config", "state", "pass"];

/// What the checker may import from any other module.
const OTHER_IMPORTS: [&str; 10] =
    ["controller", "Input", "Saved", "sim", "EPOCH", "cluster", "controllers", "REVISION_LABEL", "repairers", "Remedy"];

/// The functions of the data modules that the checker may call. Each stores, looks up, converts or parses.
const ACCESSORS: &str = "agent annotation apply as_f64 condition csi_node custom_node daemon_set daemon_sets \
    drivers_on get has job jobs new node node_of nodes note_of of owner_uid pod pod_with_uid pods pods_in pods_on \
    resource since slices_on steps timestamp unavailable_budgets workload";

/// Functions of the standard library or of the checker, for which a data module has a namesake.
const NAMESAKES: &str = "all contains from_millis from_secs iter or parse";

fn files_of(module: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(module).into_iter().flatten().flatten().map(|entry| entry.path());
    let children = entries.filter(|path| path.extension().is_some_and(|it| it == "rs") && !path.ends_with("tests.rs"));
    children.flat_map(|child| files_of(&child.with_extension(""))).chain([module.with_extension("rs")]).collect()
}

/// The code of a module and of its children, without comments.
fn code_of(module: &str) -> String {
    let files = files_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module));
    let source: String = files.iter().map(|file| fs::read_to_string(file).expect("a source file")).collect();
    source.lines().filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| [line, "\n"]).collect()
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The name that follows each occurrence of `mark`, and the text after that name.
fn names_after<'a>(code: &'a str, mark: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    code.split(mark).skip(1).map(|rest| rest.split_at(rest.find(|it| !is_in_name(it)).unwrap_or(rest.len())))
}

/// The branches of a path or of a tree of imports, such as `a::{b, c}` and `d` in `{a::{b, c}, d}`.
fn branches(tree: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    tree.strip_prefix('{').unwrap_or(tree).split(move |character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        character == ',' && depth == 0
    })
}

/// The names in `code` that lead to the product and are not allowed.
fn shared_names(code: &str) -> BTreeSet<String> {
    let data = DATA_MODULES.map(code_of).concat();
    let marks = ["pub fn ", "pub const fn ", "pub(crate) fn "];
    let functions: BTreeSet<&str> = marks.iter().flat_map(|mark| names_after(&data, mark)).map(|it| it.0).collect();
    let modules: BTreeSet<&str> = names_after(&data, "pub mod ").map(|it| it.0).collect();
    let is_allowed = |name: &str| ACCESSORS.split(' ').chain(NAMESAKES.split(' ')).any(|allowed| allowed == name);
    let is_decision = |name: &&str| functions.contains(name) && !modules.contains(name) && !is_allowed(name);

    let methods = names_after(code, ".").filter(|(_, rest)| rest.starts_with('('));
    // A path that begins with `super` or with a child's name stays within the checker, so only types' paths count.
    let types = code.split(|it| !is_in_name(it) && it != ':').filter(|path| path.starts_with(char::is_uppercase));
    let mut shared: Vec<&str> = methods.map(|it| it.0).chain(types.flat_map(|path| path.split("::"))).collect();
    shared.retain(is_decision);
    let trees = code.split("crate::").skip(1).filter(|rest| !rest.starts_with("tests::checker::"));
    for branch in trees.flat_map(|rest| branches(rest.split(';').next().unwrap_or_default())) {
        let names: Vec<&str> = branch.split(|it| !is_in_name(it)).filter(|name| !name.is_empty()).collect();
        match names.split_first() {
            Some((module, items)) if DATA_MODULES.contains(module) => {
                shared.extend(items.iter().copied().filter(is_decision));
            }
            _ => shared.extend(names.iter().filter(|name| !OTHER_IMPORTS.contains(name))),
        }
    }
    shared.into_iter().map(String::from).collect()
}

#[test]
fn the_checker_calls_no_decision_of_the_controller() {
    assert_eq!(shared_names(&code_of("tests/checker")), BTreeSet::new());
}

#[test]
fn a_shared_decision_is_found_however_it_is_named() {
    let code = "use crate::{model::{Pod, milli}, budget::verdict};
        selector.matches(pod.labels.get(key)); pods.any(Pod::is_available); crate::health::check_for;";
    let found = ["budget", "check_for", "health", "is_available", "matches", "milli", "verdict"];
    assert_eq!(shared_names(code), found.map(String::from).into());
}
