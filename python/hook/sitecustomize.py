"""Lets `muster run` watch a worker whose script and environment know nothing of muster.

The launcher writes this folder to a temporary place, and puts that first on PYTHONPATH. So every
Python that a worker starts runs this file, which must be quick and must work on any Python 3. It
waits for torch.distributed to be imported, and runs the sitecustomize that it hides.
"""

import _thread
import os
import sys

_FOLDER = os.path.dirname(__file__)
_C10D = "torch.distributed.distributed_c10d"
# gevent later replaces this with a function that starts no real thread.
_START_THREAD = _thread.start_new_thread


def _install(c10d: object) -> None:
    import importlib.util

    spec = importlib.util.spec_from_file_location(
        "_muster_watch", os.path.join(_FOLDER, "_muster_watch", "__init__.py")
    )
    if spec and spec.loader:
        package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(package)
        package.install(c10d, _FOLDER, _START_THREAD)


class _Finder:
    """Leaves every import to the other finders, and calls _install() once c10d has been run."""

    is_asking = False

    def find_spec(self, name: str, path: "list[str] | None", target: object = None) -> object:
        # Another finder may ask all the others in turn, this one included.
        if name != _C10D or self.is_asking:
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

        def run_and_install(module: "type(sys)") -> None:  # type: ignore[valid-type]
            del loader["exec_module"]
            run(module)
            try:  # noqa: SIM105, since importing contextlib would slow every Python's start.
                _install(module)
            except Exception:
                # The launcher has removed the folder, as it does for a process that outlives it.
                pass

        loader["exec_module"] = run_and_install
        return spec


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


if "MUSTER_WATCH" in os.environ:
    sys.meta_path.insert(0, _Finder())  # type: ignore[arg-type]
_run_hidden_sitecustomize()
