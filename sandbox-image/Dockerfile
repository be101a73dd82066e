# The default sandbox. The classic builder reads this file, so it uses no BuildKit syntax.
# Some engines walk the whole image after each instruction, so the one that adds most comes last.
ARG BASE=debian:trixie-slim
FROM ${BASE}
LABEL codeact=image

# The container is disposable, so there is no system Python to protect from pip.
ENV PIP_BREAK_SYSTEM_PACKAGES=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

COPY requirements.txt /tmp/requirements.txt

# Manuals, translations, the static libpython and gcc's lto-dump are never unpacked. lto1 stays, as
# many builds pass -flto. A failed build is thrown away, so dpkg need not wait for the disk.
RUN printf '%s\n' force-unsafe-io \
      'path-exclude=/usr/share/doc/*' 'path-include=/usr/share/doc/*/copyright' \
      'path-exclude=/usr/share/info/*' 'path-exclude=/usr/share/man/*/*' \
      'path-exclude=/usr/share/locale/*/*' 'path-exclude=/usr/bin/*lto-dump*' \
      'path-exclude=/usr/lib/*/libpython3*.a' >/etc/dpkg/dpkg.cfg.d/codeact \
 && apt-get update -o Acquire::Languages=none \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      -o Acquire::Languages=none \
      bc ca-certificates curl file g++ gcc git git-lfs iproute2 jq less libc6-dev libssl-dev lsof \
      make patch pkg-config procps python-is-python3 python3 python3-dev python3-pip python3-venv \
      ripgrep sqlite3 tzdata unzip wget xxd xz-utils zip \
 && pip install --no-cache-dir -r /tmp/requirements.txt \
 && apt-get clean \
 && rm -rf /var/lib/apt/lists/* /etc/dpkg/dpkg.cfg.d/codeact /tmp/requirements.txt \
 && echo "saving the image, which is the last part"
