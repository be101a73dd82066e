"""Runs in smolagents' own environment. Arguments: TASK API_BASE openai|litellm [IMAGE]."""

import socket
import sys

from smolagents import CodeAgent, LiteLLMModel, OpenAIModel


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def main(task: str, api_base: str, client: str, image: str = "") -> None:
    if client == "litellm":
        model = LiteLLMModel("hosted_vllm/scripted", api_base, "none")
    else:
        model = OpenAIModel("scripted", api_base, "none")
    sandbox = {}
    if image:
        container = {"image_name": image, "build_new_image": False, "port": free_port()}
        sandbox = {"executor_type": "docker", "executor_kwargs": container}
    with CodeAgent([], model, max_steps=30, **sandbox) as agent:
        if image:  # the image has them, which spares smolagents a `pip install` in every run
            agent.python_executor.installed_packages += ["numpy", "PIL"]
        agent.run(task)


if __name__ == "__main__":
    main(*sys.argv[1:])
