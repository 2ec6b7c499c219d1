"""Lets `muster run` watch a worker whose script and environment know nothing of muster.

The launcher writes this folder to a temporary place, and puts that first on PYTHONPATH. So every
Python that a worker starts runs this file, which must be quick and must work on any Python 3. It
waits for torch.distributed, JAX or argparse to be imported, and runs the sitecustomize that it
hides.
"""

import _thread
import os
import sys

# Importing typing would slow every Python's start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_FOLDER = os.path.dirname(__file__)
_WORKER = os.environ.get("MUSTER_WATCH")
# gevent later replaces this with a function that starts no real thread.
_START_THREAD = _thread.start_new_thread


def _load(name: str) -> "Any":
    """Imports a module of the package beside this file, whose folder is no longer on the path."""
    import importlib.util

    if "_muster_watch" not in sys.modules:
        spec = importlib.util.spec_from_file_location(
            "_muster_watch", os.path.join(_FOLDER, "_muster_watch", "__init__.py")
        )
        if spec is not None:
            sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    return importlib.import_module("_muster_watch." + name)


def _watch_arguments(argparse: "Any") -> None:
    parse = argparse.ArgumentParser.parse_known_args

    def parse_known_args(self: "Any", args: "Any" = None, namespace: "Any" = None) -> "Any":
        result = parse(self, args, namespace)
        try:
            for option in ("--local_rank", "--local-rank"):
                if option in self._option_string_actions:
                    _load("local_rank").watch(option, result[0])
        except Exception:
            # The check must never fail the script.
            pass
        return result

    argparse.ArgumentParser.parse_known_args = parse_known_args


# What to do with each of these modules once it has been run.
_INSTALLERS: "dict[str, Callable[[Any], None]]" = {
    "torch.distributed.distributed_c10d": lambda c10d: _load("collectives").install(
        c10d, _START_THREAD
    ),
    "jax._src.distributed": lambda distributed: _load("jax_cluster").install(distributed),
}
# One rank is enough to show a wrong local rank, and rank 0 has the usual default.
if _WORKER and _WORKER.startswith("1/"):
    _INSTALLERS["argparse"] = _watch_arguments


class _Finder:
    """Leaves every import to the other finders, and calls the module's installer afterwards."""

    is_asking = False

    def find_spec(self, name: str, path: "list[str] | None", target: object = None) -> object:
        # Another finder may ask all the others in turn, this one included.
        if name not in _INSTALLERS or self.is_asking:
            return None
        specs = (each.find_spec(name, path) for each in sys.meta_path if hasattr(each, "find_spec"))
        self.is_asking = True
        try:
            spec = next(filter(None, specs), None)
        finally:
            self.is_asking = False
        # A loader without this name serves other modules too, and is left as it is.
        if spec is None or spec.loader is None or getattr(spec.loader, "name", None) != name:
            return spec
        loader = vars(spec.loader)
        run = spec.loader.exec_module

        def run_and_install(module: "Any") -> None:
            del loader["exec_module"]
            run(module)
            self.note_modules_run_by_muster({name: module})

        loader["exec_module"] = run_and_install
        return spec

    def note_modules_run_by_muster(self, modules: "dict[str, Any]") -> None:
        """A forked worker calls this when its script imports modules that were preloaded."""
        for name in _INSTALLERS.keys() & modules.keys():
            try:  # noqa: SIM105, since importing contextlib would slow every Python's start.
                _INSTALLERS[name](modules[name])
            except Exception:
                # The launcher has removed the folder, as it does for a process that outlives it.
                pass


def _run_hidden_sitecustomize() -> None:
    # If this launcher is itself a worker, the path also has the folder of the one that started it.
    sys.path[:] = [each for each in sys.path if "/muster-watch-" not in each[-20:]]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if _WORKER:
    sys.meta_path.insert(0, _Finder())  # type: ignore[arg-type]
_run_hidden_sitecustomize()
