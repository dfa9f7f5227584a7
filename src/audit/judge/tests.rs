use super::*;
use crate::audit::{AuditStatus, Cause};
use crate::model::{KeySpace, KeyTable, Kind, Operation};

fn ledger(keys: u32, initial: i64, largest_change: Option<i64>) -> Ledger {
    Ledger::new(KeySpace::of_one_table(keys, initial, largest_change))
}

fn judged(
    initial: i64,
    acknowledged: &[Operation],
    unknown: &[Operation],
    data: &[(i64, i64)],
) -> Audit {
    let ledger = ledger(data.len().max(1) as u32, initial, None);
    acknowledged
        .iter()
        .for_each(|operation| ledger.acknowledge(operation, &[]));
    unknown
        .iter()
        .for_each(|operation| ledger.record_unknown(operation, &[]));
    let mut auditor = Auditor::new(&ledger, false, None);
    (0..)
        .zip(data)
        .for_each(|(key, &(value, version))| auditor.see(key, Record { value, version }));
    auditor.finish(Retention::Kept)
}

#[test]
fn two_buyers_of_ten_must_leave_eight() {
    let buyers = [
        Operation::new(Kind::Debit, 1, &[0]),
        Operation::new(Kind::Debit, 1, &[0]),
    ];
    assert_eq!(
        judged(10, &buyers, &[], &[(8, 2)]).status,
        AuditStatus::Valid
    );
    let raced = judged(10, &buyers, &[], &[(9, 1)]);
    assert_eq!(
        (raced.status, raced.lost_updates, raced.oversold),
        (AuditStatus::Violated, 1, 0)
    );
}

#[test]
fn a_balance_of_100_cannot_pay_80_and_30() {
    let audit = judged(
        100,
        &[
            Operation::new(Kind::Debit, 80, &[0]),
            Operation::new(Kind::Debit, 30, &[0]),
        ],
        &[],
        &[(70, 1)],
    );
    assert_eq!((audit.status, audit.oversold), (AuditStatus::Violated, 10));
}

#[test]
fn an_unknown_write_may_have_happened_once_or_not_at_all() {
    let add = [Operation::new(Kind::Increment, 5, &[0])];
    for (data, status) in [
        ((5, 1), AuditStatus::Valid),
        ((10, 2), AuditStatus::Valid),
        ((15, 3), AuditStatus::Violated),
        ((10, 1), AuditStatus::Violated),
    ] {
        assert_eq!(judged(0, &add, &add, &[data]).status, status, "{data:?}");
    }
}

#[test]
fn half_an_unknown_transfer_breaks_the_total() {
    let transfer = [Operation::new(Kind::Transfer, 3, &[0, 1])];
    assert_eq!(
        judged(10, &[], &transfer, &[(7, 1), (13, 1)]).status,
        AuditStatus::Unchecked
    );
    assert_eq!(
        judged(10, &transfer, &transfer, &[(4, 2), (16, 2)]).status,
        AuditStatus::Valid
    );
    let torn = judged(10, &[], &transfer, &[(7, 1), (10, 0)]);
    assert_eq!((torn.status, torn.total_drift), (AuditStatus::Violated, 3));
}

#[test]
fn two_torn_transfers_do_not_excuse_each_other() {
    let ledger = ledger(2, 10, None);
    [[0, 1], [1, 0]]
        .iter()
        .for_each(|keys| ledger.record_torn(&Operation::new(Kind::Transfer, 3, keys), &[]));
    let mut auditor = Auditor::new(&ledger, false, None);
    auditor.see(
        0,
        Record {
            value: 10,
            version: 2,
        },
    );
    auditor.see(
        1,
        Record {
            value: 10,
            version: 0,
        },
    );
    let audit = auditor.finish(Retention::Kept);
    assert_eq!(
        (audit.status, audit.torn, audit.total_drift),
        (AuditStatus::Violated, 2, 0)
    );
}

#[test]
fn half_an_unknown_debit_is_torn() {
    let debit = [Operation::new(Kind::Debit, 3, &[0, 1])];
    assert_eq!(judged(10, &[], &debit, &[(7, 1), (7, 1)]).cause, None);
    let torn = judged(10, &[], &debit, &[(7, 1), (10, 0)]);
    assert_eq!(
        (torn.status, torn.torn, torn.cause),
        (AuditStatus::Violated, 1, Some(Cause::Strategy))
    );
}

#[test]
fn a_read_that_misses_an_acknowledged_write_is_a_violation() {
    for (version, status) in [(1, AuditStatus::Valid), (0, AuditStatus::Violated)] {
        let ledger = ledger(1, 0, None);
        let read = Operation::new(Kind::Read, 0, &[0]);
        let mut least = Default::default();
        ledger.acknowledge(&Operation::new(Kind::Increment, 1, &[0]), &[]);
        ledger.begin_read(&read, &mut least);
        ledger.check_read(
            &read,
            &[Record {
                value: version,
                version,
            }],
            &least,
        );
        let mut auditor = Auditor::new(&ledger, false, None);
        auditor.see(
            0,
            Record {
                value: 1,
                version: 1,
            },
        );
        let audit = Audit::join([auditor.finish(Retention::Kept), ledger.check_reads()]);
        assert_eq!(audit.status, status);
    }
}

#[test]
fn the_store_is_blamed_only_while_no_trial_blames_the_strategy() {
    let add = [Operation::new(Kind::Increment, 1, &[0])];
    let mut audit = judged(0, &add, &[], &[(1, 1)]);
    audit.add(&judged(0, &add, &[], &[]));
    assert!(audit.blames_store());
    audit.add(&judged(0, &add, &[], &[(0, 0)]));
    assert_eq!(audit.cause, Some(Cause::Strategy));
}

#[test]
fn a_rejection_is_wrong_if_enough_was_left_at_the_end() {
    for (amount, unknown, wrong) in [(4, false, 1), (5, false, 0), (4, true, 0)] {
        let ledger = ledger(1, 10, Some(-6));
        ledger.record_rejection(&Operation::new(Kind::Debit, amount, &[0]));
        ledger.acknowledge(&Operation::new(Kind::Debit, 6, &[0]), &[]);
        if unknown {
            ledger.record_unknown(&Operation::new(Kind::Debit, 1, &[0]), &[]);
        }
        let mut auditor = Auditor::new(&ledger, false, None);
        auditor.see(
            0,
            Record {
                value: 4,
                version: 1,
            },
        );
        let audit = auditor.finish(Retention::Kept);
        assert_eq!(audit.wrongly_rejected, wrong);
        assert_eq!(audit.status == AuditStatus::Violated, wrong > 0);
    }
}

#[test]
fn an_unknown_write_may_land_in_a_later_trial_but_only_once() {
    let debit = Operation::new(Kind::Debit, 1, &[0]);
    let mut pending = PendingWrites::default();
    let statuses =
        [(true, 9, 8), (false, 8, 6), (false, 6, 4)].map(|(is_unknown, before, after)| {
            let ledger = ledger(1, 0, Some(-1));
            ledger.acknowledge(&debit, &[]);
            if is_unknown {
                ledger.record_unknown(&debit, &[]);
            }
            let mut auditor = Auditor::new(&ledger, false, None);
            auditor.allow_for(&pending);
            let mut audit;
            (audit, pending) = auditor.judge_service([&[Some(before)], &[Some(after)]], 1);
            audit.allow_for_store_restart();
            assert!(!audit.blames_store(), "a restart adds no write");
            audit.status
        });
    assert_eq!(
        statuses,
        [
            AuditStatus::Valid,
            AuditStatus::Valid,
            AuditStatus::Violated
        ]
    );
}

#[test]
fn a_service_is_judged_by_the_difference_of_its_values() {
    for (after, status, lost, oversold) in [
        (Some(4), AuditStatus::Valid, 0, 0),
        (Some(1), AuditStatus::Valid, 0, 0),
        (Some(7), AuditStatus::Violated, 1, 0),
        (Some(-2), AuditStatus::Violated, 0, 2),
    ] {
        let ledger = ledger(1, 0, Some(-3));
        let debit = Operation::new(Kind::Debit, 3, &[0]);
        (0..2).for_each(|_| ledger.acknowledge(&debit, &[]));
        ledger.record_unknown(&debit, &[]);
        let (audit, _) =
            Auditor::new(&ledger, false, None).judge_service([&[Some(10)], &[after]], 3);
        assert_eq!(
            (audit.status, audit.lost_updates, audit.oversold),
            (status, lost, oversold)
        );
    }
}

#[test]
fn each_table_is_judged_from_its_own_start_and_two_errors_do_not_cancel() {
    let table = |name: &str, keys, initial| KeyTable {
        name: name.into(),
        keys,
        initial,
        ..KeyTable::default()
    };
    for (values, verdicts) in [
        ([7, 97], [AuditStatus::Valid; 2]),
        ([7, 100], [AuditStatus::Valid, AuditStatus::Violated]),
        ([6, 98], [AuditStatus::Violated; 2]),
    ] {
        let ledger = Ledger::new(KeySpace(vec![table("a", 0..1, 10), table("b", 1..2, 100)]));
        ledger.acknowledge(&Operation::new(Kind::Debit, 3, &[0, 1]), &[]);
        let mut auditor = Auditor::new(&ledger, false, None);
        (0..)
            .zip(values)
            .for_each(|(key, value)| auditor.see(key, Record { value, version: 1 }));
        let audit = auditor.finish(Retention::Kept);
        assert_eq!(["a", "b"].map(|name| audit.tables[name].status), verdicts);
        assert_eq!(
            audit.total_drift,
            values[0].abs_diff(7) + values[1].abs_diff(97)
        );
    }
}

#[test]
fn a_missing_record_has_lost_its_writes() {
    let audit = judged(0, &[Operation::new(Kind::Increment, 1, &[0])], &[], &[]);
    assert_eq!(
        (audit.status, audit.lost_updates),
        (AuditStatus::Violated, 1)
    );
}
