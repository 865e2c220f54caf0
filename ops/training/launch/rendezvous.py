"""How agents and ranks find each other. Nothing listens beyond the address that the job needs."""

import os
import socket
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import psutil
from torch.distributed import FileStore, PrefixStore, Store, TCPStore  # type: ignore[attr-defined]
from torch.distributed.elastic.rendezvous import RendezvousHandler, RendezvousParameters
from torch.distributed.elastic.rendezvous.registry import get_rendezvous_handler

from voxrecipe.runner.api import UserError

_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Rendezvous:
    endpoint: str
    """`host:port`, or empty for a single machine, which uses files and opens no store."""
    scratch: Path
    timeout: float

    @property
    def _address(self) -> tuple[str, int]:
        host, _, port = self.endpoint.rpartition(":")
        return host, int(port)

    def host(self) -> Store | None:
        """Serve the store, if the address is this machine's and no other agent has taken it."""
        if self.endpoint:
            with suppress(OSError):
                listener = socket.create_server(self._address).detach()
                return TCPStore(
                    *self._address,
                    is_master=True,
                    master_listen_fd=listener,
                    wait_for_workers=False,
                    use_libuv=False,  # In torch 2.6 that backend takes no socket of ours.
                )
        return None

    def handler(self, nodes: int) -> RendezvousHandler:
        # Left to itself, elastic would open a second store, on every interface.
        os.environ["TORCH_DISABLE_SHARE_RDZV_TCP_STORE"] = "1"
        wait = max(1, round(self.timeout))
        parameters = RendezvousParameters(
            backend="c10d",
            endpoint=self.endpoint or str(self.scratch / "rendezvous"),
            run_id="voxrecipe",
            min_nodes=nodes,
            max_nodes=nodes,
            local_addr=self._own_address(),
            store_type="tcp" if self.endpoint else "file",
            is_host=False,
            join_timeout=wait,
            read_timeout=wait,
        )
        return get_rendezvous_handler(parameters)

    def store_for_ranks(self) -> Store:
        # Elastic picks a new port in each round. Unused, it keeps one round's keys from the next.
        name = f"ranks-{os.environ['MASTER_PORT']}"
        if not self.endpoint:
            return FileStore(str(self.scratch / name), -1)
        store = TCPStore(*self._address, timeout=timedelta(seconds=self.timeout))
        return PrefixStore(name, store)

    def choose_interface(self) -> None:
        """In a rank. Gloo would listen where the host's name resolves, even if that is public."""
        address = self._own_address()
        for interface, entries in psutil.net_if_addrs().items():
            if any(entry.address == address for entry in entries):
                os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
                os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")

    def _own_address(self) -> str:
        if not self.endpoint:
            return _LOOPBACK
        try:
            with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
                probe.connect(self._address)  # Picks a route, and sends nothing.
                return str(probe.getsockname()[0])
        except OSError as error:
            raise UserError(
                f"rendezvous: cannot reach {self.endpoint} ({error.strerror}). "
                "Give the IPv4 address of one of the nodes."
            ) from error
