use super::*;

fn limit(text: &str) -> Limit {
    text.parse().unwrap()
}

#[test]
fn limits_of_six_replicas() {
    let of_six = ["80%", "150%", "5", "7", "auto"].map(|text| limit(text).of_replicas(6));
    assert_eq!(of_six, [4, 6, 5, 6, 2].map(Some));
}

#[test]
fn auto_never_shrinks_as_a_workload_grows() {
    let auto = |replicas| Limit::Auto.of_replicas(replicas).unwrap();
    assert_eq!([0, 1, 3, 4, 29, 30, 100].map(auto), [1, 1, 1, 2, 2, 3, 10]);
    assert!((0..1000).map(auto).is_sorted());
}

#[test]
fn zero_always_means_none_and_unlimited_no_limit() {
    for (text, expected) in [("0", Some(0)), ("0%", Some(0)), ("0.0", Some(0)), ("unlimited", None)] {
        let limit = limit(text);
        assert_eq!([limit.of_nodes(50), limit.of_pods(50), limit.of_replicas(50)], [expected; 3], "{text}");
    }
}

#[test]
fn what_is_ambiguous_or_malformed_is_no_limit() {
    for text in
        ["", ".", "%", "1.0", "2.5", "-1", "+1", "1e3", "1,5", "0.1.2", "10%%", "1001%", "1000000001", "٣", "none"]
    {
        assert!(text.parse::<Limit>().is_err(), "{text}");
    }
    assert!("9".repeat(100).parse::<Limit>().is_err());
}

#[test]
fn the_largest_share_of_the_largest_total_saturates() {
    assert_eq!(limit("1000%").of_nodes(usize::MAX), Some(usize::MAX));
    assert_eq!(limit("1000%").of_pods(usize::MAX), Some(usize::MAX));
}

#[test]
fn any_share_reads_alike_as_a_percentage_and_a_fraction_and_is_exact() {
    let mut random = fastrand::Rng::with_seed(1);
    for basis_points in 1..10_000_usize {
        let percentage = format!("{}.{:02}%", basis_points / 100, basis_points % 100);
        let share: Share = percentage.parse().unwrap();
        assert_eq!((basis_points as f64 / 1e4).to_string().parse(), Ok(share));
        assert_eq!(share.to_string().parse(), Ok(share));
        assert_eq!(limit(&percentage), Limit::Share(share));

        let total = random.usize(1..200_000);
        let (floor, ceiling) = (basis_points * total / 10_000, (basis_points * total).div_ceil(10_000));
        assert_eq!(Limit::Share(share).of_nodes(total), Some(ceiling), "{share} of {total}");
        assert_eq!(Limit::Share(share).of_replicas(total), Some(floor.max(1)), "{share} of {total}");
        assert!(!share.is_exceeded_by(floor, total) && share.is_exceeded_by(floor + 1, total), "{share} of {total}");
        assert!(!share.is_exceeded_by(basis_points, 10_000), "{share} exceeds itself");
    }
}

#[test]
fn any_text_that_is_a_limit_prints_as_the_same_limit() {
    let mut random = fastrand::Rng::with_seed(2);
    let pieces = ["0", "1", "5", "00", "99999999999", ".", ".", "%", " ", "-", "é", "auto"];
    let mut accepted = 0;
    for _ in 0..20_000 {
        let text: String = (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        if let Ok(limit) = text.parse::<Limit>() {
            assert_eq!(limit.to_string().parse(), Ok(limit), "{text}");
            accepted += 1;
        }
    }
    assert!(accepted > 1000, "only {accepted} were limits");
}
