//! Leader election on a Lease.
//!
//! The clocks of two machines are never compared. A standby takes the Lease once it has seen it
//! unchanged for [`LEASE_SECONDS`]. The leader stops working [`MARGIN`] before that could happen.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use kube::{Api, Client, api::PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{Fence, describe};

const LEASE_SECONDS: u8 = 15;
const MARGIN: Duration = Duration::from_secs(5);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
/// A standby takes a released Lease within this time.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// Short, so that one request that hangs leaves time for another before the Lease expires.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Election {
    leases: Api<Lease>,
    name: String,
    identity: String,
    /// The Lease as last seen, and when we first saw that version of it.
    seen: Option<(Lease, Instant)>,
    fence: Fence,
}

impl Election {
    pub fn new(client: Client, namespace: &str, name: &str, identity: String) -> Self {
        let leases = Api::namespaced(client, namespace);
        Self {
            leases,
            name: name.to_owned(),
            identity,
            seen: None,
            fence: Fence::closed(),
        }
    }

    /// It is open from [`Self::acquire`] for as long as [`Self::keep_renewing`] runs.
    pub fn fence(&self) -> Fence {
        self.fence.clone()
    }

    /// Waits to become the leader. `on_round` is called after each try, with its error if it had one.
    pub async fn acquire(&mut self, mut on_round: impl FnMut(Option<String>)) {
        self.fence.open_until(Instant::now());
        loop {
            let round = self.try_claim(true).await;
            on_round(round.clone().err());
            if round == Ok(true) {
                return;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Renews the Lease, and returns once that has failed for too long or another holds it.
    pub async fn keep_renewing(&mut self) {
        let mut reread = false;
        loop {
            sleep(if reread { POLL_INTERVAL } else { RENEW_INTERVAL }).await;
            let deadline = self.fence.deadline();
            if deadline <= Instant::now() {
                break;
            }
            match timeout_at(deadline, self.try_claim(reread)).await {
                Ok(Ok(true)) => reread = false,
                Ok(Err(error)) => {
                    tracing::warn!(error, "cannot renew the lease");
                    reread = true;
                }
                Ok(Ok(false)) | Err(_) => break,
            }
        }
        self.fence.open_until(Instant::now());
    }

    /// Gives up the Lease, if it is ours, so that a standby need not wait for it to expire.
    pub async fn release(&mut self) {
        self.fence.open_until(Instant::now());
        let release = async {
            // A renewal may have been cancelled after the server applied it, so our copy may be stale.
            let mut lease = self.leases.get(&self.name).await?;
            if holder(&lease) == self.identity {
                lease.spec.get_or_insert_default().holder_identity = None;
                self.leases
                    .replace(&self.name, &PostParams::default(), &lease)
                    .await?;
            }
            Ok::<_, kube::Error>(())
        };
        if self.seen.take().is_some() && !matches!(timeout(REQUEST_TIMEOUT, release).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the lease; it will expire");
        }
    }

    /// Whether we hold the Lease now.
    async fn try_claim(&mut self, reread: bool) -> Result<bool, String> {
        match timeout(REQUEST_TIMEOUT, self.claim(reread)).await {
            Ok(claimed) => claimed.map_err(|error| describe(&error)),
            Err(_) => Err("the API server did not answer in time".to_owned()),
        }
    }

    async fn claim(&mut self, reread: bool) -> Result<bool, kube::Error> {
        if reread {
            let current = self.leases.get_opt(&self.name).await?;
            if current.as_ref() != self.seen.as_ref().map(|(lease, _)| lease) {
                self.seen = current.map(|lease| (lease, Instant::now()));
            }
        }
        let mut lease = match &self.seen {
            Some((lease, since)) if !self.may_take(lease, since.elapsed()) => return Ok(false),
            Some((lease, _)) => lease.clone(),
            None => Lease::default(),
        };
        self.renew_as_holder(&mut lease);
        let sent_at = Instant::now();
        let params = PostParams::default();
        let written = match self.seen {
            // The resource version in `lease` makes this fail if anyone wrote first.
            Some(_) => self.leases.replace(&self.name, &params, &lease).await?,
            None => self.leases.create(&params, &lease).await?,
        };
        self.seen = Some((written, Instant::now()));
        self.fence
            .open_until(sent_at + Duration::from_secs(LEASE_SECONDS.into()) - MARGIN);
        Ok(true)
    }

    fn may_take(&self, lease: &Lease, unchanged_for: Duration) -> bool {
        let seconds = lease
            .spec
            .as_ref()
            .and_then(|spec| spec.lease_duration_seconds)
            .unwrap_or(0);
        ["", self.identity.as_str()].contains(&holder(lease))
            || unchanged_for >= Duration::from_secs(seconds.unsigned_abs().into())
    }

    fn renew_as_holder(&self, lease: &mut Lease) {
        let changes_hands = holder(lease) != self.identity;
        lease.metadata.name = Some(self.name.clone());
        let spec = lease.spec.get_or_insert_default();
        spec.renew_time = Some(MicroTime(Timestamp::now()));
        spec.lease_duration_seconds = Some(LEASE_SECONDS.into());
        if changes_hands {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time.clone_from(&spec.renew_time);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
    }
}

fn holder(lease: &Lease) -> &str {
    lease
        .spec
        .as_ref()
        .and_then(|spec| spec.holder_identity.as_deref())
        .unwrap_or("")
}

#[cfg(test)]
mod tests {
    use taskaction_testbed::{fake_api::FakeApi, proxy::Fault};

    use super::*;

    fn replica(api: &FakeApi, identity: &str) -> Election {
        Election::new(api.client(), "ops", "lease", identity.to_owned())
    }

    #[tokio::test(start_paused = true)]
    async fn a_standby_waits_while_the_leader_renews_and_takes_a_released_lease_at_once() {
        let api = FakeApi::default();
        let mut leader = replica(&api, "a");
        let mut standby = replica(&api, "b");
        let fence = leader.fence();
        leader.acquire(drop).await;
        let either_ends = async {
            tokio::select! { () = leader.keep_renewing() => {}, () = standby.acquire(drop) => {} }
        };
        assert!(timeout(Duration::from_mins(3), either_ends).await.is_err());
        assert!(fence.deadline() > Instant::now());
        leader.release().await;
        assert!(fence.deadline() <= Instant::now());
        assert!(timeout(POLL_INTERVAL, standby.acquire(drop)).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_leader_that_cannot_renew_is_fenced_before_the_standby_leads() {
        for fault in [Fault::Refuse(500), Fault::Hang, Fault::LoseReply] {
            let api = FakeApi::default();
            let mut leader = replica(&api, "a");
            let mut standby = replica(&api, "b");
            let fence = leader.fence();
            leader.acquire(drop).await;
            api.fail_while(move |_, body| {
                if body["spec"]["holderIdentity"] == "a" {
                    fault
                } else {
                    Fault::None
                }
            });
            let takeover = async {
                standby.acquire(drop).await;
                Instant::now()
            };
            let ((), took_over_at) = tokio::join!(leader.keep_renewing(), takeover);
            assert!(fence.deadline() + MARGIN / 2 < took_over_at, "{fault:?}");
        }
    }
}
