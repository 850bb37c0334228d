//! Sets up the client for one bucket. What Flyte's config leaves out comes from the environment, as it
//! does for each cloud's own tools.

use std::{collections::BTreeMap, error::Error, sync::Arc, time::Duration};

use object_store::{
    Certificate, ClientOptions, ObjectStore, RetryConfig, aws::AmazonS3Builder, azure::MicrosoftAzureBuilder,
    gcp::GoogleCloudStorageBuilder, local::LocalFileSystem, prefix::PrefixStore,
};

use crate::uri::Uri;

/// It is short, because a reconcile waits on it. A failure is retried as a system failure.
const TIMEOUT: Duration = Duration::from_secs(15);

/// Flyte's `storage.stow.config`.
type Config = BTreeMap<String, String>;

pub fn open(uri: &Uri, config: &Config) -> Result<Arc<dyn ObjectStore>, Box<dyn Error>> {
    let mut client = ClientOptions::new().with_timeout(TIMEOUT).with_allow_http(true);
    if let Some(bundle) =
        std::env::var_os("AWS_CA_BUNDLE").filter(|path| uri.scheme == "s3" && !path.is_empty())
    {
        client = Certificate::from_pem_bundle(&std::fs::read(bundle)?)?
            .into_iter()
            .fold(client, ClientOptions::with_root_certificate);
    }
    let retry = RetryConfig {
        max_retries: 1,
        retry_timeout: TIMEOUT,
        ..RetryConfig::default()
    };
    macro_rules! build {
        ($builder:expr, $($value:expr => $setter:ident),*) => {{
            let mut builder = $builder.with_client_options(client).with_retry(retry);
            $(if let Some(value) = $value {
                builder = builder.$setter(value);
            })*
            Arc::new(builder.build()?)
        }};
    }
    Ok(match uri.scheme.as_str() {
        "s3" => {
            let key = |name| {
                config
                    .get(name)
                    .filter(|_| config.get("auth_type").is_none_or(|kind| kind != "iam"))
            };
            let from_file = key("secret_key_path").map(std::fs::read_to_string).transpose()?;
            build!(AmazonS3Builder::from_env().with_bucket_name(&uri.bucket),
                config.get("region") => with_region,
                s3_endpoint(config) => with_endpoint,
                key("access_key_id") => with_access_key_id,
                key("token") => with_token,
                from_file.as_ref().or(key("secret_key")).map(|secret| secret.trim()) => with_secret_access_key)
        }
        "gs" => build!(GoogleCloudStorageBuilder::from_env().with_bucket_name(&uri.bucket),
            config.get("json") => with_service_account_key),
        "abfs" | "abfss" => {
            let container = uri.bucket.split('@').next().unwrap_or_default();
            let endpoint = config
                .get("account")
                .zip(config.get("domain_suffix").or(config.get("configdomainsuffix")));
            build!(MicrosoftAzureBuilder::from_env().with_container_name(container),
                config.get("account") => with_account,
                config.get("key") => with_access_key,
                endpoint.map(|(account, suffix)| format!("https://{account}.blob.{suffix}")) => with_endpoint)
        }
        "file" => {
            let root = LocalFileSystem::new_with_prefix(config.get("path").map_or("/", String::as_str))?;
            Arc::new(PrefixStore::new(root, uri.bucket.as_str()))
        }
        other => return Err(format!("the scheme {other} is not one of s3, gs, abfs and file").into()),
    })
}

fn s3_endpoint(config: &Config) -> Option<String> {
    let protocol = if config.get("disable_ssl").is_some_and(|off| off == "true") {
        "http"
    } else {
        "https"
    };
    config.get("endpoint").map(|at| {
        if at.contains("://") {
            at.clone()
        } else {
            format!("{protocol}://{at}")
        }
    })
}

/// The region of an S3 bucket, if `error` shows that we asked in another. S3 names it to anyone who asks.
pub async fn true_region(uri: &Uri, config: &Config, error: &str) -> Option<String> {
    if uri.scheme != "s3"
        || !["redirect", "AuthorizationHeaderMalformed"]
            .iter()
            .any(|sign| error.contains(sign))
    {
        return None;
    }
    let endpoint = s3_endpoint(config).unwrap_or("https://s3.amazonaws.com".to_owned());
    let http = reqwest::Client::builder()
        .timeout(TIMEOUT)
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .ok()?;
    let response = http
        .head(format!("{}/{}", endpoint.trim_end_matches('/'), uri.bucket))
        .send()
        .await
        .ok()?;
    Some(
        response
            .headers()
            .get("x-amz-bucket-region")?
            .to_str()
            .ok()?
            .to_owned(),
    )
}
