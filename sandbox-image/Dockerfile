# The default sandbox. The classic builder reads this file, so it uses no BuildKit syntax.
ARG BASE=debian:trixie-slim
FROM ${BASE}

RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      bc ca-certificates curl file g++ gcc git git-lfs iproute2 jq less libc6-dev libssl-dev lsof \
      make patch pkg-config procps python-is-python3 python3 python3-dev python3-pip python3-venv \
      ripgrep sqlite3 tzdata unzip wget xxd xz-utils zip \
 && rm -rf /var/lib/apt/lists/*

# The container is disposable, so there is no system Python to protect from pip.
ENV PIP_BREAK_SYSTEM_PACKAGES=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

COPY requirements.txt /tmp/requirements.txt
RUN pip install --no-cache-dir -r /tmp/requirements.txt && rm /tmp/requirements.txt
