"""Runs the usual databases from packages, set up by the variables that their images take."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from codeact_cli.features.services.definition import INIT_FOLDER, Service
from codeact_cli.features.services.server import Server
from codeact_cli.sandbox.connection import GuestConnection
from codeact_cli.sandbox.process import Process
from codeact_cli.wire.link import ChannelClosedError

_FILES = "/var/tmp/files"  # takes the place of / for a service's files
_LOG_KEPT = 2000
_EACH_FIRST_SCRIPT = f"""for file in {_FILES}{INIT_FOLDER}/*; do
  case $file in
    *.sh) . "$file" ;;
    *.sql) sql <"$file" ;;
    *.sql.gz) gunzip -c "$file" | sql ;;
  esac
done"""
# In both, the first server takes no TCP, so the service is not found ready too early.
_POSTGRES = f"""
export PGDATA=~/data PGHOST=/tmp
export POSTGRES_USER=${{POSTGRES_USER:-${{POSTGRESQL_USERNAME:-postgres}}}}
export POSTGRES_DB=${{POSTGRES_DB:-${{POSTGRESQL_DATABASE:-$POSTGRES_USER}}}} PGUSER=$POSTGRES_USER
password=${{POSTGRES_PASSWORD:-$POSTGRESQL_PASSWORD}}; method=${{password:+md5}}
echo "${{password:-none}}" >~/password
LC_ALL=C.UTF-8 initdb -U "$PGUSER" --pwfile ~/password --no-sync -E UTF8 --auth-local=trust \\
  --auth-host="${{POSTGRES_HOST_AUTH_METHOD:-${{method:-trust}}}}"
printf '%s\\n' fsync=off "unix_socket_directories='/tmp'" >>"$PGDATA/postgresql.conf"
pg_ctl -w -o "-c listen_addresses=''" start
[[ $POSTGRES_DB == postgres ]] || createdb -- "$POSTGRES_DB"
sql() {{ psql -q -v ON_ERROR_STOP=1 -d "$POSTGRES_DB"; }}
{_EACH_FIRST_SCRIPT}
pg_ctl -w stop
"""
_MYSQL = f"""
given() {{ local a=MYSQL_$1 b=MARIADB_$1; sed "s/['\\\\\\\\]/\\\\\\\\&/g" <<<"${{!a:-${{!b}}}}"; }}
printf '%s\\n' '[client]' socket=/tmp/mysql.sock '[mysqld]' socket=/tmp/mysql.sock \\
  "datadir=$HOME/data" loose-mysqlx=off skip-log-bin innodb_flush_log_at_trx_commit=0 >~/.my.cnf
mysqld --initialize-insecure
mysqld --skip-networking & first=$!
until mysqladmin -uroot ping &>/dev/null; do kill -0 $first; sleep 0.1; done
database=$(given DATABASE) user=$(given USER)
sql() {{ mysql -uroot ${{database:+"$database"}}; }}
[[ ! $database ]] || mysql -uroot <<<"CREATE DATABASE \\`$database\\`"
if [[ $user && $user != root ]]; then
  sql <<<"CREATE USER '$user'@'%' IDENTIFIED BY '$(given PASSWORD)'"
  [[ ! $database ]] || sql <<<"GRANT ALL ON \\`$database\\`.* TO '$user'@'%'"
fi
{_EACH_FIRST_SCRIPT}
sql <<<"ALTER USER root@localhost IDENTIFIED BY '$(given ROOT_PASSWORD)'"
kill $first; wait $first
options=(); for word; do options+=("${{word/#--/--loose-}}"); done; set -- "${{options[@]}}"
"""
_REDIS = '[[ ! $REDIS_PASSWORD || $# -gt 1 ]] || set -- "$@" --requirepass "$REDIS_PASSWORD"\n'


@dataclass(frozen=True)
class Database:
    images: str  # a pattern for the last part of their names
    packages: tuple[str, ...]  # of conda-forge
    program: str
    port: int
    set_up: str  # for bash, with the server's command as its arguments
    version: str = ""  # if the image's own says nothing about the package's
    caveat: str = ""


_MYSQL_PACKAGES = ("mysql-server", "mysql-client")
_DATABASES = (
    Database("postgres(ql)?", ("postgresql",), "postgres", 5432, _POSTGRES),
    Database("postgis", ("postgresql", "postgis"), "postgres", 5432, _POSTGRES),
    Database("pgvector", ("postgresql", "pgvector"), "postgres", 5432, _POSTGRES),
    Database("redis", ("redis-server",), "redis-server", 6379, _REDIS),
    Database("valkey", ("valkey-server",), "valkey-server", 6379, _REDIS),
    Database("mysql(-server)?", _MYSQL_PACKAGES, "mysqld", 3306, _MYSQL),
    Database("mariadb", _MYSQL_PACKAGES, "mysqld", 3306, _MYSQL, "8", "MySQL 8 stands in for it"),
)
_SETS_PASSWORD = re.compile(r"POSTGRES_(PASSWORD|HOST_AUTH_METHOD)|\w+_ROOT_PASSWORD")
_WITHOUT_PASSWORD = {
    "postgres": {"POSTGRES_HOST_AUTH_METHOD": "trust"},
    "mysqld": {"MYSQL_ALLOW_EMPTY_PASSWORD": "yes"},
}


def database_for(service: Service) -> Database | None:
    name = _name_and_tag(service)[0]
    return next((each for each in _DATABASES if re.fullmatch(each.images, name)), None)


def version_for(service: Service, database: Database) -> str:
    """Only the first number counts, as a package may lack the image's very release."""
    tag = _name_and_tag(service)[1]
    named = re.search(r"pg(\d+)", tag) or re.match(r"([1-9]\d*)", tag)
    return database.version or (named[1] if named else "")


def able_to_start(service: Service) -> Service:
    """A database's image refuses to start without the password that a hidden .env would give."""
    database, given = database_for(service), service.environment
    if not database or database.program not in _WITHOUT_PASSWORD:
        return service
    if any(value and _SETS_PASSWORD.fullmatch(name) for name, value in given.items()):
        return service
    return replace(service, environment={**given, **_WITHOUT_PASSWORD[database.program]})


class PackagedServer(Server):
    def __init__(self, process: Process) -> None:
        self._log = b""
        self.following = asyncio.create_task(self._follow(process))

    async def ending(self) -> tuple[int, str] | None:
        if not self.following.done():
            return None
        return self.following.result(), self._log.decode(errors="replace")

    async def _follow(self, process: Process) -> int:
        try:
            async for output in process.output():
                self._log = (self._log + output.data)[-_LOG_KEPT:]
            return await process.wait()
        except ChannelClosedError:
            return 1


@contextlib.asynccontextmanager
async def run_packaged(
    service: Service, database: Database, keeper: GuestConnection
) -> AsyncIterator[Server]:
    for path, data in service.files.items():
        argv = ["install", "-D", "/dev/stdin", _FILES + path]
        with await Process.start(keeper.link, argv) as copying:
            await copying.communicate(data)
    words = [_with_files_moved(word, service) for word in service.command]
    if words[:1] == ["mariadbd"] or not words or words[0].startswith(("-", _FILES)):
        words = [database.program, *(word for word in words if word != "mariadbd")]
    argv = ["bash", "-ec", f'cd; {database.set_up}exec "$@"', "bash", *words]
    starting = Process.start(keeper.link, argv, env=service.environment, merges_stderr=True)
    with await starting as process:
        server = PackagedServer(process)
        try:
            yield server
        finally:
            server.following.cancel()


def _with_files_moved(word: str, service: Service) -> str:
    return next((word.replace(x, _FILES + x) for x in service.files if x in word), word)


def _name_and_tag(service: Service) -> tuple[str, str]:
    name, _, tag = service.image.partition("@")[0].rpartition("/")[2].partition(":")
    return name, tag
