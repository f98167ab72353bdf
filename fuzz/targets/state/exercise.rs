//! What a cluster must survive, whatever it was loaded from. A call may fail, but not panic.

use fairpack_core::cluster::{Amounts, Cluster, Now, RebalanceSpec, Status, Tuning};
use fairpack_core::model::{EventNumber, Name, Progress, Quantity, Result};
use serde_json::{from_value, json};

/// A job may rightly have ten million copies, so calls are interrupted after this many polls.
const POLLS: u32 = 3;
const GOALS: [&str; 4] = ["consolidate", "balance", "relieve", "fit"];
const LIVE: [Status; 3] = [Status::Pending, Status::Running, Status::Stopping];

/// `choice` varies the calls, as making them all would be slow.
pub fn exercise(mut cluster: Cluster, choice: usize) {
    let mut polls = 0;
    let mut go_on = |_| {
        polls += 1;
        polls < POLLS
    };
    let progress = &mut Progress::new(&mut go_on);
    check(&cluster);
    let start = cluster.now().map_or(0.0, |now| now.0);
    let after = |seconds| Now::Caller(start + seconds);
    let jobs = cluster.jobs(false);
    let job = (jobs.get(choice % jobs.len().max(1))).map(|job| job.id.clone());
    let _ = ask(&mut cluster, job.as_deref(), choice, progress);
    let _ = change(&mut cluster, job, choice / 4, after(0.0), progress);
    let _ = cluster.schedule(after(0.0), false, progress);
    let end = if choice % 2 == 0 {
        Status::Complete
    } else {
        Status::Failed
    };
    let _ = cluster.finish(&live_ids(&cluster), end, after(1.0), progress);
    let _ = cluster.schedule(after(7200.0), false, progress);
    let records = cluster.finished_records();
    let _ = cluster.expiry(&records);
    let _ = cluster.collect_garbage(&records, &vec![0.0; records.len()], true, progress);
    check(&cluster);
}

/// Its aggregates are right, and its snapshot loads to the same state.
fn check(cluster: &Cluster) {
    cluster.audit().expect("the audit passes");
    let snapshot = cluster.snapshot();
    let restored = Cluster::restore(&snapshot, &[], Tuning::default()).expect("a snapshot loads");
    assert!(
        restored.snapshot() == snapshot,
        "a snapshot loads as it was"
    );
}

fn live_ids(cluster: &Cluster) -> Vec<i64> {
    let listing = cluster.allocations(None, None, Some(&LIVE));
    let rows = listing.expect("nothing is named").rows;
    rows.iter().map(|row| row.id.0 as i64).collect()
}

fn ask(
    cluster: &mut Cluster,
    job: Option<&str>,
    choice: usize,
    progress: &mut Progress,
) -> Result<()> {
    let _ = (cluster.config(), cluster.pins(), cluster.overloaded());
    let _ = (cluster.moves(), cluster.disruption_budgets());
    let _ = (cluster.shares(), cluster.metrics());
    let _ = (cluster.awaited(), cluster.shortfalls());
    cluster.events(EventNumber::MIN, None);
    for node in cluster.nodes() {
        cluster.free(&node.id)?;
    }
    cluster.utilisation(None, None)?;
    cluster.queue(progress)?;
    if let Some(job) = job {
        let _ = cluster.deployment(job);
        cluster.explain(job, None, progress)?;
        let _ = cluster.headroom(cluster.job(job)?.clone(), progress);
    }
    let goal = GOALS[choice % GOALS.len()];
    let spec = RebalanceSpec {
        goal: from_value(json!(goal)).expect("it is a goal"),
        max_moves: 2,
        nodes: None,
        job: job.filter(|_| goal == "fit"),
        min_age: None,
    };
    cluster.rebalance(&spec, progress).map(drop)
}

fn change(
    cluster: &mut Cluster,
    job: Option<Name>,
    choice: usize,
    now: Now,
    progress: &mut Progress,
) -> Result<()> {
    let ids = live_ids(cluster);
    let nodes: Vec<_> = (cluster.nodes().into_iter().take(1).map(|node| node.id)).collect();
    let job = job.unwrap_or_default();
    match choice {
        1 => cluster.mark_healthy(&ids, now, progress),
        2 => {
            let mut spec = cluster.job(&job)?.clone();
            spec.datacenters = spec
                .datacenters
                .iter()
                .cloned()
                .chain(["x".into()])
                .collect();
            cluster.submit(vec![spec], now, progress)
        }
        3 => cluster.stop(&[job], now),
        4 => (cluster.promote(&job, now)).or_else(|_| cluster.revert(&job, now)),
        5 => {
            let draining = from_value(json!("draining")).expect("it is a mode");
            cluster.set_node_mode(&nodes, draining, None, now)
        }
        6 => cluster.remove_nodes(&nodes, now).map(drop),
        7 => {
            let used = ["cpu", "memory"].map(|it| (it.into(), Amounts::Same(Quantity::Whole(100))));
            cluster.report_usage(&ids, &used, now, progress)
        }
        _ => Ok(()),
    }
}
