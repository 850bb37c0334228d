//! Turns a record into spans, and sends them to the collector that the variables `OTEL_EXPORTER_OTLP_*` name.

use std::{env, sync::Arc};

use opentelemetry::{
    InstrumentationScope, KeyValue,
    trace::{SpanContext, SpanKind, Status, TraceFlags, TraceState},
};
use opentelemetry_sdk::{
    Resource,
    trace::{SpanData, SpanEvents, SpanExporter, SpanLinks},
};
use opentelemetry_semantic_conventions::attribute as key;
use taskaction_api::{ErrorKind, ErrorState, Timestamp};
use taskaction_lifecycle::{code, trace::Span};
use taskaction_record::{Attempt, Outcome, Record};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::{SetupError, courier::OnFailure};

const NAME: &str = "taskaction-operator";
/// Records that wait to be sent. Beyond this they are dropped.
const BACKLOG: usize = 2048;
const RECORDS_AT_ONCE: usize = 128;

pub fn are_traces_wanted() -> bool {
    let value = |name| env::var(name).unwrap_or_default().to_lowercase();
    let endpoints = [
        "OTEL_EXPORTER_OTLP_ENDPOINT",
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    ];
    endpoints.into_iter().any(|name| !value(name).is_empty())
        && value("OTEL_SDK_DISABLED") != "true"
        && value("OTEL_TRACES_EXPORTER") != "none"
}

pub struct Traces {
    backlog: mpsc::Sender<Arc<Record>>,
    on_failure: OnFailure,
    _sender: AbortOnDropHandle<()>,
}

impl Traces {
    pub fn start(on_failure: OnFailure) -> Result<Self, SetupError> {
        let mut exporter = opentelemetry_otlp::SpanExporter::builder()
            .build()
            .map_err(|_| SetupError::Traces)?;
        let resource = Resource::builder();
        let is_named = env::var_os("OTEL_SERVICE_NAME").is_some();
        exporter.set_resource(
            &if is_named {
                resource
            } else {
                resource.with_service_name(NAME)
            }
            .build(),
        );
        let (backlog, mut pending) = mpsc::channel::<Arc<Record>>(BACKLOG);
        let count_failure = on_failure.clone();
        let send = async move {
            let mut records = Vec::new();
            while pending.recv_many(&mut records, RECORDS_AT_ONCE).await > 0 {
                let batch: Vec<_> = records.drain(..).flat_map(|record| spans(&record)).collect();
                // Its error may quote the collector's answer, and so our own headers.
                if !batch.is_empty() && exporter.export(batch).await.is_err() {
                    tracing::warn!("the collector of traces has not taken some spans");
                    count_failure("traces");
                }
            }
        };
        Ok(Self {
            backlog,
            on_failure,
            _sender: AbortOnDropHandle::new(tokio::spawn(send)),
        })
    }

    pub fn send(&self, record: &Arc<Record>) {
        if self.backlog.try_send(record.clone()).is_err() {
            (self.on_failure)("traces");
        }
    }
}

/// One for the whole action. Below it, for each workload: the wait for its launch, and its life, which begins with its start.
fn spans(record: &Record) -> Vec<SpanData> {
    let parent = record.traceparent.as_deref().and_then(Span::parse);
    let whole = Span::of_action(&record.uid, parent);
    if !whole.is_sampled {
        return Vec::new();
    }
    let end = record
        .attempts
        .iter()
        .filter_map(|it| it.finished_at.max(it.launched_at))
        .fold(record.finished_at, Timestamp::max);
    let mut root = span(record.name.clone(), whole, parent, (record.created_at, end));
    root.parent_span_is_remote = parent.is_some();
    root.attributes
        .push(KeyValue::new(key::K8S_NAMESPACE_NAME, record.namespace.clone()));
    describe_run(
        &mut root,
        record,
        &record.uid,
        record.error.as_ref(),
        record.outcome != Outcome::Deleted,
    );
    let mut all = vec![root];
    let mut free_since = record.created_at;
    for attempt in &record.attempts {
        let own = whole.child(&attempt.workload);
        let launched_at = attempt.launched_at.unwrap_or(free_since);
        let finished_at = attempt.finished_at.unwrap_or(end);
        all.push(span(
            "wait".to_owned(),
            own.child("wait"),
            Some(whole),
            (free_since, launched_at),
        ));
        all.push(span(
            "start".to_owned(),
            own.child("start"),
            Some(own),
            (launched_at, attempt.started_at.unwrap_or(finished_at)),
        ));
        let mut life = span("attempt".to_owned(), own, Some(whole), (launched_at, finished_at));
        describe_run(
            &mut life,
            record,
            &attempt.workload,
            attempt.error.as_ref(),
            attempt.finished_at.is_some(),
        );
        life.attributes.extend(place_and_exit(attempt));
        all.push(life);
        free_since = finished_at;
    }
    all
}

/// A node's times are in whole seconds, and so can seem to come before ours.
fn span(name: String, own: Span, parent: Option<Span>, (start, end): (Timestamp, Timestamp)) -> SpanData {
    SpanData {
        span_context: SpanContext::new(
            own.trace_id.into(),
            own.id.into(),
            TraceFlags::SAMPLED,
            false,
            TraceState::NONE,
        ),
        parent_span_id: parent.map_or(0, |parent| parent.id).into(),
        parent_span_is_remote: false,
        span_kind: SpanKind::Internal,
        name: name.into(),
        start_time: start.into(),
        end_time: end.max(start).into(),
        attributes: Vec::new(),
        dropped_attributes_count: 0,
        events: SpanEvents::default(),
        links: SpanLinks::default(),
        status: Status::Unset,
        instrumentation_scope: InstrumentationScope::builder(NAME).build(),
    }
}

/// By OpenTelemetry's conventions for the run of a CI/CD task.
fn describe_run(span: &mut SpanData, record: &Record, id: &str, error: Option<&ErrorState>, has_ended: bool) {
    let result = match error.map(|error| (error.code.as_str(), error.kind)) {
        None if has_ended => "success",
        None | Some((code::ABORTED | code::SUSPENDED, _)) => "cancellation",
        Some((code::TIMEOUT | code::QUEUE_TIMEOUT | code::DEADLINE_EXCEEDED, _)) => "timeout",
        Some((_, Some(ErrorKind::System))) => "error",
        Some(_) => "failure",
    };
    span.attributes.extend([
        KeyValue::new(key::CICD_PIPELINE_TASK_NAME, record.name.clone()),
        KeyValue::new(key::CICD_PIPELINE_TASK_RUN_ID, id.to_owned()),
        KeyValue::new(key::CICD_PIPELINE_TASK_RUN_RESULT, result),
    ]);
    if let Some(error) = error.filter(|_| result != "cancellation") {
        span.attributes
            .push(KeyValue::new(key::ERROR_TYPE, error.code.clone()));
        span.status = Status::error(error.message.clone());
    }
}

fn place_and_exit(attempt: &Attempt) -> impl Iterator<Item = KeyValue> {
    let known = [
        Some(KeyValue::new("taskaction.attempt", i64::from(attempt.attempt))),
        Some(KeyValue::new("taskaction.target", attempt.target.clone())),
        attempt
            .node
            .clone()
            .map(|node| KeyValue::new(key::K8S_NODE_NAME, node)),
        attempt
            .image
            .clone()
            .map(|image| KeyValue::new(key::CONTAINER_IMAGE_NAME, image)),
        attempt
            .exit_code
            .map(|code| KeyValue::new(key::PROCESS_EXIT_CODE, i64::from(code))),
    ];
    known.into_iter().flatten()
}
