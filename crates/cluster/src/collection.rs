//! Single requests about one resource, on objects of which only the metadata is parsed.

mod list;

use http::{Method, Request, header::CONTENT_TYPE};
use kube::{
    Client, Error, Resource,
    api::{ApiResource, ListMeta, ListParams},
};
use serde::Serialize;
use serde_json::{Value, json};

pub(crate) use self::list::read_page;
use crate::{Key, ManagedFields, RawObject};

/// Objects in one response to a list, as in client-go.
const PAGE: u32 = 500;
const JSON: &str = "application/json";
const JSON_PATCH: &str = "application/json-patch+json";
/// Makes the server refuse an unknown field by name, instead of dropping it.
const STRICT: &str = "?fieldValidation=Strict&fieldManager=taskaction-operator";
/// By default the server searches a whole patched object for unknown fields, to warn of them.
const UNCHECKED: &str = "?fieldValidation=Ignore";

/// Single requests about one kind of object in one cluster.
#[derive(Clone)]
pub struct Collection {
    pub(crate) client: Client,
    pub(crate) resource: ApiResource,
}

impl Collection {
    pub fn new(client: Client, resource: ApiResource) -> Self {
        Self { client, resource }
    }

    pub fn of<K: Resource<DynamicType = ()>>(client: Client) -> Self {
        Self::new(client, ApiResource::erase::<K>(&()))
    }

    pub async fn get(&self, key: &Key) -> Result<Option<RawObject>, Error> {
        unless_gone(self.send(Method::GET, self.url(key), JSON, Vec::new()).await)
    }

    /// Lists in every namespace if `namespace` is empty. It holds only a few objects at a time, however large.
    pub async fn for_each(
        &self,
        namespace: &str,
        params: &ListParams,
        mut each: impl FnMut(RawObject),
    ) -> Result<(), Error> {
        let mut params = ListParams {
            limit: params.limit.or(Some(PAGE)),
            ..params.clone()
        };
        loop {
            let page = self.page(namespace, &params, &mut each).await?;
            params.continue_token = page.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    /// Whether any object may match. It asks for one, however many there are.
    pub async fn has_any(&self, namespace: &str, params: &ListParams) -> Result<bool, Error> {
        let mut is_found = false;
        let page = self
            .page(namespace, &params.clone().limit(1), &mut |_| is_found = true)
            .await?;
        // A page may be empty although later ones are not.
        Ok(is_found || page.continue_.is_some_and(|token| !token.is_empty()))
    }

    /// The server's current resource version.
    ///
    /// The server reads objects until the page is full, so a selector that matches few or none makes it
    /// read them all. Give `fields` only if RBAC allows no wider list.
    pub(crate) async fn current_version(
        &self,
        namespace: &str,
        fields: Option<&str>,
    ) -> Result<String, Error> {
        let params = ListParams {
            field_selector: fields.map(str::to_owned),
            ..ListParams::default()
        };
        Ok(self
            .page(namespace, &params.limit(1), &mut drop)
            .await?
            .resource_version
            .unwrap_or_default())
    }

    async fn page(
        &self,
        namespace: &str,
        params: &ListParams,
        each: &mut impl FnMut(RawObject),
    ) -> Result<ListMeta, Error> {
        let request = kube::core::Request::new(self.path(namespace))
            .list(params)
            .map_err(Error::BuildRequest)?;
        read_page(&self.client, request, each).await
    }

    pub async fn create(&self, namespace: &str, object: &Value) -> Result<RawObject, Error> {
        self.send(Method::POST, self.path(namespace) + STRICT, JSON, encode(object)?)
            .await
    }

    /// Passes `object` through admission without storing it.
    pub async fn dry_run(&self, namespace: &str, object: &Value) -> Result<RawObject, Error> {
        self.send(
            Method::POST,
            self.path(namespace) + STRICT + "&dryRun=All",
            JSON,
            encode(object)?,
        )
        .await
    }

    /// Replaces the status, unless the object has changed since `resource_version`.
    pub async fn put_status(
        &self,
        key: &Key,
        resource_version: &str,
        status: &impl Serialize,
    ) -> Result<RawObject, Error> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Object<'a, Status> {
            api_version: &'a str,
            kind: &'a str,
            metadata: Value,
            status: Status,
        }

        let object = Object {
            api_version: &self.resource.api_version,
            kind: &self.resource.kind,
            metadata: json!({"name": key.name, "resourceVersion": resource_version}),
            status,
        };
        self.send(
            Method::PUT,
            self.url(key) + "/status" + STRICT,
            JSON,
            encode(&object)?,
        )
        .await
    }

    /// Applies JSON Patch operations, unless another object has taken the name. `None` if it is gone.
    pub async fn patch(
        &self,
        key: &Key,
        uid: &str,
        mut operations: Vec<Value>,
    ) -> Result<Option<RawObject>, Error> {
        operations.insert(0, json!({"op": "test", "path": "/metadata/uid", "value": uid}));
        unless_gone(
            self.send(Method::PATCH, self.url(key), JSON_PATCH, encode(&operations)?)
                .await,
        )
    }

    /// Removes these finalizers, unless another object has taken the name. `None` if it is gone. It works only
    /// for built-in kinds.
    pub async fn remove_finalizers(
        &self,
        key: &Key,
        uid: &str,
        names: &[&str],
    ) -> Result<Option<RawObject>, Error> {
        let patch = encode(&json!({"metadata": {"uid": uid, "$deleteFromPrimitiveList/finalizers": names}}))?;
        let url = self.url(key) + UNCHECKED;
        unless_gone(
            self.send(
                Method::PATCH,
                url,
                "application/strategic-merge-patch+json",
                patch,
            )
            .await,
        )
    }

    /// Like [`Self::remove_finalizers`], and also clears `managedFields` if these are the only finalizers.
    ///
    /// The owner of another finalizer may need `managedFields` to remove it, by server-side apply.
    pub async fn remove_finalizers_and_managed_fields(
        &self,
        key: &Key,
        uid: &str,
        names: &[&str],
    ) -> Result<Option<RawObject>, Error> {
        let patch = encode(&json!([
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "test", "path": "/metadata/finalizers", "value": names},
            {"op": "remove", "path": "/metadata/finalizers"},
            {"op": "add", "path": "/metadata/managedFields", "value": ManagedFields::cleared()},
        ]))?;
        match self
            .send(Method::PATCH, self.url(key) + UNCHECKED, JSON_PATCH, patch)
            .await
        {
            Err(Error::Api(status)) if status.code == 422 => self.remove_finalizers(key, uid, names).await,
            answer => unless_gone(answer),
        }
    }

    /// Like [`Self::remove_finalizers`], for any kind. Each finalizer comes with its index, in ascending order.
    pub async fn remove_finalizers_at(
        &self,
        key: &Key,
        uid: &str,
        finalizers: &[(usize, &str)],
    ) -> Result<Option<RawObject>, Error> {
        let operations = finalizers.iter().rev().flat_map(|(index, name)| {
            let path = format!("/metadata/finalizers/{index}");
            [
                json!({"op": "test", "path": path, "value": name}),
                json!({"op": "remove", "path": path}),
            ]
        });
        self.patch(key, uid, operations.collect()).await
    }

    /// Merges `metadata` into the object's. A null removes an entry, and a `uid` or `resourceVersion` is a precondition.
    pub async fn merge_metadata(&self, key: &Key, metadata: Value) -> Result<RawObject, Error> {
        let patch = encode(&json!({"metadata": metadata}))?;
        self.send(
            Method::PATCH,
            self.url(key) + UNCHECKED,
            "application/merge-patch+json",
            patch,
        )
        .await
    }

    /// Deletes the object with this UID. Returns it if it still exists, as it does with a finalizer.
    pub async fn delete(&self, key: &Key, uid: &str, propagation: &str) -> Result<Option<RawObject>, Error> {
        let options = json!({"preconditions": {"uid": uid}, "propagationPolicy": propagation});
        match self
            .send(Method::DELETE, self.url(key), JSON, encode(&options)?)
            .await
        {
            Err(Error::Api(status)) if status.reason == "Conflict" => Ok(None),
            answer => Ok(unless_gone(answer)?.filter(|object| object.uid() == uid)),
        }
    }

    async fn send(
        &self,
        method: Method,
        url: String,
        media_type: &str,
        body: Vec<u8>,
    ) -> Result<RawObject, Error> {
        let request = Request::builder()
            .method(method)
            .uri(url)
            .header(CONTENT_TYPE, media_type)
            .body(body);
        let text = self
            .client
            .request_text(request.map_err(Error::HttpError)?)
            .await?;
        RawObject::from_json(text.into()).map_err(Error::SerdeError)
    }

    pub(crate) fn path(&self, namespace: &str) -> String {
        RawObject::url_path(
            &self.resource,
            Some(escape(namespace).as_str()).filter(|name| !name.is_empty()),
        )
    }

    fn url(&self, key: &Key) -> String {
        format!("{}/{}", self.path(&key.namespace), escape(&key.name))
    }
}

/// Only a `Status` with the reason NotFound means "gone". A bare 404 may come from a proxy.
fn unless_gone(answer: Result<RawObject, Error>) -> Result<Option<RawObject>, Error> {
    match answer {
        Err(Error::Api(status)) if status.reason == "NotFound" => Ok(None),
        answer => answer.map(Some),
    }
}

fn encode(body: &impl Serialize) -> Result<Vec<u8>, Error> {
    serde_json::to_vec(body).map_err(Error::SerdeError)
}

/// Percent-encodes a name, so that one from a user cannot add segments to the path.
fn escape(name: &str) -> String {
    form_urlencoded::byte_serialize(name.as_bytes()).collect()
}
