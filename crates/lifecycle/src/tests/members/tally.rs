//! What a Job's controller has counted, against what its Pods did.

use super::*;

#[test]
fn a_success_that_rests_on_a_killed_pod_is_a_loss() {
    let indexed = |completed: &'static str, rule: Option<(Option<&str>, Option<u64>)>| {
        counted(|it| {
            it.completed = completed.parse().ok();
            it.success_rules.extend(rule.map(|(indexes, count)| SuccessRule {
                indexes: indexes.map(|text: &str| text.parse().unwrap()),
                count,
            }));
        })
    };
    let redone = [pod("job-1-b", succeeded())];
    for (success, members, expected) in [
        (SuccessBasis::Other, &[][..], "succeeded"),
        (SuccessBasis::Phases, &[], "lost Evicted"),
        (counted(|_| {}), &[], "lost Evicted"),
        (counted(|_| {}), &redone, "succeeded"),
        (
            counted(|it| (it.awaits_deleted_pods, it.failed) = (false, 1)),
            &[],
            "succeeded",
        ),
        (indexed("0-2", None), &[], "lost Evicted"),
        (indexed("0-2", None), &redone, "succeeded"),
        (indexed("0,2", Some((Some("0"), None))), &[], "succeeded"),
        (indexed("0-1", Some((Some("0"), None))), &[], "succeeded"),
        (indexed("0-1", Some((Some("1"), None))), &[], "lost Evicted"),
        (indexed("0-1", Some((None, Some(2)))), &[], "lost Evicted"),
        (indexed("0-2", Some((None, Some(2)))), &[], "succeeded"),
    ] {
        let killed = Member {
            looks_successful: true,
            ..pod("job-1-a", lost(Cause::Evicted, 9))
        };
        let job = reading(succeeded(), |it| it.success = success.clone());
        assert_eq!(
            verdict(&observe(&job, &[&[killed]], members)),
            expected,
            "{success:?}"
        );
    }
}

#[test]
fn an_exit_that_the_job_ignores_explains_nothing() {
    let job = reading(failed(), |it| {
        it.success = counted(|it| it.ignored_exit_codes = vec![42]);
    });
    assert_eq!(
        verdict(&observe(
            &job,
            &[],
            &[pod("first", exited(42, 5)), pod("second", exited(2, 9))]
        )),
        "exit 2"
    );
}

#[test]
fn a_success_that_preceded_a_delete_clears_its_pod_for_good() {
    let job = reading(succeeded(), |it| it.success = counted(|_| {}));
    let evicted = Member {
        is_deleting: true,
        ..pod("a", lost(Cause::NodeFailure, 9))
    };
    let reported = Member {
        is_deleting: true,
        ..pod("a", succeeded())
    };
    let report = observe(&job, &[&[evicted], &[reported]], &[]);
    assert_eq!(verdict(&report), "succeeded");
    assert_eq!(report.members.unwrap().succeeded_in_time, ["a"]);
}

#[test]
fn a_stranded_pod_is_a_loss_once_no_other_shard_runs() {
    for (is_sharded, other, expected) in [
        (true, running(), "running"),
        (true, succeeded(), "lost NodeFailure"),
        (false, running(), "lost NodeFailure"),
    ] {
        let job = reading(running(), |it| {
            it.success = counted(|it| it.is_sharded = is_sharded);
        });
        let stranded = Member {
            is_stranded: true,
            ..pod("a", lost(Cause::NodeFailure, 9))
        };
        assert_eq!(
            verdict(&observe(&job, &[], &[stranded, pod("b", other)])),
            expected
        );
    }
}
