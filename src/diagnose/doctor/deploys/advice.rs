//! Decides what a workload lacks of the settings in docs/deploys.md, and the patch that gives them.

use k8s_openapi::api::core::v1::{Container, LifecycleHandler, PodSpec};
use serde::Serialize;
use serde_json::{Value, json};

/// As the chart's policy sleeps by default.
const ADVISED_SECONDS: i64 = 15;
/// The least that its sizing can give. Anything from here on may have been measured.
const LEAST_SECONDS: i64 = 10;
const DEFAULT_GRACE_SECONDS: i64 = 30;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Advice {
    /// The names of the settings that are missing or too short.
    pub lacks: Vec<&'static str>,
    /// A strategic merge patch.
    pub patch: Value,
}

/// `targets` are the target ports of the exported Services that select these pods. If they are
/// `covered`, the admission policy adds the hooks that are missing. `can_sleep` is whether the cluster
/// has the `sleep` action.
pub(crate) fn advise(
    pod: &PodSpec,
    targets: &[&str],
    covered: bool,
    can_sleep: bool,
) -> Option<Advice> {
    let (mut lacks, mut patch) = (Vec::new(), json!({}));
    let (mut containers, mut longest_sleep) = (Vec::new(), 0);
    for container in serving(pod, targets) {
        let hook = hook_of(container);
        if covered && hook.is_none() {
            continue;
        }
        let mut seconds = hook.map_or(Some(0), sleep_seconds);
        if seconds.is_some_and(|seconds| seconds < LEAST_SECONDS) {
            seconds = Some(ADVISED_SECONDS);
            // The kind of action stays, since a hook takes only one.
            let hook = match hook.map_or(can_sleep, |hook| hook.sleep.is_some()) {
                true => json!({"sleep": {"seconds": ADVISED_SECONDS}}),
                false => json!({"exec": {"command": ["sleep", ADVISED_SECONDS.to_string()]}}),
            };
            containers.push(json!({"name": container.name, "lifecycle": {"preStop": hook}}));
        }
        longest_sleep = longest_sleep.max(seconds.unwrap_or(LEAST_SECONDS));
    }
    if !containers.is_empty() {
        lacks.push("preStop");
        patch["spec"]["template"]["spec"]["containers"] = containers.into();
    }
    let grace = pod.termination_grace_period_seconds;
    if longest_sleep > 0 && grace.unwrap_or(DEFAULT_GRACE_SECONDS) <= longest_sleep {
        const GRACE: &str = "terminationGracePeriodSeconds";
        lacks.push(GRACE);
        let enough = longest_sleep.saturating_add(DEFAULT_GRACE_SECONDS);
        patch["spec"]["template"]["spec"][GRACE] = enough.into();
    }
    (!lacks.is_empty()).then_some(Advice { lacks, patch })
}

fn hook_of(container: &Container) -> Option<&LifecycleHandler> {
    container.lifecycle.as_ref()?.pre_stop.as_ref()
}

pub(crate) fn lacks_hook(pod: &PodSpec, targets: &[&str]) -> bool {
    (serving(pod, targets).into_iter()).any(|container| hook_of(container).is_none())
}

/// The containers that declare a target port. Declaring is optional, so without one it is all.
fn serving<'a>(pod: &'a PodSpec, targets: &[&str]) -> Vec<&'a Container> {
    let declares = |container: &&Container| {
        container.ports.iter().flatten().any(|port| {
            let is_it = |target: &&str| {
                port.name.as_deref() == Some(target) || target.parse() == Ok(port.container_port)
            };
            targets.iter().any(is_it)
        })
    };
    let declaring: Vec<_> = pod.containers.iter().filter(declares).collect();
    if declaring.is_empty() {
        pod.containers.iter().collect()
    } else {
        declaring
    }
}

/// `None` for a hook that does more than sleep, which is trusted and never replaced.
fn sleep_seconds(hook: &LifecycleHandler) -> Option<i64> {
    if let Some(sleep) = &hook.sleep {
        return Some(sleep.seconds);
    }
    let command = hook.exec.as_ref()?.command.as_ref()?.join(" ");
    let words: Vec<_> = command.split_whitespace().collect();
    match words[..] {
        [program, seconds] | [_, "-c", program, seconds]
            if program.rsplit('/').next() == Some("sleep") =>
        {
            seconds.trim_end_matches('s').parse().ok()
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_setting_is_judged_by_itself() {
        let sleep = |seconds: i64| json!({"sleep": {"seconds": seconds}});
        let exec = |script: &str| json!({"exec": {"command": ["/bin/sh", "-c", script]}});
        for (hook, covered, grace, expected) in [
            (sleep(30), false, Some(60), ""),
            (sleep(15), false, None, ""),
            (exec("sleep 20s"), false, None, ""),
            (exec("nginx -s quit"), false, None, ""),
            (sleep(30), true, None, "terminationGracePeriodSeconds"),
            (exec("/bin/sleep 5"), true, Some(60), "preStop"),
            (Value::Null, false, None, "preStop"),
            (
                Value::Null,
                false,
                Some(0),
                "preStop terminationGracePeriodSeconds",
            ),
            (Value::Null, true, Some(0), ""),
        ] {
            let containers = json!([{"name": "web", "lifecycle": {"preStop": hook}}]);
            let pod = json!({"terminationGracePeriodSeconds": grace, "containers": containers});
            let advice = advise(&serde_json::from_value(pod).unwrap(), &[], covered, true);
            let lacks = advice.map(|advice| advice.lacks.join(" "));
            assert_eq!(lacks.unwrap_or_default(), expected, "{hook}");
        }
    }

    #[test]
    fn only_the_serving_container_is_patched_and_an_old_cluster_gets_a_command() {
        let web = json!({"name": "web", "ports": [{"name": "http", "containerPort": 8080}]});
        let pod =
            json!({"terminationGracePeriodSeconds": 60, "containers": [{"name": "logs"}, web]});
        let (pod, targets) = (serde_json::from_value(pod).unwrap(), ["8080"]);
        let patch = advise(&pod, &targets, false, false).unwrap().patch;
        let hook = json!({"exec": {"command": ["sleep", "15"]}});
        let containers = json!([{"name": "web", "lifecycle": {"preStop": hook}}]);
        assert_eq!(
            patch,
            json!({"spec": {"template": {"spec": {"containers": containers}}}})
        );
    }
}
