use super::*;

fn matches(selector: &str, labels: &[(&str, &str)]) -> bool {
    selector.parse::<Selector>().unwrap().matches(&labels.iter().copied().collect())
}

#[test]
fn each_form_selects_as_kubectl_does() {
    let labels = [("app", "web"), ("example.com/size", "8"), ("empty", "")];
    let hits = [
        "",
        " ",
        "app",
        "!x",
        "app=web",
        "app == web",
        "x!=y",
        "empty=",
        "app in(db, web)",
        "x notin (y)",
        "empty in ()",
        "example.com/size>7,app",
    ];
    for selector in hits {
        assert!(matches(selector, &labels), "{selector}");
    }
    for selector in
        ["x", "!app", "app=db", "app!=web", "x=", "app notin (db,web)", "example.com/size<8", "app>1", "app,x"]
    {
        assert!(!matches(selector, &labels), "{selector}");
    }
}

#[test]
fn a_malformed_selector_names_the_part_and_the_rule() {
    for (selector, words) in [
        ("a=b,", r#""a=b," has a stray comma"#),
        ("a=b,app: web", r#""app: web" is not of the form key=value"#),
        ("a in (b", r#""a in (b" is not of the form"#),
        ("!a=b", r#""!a=b" is not of the form"#),
        ("a=b c=d", r#""b c=d" must be letters"#),
        ("a=web*", r#""web*" must be letters"#),
        ("Example.com/a", r#""Example.com" must be lower-case"#),
        ("a>b", r#""b" must be a whole number"#),
    ] {
        let error = selector.parse::<Selector>().unwrap_err().to_string();
        assert!(error.starts_with(words), "{error}");
    }
}

#[test]
fn any_selector_survives_printing_and_serializing() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let requirement = |_| {
            let words = ["a", "in", "notin", "B-2.x_y", "7", ""];
            let values = (0..random.usize(1..4)).map(|_| words[random.usize(..6)].into()).collect();
            let operator = match random.u8(..6) {
                0 => Operator::In(values),
                1 => Operator::NotIn(values),
                2 => Operator::Exists,
                3 => Operator::DoesNotExist,
                4 => Operator::GreaterThan(random.i64(0..)),
                _ => Operator::LessThan(random.i64(0..)),
            };
            let prefix = if random.bool() { "example.com/" } else { "" };
            Requirement { key: format!("{prefix}{}", words[random.usize(..5)]).into(), operator }
        };
        let mut requirements: Vec<_> = (0..3).map(requirement).collect();
        requirements.truncate(random.usize(..=3));
        let selector = Selector { requirements };
        let json = serde_json::to_string(&selector).unwrap();
        assert_eq!(serde_json::from_str::<Selector>(&json).unwrap(), selector, "{json}");
    }
}
