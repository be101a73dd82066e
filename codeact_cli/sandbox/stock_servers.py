"""Lets the servers that a layer installs start in a sandbox, which has one user and no root."""

from pathlib import Path

USER_VARIABLE = "SANDBOX_USER"  # tells a build the uid of the sandboxes that will use its image
# What the packages have made goes to the sandbox's user. Its group then says whose it was, which
# one_user.c reads. The engine mounts three files of /etc, which are no part of the image. MariaDB's
# script names its account only if it can write to /.
_SCRIPT = r"""
if [[ $SANDBOX_USER && $(find /etc/init.d -type f -cnewer /script 2>/dev/null) ]]; then
  getent passwd "$SANDBOX_USER" >/dev/null ||
    echo "codeact:x:$SANDBOX_USER:$SANDBOX_USER::/var/tmp/codeact/home:/bin/bash" >>/etc/passwd
  mkdir -p /run/lock; touch /run /run/lock /var/log
  [[ ! -d /etc/mysql/conf.d ]] || printf '[mysqld]\nuser=mysql\n' >/etc/mysql/conf.d/user.cnf
  find /etc /run /srv /var -xdev -cnewer /script -uid -1000 -gid -1000 -regextype egrep \
    ! -regex '/var/(tmp|lib/dpkg|[^/]*/apt).*|/etc/(hosts|hostname|resolv.conf)' -printf '%U %p\0' |
    while read -rd '' owner path; do chown -h "$SANDBOX_USER:$((50000 + owner))" "$path"; done
  if gcc -O2 -shared -fPIC -o /usr/lib/one-user.so -xc - <<'END'
{}END
  then echo /usr/lib/one-user.so >/etc/ld.so.preload; fi
fi
"""


def handing_over() -> str:
    """Return the end of a layer's script. It does nothing unless the layer has brought a server."""
    return _SCRIPT.format((Path(__file__).with_name("one_user.c")).read_text(encoding="utf-8"))
