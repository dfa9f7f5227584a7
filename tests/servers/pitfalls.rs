//! In each pitfall the mistake shows and every cure holds. Their times lie hundreds of
//! milliseconds from where either would change.

use serde_json::Value;

use crate::common::*;

/// The mistake's figure at `path`, and the highest of the cures'.
fn shown(name: &str, path: &str) -> (f64, f64, Value) {
    let result = Workspace::new()
        .run(&format!("run pitfalls/{name} --json {NO_SEARCH}"))
        .exits(0)
        .json();
    items(&result["cells"])
        .iter()
        .for_each(assert_accounted_for);
    let cures: Vec<_> = items(&result["cells"])
        .iter()
        .filter(|cell| cell["strategy"] != "mistake")
        .collect();
    assert!(
        !cures.is_empty()
            && cures.iter().all(|cure| cure["audit"]["verdict"] == "valid"
                && figure(cure, "audit.acknowledged_writes") > 0.0)
    );
    (
        figure(cell(&result, "mistake"), path),
        cures
            .iter()
            .map(|cure| figure(cure, path))
            .fold(0.0, f64::max),
        result,
    )
}

macro_rules! pitfalls {
    ($($test:ident: $path:literal,)*) => {
        $(#[test]
        fn $test() {
            let (mistake, cure, _) = shown(&stringify!($test).replace('_', "-"), $path);
            assert!(mistake > 0.0 && cure == 0.0, "{mistake} against {cure}");
        })*

        #[test]
        fn none_is_without_a_test() {
            let tested = [$(stringify!($test),)* "double_spend", "retry_storm", "long_pause", "two_instances", "skip_locked", "early_unlock", "early_snapshot"];
            for name in lockbench::unstable::bundled::all().filter_map(|(name, _)| name.strip_prefix("pitfalls/")) {
                assert!(tested.contains(&name.replace('-', "_").as_str()), "{name}");
            }
        }
    };
}

pitfalls! {
    oversold: "audit.oversold",
    get_then_set: "audit.lost_updates",
    plain_del: "audit.lost_updates",
    short_lease: "audit.lost_updates",
    failover: "audit.lost_updates",
    dropped_connection: "audit.lost_updates",
    pooled_release: "audit.lost_updates",
    pooler: "audit.lost_updates",
    key_set: "audit.lost_updates",
    replica: "audit.lost_updates",
    lock_order: "retries.deadlock",
    parent_lock: "retries.deadlock",
}

/// The mistake breaks the workload's check of that name.
fn breaks(name: &str, check: &str) {
    let (.., result) = shown(name, "outcomes.committed");
    let audit = &cell(&result, "mistake")["audit"];
    assert_eq!(audit["checks"][check]["verdict"], "violated", "{audit}");
}

#[test]
fn early_unlock() {
    breaks("early-unlock", "seats-add-up");
}

#[test]
fn the_answer_says_what_to_change() {
    let brief = format!("--set load.duration=300ms {NO_SEARCH}");
    Workspace::new()
        .run(&format!("run pitfalls/parent-lock {brief}"))
        .says("To use cure, replace FOR UPDATE with FOR NO KEY UPDATE at book:5.");
    Workspace::new()
        .run("verify pitfalls/early-unlock --hazard race")
        .says("mistake frees its lock before the commit. Move `\\unlock` from book:5 to after `COMMIT`.");
}

#[test]
fn a_race_and_its_fix_fit_one_screen() {
    let (workspace, only) = (Workspace::new(), "booking --only as-written,row-lock");
    let search = workspace
        .run(&format!("verify {only} --hazard race"))
        .exits(0);
    let finding = "as-written loses an update. Add FOR UPDATE to booking/book.sql:5.\n\
        That also fixes a double booking at booking/book.sql:6.\n";
    assert!(search.stdout.starts_with(finding), "{}", search.stdout);
    assert!(search.stdout.lines().count() < 50, "{}", search.stdout);
    let ranking = workspace.run(&format!(
        "run {only} {BRIEFLY} --set verify.budget=1m --set load.deadline=30s --out r"
    ));
    assert!(ranking.stdout.lines().count() < 60, "{}", ranking.stdout);
    ranking
        .says("It also has a double booking at booking/book.sql:6.")
        .says("To use row-lock, add FOR UPDATE to booking/book.sql:5.")
        .says("client B: book")
        .hides("p99.9");
    workspace
        .run("report r --verbose")
        .says("retries a commit")
        .says("a double booking");
}

#[test]
fn early_snapshot() {
    breaks("early-snapshot", "seats-add-up");
}

#[test]
fn skip_locked() {
    breaks("skip-locked", "within-the-limit");
}

#[test]
fn only_the_naive_booking_breaks_the_data() {
    for name in ["booking", "booking-mysql"] {
        let run = format!("run {name} --json {BRIEFLY} {NO_SEARCH} --set load.deadline=30s");
        let result = Workspace::new().run(&run).exits(0).json();
        for cell in items(&result["cells"]) {
            let is_naive = cell["strategy"] == "as-written";
            let expected = if is_naive { "violated" } else { "valid" };
            assert_eq!(cell["audit"]["verdict"], expected, "{}", cell["strategy"]);
        }
    }
}

#[test]
fn double_spend() {
    let (mistake, _, result) = shown("double-spend", "audit.oversold");
    assert_eq!(mistake, 10.0);
    assert_eq!(
        ["cure-version", "cure-row-lock"]
            .map(|cure| figure(cell(&result, cure), "audit.acknowledged_writes")),
        [1.0; 2]
    );
}

#[test]
fn long_pause() {
    let (lost, _, result) = shown("long-pause", "audit.lost_updates");
    let mistake = cell(&result, "mistake");
    let cure = cell(&result, "cure");
    assert!(lost > 0.0 && !items(&mistake["audit"]["evidence"]).is_empty());
    for counter in [
        "leases.expired",
        "leases.not_owned",
        "leases.fenced_writes",
        "audit.overlaps",
    ] {
        assert!(figure(cure, counter) > 0.0, "{counter}");
    }
}

#[test]
fn two_instances() {
    assert!(shown("two-instances --processes 2", "audit.lost_updates").0 > 0.0);
}

#[test]
fn retry_storm() {
    let (mistake, cure, _) = shown("retry-storm", "retries_per_commit");
    assert!(mistake > 2.0 * cure, "{mistake} against {cure}");
}
