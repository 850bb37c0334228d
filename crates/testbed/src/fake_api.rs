//! An API server in memory, for unit tests that run on a paused clock.
//!
//! It has resource versions, watches, label selectors, patches and finalizers, and nothing else: no
//! admission, validation or garbage collection. What depends on those is tested on a real cluster.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response, header::CONTENT_TYPE};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Client;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    proxy::{Call, Fault},
    server::{Body, full, json_response},
    wait,
};

type Rule = Box<dyn FnMut(&str, &Value) -> Fault + Send>;
/// The HTTP status and the `reason` of a refusal.
type Refusal = (u16, &'static str);

#[derive(Clone, Default)]
pub struct FakeApi {
    store: Arc<Mutex<Store>>,
    /// Unlike a `watch` channel, it wakes in a fixed order, so that a simulation can be replayed.
    changed: Arc<Notify>,
    watch_delay: Arc<Mutex<Duration>>,
    calls: Arc<Mutex<Vec<Call>>>,
    rule: Arc<Mutex<Option<Rule>>>,
}

/// Objects are keyed by resource and name: the tests use one namespace.
#[derive(Default)]
struct Store {
    objects: BTreeMap<(String, String), Arc<Value>>,
    /// A change's index gives its resource version.
    history: Vec<Change>,
}

/// Every watch takes a copy of every change, so the objects are shared.
#[derive(Clone)]
pub struct Change {
    pub resource: String,
    pub before: Option<Arc<Value>>,
    pub after: Option<Arc<Value>>,
    at: Instant,
}

impl Change {
    /// The object after the change or, if that has removed it, before.
    pub fn object(&self) -> Option<&Value> {
        self.after.as_deref().or(self.before.as_deref())
    }
}

impl FakeApi {
    pub fn client(&self) -> Client {
        let api = self.clone();
        Client::new(
            tower::service_fn(move |request| api.clone().serve(request)),
            "default",
        )
    }

    /// Another way to the same objects, with its own faults and delay, as another replica has.
    pub fn connection(&self) -> Self {
        Self {
            store: self.store.clone(),
            changed: self.changed.clone(),
            ..Self::default()
        }
    }

    /// Watches tell of each change this long after it has happened.
    pub fn set_watch_delay(&self, delay: Duration) {
        *self.watch_delay.lock() = delay;
    }

    /// Has `rule` choose a fault for each request, given its name (such as `POST pods`) and its body.
    pub fn fail_while(&self, rule: impl FnMut(&str, &Value) -> Fault + Send + 'static) {
        *self.rule.lock() = Some(Box::new(rule));
    }

    /// Gives the next request of this name a fault.
    pub fn fail_once(&self, name: &'static str, fault: Fault) {
        let mut fault = Some(fault);
        self.fail_while(move |call, _| fault.take_if(|_| call == name).unwrap_or(Fault::None));
    }

    /// The requests since the last call, without lists, watches and Events.
    pub fn take_requests(&self) -> Vec<String> {
        let calls = std::mem::take(&mut *self.calls.lock()).into_iter();
        calls
            .filter(|call| call.is_work() && call.what != "POST events")
            .map(|call| call.what)
            .collect()
    }

    /// The object, or null.
    pub fn get(&self, resource: &str, name: &str) -> Value {
        self.store
            .lock()
            .objects
            .get(&(resource.to_owned(), name.to_owned()))
            .map_or(Value::Null, |object| Value::clone(object))
    }

    pub fn list(&self, resource: &str) -> Vec<Arc<Value>> {
        let store = self.store.lock();
        store
            .objects
            .iter()
            .filter(|((of, _), _)| of == resource)
            .map(|(_, object)| object.clone())
            .collect()
    }

    /// Every change so far, in order.
    pub fn history(&self) -> Vec<Change> {
        self.store.lock().history.clone()
    }

    /// Creates the object or merges `patch` into it, as another client would.
    pub fn apply(&self, resource: &str, name: &str, patch: &Value) {
        let mut object = self.get(resource, name);
        json_patch::merge(&mut object, patch);
        self.write(resource, name, Some(object));
    }

    pub fn replace(&self, resource: &str, name: &str, object: Value) {
        self.write(resource, name, Some(object));
    }

    /// Removes the object, whatever finalizers it has.
    pub fn remove(&self, resource: &str, name: &str) {
        self.write(resource, name, None);
    }

    fn write(&self, resource: &str, name: &str, mut object: Option<Value>) -> Value {
        let mut response = Value::Null;
        {
            let mut store = self.store.lock();
            let key = (resource.to_owned(), name.to_owned());
            let version = store.history.len() + 1;
            if let Some(object) = &mut object {
                let mut metadata = json!({"namespace": "default", "uid": format!("uid-{version}"), "creationTimestamp": now()});
                json_patch::merge(
                    &mut metadata,
                    &object["metadata"].as_object().cloned().unwrap_or_default().into(),
                );
                json_patch::merge(
                    &mut metadata,
                    &json!({"name": name, "resourceVersion": version.to_string()}),
                );
                object["metadata"] = metadata;
                response = object.clone();
            }
            object.take_if(|it| {
                it["metadata"]["deletionTimestamp"].is_string() && it["metadata"]["finalizers"][0].is_null()
            });
            let after = object.map(Arc::new);
            let before = match &after {
                Some(object) => store.objects.insert(key, object.clone()),
                None => store.objects.remove(&key),
            };
            store.history.push(Change {
                resource: resource.to_owned(),
                before,
                after,
                at: Instant::now(),
            });
        }
        self.changed.notify_waiters();
        response
    }

    async fn serve(self, request: Request<kube::client::Body>) -> Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect_bytes().await?);
        let call = Call::of(&request);
        let body = serde_json::from_slice(request.body()).unwrap_or_default();
        self.calls.lock().push(call.clone());
        let fault = self
            .rule
            .lock()
            .as_mut()
            .map_or(Fault::None, |rule| rule(&call.what, &body));
        let (verb, resource) = call.what.split_once(' ').unwrap_or_default();
        let answer = match fault {
            Fault::Refuse(code) => Err((code, "Injected")),
            Fault::Gateway { code, body, .. } => {
                return Ok(Response::builder().status(code).body(full(body))?);
            }
            Fault::Drop => bail!("dropped"),
            Fault::Hang => std::future::pending().await,
            Fault::Slow(delay) => {
                let (api, verb, resource) = (self.clone(), verb.to_owned(), resource.to_owned());
                let answer = async move {
                    sleep(delay).await;
                    api.answer(&verb, &resource, &request, body)
                };
                tokio::spawn(answer).await?
            }
            _ if verb == "WATCH" => return Ok(Response::new(self.watch(resource, &request))),
            _ => self.answer(verb, resource, &request, body),
        };
        match (fault, answer) {
            (Fault::LoseReply, _) => bail!("reply lost"),
            (_, Ok(object)) => json_response(200, &object),
            (_, Err((code, reason))) => {
                json_response(code, &json!({"code": code, "reason": reason, "message": reason}))
            }
        }
    }

    fn answer(
        &self,
        verb: &str,
        resource: &str,
        request: &Request<Bytes>,
        body: Value,
    ) -> Result<Value, Refusal> {
        let path = request.uri().path().trim_end_matches("/status");
        let resource = resource.trim_end_matches("/status");
        let name = if verb == "POST" {
            body["metadata"]["name"].as_str()
        } else {
            path.rsplit('/').next()
        };
        let name = name.unwrap_or_default().to_owned();
        let mut object = self.get(resource, &name);
        let version = &body["metadata"]["resourceVersion"];
        match verb {
            "LIST" => {
                let selector = parameter(request, "labelSelector");
                let items: Vec<_> = self
                    .list(resource)
                    .into_iter()
                    .filter(|it| selects(&selector, it))
                    .collect();
                let version = self.store.lock().history.len().to_string();
                return Ok(json!({"metadata": {"resourceVersion": version}, "items": items}));
            }
            "POST" if object.is_null() && !parameter(request, "dryRun").is_empty() => return Ok(body),
            "POST" if object.is_null() => object = body,
            "POST" => return Err((409, "AlreadyExists")),
            _ if object.is_null() => return Err((404, "NotFound")),
            _ if version.is_string() && *version != object["metadata"]["resourceVersion"] => {
                return Err((409, "Conflict"));
            }
            "GET" => return Ok(object),
            "PUT" if request.uri().path().ends_with("/status") => object["status"] = body["status"].clone(),
            "PUT" => object = body,
            "PATCH" if request.headers()[CONTENT_TYPE] == "application/json-patch+json" => {
                let operations: json_patch::Patch =
                    serde_json::from_value(body).map_err(|_| (400, "BadRequest"))?;
                json_patch::patch(&mut object, &operations).map_err(|_| (422, "Invalid"))?;
            }
            "PATCH"
                if let Some(names) = body["metadata"]["$deleteFromPrimitiveList/finalizers"].as_array() =>
            {
                if body["metadata"]["uid"] != object["metadata"]["uid"] {
                    return Err((422, "Invalid"));
                }
                object["metadata"]["finalizers"]
                    .as_array_mut()
                    .into_iter()
                    .for_each(|all| all.retain(|it| !names.contains(it)));
            }
            "PATCH" => json_patch::merge(&mut object, &body),
            _ => object["metadata"]["deletionTimestamp"] = now(),
        }
        Ok(self.write(resource, &name, Some(object)))
    }

    fn watch(&self, resource: &str, request: &Request<Bytes>) -> Body {
        let resource = resource.to_owned();
        let selector = parameter(request, "labelSelector");
        let from: usize = parameter(request, "resourceVersion").parse().unwrap_or(0);
        let timeout = Duration::from_secs(parameter(request, "timeoutSeconds").parse().unwrap_or(60));
        let changes = stream::unfold((self.clone(), from), |(api, index)| async move {
            loop {
                let changed = api.changed.clone().notified_owned();
                let change = api.store.lock().history.get(index).cloned();
                match change {
                    Some(change) => return Some(((index + 1, change), (api, index + 1))),
                    None => changed.await,
                }
            }
        });
        let changes = changes.take_until(sleep(timeout));
        let events = changes.flat_map(move |(version, change)| {
            let selected = |object: Option<Arc<Value>>| {
                object.filter(|it| change.resource == resource && selects(&selector, it))
            };
            let event = selected(change.after)
                .map(|it| ("MODIFIED", it))
                .or(selected(change.before).map(|it| ("DELETED", it)));
            stream::iter(event.map(|(kind, object)| {
                let mut object = Arc::unwrap_or_clone(object);
                object["metadata"]["resourceVersion"] = version.to_string().into();
                // A client reads the object without buffering it only if the type comes first.
                (
                    change.at,
                    format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n"),
                )
            }))
        });
        let delay = self.watch_delay.clone();
        let deliver = move |(time, line): (Instant, String)| {
            let due = time + *delay.lock();
            async move {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                anyhow::Ok(Frame::data(line.into()))
            }
        };
        StreamBody::new(events.then(deliver)).boxed_unsync()
    }
}

fn parameter(request: &Request<Bytes>, name: &str) -> String {
    let mut pairs = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    pairs
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.into_owned())
        .unwrap_or_default()
}

/// Understands the terms `key=value` and `!key`.
fn selects(selector: &str, object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    selector
        .split_terminator(',')
        .all(|term| match term.split_once('=') {
            Some((key, value)) => labels[key] == value,
            None => labels[term.trim_start_matches('!')].is_null(),
        })
}

fn now() -> Value {
    json!(Time(wait::now()))
}
