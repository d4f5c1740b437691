"""`everflow serve`: a dispatcher or a worker of the tf.data service, until it is told to stop."""

import argparse
import pathlib
import signal
import sys

from everflow._src.compat.alias import install_as_tensorflow
from everflow._src.core import errors
from everflow._src.distribute.addresses import LOOPBACK
from everflow._src.distribute.service.servers import start_dispatcher
from everflow._src.distribute.tasks import nodes
from everflow._src.distribute.tasks.security import INSECURE_VARIABLE, TLS_VARIABLES, Protection


class _Stopped(BaseException):
    pass


def _stop(number: int, frame: object) -> None:
    raise _Stopped


def main(arguments: list[str]) -> int:
    """Gives 0 after SIGINT or SIGTERM, and 1 if it cannot start or a worker loses its dispatcher."""
    options = _parser().parse_args(arguments)
    ready = options.ready_file
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        if ready:
            ready.unlink(missing_ok=True)
        node = _start(options)
        if ready:
            ready.write_text(node.url)
        print(f"The {options.role} is ready at {node.url}", flush=True)
        node.join()
        problem = "lost its dispatcher" if options.role == "worker" else "was shut down"
        print(f"everflow serve: the {options.role} {problem}.", file=sys.stderr)
    except _Stopped:
        return 0
    except (ValueError, ImportError, OSError, errors.OpError) as error:
        print(f"everflow serve: {error}", file=sys.stderr)
    finally:
        if ready and ready.is_file():
            ready.unlink()
    return 1


def _start(options: argparse.Namespace) -> nodes.Node:
    protection = Protection.from_environment(
        options.tls_ca, options.tls_cert, options.tls_key, options.insecure
    )
    if options.role == "dispatcher":
        return start_dispatcher(options.host, options.port, protection, options.work_dir)
    install_as_tensorflow()  # for the modules that a pipeline's Python functions come from
    return nodes.start_worker(
        options.dispatcher, options.host, options.port, protection, options.timeout, nthreads=options.threads
    )


def _parser() -> argparse.ArgumentParser:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("--host", default=LOOPBACK, help=f"the one address to bind; {LOOPBACK} by default")
    shared.add_argument("--port", type=int, default=0, help="a free one by default")
    for name, variable in zip(("ca", "cert", "key"), TLS_VARIABLES, strict=True):
        shared.add_argument(f"--tls-{name}", metavar="FILE", help=f"for mutual TLS; or set {variable}")
    shared.add_argument(
        "--insecure", action="store_true", help=f"go beyond loopback without TLS; or {INSECURE_VARIABLE}=1"
    )
    shared.add_argument(
        "--ready-file", type=pathlib.Path, metavar="FILE", help="holds the address while it is serving"
    )
    parser = argparse.ArgumentParser(prog="everflow serve", description="Runs part of a tf.data service.")
    roles = parser.add_subparsers(dest="role", required=True)
    dispatcher = roles.add_parser(
        "dispatcher", parents=[shared], help="hands out the work; it is a Dask scheduler"
    )
    dispatcher.add_argument(
        "--work-dir", metavar="FOLDER", help="keeps datasets and unfinished snapshots over a restart"
    )
    worker = roles.add_parser("worker", parents=[shared], help="runs pipelines; it is a Dask worker")
    worker.add_argument("--dispatcher", required=True, metavar="HOST:PORT")
    worker.add_argument(
        "--threads", type=int, default=nodes.DEFAULT_THREADS, help="how many tasks run at once"
    )
    worker.add_argument(
        "--timeout", type=float, metavar="SECONDS", help="how long to wait for the dispatcher; no limit"
    )
    return parser
