//! The source has the layers that the architecture page says it has.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use testbed::repository;

const EDGES: [&str; 3] = ["cluster", "daemon", "cli"];

/// The modules in the first column of the page's table of layers, from top to bottom.
fn layers() -> Result<Vec<String>> {
    let page = fs::read_to_string(repository("docs/architecture.md"))?;
    let section = page.split("\n## ").find(|section| section.starts_with("Layers")).unwrap_or_default();
    Ok(section.lines().filter_map(|line| Some(line.strip_prefix("| `")?.split_once('`')?.0.to_owned())).collect())
}

/// A module's file and those in its folder, without the files of tests.
fn files_of(module: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(module).into_iter().flatten().flatten().map(|entry| entry.path());
    let children = entries.filter(|path| path.extension().is_some_and(|it| it == "rs") && !path.ends_with("tests.rs"));
    children.flat_map(|child| files_of(&child.with_extension(""))).chain([module.with_extension("rs")]).collect()
}

/// The first name of each path under `crate::`, also in a tree such as `crate::{a::{b, c}, d}`.
fn imported_modules(source: &str) -> BTreeSet<&str> {
    let mut paths = Vec::new();
    for rest in source.split("crate::").skip(1) {
        let Some(tree) = rest.strip_prefix('{') else {
            paths.push(rest);
            continue;
        };
        let mut depth = 0;
        let is_outer_comma = |character| {
            depth += i32::from(character == '{') - i32::from(character == '}');
            character == ',' && depth == 0
        };
        paths.extend(tree.split(';').next().unwrap_or_default().split(is_outer_comma));
    }
    let names = paths.into_iter().filter_map(|path| path.trim_start().split(|it: char| !it.is_alphabetic()).next());
    names.filter(|name| !name.is_empty()).collect()
}

#[test]
fn a_module_imports_only_those_above_it_and_only_the_edges_touch_kube_or_tokio() -> Result<()> {
    assert_eq!(imported_modules("use crate::{a::{b, c}, d,\n};\ncrate::e::f(g)"), BTreeSet::from(["a", "d", "e"]));
    let layers = layers()?;
    let root = fs::read_to_string(repository("src/lib.rs"))?;
    let modules = root.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';'));
    assert_eq!(
        modules.filter(|it| *it != "tests").collect::<BTreeSet<_>>(),
        layers.iter().map(String::as_str).collect()
    );

    for (position, layer) in layers.iter().enumerate() {
        for file in files_of(&repository(&format!("src/{layer}"))) {
            let source = fs::read_to_string(&file)?;
            let shipped = source.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
            for module in imported_modules(shipped) {
                assert!(layers[..=position].iter().any(|it| it == module), "{} imports {module}", file.display());
            }
            let is_pure = !shipped.contains("kube::") && !shipped.contains("tokio::");
            assert!(is_pure || EDGES.contains(&layer.as_str()), "{} is in the core", file.display());
        }
    }
    Ok(())
}
