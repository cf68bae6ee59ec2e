//! Runs each query of the Grafana dashboard in a Prometheus that scrapes the daemon.

use std::fs::{self, File};
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use watchdog_tests::MIB;

use crate::machine::{DATA, LOGS, Machine};
use crate::scenarios::health::{ADDRESS, get};
use crate::scenarios::runaway::canary_is_caught;
use crate::stage::{Spec, Stage};

const DASHBOARD: &str = include_str!("../../../../../../watchdog/packaging/dashboard.json");
const PROMETHEUS: &str = "127.0.0.1:9090";

struct Prometheus(Child);

impl Prometheus {
    fn start() -> Result<Self> {
        let file = format!("{LOGS}/prometheus.yml");
        let job = format!(
            "job_name: node, scrape_interval: 1s, static_configs: [targets: ['{ADDRESS}']]"
        );
        fs::write(&file, format!("scrape_configs: [{{{job}}}]"))?;
        let mut server = Command::new("prometheus");
        server.args(["--config.file", &file, "--web.listen-address", PROMETHEUS]);
        server.args(["--storage.tsdb.path", &format!("{DATA}/prometheus")]);
        Ok(Self(server.stderr(File::create(format!("{LOGS}/prometheus.log"))?).spawn()?))
    }

    /// The value of each series. Grafana's variables stand for every node, and an hour.
    fn query(&self, expression: &str) -> Result<Vec<f64>> {
        let expression = expression.replace("$instance", ".+").replace("$__range", "1h");
        let escaped: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let answer = get(PROMETHEUS, &format!("/api/v1/query?query={escaped}"))?;
        let answer: Value = serde_json::from_str(&answer)?;
        ensure!(answer["warnings"].is_null(), "{expression}: {answer}");
        let series = answer["data"]["result"].as_array().into_iter().flatten();
        series.map(|it| Ok(it["value"][1].as_str().context("no value")?.parse()?)).collect()
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

pub fn in_prometheus(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, &format!("metrics.listen = '{ADDRESS}'"))?;
    let prometheus = Prometheus::start()?;
    stage.start(&Spec::new("job", "append:100 work"))?;
    let scrapes = "count_over_time(condor_watchdog_guarding[1h]) >= 8";
    stage
        .ask_until("it scrapes", || Ok(prometheus.query(scrapes).is_ok_and(|it| !it.is_empty())))?;
    canary_is_caught(&mut stage)?;
    let is_over = "min_over_time(sum(condor_watchdog_verdicts_total)[3s:1s]) == 1";
    stage.ask_until("it has the verdict", || Ok(!prometheus.query(is_over)?.is_empty()))?;

    let dashboard: Value = serde_json::from_str(DASHBOARD)?;
    let (free, mut queries) = (stage.headroom()?.disk as f64, 0);
    for panel in dashboard["panels"].as_array().context("no panels")? {
        for target in panel["targets"].as_array().context("no queries")? {
            let values = prometheus.query(target["expr"].as_str().context("no query")?)?;
            let most = values.iter().copied().fold(f64::NAN, f64::max);
            let is_right = match (panel["title"].as_str(), target["refId"] == "A") {
                (Some("Guarding" | "Verdicts" | "Jobs"), _) => most == 1.0,
                (Some("Observing" | "Not guarding" | "Nodes that need a look"), _) => most == 0.0,
                (Some("Disk headroom"), true) => (most - free).abs() < MIB as f64,
                (Some("Use against request"), _) => (2.0..2.1).contains(&most),
                _ => most.is_finite(),
            };
            ensure!(is_right, "{} gives {values:?} for {}", panel["title"], target["expr"]);
            queries += 1;
        }
    }
    let nodes = dashboard["templating"]["list"][1]["query"].as_str();
    let nodes =
        nodes.and_then(|it| it.strip_prefix("label_values(")?.strip_suffix(')')?.split_once(", "));
    let (metric, label) = nodes.context("no list of nodes")?;
    let nodes = get(PROMETHEUS, &format!("/api/v1/label/{label}/values?match[]={metric}"))?;
    ensure!(nodes.contains(ADDRESS), "the list of nodes is {nodes}");
    stage.note(format!("{queries} queries"));
    Ok(())
}
