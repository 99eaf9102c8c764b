//! What the API server makes of an NcclProfile.

use anyhow::Result;
use ncclscope_e2e::{Run, in_checkout};
use serde_json::{Value, json};

use crate::installation::shared;
use crate::tenant::{Tenant, condition, profile};

#[test]
fn a_profile_needs_no_spec_and_shows_its_defaults() -> Result<()> {
    let mut bare = profile(Value::Null);
    bare.as_object_mut().unwrap().remove("spec");
    let stored = Tenant::new(shared(), "defaults")?.create(&bare, &[])?;
    let detection = json!({
        "links": {"slowBelowPercent": 80, "slowFor": "10s"},
        "stragglers": {"enabled": true, "lateByPercent": 5, "slowFor": "10s"},
        "slowdowns": {"enabled": true},
        "stalls": {"enabled": true, "after": "1m"},
    });
    assert_eq!(stored["spec"]["detection"], detection);
    assert_eq!(stored["spec"]["keepFinishedJobs"], "24h");
    assert_eq!(stored["status"], json!({"observedGeneration": -1}), "kstatus would take it for done");
    Ok(())
}

#[test]
fn the_manuals_example_is_accepted_without_a_warning_and_is_ready() -> Result<()> {
    let manual = std::fs::read_to_string(in_checkout("docs/profile.md"))?;
    let example = manual.split("```yaml\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    let tenant = Tenant::new(shared(), "example")?;
    tenant.kubectl(&["apply", "--filename=-", "--warnings-as-errors"]).run_with(example)?;
    tenant.status_when("it is ready", |status| condition(status, "Ready")["status"] == "True").map(drop)
}

#[test]
fn nvtx_is_a_switch_or_a_section() -> Result<()> {
    let tenant = Tenant::new(shared(), "nvtx")?;
    tenant.try_out(&profile(json!({"nvtx": {"enabled": true}})))?;
    assert_eq!(tenant.create(&profile(json!({"nvtx": true})), &[])?["spec"]["nvtx"], true);
    tenant.status_when("it is ready", |status| condition(status, "Ready")["status"] == "True").map(drop)
}

#[test]
fn a_bad_value_is_refused_with_its_field_and_the_fix() -> Result<()> {
    let tenant = Tenant::new(shared(), "bad-values")?;
    let slow_for = |text| json!({"detection": {"links": {"slowFor": text}}});
    let rate = |text| json!({"detection": {"links": {"expected": [{"ratePerGPU": text}]}}});
    let variable = |name| json!({"env": [{"name": name, "value": "x"}]});
    let in_nothing = json!({"podSelector": {"matchExpressions": [{"key": "team", "operator": "In"}]}});
    for (spec, field, fix) in [
        (slow_for("0s"), "spec.detection.links.slowFor", "must be from 1s to 1h"),
        (slow_for("ten"), "spec.detection.links.slowFor", "as in 1m30s"),
        (rate("400"), "expected[0].ratePerGPU", "tells bits from bytes"),
        (rate("50GB"), "expected[0].ratePerGPU", "50GB/s for bytes"),
        (rate("0.0G"), "expected[0].ratePerGPU", "above zero"),
        (slow_for("1M"), "spec.detection.links.slowFor", "units of d, h, m or s"),
        (json!({"keepFinishedJobs": "90d 1s"}), "spec.keepFinishedJobs", "must be from 0s to 2160h"),
        (json!({"mode": "Paused"}), "spec.mode", r#""Active", "DryRun", "Off""#),
        (json!({"mode": true}), "spec.mode", r#""Active", "DryRun", "Off""#),
        (json!({"jobPercent": 101}), "spec.jobPercent", "must be from 0 to 100"),
        (json!({"detection": {"links": {"slowBelowPercent": 100}}}), "slowBelowPercent", "99"),
        (json!({"detail": "links"}), "spec.detail", r#""Links", "Operations""#),
        (variable("LD_PRELOAD"), "spec.env[0].name", "set it in the pod"),
        (variable("NCCL_PROFILER_PLUGIN"), "spec.env[0].name", "remove it"),
        (in_nothing, "spec.podSelector.matchExpressions[0]", "need values"),
        (
            json!({"otlp": {"endpoint": "grpc://c:4317"}}),
            "spec.otlp.endpoint",
            "such as http://collector:4318",
        ),
        (json!({"otlp": {"endpoint": "https://me:secret@c"}}), "spec.otlp.endpoint", "no user or password"),
        (json!({"grafana": {"folder": "../etc"}}), "spec.grafana.folder", "no slash"),
        (json!({"grafana": {"folder": r"a\b"}}), "spec.grafana.folder", "no slash"),
    ] {
        let error = tenant.try_out(&profile(spec)).unwrap_err().to_string();
        assert!(error.contains(field) && error.contains(fix), "{error}");
    }
    Ok(())
}

#[test]
fn what_the_api_server_accepts_the_operator_can_read() -> Result<()> {
    let rates =
        ["400G", "400Gbps", "400 Gbit/s", "50GB/s", " 0.001 M ", "999999TB/s", "46.5GiB/s", "100gbps"];
    let mut expected = rates.map(|rate| json!({"ratePerGPU": rate}));
    expected[0]["nodeSelector"] = json!({"matchLabels": {"pool": "new"}});
    let status = Tenant::new(shared(), "edge-values")?.apply_profile(json!({
        "priority": i32::MIN,
        "keepFinishedJobs": "0h0m7776000s",
        "detection": {"links": {"slowFor": "0059m60s", "expected": expected}, "stalls": {"after": "1d"}, "stragglers": {"slowFor": "1 min 30 sec"}},
        "prometheus": {"interval": "1.5m"},
        "agent": {"resources": {"limits": {"cpu": 1, "memory": "129e6"}, "requests": {"cpu": ".5"}}},
        "grafana": {"folder": "Équipe 7: GPU"},
    }))?;
    assert_eq!(condition(&status, "Ready")["status"], "True", "{status:#}");
    assert_eq!(condition(&status, "RatesApplied")["status"], "True");
    Ok(())
}
