"""What runs in a service's keeper, whether it comes from an image or from a package."""

import abc


class Server(abc.ABC):
    @abc.abstractmethod
    async def ending(self) -> tuple[int, str] | None:
        """Return its exit status and the end of its log, or None while it runs."""

    async def is_healthy(self) -> bool:
        """Whether it passes the check of its own, if it has one."""
        return True
