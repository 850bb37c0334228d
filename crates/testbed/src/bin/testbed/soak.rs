//! Many actions under random faults and kills, verified by the checker.

use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};
use taskaction_testbed::{
    process::Signal,
    proxy::{Fault, Flow},
    scenario::Scenario,
    spec::{Edit, scripted},
    wait::until,
};
use tokio::time::{Instant, sleep};

const ACTIONS: usize = 2000;
/// Every tenth task fails by itself, twice. No other may fail.
const FAILING_EVERY: usize = 10;
/// Every fifth shares a concurrency limit, which the checker holds it to.
const LIMITED_EVERY: usize = 5;
const ARRAY_EVERY: usize = 100;
const ITEMS: usize = 20;
const TROUBLE: Duration = Duration::from_secs(90);
/// The default's two minutes of patience, in more and shorter pauses.
const FLAGS: &str =
    "--system-failure-backoff=500ms --max-system-failures=6 --watch-timeout=5s --request-timeout=5s";

pub async fn run(seed: u64) -> Result<()> {
    println!("{ACTIONS} actions under {TROUBLE:?} of trouble; repeat the draw with ONLY={seed}");
    let scenario = Scenario::new().await?;
    let mut draw = Rng::with_seed(seed);
    let mut trouble = Rng::with_seed(!seed);
    let submit = async {
        for number in 0..ACTIONS {
            let script = format!(
                "run {} exit {}",
                draw.u32(..4000),
                u8::from(number % FAILING_EVERY == 0)
            );
            let spec = scripted(&script).with("retries", 1).with("retryBackoff", "200ms");
            let spec = if number % LIMITED_EVERY == 0 {
                spec.with("concurrency", json!({"key": "soak", "limit": 10}))
            } else {
                spec
            };
            let is_array = number % ARRAY_EVERY == 1;
            let spec = if is_array {
                spec.with("array", json!({"count": ITEMS, "parallelism": 4}))
            } else {
                spec
            };
            scenario.create(&format!("task-{number}"), &spec).await?;
            sleep(Duration::from_millis(25)).await;
        }
        Ok(())
    };
    let disturb = async {
        let began = Instant::now();
        let mut kills = 0;
        let mut operator = scenario.launch(FLAGS).await?;
        while began.elapsed() < TROUBLE {
            match trouble.u8(..6) {
                0 => {
                    operator.stop(Signal::KILL).await?;
                    operator = scenario.launch(FLAGS).await?;
                    kills += 1;
                }
                1 => evict_some(&scenario).await?,
                2 => {
                    let flow =
                        trouble.choice([Flow::Late(Duration::from_secs(2)), Flow::Silent, Flow::Expired]);
                    scenario.proxy.set_flow(
                        trouble.choice(["pods", "taskactions"]).unwrap_or(""),
                        flow.unwrap_or(Flow::Prompt),
                    );
                }
                _ => spoil_some(&scenario, trouble.fork()),
            }
            sleep(Duration::from_millis(trouble.u64(500..3000))).await;
            scenario.proxy.heal();
        }
        anyhow::Ok((operator, kills))
    };
    let ((), (_operator, kills)) = tokio::try_join!(submit, disturb)?;
    until("every action has ended", || {
        scenario.checker.finished() >= ACTIONS + ACTIONS / ARRAY_EVERY * ITEMS
    })
    .await?;
    let counts = scenario.check().await?;
    print!("{:<22}{kills:>7}\n{counts}", "kills");
    ensure!(
        counts.actions == ACTIONS + ACTIONS / ARRAY_EVERY * ITEMS,
        "an item had two children"
    );
    ensure!(
        counts.failed == ACTIONS / FAILING_EVERY,
        "a passing fault killed an action"
    );
    Ok(())
}

fn spoil_some(scenario: &Scenario, mut draw: Rng) {
    let faults = [
        Fault::Refuse(429),
        Fault::Refuse(500),
        Fault::Refuse(503),
        Fault::Drop,
        Fault::LoseReply,
    ];
    let share = draw.f64();
    scenario.proxy.set(move |_| {
        draw.choice(faults)
            .filter(|_| draw.f64() < share)
            .unwrap_or(Fault::None)
    });
}

async fn evict_some(scenario: &Scenario) -> Result<()> {
    let running = scenario
        .cluster
        .get(&scenario.path("pods?fieldSelector=status.phase=Running"))
        .await?;
    let names = running["items"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|pod| pod["metadata"]["name"].as_str());
    for name in names.take(10) {
        let eviction: Value =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        // It may have ended meanwhile.
        let _ = scenario
            .cluster
            .call(
                "POST",
                &scenario.path(&format!("pods/{name}/eviction")),
                &eviction,
            )
            .await;
    }
    Ok(())
}
