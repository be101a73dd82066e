"""Runs in smolagents' own environment. It takes a job as JSON, and prints the outcome last."""

import json
import os
import socket
import sys
import threading
from typing import Any

import docker
import requests
from smolagents import ActionStep, AgentGenerationError, AgentLogger, CodeAgent, OpenAIModel
from smolagents.local_python_executor import CodeOutput
from smolagents.models import ChatMessage, MessageRole
from smolagents.remote_executors import DockerExecutor

NETWORK = "codeact-eval"


class Kernel(DockerExecutor):
    """smolagents' own sandbox, with the time limit on actions that it lacks."""

    def __init__(self, job: dict[str, Any]) -> None:
        self._seconds = job["action_seconds"]
        container = {
            "volumes": [f"{job['folder']}:/workspace"],
            "working_dir": "/workspace",
            "user": f"{os.getuid()}:{os.getgid()}",
            "environment": {"HOME": "/tmp"},
            "labels": [job["label"]],
            "network": network_without_way_out(),
            "cap_drop": ["ALL"],
            "security_opt": ["no-new-privileges"],
            "mem_limit": "4g",
        }
        image = {"image_name": job["image"], "build_new_image": False}
        super().__init__(
            [], AgentLogger(), port=free_port(), container_run_kwargs=container, **image
        )
        self.installed_packages += ["numpy", "PIL"]  # the image has them

    def __call__(self, code_action: str) -> CodeOutput:
        interrupt = self.ws_url.replace("ws:", "http:").replace("/channels?", "/interrupt?")
        deadline = threading.Timer(self._seconds, requests.post, [interrupt])
        deadline.start()
        try:
            return super().__call__(code_action)
        finally:
            deadline.cancel()


class Agent(CodeAgent):
    def provide_final_answer(self, task: str) -> ChatMessage:
        """A summary after the last step is no answer, and takes the small model minutes."""
        return ChatMessage(MessageRole.ASSISTANT, "")


def network_without_way_out() -> str:
    """The agent reaches its kernel through a port, so the container must have some network."""
    networks = docker.from_env().networks
    if NETWORK not in (network.name for network in networks.list()):
        networks.create(
            NETWORK, options={"com.docker.network.bridge.enable_ip_masquerade": "false"}
        )
    return NETWORK


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def main(job: dict[str, Any]) -> None:
    model = OpenAIModel(
        job["model"], job["address"], temperature=job["temperature"], max_tokens=job["reply_tokens"]
    )
    agent = Agent(
        [], model, additional_authorized_imports=["*"], executor=Kernel(job), max_steps=job["steps"]
    )
    try:
        run = agent.run(job["task"], return_full_result=True)
        answer = str(run.output) if run.state == "success" else None
    except AgentGenerationError as error:
        if "context" not in str(error):  # a full window is a limit, and all else is a failure
            raise
        answer = None

    steps = sum(isinstance(step, ActionStep) for step in agent.memory.steps)
    tokens = agent.monitor.get_total_token_counts()
    outcome = {
        "status": "limit" if answer is None else "answered",
        "answer": answer,
        "steps": min(steps, job["steps"]),  # it records the summary after the limit as one more
        "input_tokens": tokens.input_tokens,
        "output_tokens": tokens.output_tokens,
    }
    print(json.dumps(outcome))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
