"""The Kubernetes back end: one pod, which ends when its stdin closes."""

import asyncio
import contextlib
import dataclasses
import hashlib
import json
import os
import secrets
import selectors
import threading
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any

from kubernetes import client, stream
from kubernetes import config as kubeconfig

from codeact_cli.config.sections import SandboxConfig
from codeact_cli.core import home
from codeact_cli.core.errors import SandboxError
from codeact_cli.core.events import Notice, Sink, Working
from codeact_cli.core.records import Finding
from codeact_cli.core.text import one_line
from codeact_cli.core.threads import in_thread
from codeact_cli.sandbox.backends import Backend, GuestProcess
from codeact_cli.sandbox.backends.attachment import Attachment
from codeact_cli.sandbox.backends.kubernetes import reachability
from codeact_cli.sandbox.backends.kubernetes.manifests import (
    DENY_ALL,
    POLICY,
    job_manifest,
    pod_manifest,
)
from codeact_cli.sandbox.image_sources import default_tag
from codeact_cli.sandbox.mounts import Mount
from codeact_cli.sandbox.recipe import Layer

_STDIN = b"\0"
_TIME_TO_START = 300
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_PATIENT: dict[str, Any] = {"_request_timeout": 20}
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_PROOF_LASTS = 30 * 24 * 3600
_RIGHTS = {
    ("", "pods", ""): ("create", "list", "deletecollection"),
    ("", "pods", "attach"): ("get",),
    ("batch", "jobs", ""): ("create", "delete"),
}
_VERDICTS: dict[bool | None, str] = {
    True: "the cluster enforces the policy: a sandbox could not reach a pod that another could",
    False: "The cluster does not close a sandbox's network: one reached another pod. Use a "
    "network plug-in that enforces NetworkPolicy, and let no other policy admit codeact's pods.",
    None: "Whether the cluster closes a sandbox's network is unknown, since pods in this "
    "namespace cannot reach each other anyway. See that no policy lets codeact's pods out.",
}


class PodStream(Attachment):
    """One thread copies both ways, since a TLS connection must not be used by two at once."""

    def __init__(self, attached: Any) -> None:
        super().__init__()
        self._attached = attached  # its socket closes if this is collected
        self._websocket = attached.sock
        threading.Thread(target=self._copy, daemon=True).start()

    def _copy(self) -> None:
        remote = self._websocket.sock
        # The websocket library's errors have no base in common with those of sockets.
        with (
            contextlib.suppress(Exception),
            self._inner,
            remote,
            selectors.DefaultSelector() as waiting,
        ):
            waiting.register(remote, selectors.EVENT_READ, self._copy_output)
            waiting.register(self._inner, selectors.EVENT_READ, self._copy_input)
            while True:
                # TLS may hold data that it has decrypted, of which the selector knows nothing.
                while hasattr(remote, "pending") and remote.pending():
                    self._copy_output()
                for key, _ in waiting.select():
                    key.data()

    def _copy_input(self) -> None:
        self._websocket.send_binary(_STDIN + self._take_input())

    def _copy_output(self) -> None:
        _, data = self._websocket.recv_data(control_frame=True)
        if not self._websocket.connected:
            raise EOFError
        if data:
            self._deliver(data[0], data[1:])


class KubernetesBackend(Backend):
    mounts_workspace = False
    heartbeat_timeout = 60

    def __init__(self, config: SandboxConfig, layers: list[Layer], emit: Sink) -> None:
        self._config = config
        self._emit = emit
        self.image = config.image or default_tag()
        self.has_network = config.network == "full"
        self._configuration, self._namespace = _log_in(config)
        api = client.ApiClient(self._configuration)
        self._pods, self._jobs = client.CoreV1Api(api), client.BatchV1Api(api)
        if not self.has_network:
            self._deny_network(client.NetworkingV1Api(api))
        which = hashlib.sha256(f"{self._configuration.host} {self._namespace}".encode())
        self._proof = f"closed-networks/{which.hexdigest()}"  # in the cache, once `probe` has one
        self.closes_network = False
        with contextlib.suppress(OSError):
            age = time.time() - (home.cache_folder() / self._proof).stat().st_mtime
            self.closes_network = age < _PROOF_LASTS
        if not (self.has_network or self.closes_network):
            doubt = "The sandbox's network may be open, as not every cluster enforces its policy."
            emit(Notice(f"{doubt} `codeact doctor --sandbox kubernetes` finds out."))

    async def start(self, python_source: str, mounts: list[Mount]) -> GuestProcess:
        name = f"codeact-{secrets.token_hex(5)}"
        creating = in_thread(
            self._create, pod_manifest(name, self.image, python_source, self._config)
        )
        try:
            await asyncio.shield(creating)
            attached = await in_thread(self._attach, await self._await_pod(name))
        except BaseException:
            await asyncio.wait([creating])
            await in_thread(self._remove, name)
            raise
        return await attached.as_process(
            remove=lambda: in_thread(self._remove, name),
            fate=lambda: in_thread(self._fate, name),
        )

    @classmethod
    def examine(cls, config: SandboxConfig) -> Iterator[Finding]:
        configuration, namespace = _log_in(config)
        api = client.ApiClient(configuration)
        with _explained("describe itself", "Check the kubeconfig, and that the cluster runs."):
            version = client.VersionApi(api).get_code(**_PATIENT).git_version
            lacking = list(_lacking_rights(client.AuthorizationV1Api(api), namespace))
        if lacking:
            raise SandboxError(
                f"In the namespace {namespace} you may not {', '.join(lacking)}. "
                "Ask for a role that allows it, or choose another --namespace."
            )
        where = f"at {configuration.host}, in the namespace {namespace}"
        yield Finding("engine", "ok", f"Kubernetes {version} {where}")

    async def probe(self) -> AsyncIterator[Finding]:
        if self.has_network:
            return
        opened = dataclasses.replace(self._config, network="full")
        is_closed = await reachability.is_closed(self, KubernetesBackend(opened, [], self._emit))
        with contextlib.suppress(OSError):
            if is_closed:
                home.write_cached(self._proof, "")
            else:
                (home.cache_folder() / self._proof).unlink()
        yield Finding("network", "ok" if is_closed else "warning", _VERDICTS[is_closed])

    def _deny_network(self, api: Any) -> None:
        with _explained("create the deny-all NetworkPolicy"):
            try:
                api.read_namespaced_network_policy(POLICY, self._namespace, **_PATIENT)
            except client.ApiException:
                try:
                    api.create_namespaced_network_policy(self._namespace, DENY_ALL, **_PATIENT)
                except client.ApiException as error:
                    if error.status != 409:  # another sandbox has just made it
                        raise

    def _create(self, pod: dict[str, Any]) -> None:
        with _explained("create the pod"):
            # A job would retry in silence what the cluster refuses, such as a full quota.
            self._pods.create_namespaced_pod(self._namespace, pod, dry_run="All", **_PATIENT)
            self._jobs.create_namespaced_job(self._namespace, job_manifest(pod), **_PATIENT)

    async def _await_pod(self, job: str) -> str:
        deadline, state = time.monotonic() + _TIME_TO_START, "it has no pod"
        while time.monotonic() < deadline:
            if pod := await in_thread(self._pod_of, job):
                if pod["status"].get("phase") == "Running":
                    return str(pod["metadata"]["name"])
                state = _state_of(pod)
                if state.startswith(_PULL_FAILURES):
                    remedy = (
                        "Push the image where the cluster can pull it, and name it with --image."
                    )
                    raise SandboxError(f"The cluster cannot pull {self.image}: {state}. {remedy}")
                if pod["status"].get("phase") != "Pending":
                    raise SandboxError(f"The pod ended at once: {state}. {self.remedy}")
            self._emit(Working(f"Waiting for the pod: {state}"))
            await asyncio.sleep(0.2)
        raise SandboxError(
            f"The pod did not start in {_TIME_TO_START} s: {state}. Check the cluster."
        )

    def _attach(self, pod: str) -> PodStream:
        api = client.CoreV1Api(client.ApiClient(self._configuration))  # `stream` patches it
        streams = dict.fromkeys(("stdin", "stdout", "stderr", "binary"), True)
        with _explained("attach to the pod", self.remedy):
            attach = api.connect_get_namespaced_pod_attach
            attached = stream.stream(
                attach, pod, self._namespace, _preload_content=False, **streams
            )
        return PodStream(attached)

    def _pod_of(self, job: str) -> Any:
        with _explained("look at the pod"):
            found = self._pods.list_namespaced_pod(
                self._namespace, label_selector=f"job-name={job}", **_PATIENT
            )
        return next(map(self._pods.api_client.sanitize_for_serialization, found.items), None)

    def _fate(self, job: str) -> str:
        with contextlib.suppress(SandboxError):
            pod = self._pod_of(job)
            return _state_of(pod) if pod else "its pod was evicted or deleted"
        return "the cluster does not answer"

    def _remove(self, job: str) -> None:
        with contextlib.suppress(SandboxError), _explained("remove the pod"):
            self._jobs.delete_namespaced_job(
                job, self._namespace, propagation_policy="Background", **_PATIENT
            )
            self._pods.delete_collection_namespaced_pod(
                self._namespace,
                label_selector=f"job-name={job}",
                grace_period_seconds=0,
                **_PATIENT,
            )


def _log_in(config: SandboxConfig) -> tuple[Any, str]:
    """Log in by a kubeconfig, or else as the pod that codeact runs in.

    Return the configuration and the namespace.
    """
    configuration = client.Configuration(retries=0)
    with _explained("load a kubeconfig", "Point KUBECONFIG at one."):
        try:
            kubeconfig.load_kube_config(client_configuration=configuration)
            own = kubeconfig.list_kube_config_contexts()[1]["context"].get("namespace", "default")
        except kubeconfig.ConfigException:
            if "KUBERNETES_SERVICE_HOST" not in os.environ or os.environ.get("KUBECONFIG"):
                raise
            kubeconfig.load_incluster_config(client_configuration=configuration)
            own = _OWN_NAMESPACE.read_text().strip()
    return configuration, config.namespace or own


def _lacking_rights(api: Any, namespace: str) -> Iterator[str]:
    for (group, resource, part), verbs in _RIGHTS.items():
        for verb in verbs:
            wanted = {"group": group, "resource": resource, "subresource": part, "verb": verb}
            review = {"spec": {"resourceAttributes": {"namespace": namespace, **wanted}}}
            if not api.create_self_subject_access_review(review, **_PATIENT).status.allowed:
                yield f"{verb} {resource}/{part}".rstrip("/")


def _state_of(pod: dict[str, Any]) -> str:
    status = pod["status"]
    conditions = status.get("conditions", [])
    telling = [
        status,
        *(each for each in conditions if each["type"] == "DisruptionTarget"),
        *(
            state
            for each in status.get("containerStatuses", [])
            for state in each["state"].values()
        ),
        *(each for each in conditions if each["status"] == "False"),
    ]
    said = next((each for each in telling if each.get("reason")), {"reason": status.get("phase")})
    return one_line(f"{said['reason']} {said.get('message', '')}", 300).rstrip(".")


@contextlib.contextmanager
def _explained(
    doing: str, remedy: str = "Check the cluster, --namespace and your rights."
) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client lets several libraries' errors through
        cause = str(error)
        with contextlib.suppress(Exception):
            cause = json.loads(error.body)["message"]  # type: ignore[attr-defined]
        if "exceeded quota" in cause:
            remedy = "Raise the quota, or lower --jobs, --memory or --cpus."
        raise SandboxError(
            f"Kubernetes could not {doing}: {one_line(cause, 300).rstrip('.')}. {remedy}"
        ) from None
