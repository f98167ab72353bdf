//! Reads rules, amounts and durations from text. The first byte chooses what is read. The rest is a
//! rule's value, the node's value that it is tried on, and the rule's attribute, with NULs between.

#![no_main]

use std::sync::Arc;

use fairpack_core::cluster::{Cluster, Now, Tuning};
use fairpack_core::model::{MAX_TOTAL, Progress, Quantity, Rounding, Seconds};
use libfuzzer_sys::fuzz_target;
use serde_json::{Value, from_value, json};

const OPERATORS: [&str; 10] = [
    "regexp",
    "version",
    "semver",
    "<",
    "!=",
    "set_contains",
    "set_contains_any",
    "is_set",
    "distinct_property",
    "same_property",
];
const OTHER_CHOICES: usize = 5;

fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, rest)) = bytes.split_first() else {
        return;
    };
    let text = String::from_utf8_lossy(rest);
    let mut parts = text.splitn(3, '\0');
    let value = parts.next().unwrap_or_default();
    let own = parts.next().unwrap_or(value);
    let attribute = parts.next().unwrap_or("${meta.a}");
    let node = json!({
        "id": "n",
        "meta": {"a": own, "b": value},
        "devices": [{"kind": "gpu", "count": 1, "attributes": {"a": own, "b": value}}],
    });
    let group = json!({"name": "g", "resources": {"gpu": 1}});
    let mut job = json!({"id": "j", "groups": [group]});
    match usize::from(choice) % (OTHER_CHOICES + OPERATORS.len()) {
        0 => read_amount(value),
        1 => read_duration(value),
        2 => {
            job["datacenters"] = json!([value]);
            schedule(json!({"id": "n", "datacenter": own}), job);
        }
        3 => {
            job["groups"][0]["apart_from"] = json!([{"selector": value, "within": attribute}]);
            job["groups"][0]["labels"] = json!({"a": own});
            schedule(node, job);
        }
        4 => {
            job["constraints"] =
                json!([{"attribute": "${device.attr.a}", "operator": ">=", "value": value}]);
            schedule(node, job);
        }
        other => {
            let operator = OPERATORS[other - OTHER_CHOICES];
            job["constraints"] =
                json!([{"attribute": attribute, "operator": operator, "value": value}]);
            schedule(node, job);
        }
    }
});

fn read_amount(text: &str) {
    let amount = Quantity::Text(Box::new(text.into()));
    for resource in ["cpu", "memory", "gpu"] {
        let [down, up] = [Rounding::Down, Rounding::Up]
            .map(|round| amount.thousandths(resource, round, MAX_TOTAL));
        if let (Ok(down), Ok(up)) = (down, up) {
            assert!(0 <= down && down <= up && up <= MAX_TOTAL * 1000);
        }
    }
}

fn read_duration(text: &str) {
    if let Ok(Seconds(seconds)) = Quantity::Text(Box::new(text.into())).try_into() {
        assert!(seconds.is_finite() && seconds >= 0.0);
    }
}

fn schedule(node: Value, job: Value) {
    let (Ok(node), Ok(job)) = (from_value(node), from_value(job)) else {
        return;
    };
    let mut go_on = |_| true;
    let progress = &mut Progress::new(&mut go_on);
    let now = Now::Caller(0.0);
    let mut cluster = Cluster::new(Tuning::default());
    if cluster
        .add_nodes(vec![Arc::new(node)], now, progress)
        .is_ok()
        && cluster.submit(vec![job], now, progress).is_ok()
    {
        let plan = cluster
            .schedule(now, false, progress)
            .expect("a round runs");
        if plan.waiting > 0 {
            cluster
                .explain("j", None, progress)
                .expect("the job is known");
        }
    }
}
