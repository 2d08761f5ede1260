"""InferenceSession and IOBinding."""

import os
import tempfile
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .. import _core
from .._errors import Error, InvalidArgumentError, UnsupportedError
from .._model import Model, ModelSource, as_model
from .._options import Options
from .._session import Feeds, Session, Step
from .options import RunOptions, SessionOptions
from .ports import ModelMetadata, NodeArg, Ports
from .profile import Profile
from .providers import Provider, choose_device, providers_of
from .values import OrtValue, array_at, require_host

ProviderOptions = Sequence[dict[str, Any] | None]


def _save_model(model: Model, path: Path) -> None:
    """Programs save an optimized model to load it next time. kiln optimizes on loading, so it saves the model as it is.

    The copy is loaded, to be sure that any external weights are found from there.
    """
    if path.suffix == ".ort":
        raise UnsupportedError("kiln does not write ONNX Runtime's own format")
    source = model._source
    descriptor, partial = tempfile.mkstemp(".onnx", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(source if isinstance(source, bytes) else Path(source).read_bytes())
        Model(partial)
        os.chmod(partial, 0o644)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: ProviderOptions | None = None,
        **ignored: object,
    ) -> None:
        # Optimum reads these two.
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._model = as_model(path_or_bytes)
        self._options = options = sess_options or SessionOptions()
        self._ports = Ports(self._model, options)
        self._open(providers, provider_options)
        if options.optimized_model_filepath:
            try:
                _save_model(self._model, Path(options.optimized_model_filepath))
            except (Error, OSError) as error:
                warnings.warn(f"the model is not saved as {options.optimized_model_filepath}: {error}", stacklevel=2)
        self._profile = Profile(options.profile_file_prefix) if options.enable_profiling else None
        self._profile_began = self._profile.began if self._profile else 0
        self._write_profile = weakref.finalize(self, self._profile.write) if self._profile else None

    def _open(self, providers: Sequence[Provider] | None, provider_options: ProviderOptions | None) -> None:
        options = Options(threads=max(self._options.intra_op_num_threads, 0))
        if self._options.use_deterministic_compute:  # timings choose among kernels that round differently
            options.update({"tune": "off", "cache": "none"})
        self.session = Session(self._model, choose_device(providers, provider_options), **options)
        self._asked_for = providers, provider_options

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model._source, self._options, *self._asked_for)

    # Running

    def _run(self, names: Sequence[str], feeds: Feeds, options: RunOptions | None, into: Feeds | None) -> list[Any]:
        if OrtValue in map(type, feeds.values()):
            feeds = {name: value._contents if type(value) is OrtValue else value for name, value in feeds.items()}
        if self._ports.has_overrides:
            self._ports.check_overridden_sizes(feeds)
        cancellation = getattr(options, "_cancellation", None)
        if profile := self._profile:
            began, steps = time.time_ns(), list[Step]()
            results = self.session._run(feeds, names, into, cancellation, steps)
            profile.add_run(began, steps)
        else:
            results = self.session._run(feeds, names, into, cancellation, None)
        for name, labels in self._ports.labels.items():
            if name in results:
                rows = results[name].reshape(-1, len(labels)).tolist()
                results[name] = [dict(sorted(zip(labels, row, strict=True))) for row in rows]
        return [results[name] for name in names]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Feeds, run_options: RunOptions | None = None
    ) -> list[Any]:
        return self._run(output_names or self.session._output_names, input_feed, run_options, None)

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Feeds, run_options: RunOptions | None = None
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feeds,
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """The callback gets the results, `user_data`, and an error's message or ""."""
        feeds = dict(input_feed)

        def run_and_report() -> None:
            try:
                results, message = self.run(output_names, feeds, run_options), ""
            except Error as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=run_and_report).start()

    def io_binding(self) -> "IOBinding":
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: "IOBinding", run_options: RunOptions | None = None) -> None:
        outputs = iobinding._outputs
        if not outputs:
            raise InvalidArgumentError("no output is bound")
        into = {name: value.numpy() for name, value in outputs.items() if value is not None}
        results = self._run(tuple(outputs), iobinding._inputs, run_options, into)
        iobinding._results = dict(zip(outputs, map(OrtValue, results), strict=True))

    # The model

    def get_inputs(self) -> list[NodeArg]:
        return list(self._ports.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._ports.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._ports.describe(self._model.defaults)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(dict(self._model.metadata), *_core.describe_file(self._model._handle))

    # Providers and options

    def get_providers(self) -> list[str]:
        return providers_of([self.session.device])

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        *gpus, cpu = self.get_providers()
        return {gpu: {"device_id": self.session.device.partition(":")[2]} for gpu in gpus} | {cpu: {}}

    def set_providers(
        self, providers: Sequence[Provider] | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        self._open(providers, provider_options)

    def disable_fallback(self) -> None:
        """There is nothing to do: a run that fails is never tried again on another device."""

    def enable_fallback(self) -> None:
        """Ignored: a run that fails raises an exception."""

    def get_session_options(self) -> SessionOptions:
        return self._options

    def end_profiling(self) -> str:
        """The path of the profile; empty if there is none."""
        self._profile = None
        return (self._write_profile and self._write_profile()) or ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile_began


class IOBinding:
    """The arguments of `run_with_iobinding`. Bound arrays are read and written where they lie."""

    def __init__(self, session: InferenceSession) -> None:
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue | None] = {}  # None for those that each run makes
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue._contents

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        require_host(device_type)
        self._inputs[name] = array_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_host(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise InvalidArgumentError("an output that is bound by its address needs an element type and a shape")
        else:
            self._outputs[name] = OrtValue(array_at(buffer_ptr, element_type, shape))

    def get_outputs(self) -> list[OrtValue]:
        return [value or self._results.get(name) or OrtValue(None) for name, value in self._outputs.items()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [value.numpy().copy() if value.is_tensor() else value._contents for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """There is nothing to wait for: a run reads its inputs itself."""

    def synchronize_outputs(self) -> None:
        """There is nothing to wait for: a run returns when its outputs are complete."""
