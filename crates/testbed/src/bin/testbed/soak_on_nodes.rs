//! Real containers on three nodes that are drained, cut off, rebooted and deleted, judged by the tasks' own ledger.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    fs::{self, OpenOptions},
    io::Write,
    path::Path,
    pin::pin,
    time::Duration,
};

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures::{StreamExt, stream};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Event, Pod},
};
use serde_json::json;
use taskaction_api::{TaskAction, Timestamp};
use taskaction_testbed::{
    ledger,
    machine::Machine,
    process::Signal,
    scenario::Scenario,
    spec::{Edit, as_job, shell_with_folder},
    wait::until,
};
use tokio::time::sleep;

const TASKS: usize = 500;
const FAULTS: usize = 50;
/// More Pods than this would starve the kubelets of a small machine.
const AT_ONCE: usize = 24;
const JOB_EVERY: usize = 5;
const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];
/// The default's two minutes of patience, in more and shorter pauses.
const FLAGS: &str = "--system-failure-backoff=500ms --max-system-failures=6";
const NODE_FAULTS: [&str; 6] = [
    "drains",
    "partitions",
    "reboots",
    "kubelet restarts",
    "rejecting restarts",
    "deleted nodes",
];

pub async fn run(seed: u64) -> Result<()> {
    println!("at least {TASKS} tasks and {FAULTS} faults; the seed is {seed}");
    let history = tempfile::Builder::new().prefix("soak-").tempdir()?.keep();
    println!("what happens is written to {}", history.display());
    let scenario = Scenario::new().await?;
    let faults = RefCell::new(BTreeMap::<&str, usize>::new());
    let (reported, tasks) = (RefCell::new(BTreeSet::new()), Cell::new(0));
    let is_enough = || tasks.get() >= TASKS && faults.borrow().values().sum::<usize>() >= FAULTS;
    let count = |fault| *faults.borrow_mut().entry(fault).or_default() += 1;
    let submit = async {
        let mut draw = Rng::with_seed(seed);
        while !is_enough() {
            if tasks.get() - scenario.checker.finished() < AT_ONCE {
                scenario
                    .create(
                        &format!("task-{}", tasks.get()),
                        &task(&scenario, tasks.get(), &mut draw),
                    )
                    .await?;
                tasks.set(tasks.get() + 1);
            }
            sleep(Duration::from_millis(100)).await;
        }
        anyhow::Ok(())
    };
    let break_nodes = async {
        let mut draw = Rng::with_seed(!seed);
        for name in NODES {
            Machine {
                cluster: &scenario.cluster,
                name,
            }
            .label("pool=soak")
            .await?;
        }
        while !is_enough() {
            sleep(Duration::from_millis(draw.u64(2000..6000))).await;
            let fault = NODE_FAULTS[draw.usize(..NODE_FAULTS.len())];
            let machine = Machine {
                cluster: &scenario.cluster,
                name: NODES[draw.usize(..NODES.len())],
            };
            eprintln!(
                "{:.0}, after {} tasks, on {}: one of the {fault}",
                Timestamp::now(),
                tasks.get(),
                machine.name
            );
            inflict(fault, &machine, &scenario, &mut draw).await?;
            count(fault);
        }
        Ok(())
    };
    let kill_operator = async {
        let mut draw = Rng::with_seed(seed.rotate_left(32));
        loop {
            let mut operator = scenario.operator(FLAGS).await?;
            sleep(Duration::from_secs(draw.u64(5..45))).await;
            if is_enough() {
                return Ok(operator);
            }
            operator.stop(Signal::KILL).await?;
            eprintln!("{:.0}: the operator was killed", Timestamp::now());
            count("operator kills");
            sleep(Duration::from_secs(draw.u64(..8))).await;
        }
    };
    let soak = async {
        let ((), (), _operator) = tokio::try_join!(submit, break_nodes, kill_operator)?;
        until("every action has ended", || {
            scenario.checker.finished() == tasks.get()
        })
        .await
    };
    let ended = tokio::select! {
        ended = soak => ended,
        () = note_successes(&scenario, &reported) => Ok(()),
        failed = keep_history(&scenario, &history) => failed,
    };
    fs::copy(scenario.file("ledger"), history.join("ledger"))?;
    report(&scenario, faults.take(), &reported.take())
        .await
        .and(ended)
}

/// Writes down every version of every object, since a broken promise cannot be explained from the last one.
async fn keep_history(scenario: &Scenario, folder: &Path) -> Result<()> {
    let (cluster, namespace) = (&scenario.cluster, &scenario.namespace);
    let mut versions = stream::select_all([
        cluster.follow::<Pod>(namespace).boxed(),
        cluster.follow::<Job>(namespace).boxed(),
        cluster.follow::<Event>(namespace).boxed(),
        cluster.follow::<TaskAction>(namespace).boxed(),
    ]);
    let mut file = fs::File::create(folder.join("versions.jsonl"))?;
    while let Some((object, is_deleted)) = versions.next().await {
        let line = json!({"seenAt": Timestamp::now(), "isDeleted": is_deleted, "object": object});
        file.write_all(format!("{line}\n").as_bytes())?;
    }
    Ok(())
}

fn task(scenario: &Scenario, number: usize, draw: &mut Rng) -> serde_json::Value {
    let mut spec = shell_with_folder(&ledger::command(draw.u32(2..20)), &scenario.file(""))
        .with("template.spec.terminationGracePeriodSeconds", 10);
    if draw.bool() {
        spec = spec.with("template.spec.nodeSelector", json!({"pool": "soak"}));
    }
    if number.is_multiple_of(JOB_EVERY) {
        // With this policy its controller takes a killed Pod that exits 0 for a success.
        spec = as_job(spec).with("resource.manifest.spec.podReplacementPolicy", "Failed");
    }
    spec
}

async fn inflict(fault: &str, machine: &Machine<'_>, scenario: &Scenario, draw: &mut Rng) -> Result<()> {
    let mut seconds = draw.u64(1..4);
    match fault {
        "drains" => machine.drain().await?,
        "partitions" => {
            machine.does("cut-off").await?;
            seconds = draw.u64(10..35);
        }
        "reboots" => machine.does("power-off").await?,
        "kubelet restarts" => machine.does("restart-kubelet").await?,
        "rejecting restarts" => {
            machine.label("pool-").await?;
            machine.does("restart-kubelet").await?;
            seconds += 3;
        }
        _ => {
            // Its containers run on for a while, as those of a machine that is wrongly taken for gone would.
            machine.does("cut-off").await?;
            machine.delete().await?;
            sleep(Duration::from_secs(draw.u64(..10))).await;
            writeln!(
                OpenOptions::new().append(true).open(scenario.file("ledger"))?,
                "dead - - {}",
                machine.name
            )?;
            machine.does("power-off").await?;
        }
    }
    sleep(Duration::from_secs(seconds)).await;
    machine.restore().await?;
    machine.label("pool=soak").await
}

/// Notes the host name of each Pod that a kubelet reports as succeeded, without having known of a reason to kill it.
async fn note_successes(scenario: &Scenario, reported: &RefCell<BTreeSet<String>>) {
    let mut versions = pin!(scenario.cluster.follow::<Pod>(&scenario.namespace));
    let mut doomed = BTreeSet::new();
    while let Some((pod, _)) = versions.next().await {
        let (metadata, status) = (&pod["metadata"], &pod["status"]);
        let name = metadata["name"].as_str().unwrap_or_default().to_owned();
        let knew_of_the_delete = status["observedGeneration"]
            .as_i64()
            .is_none_or(|seen| Some(seen) >= metadata["generation"].as_i64());
        // A kubelet that rejects a Pod wipes its status, and then writes the first condition anew.
        let started_at = status["containerStatuses"][0]["state"]["terminated"]["startedAt"].as_str();
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        let scheduled_at = conditions
            .find(|it| it["type"] == "PodScheduled")
            .and_then(|it| it["lastTransitionTime"].as_str());
        let is_rejected = started_at.is_some() && scheduled_at > started_at;
        if is_rejected || (metadata["deletionTimestamp"].is_string() && knew_of_the_delete) {
            doomed.insert(name);
        } else if status["phase"] == "Succeeded" && !doomed.contains(&name) {
            reported.borrow_mut().insert(name);
        }
    }
}

async fn report(
    scenario: &Scenario,
    faults: BTreeMap<&str, usize>,
    reported: &BTreeSet<String>,
) -> Result<()> {
    let list = scenario
        .cluster
        .get(scenario.action_path("").trim_end_matches('/'))
        .await?;
    let actions = list["items"].as_array().map_or(&[][..], Vec::as_slice);
    let (completed, others): (Vec<_>, Vec<_>) = actions
        .iter()
        .partition(|it| it["status"]["pluginPhase"] == "PhaseSuccess");
    let completed: Vec<_> = completed
        .iter()
        .filter_map(|it| Some(it["metadata"]["name"].as_str()?.to_owned()))
        .collect();
    let text = fs::read_to_string(scenario.file("ledger"))?;
    let found = ledger::judge(&text, &completed, reported);
    let counts = [
        ("tasks", actions.len()),
        ("completed", completed.len()),
        ("runs", found.runs),
        ("overlaps", found.overlaps.len()),
        ("overlaps on dead nodes", found.overlaps_on_dead_nodes),
        ("false successes", found.false_successes.len()),
        ("reported successes repeated", found.repeated.len()),
        ("unreported successes repeated", found.repeated_unreported),
    ];
    for (what, count) in faults.into_iter().chain(counts) {
        println!("{what:<32}{count:>6}");
    }
    let names: Vec<_> = [&found.overlaps, &found.false_successes, &found.repeated]
        .into_iter()
        .flatten()
        .collect();
    let is_named = |action: &&serde_json::Value| {
        let own = action["metadata"]["name"].as_str().unwrap_or_default();
        names
            .iter()
            .any(|name| **name == own || name.starts_with(&format!("{own}-")))
    };
    for action in actions.iter().filter(is_named).chain(others.iter().copied()) {
        eprintln!("{} {}", action["metadata"]["name"], action["status"]);
    }
    ensure!(names.is_empty(), "a promise was broken: {found:?}");
    ensure!(others.is_empty(), "{} actions have not succeeded", others.len());
    Ok(())
}
