"""What is particular to Kubernetes. `make test-kubernetes` runs this; `make test` does not."""

import secrets

import pytest
from kubernetes import client, config

from tests.harness import assert_clear_failure, eventually, of_type
from tests.scripted import Say, bash


@pytest.fixture
def api(cli):
    config.load_kube_config()
    api, namespace = client.CoreV1Api(), f"codeact-test-{secrets.token_hex(3)}"
    api.create_namespace({"metadata": {"name": namespace}})
    eventually(lambda: api.list_namespaced_service_account(namespace).items)
    cli.environment.update(CODEACT_SANDBOX="kubernetes", CODEACT_NAMESPACE=namespace)
    api.namespace, api.pods = namespace, lambda: api.list_namespaced_pod(namespace).items
    yield api
    api.delete_namespace(namespace)


def test_the_pod_is_locked_down_and_goes_when_codeact_is_killed(cli, api):
    cli.model.script = [bash("id -u; ls /var/run/secrets"), Say("a", finish="stall")]
    with cli.start("run", "task") as process:
        eventually(lambda: len(cli.model.requests) == 2)
        (pod,) = api.pods()
        process.kill()
    uid, missing = cli.model.last_told().splitlines()[1:3]
    assert (int(uid) > 0, "No such file" in missing) == (True, True)
    assert pod.spec.active_deadline_seconds
    (policy,) = client.NetworkingV1Api().list_namespaced_network_policy(api.namespace).items
    assert policy.spec.pod_selector.match_labels.items() <= pod.metadata.labels.items()
    eventually(lambda: not api.pods(), 100)


def test_an_eviction_is_named_and_the_work_goes_on(cli, api):
    def evict(_):
        name = api.pods()[0].metadata.name
        api.create_namespaced_pod_eviction(name, api.namespace, {"metadata": {"name": name}})
        return bash("sleep 60")

    seen = cli.events(bash("echo kept > f"), evict, bash("cat f"), "ok")
    assert "evict" in of_type(seen, "notice")[0]["text"].lower()
    assert of_type(seen, "observation")[-1]["output"] == "kept\n"


def test_an_image_that_cannot_be_pulled(cli, api):
    assert_clear_failure(
        cli.run(flags=["--image", "registry.invalid/none:1"]), 4, "cannot pull", "--image"
    )
    eventually(lambda: not api.pods())


def test_a_full_quota(cli, api):
    quota = {"metadata": {"name": "none"}, "spec": {"hard": {"pods": "0"}}}
    api.create_namespaced_resource_quota(api.namespace, quota)
    eventually(lambda: api.read_namespaced_resource_quota("none", api.namespace).status.used)
    assert_clear_failure(cli.run(), 4, "exceeded quota", "Raise the quota")
