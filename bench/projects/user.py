"""The user who launches codeact: a home folder, with settings for the stand-ins that are needed."""

import os
import ssl
from pathlib import Path

import trustme

from bench.projects import registries
from bench.projects.corpus import LISTED
from bench.projects.registries.registry import Registry


class User:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.stand_ins: dict[str, Registry] = {}
        self._authority = trustme.CA()
        home.mkdir()
        trusted = Path(ssl.get_default_verify_paths().cafile).read_bytes()
        (authorities := home / "trusted.pem").write_bytes(
            trusted + self._authority.cert_pem.bytes()
        )
        # The host's Docker and Rust must still find their own files.
        kept = {"DOCKER_CONFIG": ".docker", "RUSTUP_HOME": ".rustup"}
        self.environment = {
            **{variable: str(Path.home() / name) for variable, name in kept.items()},
            **os.environ,
            "HOME": str(home),
            "XDG_CONFIG_HOME": str(home / ".config"),
            "SSL_CERT_FILE": str(authorities),
            "NODE_EXTRA_CA_CERTS": str(authorities),
        }

    def find_registry(self, language: str, *, try_real: bool) -> None:
        kind = registries.BY_LANGUAGE.get(language)
        if not kind or (try_real and kind.real_one_answers(self.environment)):
            return
        self.stand_ins[language] = registry = kind(LISTED[language]["libraries"], self._authority)
        for name, text in registry.settings().items():
            (file := self.home / name).parent.mkdir(parents=True, exist_ok=True)
            file.touch(mode=0o600)
            file.write_text(text)
