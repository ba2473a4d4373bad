"""Builds a bundle's TensorRT engines with Polygraphy. Needs neither torch nor the checkpoint."""

import re
from collections.abc import Callable
from typing import Any

from talkport.engines.bundle import BaseBundle
from talkport.engines.gpu.cuda import Gpu, select_gpu
from talkport.engines.gpu.library import TensorRT, find_tensorrt
from talkport.engines.gpu.records import EngineRecord, save_engine, source_sha256
from talkport.engines.manifest import GraphSpec, Precision
from talkport.errors import EngineError, InputError
from talkport.types import Progress, no_progress
from talkport.warnings import warn

# TensorRT logs these and then hands over an engine that computes something else.
_FATAL_WARNINGS = re.compile("Unused Input|values are not self-consistent")


class Builder:
    """Making one checks, in a moment, that engines can be built here."""

    def __init__(self, device: int | None = None) -> None:
        self._tensorrt = find_tensorrt()
        self._polygraphy = _import_polygraphy(self._tensorrt)
        self._gpu: Gpu | None = None
        try:
            self._gpu = select_gpu(device or 0)
        except EngineError:
            if device is not None or not self._tensorrt.rtx:  # only RTX builds without a GPU
                raise

    @property
    def has_gpu(self) -> bool:
        return self._gpu is not None

    def check_precision(self, precision: Precision) -> None:
        if self._gpu:
            self._gpu.check_precision(precision)

    def build(self, bundle: BaseBundle, progress: Progress = no_progress) -> None:
        if bundle.manifest.target != "tensorrt":
            raise InputError(
                f"{bundle.folder} was exported for {bundle.manifest.target}, which has no engines. "
                "Export with --target tensorrt."
            )
        self.check_precision(bundle.manifest.precision)
        for graph in bundle.manifest.graphs:
            self.build_graph(bundle, graph, progress(f"Building the {graph} engine"))

    def parse(self, bundle: BaseBundle, spec: GraphSpec) -> tuple[Any, Any, Any]:
        """TensorRT's builder, network and parser."""
        path = bundle.folder / spec.file
        # Precision is whatever the graph says. From TensorRT 11 on, that is the only mode.
        parsed: tuple[Any, Any, Any] = self._attempt(
            f"read {path.name}",
            self._polygraphy.NetworkFromOnnxPath(str(path), strongly_typed=True),
        )
        return parsed

    def build_graph(
        self,
        bundle: BaseBundle,
        graph: str,
        advance: Callable[[float], None] = lambda share: None,
        *,
        fallback: bool = False,
    ) -> None:
        try:
            self._build_graph(bundle, graph, advance, fallback=fallback)
        except EngineError as error:
            if fallback or not bundle.manifest.graphs[graph].unfused_file:
                raise
            warn(f"{error} Building it without fused attention, which is slower.")
            self._build_graph(bundle, graph, advance, fallback=True)

    def _build_graph(
        self, bundle: BaseBundle, graph: str, advance: Callable[[float], None], *, fallback: bool
    ) -> None:
        tensorrt, spec = self._tensorrt, bundle.manifest.graphs[graph]
        spec = spec.fallback if fallback else spec
        tensorrt.messages.clear()
        tensorrt.errors.clear()
        parsed = self.parse(bundle, spec)
        # TensorRT-RTX times nothing here. It keeps compiled kernels when it runs instead.
        timings = None if tensorrt.rtx else tensorrt.cache_file(self._gpu, "timings")
        if timings:
            timings.parent.mkdir(parents=True, exist_ok=True)
        monitor = _monitor(tensorrt.module, advance)
        cache = str(timings) if timings else None
        config = self._configure(spec, parsed, cache, monitor)
        engine = self._attempt(
            f"build the {graph} engine",
            self._polygraphy.EngineBytesFromNetwork(parsed, config, save_timing_cache=cache),
        )
        if warning := next(filter(_FATAL_WARNINGS.search, tensorrt.messages), None):
            raise EngineError(f"{tensorrt.version} misread the {graph} graph: {warning.strip()}")
        record = EngineRecord(
            tensorrt=tensorrt.version,
            gpu=self._gpu,
            source_sha256=source_sha256(bundle, graph),
            size=engine.nbytes,
            weights_bytes=self._logged_bytes("Total Weights Memory"),
            scratch_bytes=self._logged_bytes("Total Activation Memory"),
            fallback=fallback,
        )
        save_engine(bundle, graph, memoryview(engine), record)

    def _configure(
        self, graph: GraphSpec, parsed: tuple[Any, Any, Any], timings: str | None, monitor: Any
    ) -> Any:
        profiles = [self._polygraphy.Profile() for _ in graph.profiles]
        for profile, sizes in zip(profiles, graph.profiles, strict=True):
            for spec in graph.inputs:
                profile.add(spec.name, *map(spec.sized, *sizes.axes))
        options = {"profiles": profiles, "progress_monitor": monitor, "max_aux_streams": 0}
        if self._tensorrt.rtx:
            from polygraphy.backend.tensorrt_rtx import CreateConfigRTX

            create = CreateConfigRTX(use_gpu=self._gpu is not None, **options)
        else:
            create = self._polygraphy.CreateConfig(load_timing_cache=timings, **options)
        config = self._attempt("take the profiles", lambda: create(*parsed[:2]))
        flags = self._tensorrt.module.BuilderFlag
        (config.set_flag if graph.tf32 else config.clear_flag)(flags.TF32)
        config.set_flag(flags.STRICT_NANS)  # or the graphs' tests for NaN could be optimised away
        if self._tensorrt.rtx:
            config.set_flag(flags.REQUIRE_USER_ALLOCATION)  # so that launches can be captured
        return config

    def _attempt(self, what: str, work: Callable[[], Any]) -> Any:
        from polygraphy.exception import PolygraphyException

        try:
            return work()
        except PolygraphyException as error:
            self._tensorrt.errors.append(str(error))
            raise self._tensorrt.failure(what) from error

    def _logged_bytes(self, label: str) -> int | None:
        found = re.findall(rf"{label}: (\d+)", "\n".join(self._tensorrt.messages))
        return max(map(int, found), default=None)


def _import_polygraphy(tensorrt: TensorRT) -> Any:
    try:
        import polygraphy.config
    except ImportError as error:
        raise EngineError(
            "Building engines needs Polygraphy. "
            "Install talkport with its [tensorrt] or [tensorrt-rtx] extra."
        ) from error
    # Polygraphy is set up through globals, and reads this one when its back end is imported.
    polygraphy.config.USE_TENSORRT_RTX = tensorrt.rtx
    import polygraphy.backend.trt as backend
    import polygraphy.backend.trt.util as backend_util
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity = G_LOGGER.CRITICAL + 1  # failures arrive as exceptions
    backend_util.TRT_LOGGER = tensorrt.logger
    return backend


def _monitor(trt: Any, advance: Callable[[float], None]) -> Any:
    """Reports the steps of TensorRT's outermost phase."""
    shares: dict[str, float] = {}

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def phase_start(self, name: str, parent: str | None, steps: int) -> None:
            shares[name] = 0 if parent else 1 / max(steps, 1)

        def step_complete(self, name: str, step: int) -> bool:
            if share := shares.get(name):
                advance(share)
            return True

        def phase_finish(self, name: str) -> None:
            pass

    return Monitor()
