//! What an array makes of its children.

use taskaction_api::{ArrayStatus, AttemptRecord, ErrorState, FailedItems, TaskActionStatus};

use crate::array::{ActiveChild, ArrayStage, Child, Parts, Steering, add_failures, advance};

const STEERING: Steering = Steering {
    parallelism: 2,
    max_failures: None,
};

fn ended(index: u32, error: Option<(&str, bool)>) -> Child {
    let status = TaskActionStatus {
        error_state: error.map(|(code, _)| ErrorState {
            code: code.to_owned(),
            ..ErrorState::default()
        }),
        attempt_history: vec![AttemptRecord {
            pods_started: error.is_none_or(|(_, has_run)| has_run),
            ..AttemptRecord::default()
        }],
        ..TaskActionStatus::default()
    };
    Child::Ended {
        indexes: index.into(),
        status: Box::new(status),
        is_deleted: false,
    }
}

fn code_of(stage: &ArrayStage) -> Option<&str> {
    if let ArrayStage::Ended(failure) = stage {
        Some(failure.as_ref().map_or("", |it| &it.code))
    } else {
        None
    }
}

#[test]
fn only_unfinished_items_get_a_child_and_only_while_there_is_room() {
    let parts = Parts::new("0-9,20-39".parse().unwrap(), 6);
    let stored = ArrayStatus {
        succeeded_indexes: "0-7".parse().unwrap(),
        ..ArrayStatus::default()
    };
    let active = [ActiveChild {
        first_index: 22,
        is_running: true,
        waiting: None,
    }];
    let (report, new) = advance(&parts, STEERING, Some(&stored), &active, |start| {
        (start == 22).then_some(Child::Active)
    });
    assert_eq!(
        new.iter()
            .map(|it| (it.start, it.indexes.to_string()))
            .collect::<Vec<_>>(),
        [(6, "8-9,20-21".to_owned())]
    );
    assert_eq!((report.items.total, report.items.running), (30, 1));
}

#[test]
fn an_array_ends_early_only_if_going_on_is_hopeless() {
    let denied = Some(("AdmissionDenied", false));
    let exited = Some(("NonZeroExit", true));
    let then_denied = |count: usize| [vec![None], vec![denied; count]].concat();
    for (ends, max_failures, expected) in [
        (vec![denied], None, Some("AdmissionDenied")),
        (then_denied(9), None, None),
        (then_denied(10), None, Some("AdmissionDenied")),
        (vec![exited; 19], None, None),
        (vec![exited; 20], None, Some("ItemsFailed")),
        (vec![exited; 3], Some(3), None),
        (vec![exited; 4], Some(3), Some("ItemsFailed")),
        (vec![None; 20], Some(0), Some("")),
    ] {
        let child_at = |index| Some(ended(index, *ends.get(index as usize)?));
        let (report, new) = advance(
            &Parts::new((0..20).into(), 1),
            Steering {
                max_failures,
                ..STEERING
            },
            None,
            &[],
            child_at,
        );
        assert_eq!(
            (code_of(&report.stage), new.is_empty()),
            (expected, expected.is_some()),
            "{ends:?}"
        );
    }
}

#[test]
fn scattered_failures_end_an_array_before_its_status_is_too_large() {
    let mut items = ArrayStatus::default();
    let every_other = |from: u32| {
        (from..1_015_000)
            .step_by(2)
            .map(|it| it.to_string())
            .collect::<Vec<_>>()
            .join(",")
    };
    items.succeeded_indexes = every_other(1_000_001).parse().unwrap();
    let indexes = every_other(1_000_000).parse().unwrap();
    add_failures(
        &mut items,
        FailedItems {
            code: "NonZeroExit".to_owned(),
            indexes,
            ..FailedItems::default()
        },
    );
    let child_at = |index| Some(ended(index, (index % 2 == 0).then_some(("NonZeroExit", true))));
    let (report, _) = advance(
        &Parts::new((1_000_000..1_020_000).into(), 1),
        STEERING,
        Some(&items),
        &[],
        child_at,
    );
    assert!(
        matches!(&report.stage, ArrayStage::Ended(Some(failure)) if failure.message.contains("so scattered"))
    );
    assert!(serde_json::to_string(&report.items).unwrap().len() < 190 << 10);
}
