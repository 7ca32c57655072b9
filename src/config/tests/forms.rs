use super::*;

const CLEAN: &str = r#"dryRun: true
cooldown: 5m
taint:
  disruptionThreshold: "20%"
  maxNodes: 3
agents:
  - name: kernel
    condition:
      type: KernelDeadlock
      healthy: "False"
"#;

fn config_map(text: &str) -> String {
    let block: String = text.lines().map(|line| format!("    {line}\n")).collect();
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: fleetwarden\ndata:\n  config.yaml: |\n{block}")
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let json = r#"{"dryRun": true, "cooldown": "5m", "taint": {"disruptionThreshold": 0.2, "maxNodes": 3.0},
	"agents": [{"name": "kernel", "condition": {"type": "KernelDeadlock", "healthy": false}}]}"#;
    let texts = [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("# größe ✓\n---\n{CLEAN}...\n"),
        format!("---\n{CLEAN}---\n# nothing more\n"),
        CLEAN.replace('\n', "  \n\n"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace('"', ""),
        CLEAN.replace("\"20%\"", "0.2"),
        CLEAN.replace("20%", "20 %"),
        CLEAN.replace("true", "yes"),
        CLEAN.replace("true", "\"True\""),
        CLEAN.replace("5m", "5 min"),
        CLEAN.replace(": 3", ": \"3\""),
        json.to_owned(),
        config_map(CLEAN),
        // `kubectl create configmap --from-file` keeps a byte-order mark.
        config_map(&format!("\u{feff}{CLEAN}")),
        config_map(CLEAN).replace('\n', "\r\n"),
        format!("kind: Service\n---\n{}---\nkind: ConfigMap\ndata: {{other: x}}\n", config_map(CLEAN)),
        serde_json::json!({"kind": "ConfigMap", "data": {"config.yaml": CLEAN}}).to_string(),
        serde_json::json!({"kind": "List", "items": [{"kind": "ConfigMap", "data": {"config.yaml": CLEAN}}]})
            .to_string(),
    ];
    let utf16 = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1_comment = [b"# gr\xf6\xdfe\n", CLEAN.as_bytes()].concat();
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16, latin1_comment]) {
        let shown = String::from_utf8_lossy(&bytes);
        let loaded = read(&bytes[..]).unwrap_or_else(|error| panic!("{error}\n{shown}"));
        assert_eq!(loaded.config, parse(CLEAN), "{shown}");
        assert_eq!(parse(&loaded.text), loaded.config, "{shown}");
    }
}

#[test]
fn text_that_looks_like_a_number_or_a_boolean_keeps_its_spelling() {
    let pods = "{namespaces: [no, 007], annotations: {version: 1.10, Example.com/on: True, 7: 0x1F}}";
    let config = parse(&format!("# é\n{ONE_AGENT}    taint: {{}}\n    evict: {{pods: {pods}}}"));
    let pods = &config.agents[0].evict.as_ref().unwrap().pods;
    assert_eq!(pods.namespaces, ["no".into(), "007".into()]);
    assert_eq!(format!("{:?}", pods.annotations), r#"{"7": "0x1F", "Example.com/on": "True", "version": "1.10"}"#);
}

#[test]
fn anchors_and_merges_are_expanded() {
    let merged = "taint: &queue {burst: 3}\nevict: {<<: *queue, nodesPerSecond: &rate 2}\nagents: []";
    assert_eq!(parse(merged), parse("taint: {burst: 3}\nevict: {burst: 3, nodesPerSecond: 2}\nagents: []"));
}

#[test]
fn a_mistake_inside_a_manifest_has_the_manifests_line() {
    let broken = CLEAN.replace("5m", "5");
    let error = read(config_map(&broken).as_bytes()).unwrap_err();
    assert_eq!((error.line, &*error.key), (Some(8), "cooldown"));

    let quoted = serde_json::json!({"kind": "ConfigMap", "data": {"config.yaml": broken}}).to_string();
    let error = read(quoted.as_bytes()).unwrap_err().to_string();
    assert!(error.starts_with("line 1: data.config.yaml: line 2: cooldown: "), "{error}");
}

#[test]
fn manifests_need_exactly_one_config_map_with_our_key() {
    let refusal = |text: String| read(text.as_bytes()).unwrap_err().to_string();
    assert_eq!(
        refusal(config_map(CLEAN).replace("config.yaml", "config.yml")),
        "found manifests, but no ConfigMap with the key config.yaml"
    );
    assert_eq!(
        refusal(format!("{0}---\n{0}", config_map(CLEAN))),
        "line 23: data.config.yaml: a second ConfigMap has this key; pass only one"
    );
}

#[test]
fn the_size_limit_is_exact_and_endless_input_is_not_read_to_its_end() {
    let padded = |size: usize| format!("{CLEAN}{}", "\n".repeat(size - CLEAN.len()));
    assert_eq!(read(padded(1 << 20).as_bytes()).unwrap().config, parse(CLEAN));
    let over = "the file is over the limit of 1 MiB";
    assert_eq!(Config::parse(&padded((1 << 20) + 1)).unwrap_err().to_string(), over);
    assert_eq!(read(std::io::repeat(b' ')).unwrap_err().to_string(), over);
}

#[test]
fn absurd_nesting_and_alias_expansion_are_refused() {
    let aliases: String = (1..12).map(|n| format!("k{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    for text in [
        "[".repeat(100_000),
        "- ".repeat(100_000),
        "{a: ".repeat(100) + &"}".repeat(100),
        format!("k0: &a0 [x]\n{aliases}"),
    ] {
        let error = Config::parse(&text).unwrap_err();
        assert!(error.cause.starts_with("too complex"), "{error}");
    }
}
