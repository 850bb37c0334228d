//! Builds the HTTP client for an endpoint, through the proxy that kubectl would use.

use std::{env, net::IpAddr};

use http::{Request, Response, Uri};
use hyper::{
    body::Incoming,
    rt::{Read, Write},
};
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{
                Connection, HttpConnector,
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::{Intercept, Matcher},
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Config,
    client::{Body, ConfigExt},
};
use secrecy::ExposeSecret;
use tower::{BoxError, Service, ServiceBuilder, util::BoxCloneSyncService};

use super::tls;
use crate::kubeconfig::Endpoint;

/// It is no [`kube::Client`], which would pass each request through a task of its own once more.
pub type Transport = BoxCloneSyncService<Request<Body>, Response<Incoming>, BoxError>;

/// A `proxy-url` always applies. The environment's proxy does not apply to loopback or to `NO_PROXY`.
pub fn choose_proxy(Endpoint { config, cluster }: &Endpoint) -> Result<Option<Intercept>, &'static str> {
    let (Some(cluster), server) = (cluster, &config.cluster_url) else {
        return Ok(None);
    };
    if let Some(url) = &cluster.proxy_url {
        let proxy = Matcher::builder().all(url.clone()).build().intercept(server);
        // The URL may hold a password, so it is never quoted.
        return proxy
            .map(Some)
            .ok_or("its proxy-url is not an http, https or socks5 URL");
    }
    let variable = |name: &str| {
        let spellings = [name.to_owned(), name.to_lowercase()];
        spellings
            .iter()
            .find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
            .unwrap_or_default()
    };
    let matcher = Matcher::builder()
        .https(variable("HTTPS_PROXY"))
        .http(variable("HTTP_PROXY"))
        .no(variable("NO_PROXY"));
    Ok(matcher.build().intercept(server).filter(|_| !is_loopback(server)))
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

pub fn client(config: &Config, proxy: Option<&Intercept>) -> Result<Transport, BoxError> {
    // kube would panic.
    if config
        .auth_info
        .token
        .as_ref()
        .is_some_and(|token| token.expose_secret().contains(char::is_control))
    {
        return Err("its token has a line break or another control character in it".into());
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    let Some(proxy) = proxy else {
        return through(tcp, config);
    };
    if proxy
        .uri()
        .scheme_str()
        .is_some_and(|scheme| scheme.starts_with("socks"))
    {
        let socks = SocksV5::new(proxy.uri().clone(), tcp);
        return match proxy.raw_auth() {
            Some((user, password)) => through(socks.with_auth(user.to_owned(), password.to_owned()), config),
            None => through(socks, config),
        };
    }
    let tunnel = Tunnel::new(proxy.uri().clone(), tls::connector(config, tcp)?);
    match proxy.basic_auth() {
        Some(header) => through(tunnel.with_auth(header.clone()), config),
        None => through(tunnel, config),
    }
}

fn through<P>(proxy: P, config: &Config) -> Result<Transport, BoxError>
where
    P: Service<Uri, Error: Into<BoxError>, Future: Send + 'static> + Clone + Send + Sync + 'static,
    P::Response: Connection + Read + Write + Send + Unpin + 'static,
{
    let http = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(tls::connector(config, proxy)?);
    let layers = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?);
    Ok(Transport::new(layers.map_err(BoxError::from).service(http)))
}
