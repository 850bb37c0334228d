//! Whatever the bytes, the answer is a result or a failure that says why.

use std::time::Duration;

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use prost::{Message, encoding::encode_varint};
use serde_json::json;
use taskaction_api::ErrorKind;
use taskaction_lifecycle::{Backoff, Failure, Limits, Outcome, Verdict};

use super::{encoded, message, task, task_of};
use crate::{
    cache::key,
    error_file::ending,
    messages::{
        brief,
        core::{ErrorDocument, LiteralMap},
    },
    pod::{self, Draft, Lookups},
    storage::Content,
    task::TEMPLATE_LIMIT,
};

/// `depth` times, the given fields inside one another.
fn nested(fields: &[u64], depth: usize) -> Vec<u8> {
    fields
        .iter()
        .rev()
        .cycle()
        .take(fields.len() * depth)
        .fold(Vec::new(), |inner, field| wrapped(*field, &inner))
}

fn wrapped(field: u64, inner: &[u8]) -> Vec<u8> {
    let mut outer = Vec::new();
    encode_varint(field << 3 | 2, &mut outer);
    encode_varint(inner.len() as u64, &mut outer);
    [&outer, inner].concat()
}

/// Random bytes, or `valid` cut short or with bytes changed.
fn damaged(valid: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let length = valid.len();
    let whole = valid.clone();
    let altered = vec((0..length, any::<u8>()), 1..4).prop_map(move |edits| {
        let mut bytes = whole.clone();
        for (index, byte) in edits {
            bytes[index] = byte;
        }
        bytes
    });
    prop_oneof![
        vec(any::<u8>(), 0..64),
        (0..length).prop_map(move |cut| valid[..cut].to_vec()),
        altered
    ]
}

fn rich_template() -> Vec<u8> {
    encoded(json!({
        "id": {"name": "t"},
        "metadata": {"timeout": "5s", "retries": {"retries": 2, "backoff": {"base": "1s", "factor": 2}}},
        "interface": {"inputs": {"variables": [{"key": "x", "value": {"type": {"simple": "INTEGER"}}}]}},
        "container": {"image": "i", "args": ["{{.inputs.x}}"], "resources": {"limits": [{"name": "GPU", "value": "1"}]}},
        "extendedResources": {"gpuAccelerator": {"device": "T4", "partitionSize": "1g.5gb"}},
    }))
}

fn rich_inputs() -> Vec<u8> {
    let items = json!([{"scalar": {"primitive": {"datetime": "2030-01-01T00:00:00Z"}}}, {"scalar": {"binary": {"tag": "msgpack", "value": "gaFhkgEC"}}}]);
    message::<LiteralMap>(json!({"literals": {"x": {"collection": {"literals": items}}}})).encode_to_vec()
}

fn error_file(kind: &str, origin: &str) -> Vec<u8> {
    message::<ErrorDocument>(
        json!({"error": {"code": "ValueError", "message": "no", "kind": kind, "origin": origin}}),
    )
    .encode_to_vec()
}

fn failure_from(content: &Content) -> Option<Failure> {
    match ending(content, Outcome::Succeeded, 0) {
        Ok(Outcome::Failed(failure)) => Some(failure),
        Ok(Outcome::Succeeded) => panic!("a task that left an error.pb succeeded"),
        Err(_) => None,
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn a_damaged_template_runs_or_fails_for_good(bytes in damaged(rich_template())) {
        let built = task_of(bytes, json!({}), json!({}), json!({})).and_then(|task| {
            assert!(task.limits().retries >= 0 && task.limits().timeout != Some(Duration::ZERO));
            pod::build(&task, 1, Draft::new(&task, 1)?, &Lookups::default())
        });
        prop_assert!(built.err().is_none_or(|fault| fault.verdict == Verdict::Invalid && !fault.message.is_empty()));
    }

    #[test]
    fn damaged_inputs_render_or_fail_for_good(bytes in damaged(rich_inputs())) {
        if let Ok(inputs) = LiteralMap::decode(bytes.as_slice()) {
            let task = task_of(rich_template(), json!({}), json!({}), json!({})).unwrap();
            prop_assert!(key::compute(&task.template, inputs.clone(), "").map_or_else(|why| !why.is_empty(), |key| key.len() > 100));
            let built = pod::build(&task, 1, Draft::new(&task, 1).unwrap(), &Lookups { inputs: Some(inputs), ..Lookups::default() });
            prop_assert!(built.err().is_none_or(|fault| fault.verdict == Verdict::Invalid));
        }
    }

    #[test]
    fn a_damaged_error_file_is_never_a_success(bytes in damaged(error_file("RECOVERABLE", "USER"))) {
        failure_from(&Content::Bytes(bytes.into()));
    }
}

#[test]
fn nesting_and_size_have_limits() {
    // custom: Struct.fields -> entry's value -> Value.struct_value
    let deep = wrapped(5, &nested(&[1, 2, 5], 2000));
    for (bytes, words) in [
        (deep, "recursion limit"),
        (vec![0; TEMPLATE_LIMIT + 1], "limit of 2 MiB"),
        (vec![], "is empty"),
    ] {
        let message = task_of(bytes, json!({}), json!({}), json!({}))
            .err()
            .unwrap()
            .message;
        assert!(
            message.starts_with("spec.taskTemplate: ") && message.contains(words) && message.len() < 200,
            "{message}"
        );
    }
    // LiteralMap.literals -> entry's value -> Literal.map
    assert!(
        brief(&LiteralMap::decode(nested(&[1, 2, 3], 2000).as_slice()).unwrap_err())
            .contains("recursion limit")
    );
    let deepest = LiteralMap::decode(nested(&[1, 2, 3], 33).as_slice()).unwrap();
    assert!(key::compute(&message(json!({})), deepest, "").is_ok());
    let groups = Content::Bytes(vec![9 << 3 | 3; 100_000].into());
    assert_eq!(failure_from(&groups).unwrap().code, "ErrorFileBadFormat");
    assert_eq!(
        failure_from(&Content::TooLarge { limit_mib: 10 }).unwrap().code,
        "ErrorFileTooLarge"
    );
}

#[test]
fn an_error_file_says_who_is_to_blame_and_whether_to_retry() {
    for (kind, origin, expected) in [
        ("RECOVERABLE", "USER", Some((true, ErrorKind::User))),
        ("RECOVERABLE", "UNKNOWN", Some((true, ErrorKind::User))),
        ("NON_RECOVERABLE", "USER", Some((false, ErrorKind::User))),
        ("NON_RECOVERABLE", "SYSTEM", Some((false, ErrorKind::System))),
        ("RECOVERABLE", "SYSTEM", None),
    ] {
        let failure = failure_from(&Content::Bytes(error_file(kind, origin).into()));
        assert_eq!(
            failure.map(|failure| (failure.retryable, failure.kind)),
            expected,
            "{kind} {origin}"
        );
    }
}

#[test]
fn a_spec_that_we_may_not_or_cannot_run_is_refused() {
    let routes = json!({
        "tasks": {"task-plugins": {"default-for-task-types": {"container": "container", "sql": "connector-service"}}},
        "plugins": {"connector-service": {"supportedTaskTypes": ["mine"]}},
    });
    let lacking = ["tensorflow", "mpi", "snowflake", "sql", "mine"];
    let cases = lacking
        .map(|name| (json!({"taskType": name}), "PluginNotFound", name))
        .into_iter()
        .chain([
            (
                json!({"taskType": "", "inputUri": null}),
                "InvalidSpec",
                "required spec fields are empty: [taskType inputUri]",
            ),
            (
                json!({"inputUri": "s3://other/in"}),
                "InvalidSpec",
                "spec.inputUri: s3://other/in is not under the operator's flyte.storagePrefixes",
            ),
            (
                json!({"runOutputBase": "file:///etc"}),
                "InvalidSpec",
                "spec.runOutputBase: file:///etc is not under",
            ),
            (
                json!({"runOutputBase": "b/p"}),
                "InvalidSpec",
                "is not like s3://bucket/path",
            ),
        ]);
    for (changes, code, words) in cases {
        let fault = task_of(rich_template(), routes.clone(), json!({}), changes)
            .and_then(|task| {
                crate::runner::RoutedTask::new(task, &taskaction_api::TaskActionStatus::default(), None)
                    .check_type()
            })
            .unwrap_err();
        assert!(
            fault.cause.name() == code && fault.message.contains(words),
            "{fault:?}"
        );
    }
    let climbing = task_of(
        rich_template(),
        json!({}),
        json!({"storagePrefixes": ["s3://b/p", "s3://b/in"]}),
        json!({"actionName": "../../../x"}),
    );
    assert!(climbing.err().unwrap().message.starts_with("spec.actionName"));
}

#[test]
fn the_limits_that_flyte_ignores_are_honoured() {
    let retries = json!({"retries": 3, "backoff": {"base": "2s", "factor": 1.5, "cap": "60s"}});
    let metadata = json!({"timeout": "10s", "timeouts": {"queuedTimeout": "20s", "deadline": "30s"}, "retries": retries});
    let [first, timeout, queue_timeout, deadline, cap] = [2, 10, 20, 30, 60].map(Duration::from_secs);
    let expected = Limits {
        max_relaunches: None,
        retries: 3,
        retry_backoff: Backoff {
            first,
            factor: 1.5,
            cap,
        },
        timeout: Some(timeout),
        queue_timeout: Some(queue_timeout),
        deadline: Some(deadline),
        ttl: None,
    };
    assert_eq!(task(json!({"metadata": metadata}), json!({})).limits(), expected);
}
