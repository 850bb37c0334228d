//! The replicas behind a connector's name, which take calls in turn, as under gRPC's `round_robin`.

use std::{collections::BTreeMap, error::Error, net::SocketAddr, time::Duration};

use parking_lot::Mutex;
use taskaction_api::text;
use tokio::net::lookup_host;
use tonic::transport::{Channel, ClientTlsConfig, Uri};

const KEEPALIVE: Duration = Duration::from_secs(30);
/// Short enough to leave time for the next replica.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// gRPC's default, with or without TLS.
const DEFAULT_PORT: u16 = 443;

type Failure = Box<dyn Error + Send + Sync>;

pub struct Replicas {
    endpoint: String,
    is_insecure: bool,
    /// A channel to each address that the name last had, and how many calls there have been.
    known: Mutex<(BTreeMap<SocketAddr, Channel>, usize)>,
}

impl Replicas {
    pub fn new(endpoint: &str, is_insecure: bool) -> Self {
        Self {
            endpoint: endpoint.to_owned(),
            is_insecure,
            known: Mutex::default(),
        }
    }

    /// All of them, beginning with the one whose turn it is. Each connects at its first call.
    pub async fn in_turn(&self) -> Result<Vec<Channel>, String> {
        self.resolve().await.map_err(|error| text::error_chain(&*error))
    }

    async fn resolve(&self) -> Result<Vec<Channel>, Failure> {
        let (host, port) = host_and_port(&self.endpoint)?;
        let addresses = lookup_host(format!("{host}:{port}")).await?;
        Ok(self
            .take_turn(addresses, &host, port)?
            .into_iter()
            .map(|(_, channel)| channel)
            .collect())
    }

    fn take_turn(
        &self,
        addresses: impl Iterator<Item = SocketAddr>,
        host: &str,
        port: u16,
    ) -> Result<Vec<(SocketAddr, Channel)>, Failure> {
        let (channels, calls) = &mut *self.known.lock();
        let channel = |address| match channels.get(&address) {
            Some(channel) => Ok((address, channel.clone())),
            None => Ok((address, self.channel(address, host, port)?)),
        };
        *channels = addresses.map(channel).collect::<Result<_, Failure>>()?;
        *calls = calls.wrapping_add(1);
        let mut all: Vec<_> = channels.clone().into_iter().collect();
        all.rotate_left(calls.checked_rem(channels.len()).unwrap_or(0));
        Ok(all)
    }

    fn channel(&self, address: SocketAddr, host: &str, port: u16) -> Result<Channel, Failure> {
        let scheme = if self.is_insecure { "http" } else { "https" };
        let mut endpoint = Channel::from_shared(format!("{scheme}://{address}"))?
            .origin(format!("{scheme}://{host}:{port}").parse()?)
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_keepalive(Some(KEEPALIVE));
        if !self.is_insecure {
            let name = host.trim_matches(['[', ']']);
            endpoint = endpoint.tls_config(ClientTlsConfig::new().with_native_roots().domain_name(name))?;
        }
        Ok(endpoint.connect_lazy())
    }
}

fn host_and_port(endpoint: &str) -> Result<(String, u16), Failure> {
    // gRPC's own forms, such as dns:///host:8000, end in the address.
    let address: Uri = endpoint.rsplit('/').next().unwrap_or_default().parse()?;
    Ok((
        address.host().ok_or("it names no host")?.to_owned(),
        address.port_u16().unwrap_or(DEFAULT_PORT),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_call_begins_with_the_next_of_the_present_addresses() {
        let replicas = Replicas::new("", true);
        for (ports, expected) in [
            (&[1, 2][..], &[2, 1][..]),
            (&[2, 1], &[1, 2]),
            (&[3], &[3]),
            (&[], &[]),
        ] {
            let addresses = ports.iter().map(|port| SocketAddr::from(([127, 0, 0, 1], *port)));
            let order = replicas.take_turn(addresses, "connector", 443).unwrap();
            assert_eq!(
                order
                    .iter()
                    .map(|(address, _)| address.port())
                    .collect::<Vec<_>>(),
                expected
            );
        }
    }

    #[test]
    fn the_port_is_443_unless_it_is_given() {
        for (endpoint, host, port) in [
            ("dns:///connector.flyte:8000", "connector.flyte", 8000),
            ("dns:///connector.flyte", "connector.flyte", 443),
            ("[::1]", "[::1]", 443),
        ] {
            assert_eq!(host_and_port(endpoint).unwrap(), (host.to_owned(), port));
        }
    }
}
